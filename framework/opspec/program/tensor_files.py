"""Reads one tensor from a data file. No format here can hold code: pickles are refused."""

import io
import math
import struct
import zipfile
import zlib
from collections.abc import Callable, Collection
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np

from opspec_lowering.graph import Array
from opspec_lowering.graph.dtypes import BF16, FP8, DType
from opspec_lowering.graph.errors import RuleError, abridged, require, suggestion

# NumPy writes this for f8e5m2, and cannot read it. It saves bf16 and the other fp8s as bare bytes.
_E5M2_HEADER = b"{'descr': '<f1'"


def read_tensor(path: Path, name: str | None, dtype: DType | None = None) -> Array:
    """`dtype` is the one asked for. It converts nothing here, but says what bare bytes are."""
    reader = _READERS.get(path.suffix.lower())
    if reader is None:
        raise RuleError(f"cannot load {path.name}: the formats are {', '.join(_READERS)}")
    try:
        require(path.is_file(), f"there is no file {path}")
        array = reader(path, name)
    except MemoryError as error:
        raise RuleError(f"{path.name} does not fit in memory, or is damaged: {error}") from None
    except _DAMAGE as error:
        raise RuleError(f"{path.name} is not a whole {path.suffix} file: {error}") from None
    if array.dtype.type is np.void and not array.dtype.names:
        return array.view(_meaning(path, array.itemsize, dtype).numpy)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _meaning(path: Path, size: int, dtype: DType | None) -> DType:
    if size == 2:
        return BF16
    require(size == 1, f"{path.name} holds items of {size} bytes, not real numbers")
    if dtype is None or not (dtype in FP8 or dtype.is_storage):
        names = ", ".join(sorted(map(str, FP8)))
        raise RuleError(f"{path.name} does not say which fp8 it holds; give dtype= one of {names}")
    return dtype


def _chosen(path: Path, name: str | None, names: Collection[str]) -> str:
    if name is None and len(names) == 1:
        return next(iter(names))
    listed = f"; it holds {abridged(sorted(names), 8)}"
    if name is None:
        raise RuleError(f"name one of the {len(names)} tensors in {path.name}{listed}")
    require(name in names, f"{path.name} has no tensor '{name}'{suggestion(name, names) or listed}")
    return name


def _npy(path: Path, name: str | None) -> Array:
    require(name is None, f"{path.name} holds one tensor, which has no name")
    with path.open("rb") as file:
        if (array := _e5m2(file)) is not None:
            return array
    return np.asarray(np.lib.format.open_memmap(path, mode="r"))


def _e5m2(file: IO[bytes]) -> Array | None:
    if _E5M2_HEADER not in (start := file.read(32)):
        return None
    readable = io.BytesIO(start.replace(b"<f1", b"|u1") + file.read())
    return np.lib.format.read_array(readable).view("float8_e5m2")


def _npz(path: Path, name: str | None) -> Array:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        name = _chosen(path, name, archive.files)
        if archive.zip and f"{name}.npy" in archive.zip.namelist():
            with archive.zip.open(f"{name}.npy") as member:
                if (array := _e5m2(member)) is not None:
                    return array
        array = archive[name]
    require(isinstance(array, np.ndarray), f"{path.name} holds files that are not NumPy arrays")
    return np.asarray(array)


_SAFETENSORS_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


def _safetensors(path: Path, name: str | None) -> Array:
    try:
        import safetensors
    except ImportError:
        raise RuleError("reading .safetensors needs: pip install safetensors") from None
    try:  # safe_open's NumPy side has no fp8
        tensors = dict(safetensors.deserialize(path.read_bytes()))
    except safetensors.SafetensorError as error:
        raise ValueError(error) from None
    stored = tensors[_chosen(path, name, tensors)]
    require(stored["dtype"] in _SAFETENSORS_DTYPES, f"{stored['dtype']} is not one of our dtypes")
    flat = np.frombuffer(stored["data"], _SAFETENSORS_DTYPES[stored["dtype"]])
    return flat.reshape(stored["shape"])


_TZA_DTYPES = {b"f": "<f4", b"h": "<f2", b"b": "i1", b"B": "u1"}


def _tza(path: Path, name: str | None) -> Array:
    """Open Image Denoise's weights: a header, the tensors' bytes, then a table of them."""
    data = path.read_bytes()
    magic, major, _, at = struct.unpack_from("<HBBQ", data)
    if (magic, major) != (0x41D7, 2):
        raise ValueError("it does not start as version 2 of the format does")
    if at >= len(data):
        raise ValueError(f"its table should be at byte {at}, but it has only {len(data)} bytes")
    (count,), at = struct.unpack_from("<I", data, at), at + 4
    table = {}
    for _ in range(count):
        (length,) = struct.unpack_from("<H", data, at)
        label, rank = struct.unpack_from(f"<{length}sB", data, at + 2)
        rest = struct.Struct(f"<{rank}I{rank}scQ")
        *shape, _, letter, offset = rest.unpack_from(data, at + 3 + length)
        at += 3 + length + rest.size
        table[label.decode()] = shape, letter, offset
    shape, letter, offset = table[_chosen(path, name, table)]
    if letter not in _TZA_DTYPES:
        raise ValueError(f"unknown dtype letter {letter!r}")
    return np.frombuffer(data, _TZA_DTYPES[letter], math.prod(shape), offset).reshape(shape)


_READERS: dict[str, Callable[[Path, str | None], Array]] = {
    ".npy": _npy,
    ".npz": _npz,
    ".safetensors": _safetensors,
    ".tza": _tza,
}
_DAMAGE = (
    *(OSError, ValueError, EOFError, OverflowError, SyntaxError, TokenError),
    *(struct.error, zipfile.BadZipFile, zlib.error, NotImplementedError),
)
