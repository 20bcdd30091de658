"""Has NumPy and PyTorch fill the memory that they hand out.

`poisoned_memory` has malloc do so, but small blocks come from caches that malloc's filling never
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

from opspec.backends.poison import POISON_BYTE

# What poisoned memory holds: ours, and those of PyTorch's junk.
FILL_BYTES = (POISON_BYTE, 0xEF, 0xBE, 0xED, 0x7F)
# Their places in the table of NumPy's C API, which no release changes.
_SET_HANDLER, _DEFAULT_HANDLER = 304, 306
_CAPSULE_NAME = b"mem_handler"
_Malloc = ctypes.PYFUNCTYPE(c_void_p, c_void_p, c_size_t)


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
    """The default one, but for its malloc."""
    default = py_object.from_address(_TABLE[_DEFAULT_HANDLER]).value
    original = _Handler.from_address(_open_capsule(default, _CAPSULE_NAME))
    handler, malloc = _Handler.from_buffer_copy(original), _Malloc(original.malloc)

    def allocate(context: int, size: int) -> int | None:
        block = malloc(context, size)
        return ctypes.memset(block, byte, size) if block else None

    callback = _Malloc(allocate)
    handler.malloc = ctypes.cast(callback, c_void_p)
    _keep_for_ever((handler, callback, _CAPSULE_NAME))  # an array may be freed as Python ends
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
    handler = _set_handler(_build_handler(byte))
    switch.value = True
    try:
        yield
    finally:
        switch.value = False
        _set_handler(handler)
