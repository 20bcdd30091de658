"""Takes off an op what other systems' ops do not have, in the way that their users do."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import F32, F64, FP8, I32
from opspec_lowering.graph.windows import channels_first, layout_for, reordered
from opspec_lowering.ops.convolution_plan import ROLES, plan_convolution
from opspec_lowering.ops.record import Op, need
from opspec_lowering.ops.reductions import widen_for_counting
from opspec_lowering.ops.rules import choose_sum_dtypes
from opspec_lowering.ops.tensor import Ops, Tensor, as_tuple, list_tensors, map_tensors
from opspec_lowering.ops.traits import Trait

Arguments = dict[str, Any]
Results = Sequence[TensorType]
Made = Sequence[Tensor] | None
Step = Callable[[Ops, Op, Arguments, Results], Made]

_TAKE_FP8 = {
    *("convert", "bitcast", "quantize_linear", "dequantize_linear", "scaled_matmul"),
    *("transpose", "reshape", "barrier", "scan", "cond"),
}
_FAMILIES_THAT_NEED_ELEMENTS = ("convolution", "conv_block", "pooling", "norms", "resizing")
_LAYOUTS = ("layout", "filter_layout", "out_layout", "in_channels", "out_channels")


def prepare(ops: Ops, op: Op, arguments: Arguments, types: Results, more: Sequence[Step]) -> Made:
    """The op's results by way of a plainer call of it, or None if this call is plain."""
    steps = (
        _avoid_empty_tensors,
        _drop_convolution_layouts,
        _put_channels_first,
        _use_default_accumulator,
        _widen_fp8,
        _use_one_dtype,
        *more,
    )
    if op.is_expanded or not op.is_built_in:
        return None
    return next(filter(None, (step(ops, op, arguments, types) for step in steps)), None)


def _call(ops: Ops, op: Op, arguments: Arguments) -> tuple[Tensor, ...]:
    return as_tuple(ops.call(op.name, **arguments))


def _convert_results(made: Sequence[Tensor], types: Results) -> list[Tensor]:
    return [y.to(type_.dtype) for y, type_ in zip(made, types, strict=True)]


def _avoid_empty_tensors(ops: Ops, op: Op, arguments: Arguments, types: Results) -> Made:
    """Most systems refuse a window, an index or a statistic of nothing."""
    chooses = not op.traits.isdisjoint((Trait.RANKING, Trait.GATHER, Trait.SCATTER))
    is_named = op.name in ("attention", "einsum", "one_hot")
    if not (chooses or is_named or op.family in _FAMILIES_THAT_NEED_ELEMENTS):
        return None
    if not any(type_.size for type_ in types):
        return [ops.full(type_, 0) for type_ in types]
    if Trait.SCATTER in op.traits and not arguments["updates"].size:
        return [arguments["x"]]
    need(all(each.size for each in list_tensors(arguments)), "it with an empty operand")
    return None


def avoid_no_axes(ops: Ops, op: Op, arguments: Arguments, types: Results) -> Made:
    """For a system to which no axes mean all of them."""
    if Trait.REDUCTION not in op.traits or (arguments["x"].rank and arguments["axes"] != ()):
        return None
    x = ops.unsqueeze(arguments["x"], -1)
    return _call(ops, op, arguments | {"x": x, "axes": -1, "keepdims": False})


def _drop_convolution_layouts(ops: Ops, op: Op, arguments: Arguments, types: Results) -> Made:
    if op.name not in ROLES or all(arguments[name] is None for name in _LAYOUTS):
        return None
    plan, plain = plan_convolution(op.name, arguments), dict.fromkeys(_LAYOUTS)
    for role, name in ROLES[op.name].items():
        rows, channels = plan.leading[role]
        storage = getattr(plan, role).storage
        plain[name] = ops.relayout(arguments[name], str(storage), None, channels, rows)
    (role,) = plan.leading.keys() - ROLES[op.name].keys()
    result = getattr(plan, role)
    if "shape" in arguments:
        plain["shape"] = (*plan.leading[role], *result.room[2:])
    return [ops.relayout(ops.call(op.name, **arguments | plain), None, str(result.storage))]


def _put_channels_first(ops: Ops, op: Op, arguments: Arguments, types: Results) -> Made:
    if op.family not in ("pooling", "norms") or not arguments.get("layout"):
        return None
    x = arguments["x"]
    layout = layout_for(x.rank, arguments["layout"])
    standard, axes = channels_first(layout), range(x.rank)
    if layout == standard:
        return _call(ops, op, arguments | {"layout": None})
    plain = {"x": ops.transpose(x, reordered(axes, layout, standard)), "layout": None}
    made = _call(ops, op, arguments | plain)
    return [ops.transpose(y, reordered(axes, standard, layout)) for y in made]


def _use_default_accumulator(ops: Ops, op: Op, arguments: Arguments, types: Results) -> Made:
    """Any other sum takes operands of the accumulator's dtype."""
    if "accumulate" not in arguments:
        return None
    operands = list_tensors(arguments)
    dtype, result = operands[0].dtype, types[0].dtype
    counted = widen_for_counting(dtype) if op.name == "reduce_mean" else dtype
    total, _ = choose_sum_dtypes(counted, arguments["accumulate"], None)
    is_usual = total == dtype.working and result == dtype and dtype.bits > 8
    is_quantized = op.name in ("matmul", "conv") and dtype.is_integer and dtype.bits == 8
    is_usual = is_usual and all(each.dtype == dtype for each in operands)
    stays = is_usual or (is_quantized and total == result == I32)
    plain = arguments if stays else map_tensors(arguments, lambda each: each.to(total))
    if stays and not (arguments["accumulate"] or arguments["out"]):
        return None
    made = _call(ops, op, plain | {"accumulate": None, "out": None})
    return _convert_results([y if stays else y.to(total) for y in made], types)


def _use_one_dtype(ops: Ops, op: Op, arguments: Arguments, types: Results) -> Made:
    """A norm's parameters may have any dtype."""
    if op.family != "norms" or len({each.dtype for each in list_tensors(arguments)}) == 1:
        return None
    wide = F64 if arguments["x"].dtype == F64 else F32
    return _convert_results(_call(ops, op, map_tensors(arguments, lambda x: x.to(wide))), types)


def _widen_fp8(ops: Ops, op: Op, arguments: Arguments, types: Results) -> Made:
    """fp8 has no arithmetic, and f32 holds all of its values."""
    if op.name in _TAKE_FP8 or not any(each.dtype in FP8 for each in list_tensors(arguments)):
        return None
    made = _call(ops, op, map_tensors(arguments, lambda x: x.wide() if x.dtype in FP8 else x))
    dtype = types[0].dtype
    if Trait.EXTREME in op.traits and not dtype.has_infinity:  # that of nothing must not be NaN
        return [ops.clip(made[0], dtype.lowest, dtype.highest).to(dtype)]
    return _convert_results(made, types)


def fill_extreme_of_nothing(ops: Ops, op: Op, arguments: Arguments, types: Results) -> Made:
    if op.name not in ("reduce_max", "reduce_min") or arguments["x"].size:
        return None
    dtype = types[0].dtype
    low, high = (-math.inf, math.inf) if dtype.has_infinity else (dtype.lowest, dtype.highest)
    return [ops.full(types[0], low if op.name == "reduce_max" else high)]
