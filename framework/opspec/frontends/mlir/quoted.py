"""Reads a quoted command's inputs and expected outputs, as `iree-run-module` does."""

import contextlib
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from tokenize import TokenError

import numpy as np

from opspec.frontends.mlir.boundary import Boundary
from opspec.frontends.mlir.commands import RunFlags
from opspec.mlir.inputs import fits
from opspec.mlir.types import Type, parse_type
from opspec.program import limits
from opspec.program.data import Source
from opspec.program.held import hold_array
from opspec.program.mlir import Check
from opspec.program.rounding import nearest
from opspec_lowering.graph import Array, TensorType
from opspec_lowering.graph.dtypes import BOOL, F32, F64, DType, dtype_of
from opspec_lowering.graph.errors import RuleError, counted, require

# The tool's defaults. It compares all other dtypes exactly.
_ATOL = {"f16": "1e-3", "bf16": "1e-2", "f32": "1e-4", "f64": "1e-4"}
_RTOL = "1e-5"
_TYPED = re.compile(r"((?:\d+x)*)([a-z]+\d\w*)(?:=(.*))?", re.S)


def read_inputs(flags: RunFlags, boundary: Boundary) -> list[Source]:
    """Empty if the command has none, and expects nothing of them."""
    if not (flags.get_all("input") or flags.get_all("expected_output")):
        return []
    types: list[Type | None] = [*boundary.arguments]
    for position in boundary.buffer_positions:  # we pass our own
        types.insert(position, None)
    pairs = zip(_read_values(flags, "input", types, "argument"), types, strict=True)
    sources = [source for source, type_ in pairs if type_]
    if None in sources:
        raise flags.error("an input that is (null) cannot be passed")
    return list(filter(None, sources))


def read_expected_outputs(flags: RunFlags, boundary: Boundary) -> list[Check]:
    if not flags.get_all("expected_output"):
        return []
    results = {name: boundary.results[name] for name in boundary.returned}
    sources = _read_values(flags, "expected_output", list(results.values()), "result")
    return [
        Check(name, source, *_read_tolerance(flags, source.type.dtype), is_quoted=True)
        for name, source in zip(results, sources, strict=True)
        if source
    ]


def _read_tolerance(flags: RunFlags, dtype: DType) -> tuple[float, float]:
    if (mode := flags.get("equality_mode", "approximate")) not in ("approximate", "exact"):
        raise flags.error(f"--equality_mode is approximate or exact, got {mode}")
    if mode == "exact" or dtype.name not in _ATOL:
        return 0.0, 0.0
    atol = flags.get(f"expected_{dtype.name}_threshold", _ATOL[dtype.name])
    try:
        return float(atol), float(flags.get("expected_rtol", _RTOL))
    except ValueError as error:
        raise flags.error(f"a threshold is no number: {error}") from None


def _read_values(
    flags: RunFlags, flag: str, types: Sequence[Type | None], noun: str
) -> list[Source | None]:
    reader, sources = _Reader(flags), list[Source | None]()
    for text in flags.get_all(flag):
        try:
            for _ in reader.count_values(text):
                type_ = types[len(sources)] if len(sources) < len(types) else None
                sources.append(reader.read_value(text, type_))
        except (RuleError, ValueError, OSError, EOFError, SyntaxError, TokenError) as error:
            raise flags.error(f"--{flag}={text[:60]}: {error}") from None
    if len(sources) != len(types):
        given, wanted = counted(len(sources), "value"), counted(len(types), noun)
        raise flags.error(f"--{flag} gives {given}, and the function has {wanted}")
    return sources


class _Reader:
    """`@FILE` reads from a file's start, `+FILE` reads on, and `*FILE` reads all that is left."""

    def __init__(self, flags: RunFlags) -> None:
        self._flags = flags
        self._files: dict[str, io.BytesIO] = {}

    def count_values(self, text: str) -> Iterator[None]:
        if not text.startswith("*"):
            yield None
            return
        while (file := self._open(text)).tell() < len(file.getbuffer()):
            yield None

    def read_value(self, text: str, type_: Type | None) -> Source | None:
        if text in ("(null)", "(ignored)"):
            return None
        if text.startswith(("@", "+", "*")) and not re.match(r"\+[\d.]+$", text):
            require(text.lower().endswith(".npy"), "a file that is not .npy needs a type: 4xf32=@f")
            array = np.lib.format.read_array(self._open(text))
            return _convert_array(array, type_) if type_ else None
        if type_ is None:
            return None
        assert type_.dtype
        if not (found := _TYPED.fullmatch(text.removeprefix("&"))):
            require(not type_.extents, "a tensor is written as 2x2xf32=1,2,3,4")
            return _convert_array(_parse_numbers([text], type_.dtype).reshape(()), type_)
        dtype, data = parse_type(found[2]).dtype, found[3] or "0"
        if dtype is None:
            raise RuleError(f"opspec cannot pass {found[2]}")
        own = TensorType(dtype, tuple(map(int, found[1].split("x")[:-1])))
        wanted = _require_fit(own, type_)
        require(own.size <= limits.MLIR_ELEMENTS, f"it has over {limits.MLIR_ELEMENTS:,} elements")
        if data.startswith(("@", "+")):
            raw = self._open(data).read(own.nbytes)
            require(len(raw) == own.nbytes, f"it needs {own.nbytes} bytes, and has {len(raw)}")
            return _convert_array(np.frombuffer(raw, dtype.numpy).reshape(own.shape), type_)
        flat = _parse_numbers(re.findall(r"[^\s,\[\]]+", data), dtype)
        if flat.size == 1:
            return Source("full", wanted, (_reinterpret(flat, wanted.dtype).item(),))
        require(flat.size == own.size, f"it needs {own.size} numbers or one, and has {flat.size}")
        return _convert_array(flat.reshape(own.shape), type_)

    def _open(self, reference: str) -> io.BytesIO:
        if (name := reference[1:]) not in self._files:
            self._files[name] = io.BytesIO(self._flags.find_file(name).read_bytes())
        elif reference.startswith("@"):
            self._files[name].seek(0)
        return self._files[name]


def _require_fit(own: TensorType, type_: Type) -> TensorType:
    """The runtime tells integers apart only by their width, and a bool is a byte."""
    assert type_.dtype
    wanted = replace(own, dtype=type_.dtype)
    are_integers = not (own.dtype.is_float or wanted.dtype.is_float)
    is_alike = are_integers and own.dtype.numpy.itemsize == wanted.dtype.numpy.itemsize
    is_right = (is_alike or own.dtype == wanted.dtype) and fits(wanted, type_)
    require(is_right, f"it is {own}, where the function has {type_.with_element(type_.element)}")
    return wanted


def _convert_array(array: Array, type_: Type) -> Source:
    assert type_.dtype
    if array.dtype.type is np.void and array.itemsize == type_.dtype.numpy.itemsize:
        array = array.view(type_.dtype.numpy)  # as NumPy saves bf16 and fp8
    array = array.astype(array.dtype.newbyteorder("=")) if not array.dtype.isnative else array
    if (dtype := dtype_of(array)) is None:
        raise RuleError(f"it holds {array.dtype}, which is not one of our dtypes")
    _require_fit(TensorType(dtype, array.shape), type_)
    return hold_array(_reinterpret(array, type_.dtype))


def _reinterpret(array: Array, dtype: DType) -> Array:
    return np.asarray(array.view(np.uint8) & 1, bool) if dtype == BOOL else array.view(dtype.numpy)


@np.errstate(over="ignore")
def _parse_numbers(words: Sequence[str], dtype: DType) -> Array:
    if dtype.is_float:  # the tool reads a narrow float through f32
        wide = np.array([float.fromhex(w) if "0x" in w.lower() else float(w) for w in words])
        return nearest(wide if dtype == F64 else wide.astype(F32.numpy).astype(float), dtype)
    numbers, bits = list(map(_parse_integer, words)), 8 * dtype.numpy.itemsize
    for number in numbers:
        require(-(2 ** (bits - 1)) <= number < 2**bits, f"{number} is no {dtype}")
    return _reinterpret(np.array([n % 2**bits for n in numbers], f"u{bits // 8}"), dtype)


def _parse_integer(word: str) -> int:
    """As C reads it, where a leading zero means octal."""
    with contextlib.suppress(ValueError):
        return int(word, 8 if re.fullmatch(r"[-+]?0\d+", word) else 0)
    raise RuleError(f"'{word[:20]}' is no integer")
