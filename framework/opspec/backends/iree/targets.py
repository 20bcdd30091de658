"""A target's name, resolved to compiler flags and a device."""

import dataclasses
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from opspec.backends.iree import gpus, probes
from opspec.backends.iree.absence import why_absent
from opspec.backends.iree.recipes import expanded, flag_name
from opspec.backends.iree.recipes import host_cpu as host_cpu
from opspec.backends.iree.toolchain import Toolchain
from opspec.errors import OpspecError
from opspec.program.liberties import STRICT, Liberties
from opspec.run.settings import BACKENDS as BACKENDS
from opspec.run.settings import Settings, TargetSettings
from opspec_lowering.graph.errors import suggestion

_DRIVERS = {"vulkan": "vulkan", "rocm": "hip", "cuda": "cuda"}
_WITHOUT_DEVICE = {"cpu": "host", "vulkan": gpus.VULKAN_DEFAULT, "rocm": "gfx942", "cuda": "sm_80"}
_FORCING = {
    "vulkan": ("iree-vulkan-target",),
    "rocm": ("iree-rocm-target", "iree-hip-target"),
    "cuda": ("iree-cuda-target",),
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
    fusions: frozenset[str] | None = None  # of an op's stages, those that it takes; None for all
    allow: Liberties = STRICT


def target_names(names: Sequence[str], settings: Settings) -> list[str]:
    """Each of `names` may be a list with commas. Needs no compiler and no device."""
    own = {name.lower(): name for name in settings.targets}
    words = filter(None, (part.strip().lower() for name in names for part in name.split(",")))
    found = [own.get(word, word) for word in dict.fromkeys(words)]
    if not found:
        raise OpspecError(f"--target needs a name: {', '.join([*BACKENDS, *settings.targets])}")
    for name in found:
        if name not in settings.targets:
            _parts(name, known=[*BACKENDS, *settings.targets])
    return found


def resolve_targets(
    names: Sequence[str], toolchain: Toolchain, settings: Settings, flags: Sequence[str] = ()
) -> list[Target]:
    """Raises OpspecError for a target for which no case could compile, or give a right sum."""
    targets = []
    for name in target_names(names, settings):
        if name in settings.targets:
            target = _users(name, settings.targets[name], toolchain, flags)
        else:
            target = _built_in(name, toolchain, None, flags)
        target = dataclasses.replace(target, flags=_overriding(target.flags, flags))
        is_stock = name in BACKENDS and name not in settings.targets and not flags
        may_lack_ours = toolchain.release and toolchain.untested
        if (may_lack_ours or not is_stock) and (why := _refusal(target, toolchain)):
            raise OpspecError(f"IREE {toolchain.version} refuses the flags of {name}: {why}")
        targets.append(target)
    return targets


def find_device(
    backend: str, architecture: str, toolchain: Toolchain, uri: str | None = None
) -> Device:
    """The device that code for this architecture runs on."""
    driver = _driver(backend, uri)
    if driver.startswith("local"):
        return Device(uri or driver, host_cpu())
    found = _gpus(backend, toolchain, uri)
    if not found:
        return Device(None, f"no {uri or backend} device: {why_absent(toolchain, driver)}")
    fitting = [gpu for gpu in found if gpus.runs_on(backend, architecture, gpu)]
    if fitting or uri:
        return _device((fitting or found)[0])
    why = "; ".join(dict.fromkeys(gpus.misfit(backend, architecture, gpu) for gpu in found))
    return Device(None, f"no device for {architecture}: {why}")


def _driver(backend: str, uri: str | None) -> str:
    return uri.partition("://")[0] if uri else _DRIVERS.get(backend, "local-task")


def _gpus(backend: str, toolchain: Toolchain, uri: str | None) -> list[gpus.Gpu]:
    driver = _driver(backend, uri)
    if driver.startswith("local"):
        return []
    return gpus.meant_by(uri, gpus.list_gpus(toolchain.runner, driver).gpus)


def _device(gpu: gpus.Gpu) -> Device:
    return Device(gpu.uri, gpu.title)


def _parts(name: str, known: Sequence[str] = BACKENDS) -> tuple[str, str]:
    """The backend, and the architecture if one is named."""
    backend, _, architecture = name.partition(":")
    if backend not in BACKENDS:
        hint = suggestion({"hip": "rocm"}.get(backend, backend), known)
        raise OpspecError(
            f"unknown target '{name}'{hint or '; the targets are ' + ', '.join(known)}"
        )
    if not re.fullmatch(r"[\w.+-]*", architecture) or (architecture and backend == "vmvx"):
        raise OpspecError(f"'{architecture}' is not an architecture of {backend}")
    return backend, architecture


def _built_in(name: str, toolchain: Toolchain, uri: str | None, extra: Sequence[str]) -> Target:
    """`extra` are the flags that the user will add."""
    backend, architecture = _parts(name)
    found = _gpus(backend, toolchain, uri) if backend in _DRIVERS else []
    if architecture or not found:
        architecture = architecture or _WITHOUT_DEVICE.get(backend, "")
        device = find_device(backend, architecture, toolchain, uri)
    elif (forced := _forced(backend, extra)) is not None:
        # It runs as asked, right or wrong. Only HIP refuses code for another of its GPUs.
        fitting = [gpu for gpu in found if backend == "rocm" and gpus.runs_on(backend, forced, gpu)]
        first = (fitting or found)[0]
        architecture, device = gpus.architecture_of(backend, first), _device(first)
    elif backend == "rocm":
        architecture, device = _rocm_choice(found, toolchain)
    elif backend == "vulkan":
        architecture, device = _vulkan_choice(found[0], toolchain), _device(found[0])
    else:
        architecture, device = gpus.architecture_of(backend, found[0]), _device(found[0])
    gpu = next((each for each in found if each.uri == device.uri), None)
    flags = _flags(backend, architecture, gpu, toolchain)
    return Target(name, backend, architecture, (*flags, *_FAITHFUL), device)


def _forced(backend: str, flags: Sequence[str]) -> str | None:
    forcing = [word for word in expanded(flags) if flag_name(word) in _FORCING[backend]]
    return forcing[-1].partition("=")[2] if forcing else None


def _rocm_choice(found: Sequence[gpus.Gpu], toolchain: Toolchain) -> tuple[str, Device]:
    """The first GPU that the compiler knows. A processor's own small one often comes before it."""
    unknown = []
    for gpu in found:
        architecture = gpus.architecture_of("rocm", gpu)
        flags = _flags("rocm", architecture, gpu, toolchain)
        if not probes.refusal(toolchain, flags, _plain_flags("rocm", toolchain)):
            return architecture, _device(gpu)
        unknown.append(f"{architecture} ({gpu.title})")
    why = f"IREE {toolchain.version} cannot compile for {' or '.join(dict.fromkeys(unknown))}"
    cure = "use --target vulkan, or HSA_OVERRIDE_GFX_VERSION to pass it off as a near relative"
    return _WITHOUT_DEVICE["rocm"], Device(None, f"no rocm device: {why}; {cure}")


def _vulkan_choice(gpu: gpus.Gpu, toolchain: Toolchain) -> str:
    """The first architecture that gets a known sum right.

    With none it is an error, not a run that only compiles: that would be green for a compiler
    that cannot add.
    """
    faults: list[str] = []
    for architecture in gpus.vulkan_candidates(gpu):
        flags = [*_flags("vulkan", architecture, gpu, toolchain), *_FAITHFUL]
        if fault := probes.wrong_sum(toolchain, flags, gpu):
            faults.append(f"vulkan:{architecture} {fault}")
            continue
        if faults:
            text = f"on {gpu.title}, {'; '.join(faults)}; so vulkan means vulkan:{architecture}"
            warnings.warn_explicit(text, RuntimeWarning, "opspec", 0)
        return architecture
    raise OpspecError(
        f"no Vulkan target of IREE {toolchain.version} is right on {gpu.title}: "
        f"{'; '.join(faults)}. To run all the same, name one: "
        f"--target vulkan:{gpus.architecture_of('vulkan', gpu)}"
    )


def _refusal(target: Target, toolchain: Toolchain) -> str:
    if toolchain.compiler is None:
        return ""
    backend = target.backend if target.backend in BACKENDS else "cpu"
    return probes.refusal(toolchain, target.flags, _plain_flags(backend, toolchain))


def _plain_flags(backend: str, toolchain: Toolchain) -> list[str]:
    return _flags(backend, _WITHOUT_DEVICE.get(backend, ""), None, toolchain)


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


def _users(
    name: str, written: TargetSettings, toolchain: Toolchain, extra: Sequence[str]
) -> Target:
    if not re.fullmatch(r"[\w.+-]+", name):
        raise OpspecError(f"a target's name is letters, digits and _ . + -, got '{name}'")
    if base := written.base or (name if name in BACKENDS else None):
        target = _built_in(base.lower(), toolchain, written.device, [*written.flags, *extra])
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
    given = set(map(flag_name, expanded(extra))) - {""}
    return (*(flag for flag in flags if flag_name(flag) not in given), *extra)
