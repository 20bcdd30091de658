"""A target's name, resolved to compiler flags and a device."""

import re
import warnings
from collections.abc import Sequence

from opspec.backends.host import read_cpu_info
from opspec.backends.iree import gpus, probes
from opspec.backends.iree.absence import explain_missing_device
from opspec.backends.iree.recipes import expand_flag_files, flag_name
from opspec.backends.iree.toolchain import Toolchain
from opspec.backends.liberties import OF_GFX90A
from opspec.backends.protocol import Backend, Device, Target, TargetRequest
from opspec.errors import OpspecError

_KINDS = ("cpu", "vmvx", "vulkan", "rocm", "cuda")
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


def build_target(request: TargetRequest, toolchain: Toolchain, backend: Backend) -> Target:
    """Chooses a target's flags and device. Raises OpspecError if no case could pass on it."""
    name, kind, uri = request.name, request.kind, request.device
    extra = (*request.own_flags, *request.run_flags)
    architecture, flags = "", list[str]()
    if kind:
        architecture, device, flags = _resolve_built_in(
            kind, request.variant, toolchain, uri, extra
        )
    elif uri:
        kind = {"hip": "rocm", "local": "cpu"}.get(driver := re.split("[-:]", uri)[0], driver)
        device = find_device(kind, "", toolchain, uri)
    else:
        device = Device(None, f"the target {name} names no device", is_wanted=False)
    chosen = _override_flags(
        _override_flags([*flags, *_FAITHFUL], request.own_flags), request.run_flags
    )
    is_gfx90a = architecture in ("gfx90a", *gpus.ROCM_PRODUCTS["gfx90a"])
    taken = OF_GFX90A if is_gfx90a else ()
    target = Target(name, kind, architecture, chosen, device, backend, allow_with=taken)
    is_stock = request.kind and not request.variant and not extra
    may_lack_ours = toolchain.release and toolchain.untested
    if (may_lack_ours or not is_stock) and (why := _probe_target(target, toolchain)):
        raise OpspecError(f"IREE {toolchain.version} refuses the flags of {name}: {why}")
    return target


def find_device(
    kind: str, architecture: str, toolchain: Toolchain, uri: str | None = None
) -> Device:
    """The device that code for this architecture runs on."""
    driver = _choose_driver(kind, uri)
    if driver.startswith("local"):
        return Device(uri or driver, read_cpu_info())
    found = _find_gpus(kind, toolchain, uri)
    if not found:
        return Device(None, f"no {uri or kind} device: {explain_missing_device(toolchain, driver)}")
    fitting = [gpu for gpu in found if gpus.runs_on(kind, architecture, gpu)]
    if fitting or uri:
        return _make_device((fitting or found)[0])
    why = "; ".join(dict.fromkeys(gpus.explain_misfit(kind, architecture, gpu) for gpu in found))
    return Device(None, f"no device for {architecture}: {why}")


def _choose_driver(kind: str, uri: str | None) -> str:
    return uri.partition("://")[0] if uri else _DRIVERS.get(kind, "local-task")


def _find_gpus(kind: str, toolchain: Toolchain, uri: str | None) -> list[gpus.Gpu]:
    driver = _choose_driver(kind, uri)
    if driver.startswith("local"):
        return []
    return gpus.select_gpus(uri, gpus.list_gpus(toolchain.runner, driver).gpus)


def _make_device(gpu: gpus.Gpu) -> Device:
    return Device(gpu.uri, gpu.title, is_gpu=True)


def _resolve_built_in(
    kind: str, architecture: str, toolchain: Toolchain, uri: str | None, extra: Sequence[str]
) -> tuple[str, Device, list[str]]:
    """The architecture, the device and the flags. `extra` are those that the user will add."""
    found = _find_gpus(kind, toolchain, uri) if kind in _DRIVERS else []
    if architecture or not found:
        architecture = architecture or _WITHOUT_DEVICE.get(kind, "")
        device = find_device(kind, architecture, toolchain, uri)
    elif (forced := _find_forced_architecture(kind, extra)) is not None:
        # It runs as asked, right or wrong. Only HIP refuses code for another of its GPUs.
        fitting = [gpu for gpu in found if kind == "rocm" and gpus.runs_on(kind, forced, gpu)]
        first = (fitting or found)[0]
        architecture, device = gpus.choose_architecture(kind, first), _make_device(first)
    elif kind == "rocm":
        architecture, device = _choose_rocm_gpu(found, toolchain)
    elif kind == "vulkan":
        architecture, device = (
            _choose_vulkan_architecture(found[0], toolchain),
            _make_device(found[0]),
        )
    else:
        architecture, device = gpus.choose_architecture(kind, found[0]), _make_device(found[0])
    gpu = next((each for each in found if each.uri == device.uri), None)
    return architecture, device, _list_flags(kind, architecture, gpu, toolchain)


def _find_forced_architecture(kind: str, flags: Sequence[str]) -> str | None:
    forcing = [word for word in expand_flag_files(flags) if flag_name(word) in _FORCING[kind]]
    return forcing[-1].partition("=")[2] if forcing else None


def _choose_rocm_gpu(found: Sequence[gpus.Gpu], toolchain: Toolchain) -> tuple[str, Device]:
    """The first GPU that the compiler knows. A processor's own small one often comes before it."""
    unknown = []
    for gpu in found:
        architecture = gpus.choose_architecture("rocm", gpu)
        flags = _list_flags("rocm", architecture, gpu, toolchain)
        if not probes.probe_flags(toolchain, flags, _list_default_flags("rocm", toolchain)):
            return architecture, _make_device(gpu)
        unknown.append(f"{architecture} ({gpu.title})")
    why = f"IREE {toolchain.version} cannot compile for {' or '.join(dict.fromkeys(unknown))}"
    cure = "use --target vulkan, or HSA_OVERRIDE_GFX_VERSION to pass it off as a near relative"
    return _WITHOUT_DEVICE["rocm"], Device(None, f"no rocm device: {why}; {cure}")


def _choose_vulkan_architecture(gpu: gpus.Gpu, toolchain: Toolchain) -> str:
    """The first architecture that gets a known sum right.

    With none it is an error, not a run that only compiles: that would be green for a compiler
    that cannot add.
    """
    faults: list[str] = []
    for architecture in gpus.list_vulkan_candidates(gpu):
        flags = [*_list_flags("vulkan", architecture, gpu, toolchain), *_FAITHFUL]
        if fault := probes.probe_sum(toolchain, flags, gpu):
            faults.append(f"vulkan:{architecture} {fault}")
            continue
        if faults:
            text = f"on {gpu.title}, {'; '.join(faults)}; so vulkan means vulkan:{architecture}"
            warnings.warn_explicit(text, RuntimeWarning, "opspec", 0)
        return architecture
    raise OpspecError(
        f"no Vulkan target of IREE {toolchain.version} is right on {gpu.title}: "
        f"{'; '.join(faults)}. To run all the same, name one: "
        f"--target vulkan:{gpus.choose_architecture('vulkan', gpu)}"
    )


def _probe_target(target: Target, toolchain: Toolchain) -> str:
    if toolchain.compiler is None:
        return ""
    kind = target.kind if target.kind in _KINDS else "cpu"
    return probes.probe_flags(toolchain, target.flags, _list_default_flags(kind, toolchain))


def _list_default_flags(kind: str, toolchain: Toolchain) -> list[str]:
    return _list_flags(kind, _WITHOUT_DEVICE.get(kind, ""), None, toolchain)


def _list_flags(
    kind: str, architecture: str, gpu: gpus.Gpu | None, toolchain: Toolchain
) -> list[str]:
    def where_known(*flags: str) -> list[str]:
        return [flag for flag in flags if toolchain.has_flag(flag.partition("=")[0])]

    if kind in ("cpu", "vmvx"):
        code = "llvm-cpu" if kind == "cpu" else "vmvx"
        local = where_known(f"--iree-hal-local-target-device-backends={code}")
        flags = (
            ["--iree-hal-target-device=local", *local]
            if local
            else [f"--iree-hal-target-backends={code}"]
        )
        return flags + ([f"--iree-llvmcpu-target-cpu={architecture}"] if kind == "cpu" else [])
    flags = [f"--iree-hal-target-device={_DRIVERS[kind]}"]
    if kind == "vulkan":
        flags += (
            [f"--iree-vulkan-target={architecture}"] if architecture != gpus.VULKAN_DEFAULT else []
        )
        features = f"--iree-vulkan-target-features={gpus.list_vulkan_features(gpu)}"
        return flags + where_known(features, *gpus.list_vulkan_flags(architecture))
    if kind == "cuda":
        return [*flags, f"--iree-cuda-target={architecture}"]
    flags += where_known(f"--iree-rocm-target={architecture}") or [
        f"--iree-hip-target={architecture}"
    ]
    return flags + where_known("--iree-llvmgpu-enable-small-float-emulation")


def _override_flags(flags: Sequence[str], extra: Sequence[str]) -> tuple[str, ...]:
    given = set(map(flag_name, expand_flag_files(extra))) - {""}
    return (*(flag for flag in flags if flag_name(flag) not in given), *extra)
