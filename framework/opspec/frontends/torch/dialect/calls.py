"""Takes `torch.aten.*` through the ATen table, and `torch.operator` to the op that it names."""

import importlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from opspec.frontends.mlir.translation import Translation, read_dtype, translates
from opspec.frontends.mlir.undefined import mark_undefined
from opspec.frontends.torch.aten import translate_call
from opspec.frontends.torch.aten.call import Call, Random
from opspec.frontends.torch.dialect.composites import ENTRIES
from opspec.frontends.torch.dialect.scalars import SCALARS
from opspec.frontends.torch.dialect.shapes import SHAPES
from opspec.frontends.torch.dialect.values import require_values
from opspec.mlir.syntax import Op
from opspec.mlir.types import parse_type
from opspec_lowering.graph import Shape, TensorType
from opspec_lowering.graph.dtypes import BOOL
from opspec_lowering.graph.errors import RuleError, require
from opspec_lowering.ops.tensor import as_tuple

_READ_A_NUMBER = ("item", "_local_scalar_dense", "Int.Tensor", "Float.Tensor", "Bool.Tensor")
# MLIR's verifier does not check an op's arguments, so an entry may raise any of these.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


class _TrialCall(Call):
    """It is made only to see what shapes come out."""

    @property
    def shape(self) -> Shape:
        raise RuleError("its result needs a static shape")


@translates("torch.*")
def _translate(t: Translation, op: Op, operands: list[Any]) -> list[Any]:
    is_unregistered = op.name == "torch.operator"
    name = op.get("name").strip('"') if is_unregistered else op.name
    try:
        if name.startswith("onnx."):
            return _translate_onnx(t, op, operands)
        require_values(op)
        short = name.removeprefix("torch.").removeprefix("aten.").removesuffix(".default")
        return _translate_aten(t, op, short, operands)
    except (RuleError, *_MALFORMED) as error:
        is_ours = isinstance(error, RuleError)
        why = str(error) if is_ours else f"opspec cannot follow these arguments ({error})"
        why = "it draws random numbers" if isinstance(error, Random) else why
        raise RuleError(f"{name}: {why}" if is_unregistered else why) from error


def _translate_onnx(t: Translation, op: Op, operands: list[Any]) -> list[Any]:
    try:
        dialect = importlib.import_module("opspec.frontends.onnx.dialect")
    except ModuleNotFoundError:
        raise RuleError("its meaning needs ONNX's definitions: pip install onnx") from None
    return list(dialect.translate_operator(t, op, operands))


def _translate_aten(t: Translation, op: Op, name: str, operands: list[Any]) -> list[Any]:
    if name.startswith(("_assert_tensor_metadata", "sym_constrain_range", "_assert_scalar")):
        return []
    if name in SCALARS:
        return [SCALARS[name](*operands)]
    if name in _READ_A_NUMBER:
        number = t.find_number(operands[0])
        require(number is not None, "it reads a number that depends on data")
        kinds = {"!torch.int": int, "!torch.float": float, "!torch.bool": bool}
        return [kinds.get(op.result_types[0], type(number))(number)]
    entry = ENTRIES.get(name)
    require(entry, "opspec has no meaning of its own for it")
    is_covered = not (entry and entry.takes) or entry.takes(*operands)
    require(is_covered, "opspec has no meaning of its own for these arguments")
    call, start = _make_call(t, op, name, operands), len(t.builder.nodes)
    ys = translate_call(name, call, operands, ENTRIES)
    if "empty" in name:
        ys = [t.leave_open(ys[0], t.ops.literal(True, BOOL), "leaves its elements unset")]
    counts_back = name.startswith(("index.", "index_put", "_unsafe_index"))
    ys = mark_undefined(t, t.builder.nodes[start:], ys, counts_back)
    return [ys] if op.result_types[0].startswith("!torch.list") else ys


def _make_call(t: Translation, op: Op, name: str, operands: Sequence[Any]) -> Call:
    shapes = SHAPES[name](*operands) if name in SHAPES else None
    if isinstance(shapes, list):
        types = [TensorType(operands[0].dtype, shape) for shape in shapes]
        return Call(t.ops, types, range(len(types)))
    wanted = [n for n, result in enumerate(op.results) if t.is_read(result)]
    declared = [parse_type(text) for text in op.result_types]
    require(all(each.extents is not None for each in declared), "its result needs a known rank")
    types = [
        TensorType(read_dtype(each.element), shapes or tuple(n or 0 for n in each.extents or ()))
        for each in declared
    ]
    unknown = [n for n in wanted if None in (declared[n].extents or ())]
    if shapes is None and unknown:
        with t.builder.apart():
            ys = as_tuple(ENTRIES[name].function(_TrialCall(t.ops, types, wanted), *operands))
        for n in unknown:
            types[n] = replace(types[n], shape=_fit_shape(ys[n].shape, declared[n].extents or ()))
    return Call(t.ops, types, wanted)


def _fit_shape(shape: Shape, declared: Sequence[int | None]) -> Shape:
    """An entry may give other axes of extent 1 than PyTorch does."""
    own = list(shape)
    while len(own) > len(declared) and 1 in own:
        own.remove(1)
    require(len(own) == len(declared), "its result needs a static shape")
    return tuple(own)
