"""Takes off an op what other systems' ops do not have, in the way that their users do."""

import math
from collections.abc import Sequence
from typing import Any

from opspec_lowering.graph.dtypes import F32, F64, FP8, I32
from opspec_lowering.graph.layouts import spatial_axes
from opspec_lowering.graph.windows import channels_first, layout_for, reordered
from opspec_lowering.linalg.ops.convolution import Stored, channel_count, storages
from opspec_lowering.linalg.ops.rules import accumulation
from opspec_lowering.linalg.registry import BUILT_IN
from opspec_lowering.translation.translator import (
    PREPARATIONS,
    Translator,
    Value,
    need,
    values_in,
    with_values,
)

Arguments = dict[str, Any]
Made = Sequence[Value] | None

_TAKE_FP8 = {
    *("convert", "bitcast", "quantize_linear", "dequantize_linear"),
    *("transpose", "reshape", "barrier", "scan", "cond"),
}
_NEED_ELEMENTS = ("convolution", "conv_block", "pooling", "norms", "resizing", "ranking")
# For each convolution, the parameters in the places of the forward op's x, w and y.
_ROLES = {
    "conv": ("x", "w", ""),
    "conv_transpose": ("x", "w", ""),
    "conv_backward_data": ("shape", "w", "dy"),
    "conv_backward_weights": ("x", "shape", "dy"),
}
_LAYOUTS = ("layout", "filter_layout", "out_layout", "in_channels", "out_channels")


def _as_results(t: Translator[Any], made: Sequence[Value]) -> list[Value]:
    return [value.to(type_.dtype) for value, type_ in zip(made, t.results, strict=True)]


def _empty(t: Translator[Any], op: str, arguments: Arguments) -> Made:
    """Most systems refuse a window or a statistic of nothing."""
    takes_none = BUILT_IN[op].family in _NEED_ELEMENTS or op.startswith(
        ("attention", "scatter", "gather", "einsum", "one_hot")
    )
    if not takes_none:
        return None
    if not any(type_.size for type_ in t.results):
        return [t.full(type_, 0) for type_ in t.results]
    if op.startswith("scatter") and not arguments["updates"].type.size:
        return [arguments["x"]]
    need(all(each.type.size for each in values_in(arguments)), "it with an empty operand")
    return None


def _over_no_axes(t: Translator[Any], op: str, arguments: Arguments) -> Made:
    """To other systems, no axes mean all of them."""
    if not op.startswith("reduce_") or (arguments["x"].rank and arguments["axes"] != ()):
        return None
    x = t.unsqueeze(arguments["x"], -1)
    return t.call(op, **arguments | {"x": x, "axes": -1, "keepdims": False})


def _plain_convolution(t: Translator[Any], op: str, arguments: Arguments) -> Made:
    if op not in _ROLES or all(arguments[name] is None for name in _LAYOUTS):
        return None
    given = [arguments.get(name) for name in _ROLES[op]]
    shapes = [each.shape if isinstance(each, Value) else each or t.result.shape for each in given]
    layouts = [arguments[name] for name in _LAYOUTS[:3]]
    kept = storages(spatial_axes(len(shapes[0]), layouts[0]), *layouts)
    x, w, y = (Stored("", *pair) for pair in zip(shapes, kept, strict=True))
    groups, bias = arguments["groups"], arguments.get("bias")
    first, second = (w, "N", 1), (w, "C", groups)
    of_c, of_k = (first, second) if op == "conv_transpose" else (second, first)
    c = channel_count("", arguments["in_channels"], [(x, "C", 1), of_c])
    holders = [(y, "C", 1), of_k] if given[2] else [of_k]
    k = channel_count("", arguments["out_channels"], holders, bias.shape if bias else ())
    filters = [c, k // groups] if op == "conv_transpose" else [k, c // groups]
    plain, result = dict.fromkeys(_LAYOUTS), y
    leading = ([x.room[0], c], filters, [y.room[0], k])
    for name, stored, (rows, channels) in zip(_ROLES[op], (x, w, y), leading, strict=True):
        if name == "shape":
            plain[name], result = (rows, channels, *stored.room[2:]), stored
        elif name:
            plain[name] = t.relayout(arguments[name], str(stored.storage), None, channels, rows)
    return [t.relayout(t.call(op, **arguments | plain)[0], None, str(result.storage))]


def _channels_first(t: Translator[Any], op: str, arguments: Arguments) -> Made:
    if BUILT_IN[op].family not in ("pooling", "norms") or not arguments.get("layout"):
        return None
    x = arguments["x"]
    layout = layout_for(x.rank, arguments["layout"])
    standard, axes = channels_first(layout), range(x.rank)
    if layout == standard:
        return t.call(op, **arguments | {"layout": None})
    plain = {"x": t.transpose(x, reordered(axes, layout, standard)), "layout": None}
    return [
        t.transpose(y, reordered(axes, standard, layout)) for y in t.call(op, **arguments | plain)
    ]


def _default_accumulator(t: Translator[Any], op: str, arguments: Arguments) -> Made:
    """Any other sum takes operands of the accumulator's dtype."""
    if "accumulate" not in arguments:
        return None
    operands = values_in(arguments)
    dtype = operands[0].dtype
    is_whole_mean = op == "reduce_mean" and dtype.is_integer
    counted = I32 if is_whole_mean and dtype.bits < 32 else dtype
    total, _ = accumulation(counted, arguments["accumulate"], None)
    is_usual = total == dtype.working and t.result.dtype == dtype and dtype.bits > 8
    is_quantized = op in ("matmul", "conv") and dtype.is_integer and dtype.bits == 8
    is_usual = is_usual and all(each.dtype == dtype for each in operands)
    stays = is_usual or (is_quantized and total == t.result.dtype == I32)
    made = arguments if stays else with_values(arguments, lambda each: each.to(total))
    if stays and not (arguments["accumulate"] or arguments["out"]):
        return None
    results = t.call(op, **made | {"accumulate": None, "out": None})
    return _as_results(t, [each if stays else each.to(total) for each in results])


def _one_dtype(t: Translator[Any], op: str, arguments: Arguments) -> Made:
    """A norm's parameters may have any dtype."""
    dtypes = {each.dtype for each in values_in(arguments)}
    if BUILT_IN[op].family != "norms" or len(dtypes) == 1:
        return None
    wide = F64 if arguments["x"].dtype == F64 else F32
    return _as_results(t, t.call(op, **with_values(arguments, lambda each: each.to(wide))))


def _without_fp8(t: Translator[Any], op: str, arguments: Arguments) -> Made:
    """fp8 has no arithmetic, and f32 holds all of its values."""
    if op in _TAKE_FP8 or not any(each.dtype in FP8 for each in values_in(arguments)):
        return None
    wide = with_values(arguments, lambda each: each.wide() if each.dtype in FP8 else each)
    results = t.call(op, **wide)
    if op in ("reduce_max", "reduce_min", "max_pool") and not t.result.dtype.has_infinity:
        dtype = t.result.dtype  # the extreme of nothing must not become NaN
        return [t.clip(results[0], dtype.lowest, dtype.highest).to(dtype)]
    return _as_results(t, results)


def _extreme_of_nothing(t: Translator[Any], op: str, arguments: Arguments) -> Made:
    if op not in ("reduce_max", "reduce_min") or arguments["x"].type.size:
        return None
    dtype = t.result.dtype
    low, high = (-math.inf, math.inf) if dtype.has_infinity else (dtype.lowest, dtype.highest)
    return [t.full(t.result, low if op == "reduce_max" else high)]


PREPARATIONS += [
    _empty,
    _over_no_axes,
    _plain_convolution,
    _channels_first,
    _default_accumulator,
    _without_fp8,
    _one_dtype,
    _extreme_of_nothing,
]
