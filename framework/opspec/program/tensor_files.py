"""Reads one tensor from a data file. No format here can hold code: pickles are refused.

A large file is mapped, so a tensor's type costs no reading, and its elements no memory of ours.
"""

import io
import json
import math
import mmap
import struct
import time
import zipfile
import zlib
from collections.abc import Callable, Collection
from functools import cached_property, lru_cache
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from opspec.program.sharing import SHARED_BYTES
from opspec_lowering.graph import Array
from opspec_lowering.graph.dtypes import BF16, FP8, DType
from opspec_lowering.graph.errors import RuleError, abridged, require, suggestion

# NumPy writes this for f8e5m2, and cannot read it. It saves bf16 and the other fp8s as bare bytes.
_E5M2_HEADER = b"{'descr': '<f1'"
MAPPED_BYTES = 16 << 20  # a smaller file is read, and so may be overwritten while it is in use
_CLOCK_TICK_NS = 50_000_000  # two writes within it may leave a file the same time of change
_NPY_HEADER_BYTES = 1 << 14
ZIP_HEADER = struct.Struct("<26xHH")  # before a member's name and extra field, their lengths


class _Map(mmap.mmap):
    def seekable(self) -> Any:  # zipfile asks, and mmap has it only from Python 3.13
        return True


class _File:
    """Its bytes, and its table of tensors, which is parsed once for all of them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file:
            is_large = path.stat().st_size >= MAPPED_BYTES
            self.data = _Map(file.fileno(), 0, access=mmap.ACCESS_READ) if is_large else file.read()
        self.bytes = np.frombuffer(self.data, np.uint8)

    @cached_property
    def archive(self) -> zipfile.ZipFile:
        source: Any = io.BytesIO(self.data) if isinstance(self.data, bytes) else self.data
        return zipfile.ZipFile(source)

    @cached_property
    def members(self) -> dict[str, zipfile.ZipInfo]:
        return {each.filename.removesuffix(".npy"): each for each in self.archive.infolist()}

    @cached_property
    def safetensors(self) -> tuple[dict[str, Any], int]:
        """The table, and where its offsets count from."""
        try:
            import safetensors
        except ImportError:
            raise RuleError("reading .safetensors needs: pip install safetensors") from None
        try:  # it checks the table, but copies each tensor, and its NumPy side has no fp8
            names = safetensors.safe_open(str(self.path), "numpy").keys()
        except safetensors.SafetensorError as error:
            raise ValueError(error) from None
        start = 8 + struct.unpack_from("<Q", self.data)[0]
        table = json.loads(self.data[8:start])
        return {name: table[name] for name in names}, start


def _open_file(path: Path) -> _File:
    status = path.stat()
    if 0 <= time.time_ns() - status.st_ctime_ns < _CLOCK_TICK_NS:
        return _File(path)
    return _open_version(path, status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns)


@lru_cache(maxsize=8)
def _open_version(path: Path, *version: int) -> _File:
    return _File(path)


def read_tensor(path: Path, name: str | None, dtype: DType | None = None) -> Array:
    """`dtype` is the one asked for. It converts nothing here, but says what bare bytes are."""
    reader = _READERS.get(path.suffix.lower())
    if reader is None:
        raise RuleError(f"cannot load {path.name}: the formats are {', '.join(_READERS)}")
    try:
        require(path.is_file(), f"there is no file {path}")
        array = reader(_open_file(path), name)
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


def _npy(file: _File, name: str | None) -> Array:
    require(name is None, f"{file.path.name} holds one tensor, which has no name")
    return _view_npy(file.bytes)


def _view_npy(data: Array) -> Array:
    start = data[:_NPY_HEADER_BYTES].tobytes()
    is_e5m2 = _E5M2_HEADER in start[:32]
    header = io.BytesIO(start.replace(b"<f1", b"|u1", 1) if is_e5m2 else start)
    is_first = np.lib.format.read_magic(header) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if is_first else np.lib.format.read_array_header_2_0
    shape, is_fortran, dtype = read(header)
    if dtype.hasobject:
        raise ValueError("it holds Python objects, which only a pickle could give")
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize > data.size - header.tell():
        raise ValueError(f"it has too few bytes for the shape {list(shape)}")
    array = np.ndarray(shape, dtype, data, header.tell(), order="F" if is_fortran else "C")
    return array.view("float8_e5m2") if is_e5m2 else array


def _npz(file: _File, name: str | None) -> Array:
    member = file.members[_chosen(file.path, name, file.members)]
    is_plain = member.compress_type == zipfile.ZIP_STORED and not member.flag_bits & 1
    if isinstance(file.data, _Map) and is_plain and member.file_size >= SHARED_BYTES:
        start = member.header_offset + ZIP_HEADER.size
        start += sum(ZIP_HEADER.unpack_from(file.data, member.header_offset))
        data = file.bytes[start : start + member.file_size]
    else:
        data = np.frombuffer(file.archive.read(member), np.uint8)
    is_array = data[:6].tobytes() == np.lib.format.MAGIC_PREFIX
    require(is_array, f"{file.path.name} holds files that are not NumPy arrays")
    return _view_npy(data)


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


def _safetensors(file: _File, name: str | None) -> Array:
    tensors, start = file.safetensors
    stored = tensors[_chosen(file.path, name, tensors)]
    require(stored["dtype"] in _SAFETENSORS_DTYPES, f"{stored['dtype']} is not one of our dtypes")
    flat = file.bytes[start:][slice(*stored["data_offsets"])]
    return flat.view(_SAFETENSORS_DTYPES[stored["dtype"]]).reshape(stored["shape"])


_TZA_DTYPES = {b"f": "<f4", b"h": "<f2", b"b": "i1", b"B": "u1"}


def _tza(file: _File, name: str | None) -> Array:
    """Open Image Denoise's weights: a header, the tensors' bytes, then a table of them."""
    path, data = file.path, file.data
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


_READERS: dict[str, Callable[[_File, str | None], Array]] = {
    ".npy": _npy,
    ".npz": _npz,
    ".safetensors": _safetensors,
    ".tza": _tza,
}
_DAMAGE = (
    *(OSError, ValueError, EOFError, OverflowError, SyntaxError, TokenError),
    *(struct.error, zipfile.BadZipFile, zlib.error, NotImplementedError),
)
