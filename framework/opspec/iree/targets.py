"""A target's name, resolved to compiler flags and a device."""

import dataclasses
import platform
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from opspec.errors import OpspecError
from opspec.iree import gpus
from opspec.iree.toolchain import Toolchain
from opspec.settings import Settings, TargetSettings
from opspec.spec.liberties import STRICT, Liberties
from opspec_lowering.errors import suggestion

BACKENDS = ("cpu", "vmvx", "vulkan", "rocm", "cuda")
_DRIVERS = {"vulkan": "vulkan", "rocm": "hip", "cuda": "cuda"}
_WITHOUT_DEVICE = {"vulkan": gpus.VULKAN_DEFAULT, "rocm": "gfx942", "cuda": "sm_80"}
_TO_INSTALL = {
    "vulkan": "install your GPU's Vulkan driver, or lavapipe (Debian: mesa-vulkan-drivers)",
    "rocm": "it needs an AMD GPU and ROCm's HIP runtime",
    "cuda": "it needs an NVIDIA GPU and its driver",
}
# The device computes the graph as written: f64 stays, and nothing is worked out on the host.
_FAITHFUL = (
    "--iree-input-demote-f64-to-f32=false",
    "--iree-opt-const-eval=false",
    "--iree-opt-const-expr-hoisting=false",
)


@dataclass(frozen=True)
class Device:
    uri: str | None  # None if there is none
    description: str  # its name, or else what is missing


@dataclass(frozen=True)
class Target:
    name: str
    backend: str  # empty for a user's target that has no base
    architecture: str
    flags: tuple[str, ...]
    device: Device
    fusions: frozenset[str] | None = None  # those of conv_block that it takes; None for all
    allow: Liberties = STRICT


def resolve_targets(
    names: Sequence[str], toolchain: Toolchain, settings: Settings, flags: Sequence[str] = ()
) -> list[Target]:
    """Each of `names` may be a list with commas."""
    own = {name.lower(): name for name in settings.targets}
    targets = {}
    for word in filter(None, (part.strip().lower() for name in names for part in name.split(","))):
        if word in own:
            target = _users(own[word], settings.targets[own[word]], toolchain)
        else:
            target = _built_in(word, toolchain, known=[*BACKENDS, *settings.targets])
        targets[word] = dataclasses.replace(target, flags=_overriding(target.flags, flags))
    if not targets:
        raise OpspecError(f"--target needs a name: {', '.join([*BACKENDS, *settings.targets])}")
    return list(targets.values())


def find_device(
    backend: str, architecture: str, toolchain: Toolchain, uri: str | None = None
) -> Device:
    """The device that code for this architecture runs on."""
    driver = uri.partition("://")[0] if uri else _DRIVERS.get(backend, "local-task")
    if driver.startswith("local"):
        return Device(uri or driver, host_cpu())
    gpu = gpus.find_gpu(toolchain.runner, driver, uri)
    if gpu is None:
        return Device(
            None, f"no {uri or backend} device: {_TO_INSTALL.get(backend, 'check its driver')}"
        )
    if uri or gpus.runs_on(backend, architecture, gpu):
        return Device(gpu.uri, gpu.title)
    own = gpus.architecture_of(backend, gpu)
    return Device(None, f"no device for {architecture}: {gpu.title} takes {backend}:{own}")


@cache
def host_cpu(field: str = "model name") -> str:
    info = Path("/proc/cpuinfo")
    match = re.search(rf"(?:{field})\s*: (.*)", info.read_text()) if info.is_file() else None
    return match[1] if match else platform.processor() or "CPU"


def _built_in(
    name: str, toolchain: Toolchain, known: Sequence[str], uri: str | None = None
) -> Target:
    backend, _, architecture = name.partition(":")
    if backend not in BACKENDS:
        hint = suggestion({"hip": "rocm"}.get(backend, backend), known)
        raise OpspecError(
            f"unknown target '{name}'{hint or '; the targets are ' + ', '.join(known)}"
        )
    if not re.fullmatch(r"[\w.+-]*", architecture) or (architecture and backend == "vmvx"):
        raise OpspecError(f"'{architecture}' is not an architecture of {backend}")
    gpu = gpus.find_gpu(toolchain.runner, _DRIVERS[backend], uri) if backend in _DRIVERS else None
    if not architecture and backend != "vmvx":
        found = gpu and gpus.architecture_of(backend, gpu)
        architecture = found or _WITHOUT_DEVICE.get(backend, "host")
    device = find_device(backend, architecture, toolchain, uri)
    flags = _flags(backend, architecture, gpu if device.uri else None, toolchain)
    return Target(name, backend, architecture, (*flags, *_FAITHFUL), device)


def _flags(
    backend: str, architecture: str, gpu: gpus.Gpu | None, toolchain: Toolchain
) -> list[str]:
    def where_known(*flags: str) -> list[str]:
        return [flag for flag in flags if toolchain.has_flag(flag.partition("=")[0])]

    if backend in ("cpu", "vmvx"):
        code = "llvm-cpu" if backend == "cpu" else "vmvx"
        local = where_known(f"--iree-hal-local-target-device-backends={code}")
        flags = (
            ["--iree-hal-target-device=local", *local]
            if local
            else [f"--iree-hal-target-backends={code}"]
        )
        return flags + [f"--iree-llvmcpu-target-cpu={architecture}"] * (backend == "cpu")
    flags = [f"--iree-hal-target-device={_DRIVERS[backend]}"]
    if backend == "vulkan":
        flags += [f"--iree-vulkan-target={architecture}"] * (architecture != gpus.VULKAN_DEFAULT)
        features = f"--iree-vulkan-target-features={gpus.vulkan_features(gpu)}"
        return flags + where_known(features, *gpus.vulkan_flags(architecture))
    if backend == "cuda":
        return [*flags, f"--iree-cuda-target={architecture}"]
    flags += where_known(f"--iree-rocm-target={architecture}") or [
        f"--iree-hip-target={architecture}"
    ]
    return flags + where_known("--iree-llvmgpu-enable-small-float-emulation")


def _users(name: str, written: TargetSettings, toolchain: Toolchain) -> Target:
    if not re.fullmatch(r"[\w.+-]+", name):
        raise OpspecError(f"a target's name is letters, digits and _ . + -, got '{name}'")
    if base := written.base or (name if name in BACKENDS else None):
        target = _built_in(base.lower(), toolchain, BACKENDS, written.device)
    elif written.device:
        backend = {"hip": "rocm", "local": "cpu"}.get(
            driver := re.split("[-:]", written.device)[0], driver
        )
        target = Target(
            name, backend, "", _FAITHFUL, find_device(backend, "", toolchain, written.device)
        )
    else:
        target = Target(name, "", "", _FAITHFUL, Device(None, f"the target {name} names no device"))
    fusions = None if written.fusions is None else frozenset(written.fusions)
    flags, allow = _overriding(target.flags, written.flags), frozenset(written.allow)
    return dataclasses.replace(target, name=name, flags=flags, fusions=fusions, allow=allow)


def _overriding(flags: Sequence[str], extra: Sequence[str]) -> tuple[str, ...]:
    given = {flag.partition("=")[0] for flag in extra}
    return (*(flag for flag in flags if flag.partition("=")[0] not in given), *extra)
