"""Why a driver has no device, in its own words, and what to do about it."""

import os
import re
import sys
from pathlib import Path

from opspec.backends.iree.gpus import list_gpus
from opspec.backends.iree.toolchain import Toolchain, find_toolchain

_CURES = {
    "vulkan": "install your GPU's Vulkan driver, or lavapipe (Debian: mesa-vulkan-drivers)",
    "hip": "it needs an AMD GPU and ROCm's HIP runtime",
    "cuda": "it needs an NVIDIA GPU and its driver",
}
_HIP_WITHOUT_GPU = (
    "HIP needs the amdgpu driver and access to /dev/kfd and /dev/dri (the render group, or a "
    "container's --device)"
)
_HIDING = {
    "hip": ("HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
    "cuda": ("CUDA_VISIBLE_DEVICES",),
    "vulkan": ("VK_ICD_FILENAMES", "VK_DRIVER_FILES"),
}


def explain_missing_device(toolchain: Toolchain, driver: str) -> str:
    listing = list_gpus(toolchain.runner, driver)
    if listing.gpus:
        there = (f"{driver}://{n} is {gpu.title}" for n, gpu in enumerate(listing.gpus))
        return ", ".join(there)
    reason = _extract_reason(listing.complaint)
    if toolchain.choice and (seen := list_gpus(find_toolchain().runner, driver).gpus):
        if not reason and all(gpu.name.startswith("llvmpipe") for gpu in seen):
            return "IREE before 3.12 hides lavapipe; use a GPU or a later release"
        blind = f"IREE {toolchain.version} does not see the device that the installed IREE sees"
        return "; ".join(filter(None, [reason, blind]))
    cure = _CURES.get(driver, "check its driver")
    if driver == "hip":
        cure = _advise_on_hip_library() if "libamdhip64" in listing.complaint else _HIP_WITHOUT_GPU
    hiding = [name for name in _HIDING.get(driver, ()) if name in os.environ]
    settings = [f"{name} is '{os.environ[name]}'" for name in hiding]
    return "; ".join([reason or "the driver lists none", cure, *settings])


def _extract_reason(complaint: str) -> str:
    """The innermost of IREE's nested statuses, less its place in IREE's source and its advice."""
    innermost = re.split(r"\S+:\d+: [A-Z_]+; ", complaint)[-1]
    noise = r"^failed to load dynamic library \(.*?\): |[;:] please ensure.*|; +hipInit$"
    return re.sub(noise, "", " ".join(innermost.split()))[:300]


def _advise_on_hip_library() -> str:
    """IREE looks for the bare name only, which ROCm's pip and runtime packages lack."""
    folders = [
        *map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))),
        *(
            Path(each, package, "lib")
            for each in sys.path
            for package in ("_rocm_sdk_core", "torch")
        ),
        Path(os.environ.get("ROCM_PATH") or "/opt/rocm", "lib"),
        *Path("/usr/lib").glob("*-linux-gnu"),
        Path("/usr/lib64"),
    ]
    for folder in folders:
        if found := min(folder.glob("libamdhip64.so*"), default=None):
            setting = f"file:{found.absolute()}"
            if os.environ.get("IREE_HIP_DYLIB_PATH") != setting:
                return f"set IREE_HIP_DYLIB_PATH={setting}"
    return f"{_CURES['hip']}, which IREE_HIP_DYLIB_PATH=file:PATH can name"
