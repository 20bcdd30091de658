"""Makes fresh memory read as grossly wrong, so that an element that is never written fails.

For workers: it imports nothing of opspec's. Wrap the call, once its inputs are in place:

    with poison_memory(device, output_bytes):
        outputs = kernel(*inputs)

glibc poisons no block from its per-thread cache, so a worker needs `tune_malloc`.
"""

import contextlib
import ctypes
import functools
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

# As f16 and most fp8 it is NaN. As any other float, or an integer, it is near the largest value.
POISON_BYTE = 0x7F
_M_PERTURB = -6
# NumPy keeps up to 7 freed blocks of each size under 1 KiB, which malloc never sees.
_NUMPY_CACHE_BYTES, _NUMPY_CACHE_DEPTH = 1024, 7
# PyTorch has a pool for requests up to this size, and another for the rest.
_TORCH_SMALL_BYTES = 1 << 20
_TORCH_SPARE_BYTES = 16 << 20


def tune_malloc() -> dict[str, str]:
    """The variables with which a process starts with no per-thread cache."""
    tunables = [os.environ.get("GLIBC_TUNABLES"), "glibc.malloc.tcache_count=0"]
    return {"GLIBC_TUNABLES": ":".join(filter(None, tunables))}


@contextlib.contextmanager
def poison_memory(
    device: str = "cpu", output_bytes: Sequence[int] = (), byte: int = POISON_BYTE
) -> Iterator[None]:
    """Poisons what the block gets from malloc, from NumPy, and from PyTorch on this device.

    `output_bytes` has the size of each output.
    """
    if device.partition(":")[0] == "cuda":
        _poison_cuda_cache(device, sum(output_bytes), byte)
    small = {max(size, 1) for size in output_bytes if size < _NUMPY_CACHE_BYTES}
    held = [np.empty(size, np.uint8) for size in small for _ in range(_NUMPY_CACHE_DEPTH)]
    _set_perturb(byte ^ 0xFF)  # malloc fills a block with the complement
    try:
        yield
    finally:
        _set_perturb(0)
        del held


def _set_perturb(byte: int) -> None:
    if mallopt := _find_mallopt():
        mallopt(_M_PERTURB, byte)


@functools.cache
def _find_mallopt() -> Any:
    """None where the C library is not glibc."""
    return getattr(ctypes.CDLL(None), "mallopt", None)


def _poison_cuda_cache(device: str, output_bytes: int, byte: int) -> None:
    """Fills every free block of PyTorch's caching allocator, and leaves enough of them there."""
    torch = sys.modules["torch"]

    def allocate(size: int) -> Any:
        return torch.full((size,), byte, dtype=torch.uint8, device=device)

    # What the driver hands out during the call cannot be filled, so the call must not need any.
    spare = [_TORCH_SMALL_BYTES] * 8 + [output_bytes + _TORCH_SPARE_BYTES]
    with contextlib.suppress(torch.cuda.OutOfMemoryError):  # the call itself may still fit
        held = list(map(allocate, spare))
        index = held[0].device.index
        held.clear()
        # The allocator takes the best fit, so each request gets a free block of its own size.
        held.extend(map(allocate, sorted(_list_free_blocks(torch, index), reverse=True)))
        torch.cuda.synchronize(device)


def _list_free_blocks(torch: Any, index: int) -> Iterator[int]:
    """Their sizes. One of the small pool comes in pieces that this pool would serve."""
    if torch.cuda.get_allocator_backend() != "native":
        return
    stream = torch.cuda.current_stream(index).cuda_stream
    for segment in torch.cuda.memory_snapshot():
        if (segment["device"], segment["stream"]) != (index, stream):
            continue
        for size in (each["size"] for each in segment["blocks"] if each["state"] == "inactive"):
            if segment["segment_type"] == "small":
                whole, size = divmod(size, _TORCH_SMALL_BYTES)
                yield from [_TORCH_SMALL_BYTES] * whole
            if size:
                yield size
