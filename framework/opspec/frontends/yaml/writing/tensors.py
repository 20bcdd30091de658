"""A tensor's source as an expression: a generator, its few values, or an entry of a data file."""

import itertools
import os
import struct
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from opspec.language.printing import NO_EXTENTS, Extents, format_value, shorten_number
from opspec.program.data import Source
from opspec.program.sharing import digest_array
from opspec.program.tensor_files import ZIP_HEADER
from opspec_lowering.graph import Array
from opspec_lowering.graph.dtypes import F16, DType

_MOST_LISTED = 32
_MOST_WIDENED_BYTES = 1 << 16
_ALIGNMENT = 64
# The extra field of a member of a zip file: Android's tag for padding, and then its length.
_PADDING, _PADDING_TAG = struct.Struct("<HH"), 0xD935
_ZIP64_FIELD_BYTES = 20


class DataFile:
    """The arrays that a spec loads from an .npz file in its folder."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.arrays: dict[str, Any] = {}

    def add_array(self, key: str, array: Array, dtype: DType) -> str:
        """Gives the expression that loads it. Another array of the same key gets a number."""
        # NumPy's formats have neither bf16 nor fp8. f32 holds them exactly, and so do bare bytes.
        stored = dtype if dtype == F16 else dtype.working
        is_bare = stored != dtype and array.nbytes > _MOST_WIDENED_BYTES
        array = array.view(f"V{array.itemsize}") if is_bare else np.asarray(array, stored.numpy)
        keys = itertools.chain([key], (f"{key}.{n}" for n in itertools.count(1)))
        key = next(each for each in keys if _is_same(self.arrays.setdefault(each, array), array))
        converted = f", dtype={dtype}" if stored != dtype else ""
        return f"load({self.name!r}, {key!r}{converted})"

    def save(self, folder: Path) -> None:
        """Writes no file if it has no arrays."""
        if not self.arrays:
            return
        (path := folder / self.name).unlink(missing_ok=True)  # the arrays may be mapped from it
        with path.open("wb") as file, zipfile.ZipFile(file, "w") as archive:
            for key, array in self.arrays.items():
                # As np.savez, but each array is aligned, so that it can be used where it lies.
                member = zipfile.ZipInfo(f"{key}.npy")
                start = file.tell() + ZIP_HEADER.size + len(member.filename.encode())
                gap = -(start + _PADDING.size + _ZIP64_FIELD_BYTES) % _ALIGNMENT
                member.extra = _PADDING.pack(_PADDING_TAG, gap) + bytes(gap)
                with archive.open(member, "w", force_zip64=True) as stream:
                    np.lib.format.write_array(stream, array, allow_pickle=False)


def format_source(
    source: Source, folder: Path, type_text: str | None = None, extents: Extents = NO_EXTENTS
) -> str:
    """For a spec in `folder`. `type_text` is another spelling of a generator's type."""
    type_text = type_text or str(source.type)
    if source.generator == "default":
        return type_text
    if source.generator == "load":
        path, name = source.arguments
        named = "" if name is None else f", {name!r}"
        return f"load({format_path(path, folder)!r}{named}, dtype={source.type.dtype})"
    arguments = (source.arguments,) if source.generator == "values" else source.arguments
    texts = (format_value(each, extents) for each in arguments)
    return f"{source.generator}({', '.join([type_text, *texts])})"


def format_path(path: Path | str, folder: Path) -> str:
    return Path(os.path.relpath(path, folder)).as_posix()


def list_elements(source: Source) -> Source:
    """A held array as `full` or `values`, if it is that simple. Any other source as it is."""
    if source.generator != "held":
        return source
    dtype, flat = source.type.dtype, source.array("", 0).ravel()
    bits = flat.view(f"u{flat.itemsize}")
    is_full = flat.size and (bits[:_MOST_LISTED] == bits[0]).all() and (bits == bits[0]).all()
    if not is_full and flat.size > _MOST_LISTED:
        return source
    listed = flat[:1] if is_full else flat
    numbers = tuple(shorten_number(listed[n, ...], dtype) for n in range(listed.size))
    literal = Source("full" if is_full else "values", source.type, numbers)
    # Text does not keep the bits of a NaN.
    is_exact = not flat.size or literal.array("", 0).tobytes() == flat.tobytes()
    return literal if is_exact else source


def _is_same(a: Array, b: Array) -> bool:
    return a is b or (a.dtype, a.shape, digest_array(a)) == (b.dtype, b.shape, digest_array(b))
