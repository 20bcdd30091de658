"""Has NumPy and PyTorch fill the memory that they hand out, and NumPy put a guard band after it.

`poison_memory` has malloc do so, but small blocks come from caches that malloc's filling never
reaches: NumPy's own, and in a process that is no worker, the C library's.
"""

import contextlib
import ctypes
import functools
import sys
from collections.abc import Iterator
from ctypes import c_char_p, c_size_t, c_void_p, py_object
from pathlib import Path
from typing import Any

import numpy as np
from numpy._core.multiarray import get_handler_name

from opspec.backends.poison import POISON_BYTE
from opspec.harness.bands import ALLOCATION_BYTE
from opspec.result.findings import WroteOutside
from opspec_lowering.graph import Array

# What poisoned memory holds: ours, and those of PyTorch's junk.
FILL_BYTES = (POISON_BYTE, 0xEF, 0xBE, 0xED, 0x7F)
# Their places in the table of NumPy's C API, which no release changes.
_SET_HANDLER, _DEFAULT_HANDLER = 304, 306
_CAPSULE_NAME = b"mem_handler"
_Malloc = ctypes.PYFUNCTYPE(c_void_p, c_void_p, c_size_t)
_Calloc = ctypes.PYFUNCTYPE(c_void_p, c_void_p, c_size_t, c_size_t)
_Realloc = ctypes.PYFUNCTYPE(c_void_p, c_void_p, c_void_p, c_size_t)
_HANDLER_NAME = "opspec"
# Narrow, since every array gets one. None comes before an array, which NumPy frees by its address.
_BAND_BYTES = 4096
# The size of the last array that began at each address, in this call.
_sizes: dict[int, int] = {}


class _Handler(ctypes.Structure):
    """NumPy's PyDataMem_Handler."""

    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        *((name, c_void_p) for name in ("context", "malloc", "calloc", "realloc", "free")),
    )


def _python_function(name: str, *types: Any) -> Any:
    return ctypes.PYFUNCTYPE(*types)((name, ctypes.pythonapi))


_open_capsule = _python_function("PyCapsule_GetPointer", c_void_p, py_object, c_char_p)
_new_capsule = _python_function("PyCapsule_New", py_object, c_void_p, c_char_p, c_void_p)
_keep_for_ever = _python_function("Py_IncRef", None, py_object)
_TABLE = ctypes.cast(
    _open_capsule(np._core._multiarray_umath._ARRAY_API, None),  # type: ignore[attr-defined]
    ctypes.POINTER(c_void_p),
)
_set_handler = ctypes.PYFUNCTYPE(py_object, py_object)(_TABLE[_SET_HANDLER])


@functools.cache
def _build_handler(byte: int) -> object:
    """The default one, with poison and a band added to each block."""
    default = py_object.from_address(_TABLE[_DEFAULT_HANDLER]).value
    original = _Handler.from_address(_open_capsule(default, _CAPSULE_NAME))
    handler = _Handler.from_buffer_copy(original)
    malloc, calloc = _Malloc(original.malloc), _Calloc(original.calloc)
    realloc = _Realloc(original.realloc)

    def add_band(block: int | None, size: int) -> int | None:
        if block:
            ctypes.memset(block + size, ALLOCATION_BYTE, _BAND_BYTES)
            _sizes[block] = size
        return block

    def allocate(context: int, size: int) -> int | None:
        block = malloc(context, size + _BAND_BYTES)
        return add_band(block and ctypes.memset(block, byte, size), size)

    def allocate_zeros(context: int, count: int, size: int) -> int | None:
        return add_band(calloc(context, count * size + _BAND_BYTES, 1), count * size)

    def resize(context: int, block: int, size: int) -> int | None:
        return add_band(realloc(context, block, size + _BAND_BYTES), size)

    callbacks = _Malloc(allocate), _Calloc(allocate_zeros), _Realloc(resize)
    handler.malloc, handler.calloc, handler.realloc = (ctypes.cast(f, c_void_p) for f in callbacks)
    handler.name = _HANDLER_NAME.encode()
    _keep_for_ever((handler, callbacks, _CAPSULE_NAME))  # an array may be freed as Python ends
    return _new_capsule(ctypes.addressof(handler), _CAPSULE_NAME, None)


@functools.cache
def _find_torch_switch(byte: int) -> ctypes.c_bool:
    """Its allocator for the CPU fills with zeros or with junk, which is NaN in f32."""
    folder = Path(str(sys.modules["torch"].__file__)).with_name("lib")
    name = f"FLAGS_caffe2_cpu_allocator_do_{'junk' if byte else 'zero'}_fill"
    try:
        return ctypes.c_bool.in_dll(ctypes.CDLL(str(folder / "libc10.so")), name)
    except (OSError, ValueError):  # a build without it still has malloc's filling
        return ctypes.c_bool()


@contextlib.contextmanager
def filling_allocators(byte: int) -> Iterator[None]:
    switch = _find_torch_switch(byte) if "torch" in sys.modules else ctypes.c_bool()
    _sizes.clear()
    handler = _set_handler(_build_handler(byte))
    switch.value = True
    try:
        yield
    finally:
        switch.value = False
        _set_handler(handler)


def find_numpy_strays(name: str, output: Array) -> list[WroteOutside]:
    """Of an array that the last `filling_allocators` block made: the writes past its end."""
    owner = output.base if isinstance(output.base, np.ndarray) else output
    start, size = owner.ctypes.data, owner.nbytes
    is_ours = owner.flags.owndata and get_handler_name(owner) == _HANDLER_NAME
    if not is_ours or _sizes.get(start) != size:
        return []
    band = np.frombuffer(ctypes.string_at(start + size, _BAND_BYTES), np.uint8)
    count = np.count_nonzero((band != ALLOCATION_BYTE).reshape(-1, output.itemsize).any(1))
    return [WroteOutside(name, 0, 0, int(count))] if count else []
