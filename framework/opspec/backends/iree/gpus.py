"""Finds the GPUs behind a driver, and the architectures that IREE should compile for."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from opspec.backends.processes import run_tool
from opspec.errors import OpspecError
from opspec.result.text import format_death

VULKAN_DEFAULT = "default"


@dataclass(frozen=True)
class _Family:
    """Some of IREE's Vulkan targets. Their kernels assume one subgroup size and do not ask the
    driver for it, so on a device with another they give wrong sums with no error."""

    vendor: int
    subgroup_size: int
    names: str  # a pattern for the start of their names
    architecture: str  # our choice for such a device
    flags: tuple[str, ...] = ()


_RDNA = _Family(0x1002, 32, r"gfx1\d{3}|rdna|rx|r9|w7|v7|phoenix|strix", "rdna2")
# Radeons report 64 too, and lack the matrix instructions that each of these targets uses.
_CDNA = _Family(0x1002, 64, r"gfx9|cdna|mi\d", VULKAN_DEFAULT)
_VULKAN_FAMILIES = (
    # NVIDIA's driver cannot load the matrix kernels that IREE makes for Turing and later. And with
    # descriptor sets it takes an output for read-only, so a sum kept in one loses its terms.
    _Family(
        0x10DE,
        32,
        r"sm_|rtx|a100|ada|ampere|turing|volta|pascal",
        "pascal",
        ("--iree-vulkan-dispatch-abi=bda",),
    ),
    _RDNA,
    _CDNA,
    _Family(0x13B5, 16, r"valhall|mali|arm5gen", "valhall4"),
    _Family(0x5143, 64, r"adreno", "adreno"),
    _Family(0x10005, 8, r"llvmpipe", VULKAN_DEFAULT),
)
# Without these, IREE emulates narrow types in 32-bit words, and gets them wrong.
_VULKAN_FEATURES = {
    "shaderFloat16": "cap:Float16",
    "shaderFloat64": "cap:Float64",
    "shaderInt8": "cap:Int8",
    "shaderInt16": "cap:Int16",
    "shaderInt64": "cap:Int64",
    "storageBuffer16BitAccess": "cap:StorageBuffer16BitAccess,ext:SPV_KHR_16bit_storage",
    "storageBuffer8BitAccess": "cap:StorageBuffer8BitAccess,ext:SPV_KHR_8bit_storage",
}
# The compute capabilities that IREE knows. PTX for one runs on every later one.
_CUDA_KNOWN = (60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 120, 121)
# The start of each of IREE's other names, and the compute capability that it compiles for.
_CUDA_NAMES = {
    "pascal": 60,
    "volta": 70,
    "turing": 75,
    "rtx20": 75,
    "ampere": 80,
    "a100": 80,
    "rtx30": 86,
    "ada": 89,
    "rtx40": 89,
}
_INSTINCT = re.compile(r"instinct|\bmi\d|arcturus|aldebaran|gfx9(08|0a|[45]\d)", re.I)
# IREE's other names for each. They are listed here since an export runs without the compiler.
ROCM_PRODUCTS = {
    "gfx908": ("mi100", "cdna1"),
    "gfx90a": ("mi210", "mi250", "mi250x", "cdna2"),
    "gfx942": ("mi300a", "mi300x", "mi308x", "mi325x"),
    "gfx950": ("mi350x", "mi355x"),
    "gfx1100": ("rx7900xt", "rx7900xtx", "w7800", "w7900"),
    "gfx1101": ("rx7700xt", "rx7800xt", "v710", "w7700"),
    "gfx1103": ("phoenix",),
    "gfx1150": ("strix-point",),
    "gfx1151": ("strix-halo",),
    "gfx1200": ("rx9060xt",),
    "gfx1201": ("rx9070", "rx9070xt", "r9700"),
}


@dataclass(frozen=True)
class Gpu:
    uri: str  # one that means this GPU and no other
    listed_as: str
    name: str
    report: str  # its part of `iree-run-module --dump_devices`

    @property
    def title(self) -> str:
        """Its name and its driver's version, less what Mesa says twice."""
        return re.sub(r" \(LLVM [^)]*\)", "", self.name).replace("(llvmpipe ", "(")

    @property
    def subgroup_size(self) -> int:
        """0 if the runtime does not say, as old releases do not."""
        return int(self.fact(r"subgroup: size=(\d+)") or 0)

    def fact(self, pattern: str) -> str:
        match = re.search(pattern, self.report)
        return match[1] if match else ""


@dataclass(frozen=True)
class Listing:
    """The GPUs that a driver lists."""

    gpus: Sequence[Gpu]
    complaint: str = ""  # what the runtime printed, if it failed


@cache
def list_gpus(runner: Path, driver: str) -> Listing:
    try:
        done = run_tool([runner, f"--dump_devices={driver}"])
    except OpspecError as error:
        return Listing((), str(error))
    gpus = parse_gpus(done.stdout.decode(errors="replace"))
    if done.returncode == 0:
        return Listing(gpus)
    log = done.stderr.decode(errors="replace").strip()
    return Listing(gpus, log or f"{runner.name} {format_death(done.returncode)}")


def parse_gpus(dump: str) -> list[Gpu]:
    sections = re.findall(
        r"^# --device=(\S+)\n# +(.*?)\n(.*?)(?=^# --device=|\Z)", dump, re.M | re.S
    )
    # GPUs that have no UUID are all listed alike, and IREE takes that for the first of them.
    counts = Counter(uri for uri, _, _ in sections)
    return [
        Gpu(uri if counts[uri] == 1 else f"{uri.partition('://')[0]}://{n}", uri, name, report)
        for n, (uri, name, report) in enumerate(sections)
    ]


def select_gpus(uri: str | None, gpus: Sequence[Gpu]) -> list[Gpu]:
    """The one at `uri`, else all, with hardware before software."""
    if uri and (path := uri.partition("://")[2]):
        return [gpu for n, gpu in enumerate(gpus) if gpu.listed_as == uri or path == str(n)][:1]
    return sorted(gpus, key=lambda gpu: gpu.fact(r"type: (\w+)") == "cpu")


def _find_vulkan_family(gpu: Gpu) -> _Family | None:
    wanted = int(gpu.fact(r"vendor_id: (\w+)") or "0", 16), gpu.subgroup_size
    return next((f for f in _VULKAN_FAMILIES if (f.vendor, f.subgroup_size) == wanted), None)


def _find_families(architecture: str) -> list[_Family]:
    return [family for family in _VULKAN_FAMILIES if re.match(family.names, architecture)]


def list_vulkan_flags(architecture: str) -> list[str]:
    """The flags that Vulkan's drivers need, beyond the target and its features."""
    vendors = [flag for family in _find_families(architecture) for flag in family.flags]
    # IREE's driver replays recorded commands on an earlier call's buffers, now and then.
    return [*vendors, "--iree-hal-memoization=false"]


def list_vulkan_features(gpu: Gpu | None) -> str:
    has = (
        text for name, text in _VULKAN_FEATURES.items() if not gpu or f"{name}=no" not in gpu.report
    )
    return ",".join(["spirv:v1.6", "cap:Shader", *has])


def list_vulkan_candidates(gpu: Gpu) -> list[str]:
    """The architectures that could be right on a GPU, with our choice first."""
    alike = (f.architecture for f in _VULKAN_FAMILIES if gpu.subgroup_size in (0, f.subgroup_size))
    return list(dict.fromkeys([choose_architecture("vulkan", gpu), VULKAN_DEFAULT, *alike]))


def choose_architecture(backend: str, gpu: Gpu) -> str:
    if backend == "rocm":
        return gpu.fact(r"gpu-arch-name: (\w+)")
    if backend == "cuda":
        return f"sm_{max((n for n in _CUDA_KNOWN if n <= _read_capability(gpu)), default=60)}"
    family = _find_vulkan_family(gpu)
    return family.architecture if family else VULKAN_DEFAULT


def runs_on(backend: str, architecture: str, gpu: Gpu) -> bool:
    """Whether code for this architecture can be trusted on this GPU."""
    own = choose_architecture(backend, gpu)
    if architecture == own:
        return True
    if backend == "rocm":
        return architecture in ROCM_PRODUCTS.get(own, ())
    if backend == "cuda":
        needed = _find_needed_capability(architecture)
        return needed is not None and needed <= _read_capability(gpu)
    return _find_native_family(gpu) in _find_families(architecture)


def _find_needed_capability(architecture: str) -> int | None:
    if number := re.fullmatch(r"sm_(\d+)\w?", architecture):
        return int(number[1])
    return next((n for name, n in _CUDA_NAMES.items() if architecture.startswith(name)), None)


def _find_native_family(gpu: Gpu) -> _Family | None:
    """That of the targets that are made for it. For AMD the subgroup size does not tell."""
    family = _find_vulkan_family(gpu)
    if family is not _CDNA or _INSTINCT.search(gpu.name):
        return family
    # Since RDNA a Radeon can also work in subgroups of 32. IREE has no target for an older one.
    return _RDNA if gpu.fact(r"minSubgroupSize=(\d+)") in ("", "32") else None


def explain_misfit(backend: str, architecture: str, gpu: Gpu) -> str:
    """Why `runs_on` says no."""
    takes = f"takes {backend}:{choose_architecture(backend, gpu)}"
    for family in _find_families(architecture) if backend == "vulkan" else ():
        if gpu.subgroup_size not in (0, family.subgroup_size):
            sizes = f"subgroups of {gpu.subgroup_size}, not {family.subgroup_size}"
            return f"{gpu.title} has {sizes}, and {takes}"
    return f"{gpu.title} {takes}"


def _read_capability(gpu: Gpu) -> int:
    return int(gpu.fact(r"gpu-compute-capability: ([\d.]+)").replace(".", "") or 80)
