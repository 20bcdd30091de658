"""Finds the GPU behind a driver, and the architecture that IREE should compile for."""

import re
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path


@dataclass(frozen=True)
class _Vendor:
    """IREE's Vulkan targets fix the subgroup size, and another than the device's gives wrong sums
    with no error. A device that fits none of these gets the default target, which assumes none."""

    names: str  # a pattern for the start of IREE's names for its GPUs
    subgroup_sizes: tuple[int, ...]
    architecture: str
    flags: tuple[str, ...] = ()


_VULKAN_VENDORS = {
    # NVIDIA's driver cannot load the matrix kernels that IREE makes for Turing and later. And with
    # descriptor sets it takes an output for read-only, so a sum kept in one loses its terms.
    0x10DE: _Vendor(
        r"sm_|rtx|a100|ada|ampere|turing|volta|pascal",
        (32,),
        "pascal",
        ("--iree-vulkan-dispatch-abi=bda",),
    ),
    0x1002: _Vendor(r"gfx|rdna|cdna|rx|mi\d|w7", (32, 64), "rdna2"),
    0x13B5: _Vendor(r"valhall|mali", (16,), "valhall4"),
    0x5143: _Vendor(r"adreno", (64,), "adreno"),
}
VULKAN_DEFAULT = "default"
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


@dataclass(frozen=True)
class Gpu:
    uri: str
    name: str
    report: str  # its part of `iree-run-module --dump_devices`

    @property
    def title(self) -> str:
        """Its name and its driver's version, less what Mesa says twice."""
        return re.sub(r" \(LLVM [^)]*\)", "", self.name).replace("(llvmpipe ", "(")

    def fact(self, pattern: str) -> str:
        match = re.search(pattern, self.report)
        return match[1] if match else ""


@cache
def find_gpu(runner: Path, driver: str, uri: str | None = None) -> Gpu | None:
    try:
        done = subprocess.run([runner, f"--dump_devices={driver}"], capture_output=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return choose_gpu(done.stdout.decode(errors="replace"), uri)


def choose_gpu(dump: str, uri: str | None = None) -> Gpu | None:
    """The one at `uri`, else the first, with hardware before software."""
    sections = re.findall(
        r"^# --device=(\S+)\n# +(.*?)\n(.*?)(?=^# --device=|\Z)", dump, re.M | re.S
    )
    gpus = [Gpu(*section) for section in sections]
    if uri and (path := uri.partition("://")[2]):
        return next((gpu for n, gpu in enumerate(gpus) if gpu.uri == uri or path == str(n)), None)
    return min(gpus, key=lambda gpu: gpu.fact(r"type: (\w+)") == "cpu", default=None)


def _vulkan_vendor(gpu: Gpu) -> _Vendor | None:
    vendor = _VULKAN_VENDORS.get(int(gpu.fact(r"vendor_id: (\w+)") or "0", 16))
    size = int(gpu.fact(r"subgroup: size=(\d+)") or 0)
    return vendor if vendor and size in vendor.subgroup_sizes else None


def vulkan_flags(architecture: str) -> list[str]:
    """What the vendor's driver needs, beyond the target and its features."""
    vendors = (each for each in _VULKAN_VENDORS.values() if re.match(each.names, architecture))
    return [flag for vendor in vendors for flag in vendor.flags]


def vulkan_features(gpu: Gpu | None) -> str:
    has = (
        text for name, text in _VULKAN_FEATURES.items() if not gpu or f"{name}=no" not in gpu.report
    )
    return ",".join(["spirv:v1.6", "cap:Shader", *has])


def architecture_of(backend: str, gpu: Gpu) -> str:
    if backend == "rocm":
        return gpu.fact(r"gpu-arch-name: (\w+)")
    if backend == "cuda":
        return f"sm_{max((n for n in _CUDA_KNOWN if n <= _capability(gpu)), default=60)}"
    vendor = _vulkan_vendor(gpu)
    return vendor.architecture if vendor else VULKAN_DEFAULT


def runs_on(backend: str, architecture: str, gpu: Gpu) -> bool:
    """Whether code for this architecture can be trusted on this GPU."""
    if architecture == architecture_of(backend, gpu):
        return True
    if backend == "cuda":
        number = re.fullmatch(r"sm_(\d+)\w?", architecture)
        return not number or int(number[1]) <= _capability(gpu)
    vendor = _vulkan_vendor(gpu) if backend == "vulkan" else None
    return bool(vendor and re.match(vendor.names, architecture))


def _capability(gpu: Gpu) -> int:
    return int(gpu.fact(r"gpu-compute-capability: ([\d.]+)").replace(".", "") or 80)
