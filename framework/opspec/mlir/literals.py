"""The numbers in attributes."""

import math
import re

import numpy as np

from opspec.mlir.resources import Resources
from opspec.mlir.types import Type, parse_type
from opspec.program import limits
from opspec.program.mlir import PARAMETER, Parameter
from opspec.program.rounding import nearest
from opspec_lowering.graph import Array
from opspec_lowering.graph.dtypes import BOOL
from opspec_lowering.graph.errors import require

DYNAMIC = -(2**63)  # in a list of sizes: the next operand gives this one
_ELEMENTS = re.compile(
    r"(dense|dense_resource|#util\.byte_pattern|#\w+\.parameter\.named)<(.*?)> : (.*)", re.S
)
_NO_RESOURCES = Resources()


def parse_integers(text: str) -> list[int]:
    """Reads `3 : i64`, `array<i64: 1, 2>`, `[1, 2]` or `dense<1> : tensor<2xi64>`."""
    if text.startswith("dense"):
        return [int(n) for n in parse_elements(text.replace("vector<", "tensor<"))[0].flat]
    return [int(word) for word in re.findall(r"(?<![\w-])-?\d+", text)]


def parse_elements(text: str, resources: Resources = _NO_RESOURCES) -> tuple[Array, Type]:
    """A number or a tensor, in the dtype that holds it. A splat takes no memory."""
    found = _ELEMENTS.fullmatch(text)
    if not found:
        word, _, element = text.partition(" : ")
        require(re.fullmatch(r"[-+.\w]+", word), f"the evaluator cannot read {text[:60]}")
        type_ = parse_type(element or "i1")
        return _parse_numbers([word], type_).reshape(()), type_
    kind, body, type_ = found[1], found[2], parse_type(found[3])
    require(type_.extents is not None, f"the evaluator has no type {found[3]}")
    shape = type_.shape([])
    size = math.prod(shape)
    most = limits.MLIR_WEIGHT_ELEMENTS if PARAMETER.match(text) else limits.MLIR_ELEMENTS
    require(size <= most, describe_too_large(size, most))
    if kind == "dense_resource":
        flat = _unpack_bytes(resources.read_blob(body), type_, size)
        require(flat.size in (1, size), f"the resource {body} has {flat.size} of {size} elements")
    elif named := PARAMETER.match(text):
        flat = _unpack_bytes(resources.read_parameter(Parameter.of(named)), type_, size)
    elif kind != "dense":
        flat = _unpack_bytes(bytes([int(body)]) * type_.held.numpy.itemsize, type_, 1)
    elif body.startswith('"'):
        flat = _unpack_bytes(bytes.fromhex(body[3:-1]), type_, size)
    else:
        flat = _parse_numbers(re.findall(r"[^\s\[\],]+", body), type_)
    return np.broadcast_to(flat[0], shape) if flat.size == 1 else flat.reshape(shape), type_


def describe_too_large(size: int, most: int = limits.MLIR_ELEMENTS) -> str:
    return f"{size:,} elements are over the evaluator's limit of {most:,}"


def wrap_integers(values: Array, type_: Type) -> Array:
    """The low bits of integers, as they are held."""
    if type_.held == BOOL:
        return np.asarray(values.astype(np.uint8) & 1, bool)
    spare = type_.held.bits - type_.bits
    held = values.astype(type_.held.numpy)
    return np.asarray((held << spare) >> spare if spare else held)


def _unpack_bytes(data: bytes | memoryview, type_: Type, size: int) -> Array:
    if type_.held == BOOL and len(data) < size:
        bits = np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little")
        return np.resize(bits, size).astype(bool)
    if type_.is_integer:
        return wrap_integers(np.frombuffer(data, f"u{type_.held.numpy.itemsize}"), type_)
    return np.frombuffer(data, type_.held.numpy)


def _parse_numbers(words: list[str], type_: Type) -> Array:
    dtype = type_.held
    if type_.is_integer:
        whole = [int(word == "true") if word.isalpha() else int(word, 0) for word in words]
        return wrap_integers(np.array([n % 2**64 for n in whole], np.uint64), type_)

    def number(word: str) -> float:
        if not word.startswith("0x"):
            return float(word)
        return float(np.array(int(word, 16), f"u{dtype.numpy.itemsize}").view(dtype.numpy))

    return nearest(np.array([number(word) for word in words]), dtype)
