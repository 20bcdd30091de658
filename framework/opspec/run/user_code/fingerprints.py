"""A value's fingerprint: text that two processes compute alike if they hold the same thing.

It covers the value itself, and not the parts that `reachable.py` goes on to.
"""

import contextlib
import datetime
import enum
import numbers
import sys
import types
import zlib
from pathlib import PurePath
from typing import Any

import numpy as np

# A larger container is compared and sent whole, and a larger array is compared by a sample.
MOST_ITEMS, _MOST_ELEMENTS = 256, 1 << 20
_DEEPEST = 6
_SCALARS = (
    *(types.NoneType, numbers.Number, str, bytes, range, slice, enum.Enum, PurePath),
    *(datetime.date, datetime.timedelta, np.generic, np.dtype),
)


def is_scalar(value: object) -> bool:
    kind = type(value)
    is_torchs = kind.__module__ == "torch" and kind.__name__ in ("dtype", "device")
    return is_torchs or issubclass(kind, _SCALARS)


def is_plain_key(key: object) -> bool:
    """Whether any process can find a dict's entry by a copy of it."""
    if type(key) is tuple:
        return all(map(is_plain_key, key))
    return is_scalar(key) and type(key).__module__.partition(".")[0] in (
        "builtins",
        "numpy",
        "torch",
    )


def is_tensor(value: object) -> bool:
    return issubclass(type(value), getattr(sys.modules.get("torch"), "Tensor", ()))


def fingerprint_value(value: Any, depth: int = 0) -> str:
    """A short digest of a value. With a `depth`, it is inside one that is compared whole."""
    text = ""
    with contextlib.suppress(Exception):  # a proxy or an odd tensor is known by its type alone
        text = _describe(value, depth)
    return f"{type(value).__name__}:{zlib.crc32(text.encode(errors='backslashreplace')):x}"


def _describe(value: Any, depth: int) -> str:
    kind = type(value)
    if is_scalar(value):
        return str(value.name) if issubclass(kind, enum.Enum) else repr(value)
    if issubclass(kind, np.ndarray) or is_tensor(value):
        return _describe_array(value)
    if issubclass(kind, list | tuple | dict | set | frozenset):
        return _describe_container(value, depth)
    if kind is types.FunctionType:
        return _describe_code(value.__code__)
    if kind in (types.MethodType, staticmethod, classmethod):
        return fingerprint_value(value.__func__)
    return str(value.__name__).rpartition(".")[2] if callable(value) else ""


def _describe_container(value: Any, depth: int) -> str:
    is_whole = isinstance(value, set | frozenset) or len(value) > MOST_ITEMS
    if isinstance(value, dict) and not all(map(is_plain_key, list(value))):
        is_whole |= all(map(is_scalar, list(value.values())))  # a table of settings, and no cache
    if depth > _DEEPEST or not (depth or is_whole):
        return "" if isinstance(value, dict) else str(len(value))
    items = list(value.items() if isinstance(value, dict) else value)
    parts = [fingerprint_value(each, depth + 1) for each in items]
    return repr(parts if isinstance(value, list | tuple) else sorted(parts))


def _describe_array(array: Any) -> str:
    flat = array.detach().reshape(-1) if is_tensor(array) else array.reshape(-1)
    sample = flat[:: len(flat) // _MOST_ELEMENTS + 1]
    if is_tensor(array):
        sample = sample.cpu().contiguous().view(sys.modules["torch"].uint8).numpy()
    content = 0 if sample.dtype.hasobject else zlib.crc32(sample.tobytes())
    return f"{array.dtype} {tuple(array.shape)} {array.device} {content}"


def _describe_code(code: types.CodeType) -> str:
    constants = [
        _describe_code(each) if isinstance(each, types.CodeType) else fingerprint_value(each, 1)
        for each in code.co_consts
    ]
    return repr((code.co_qualname, code.co_code, code.co_names, constants))
