"""Arguments for the ops whose shapes must agree in ways that guessing would seldom meet.

A recipe gives some of the arguments, None for one that stays at its default, and the rest are
guessed. It need not always be right, since the shape rule checks it. Most ops need none.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from opspec.tools.fuzz.drawing import Draw
from opspec_lowering.graph.dtypes import BOOL, E8M0, F4, F16, F32, FP8, I4, I8, I32, U4, U8
from opspec_lowering.graph.errors import require
from opspec_lowering.graph.windows import channels_first, layout_for, reordered, walk

Arguments = dict[str, Any]


def _draw_getitem(draw: Draw) -> Arguments:
    def draw_item(extent: int) -> Any:
        if not extent or draw.chance(0.35):
            return slice(None)
        low = draw.random.randrange(extent)
        high, step = draw.random.randint(low + 1, extent), draw.one_of(1, 1, 1, 2, 3)
        forwards = slice(low or None, high, step if step > 1 else None)
        backwards = slice(high - 1, low - 1 if low else None, -step)
        return draw.one_of(
            *[forwards] * 3, backwards, slice(None, None, -1), low, slice(low - extent)
        )

    index = [draw_item(extent) for extent in draw.x.type.shape]
    if not index or draw.chance(0.1):
        index.insert(draw.random.randint(0, len(index)), None)
    return {"index": tuple(index)}


def _draw_reshape(draw: Draw) -> Arguments:
    shape = list(draw.x.type.shape)
    start = draw.random.randint(0, len(shape))
    stop = draw.random.randint(start, len(shape))
    left, parts = math.prod(shape[start:stop]), []
    for _ in range(draw.one_of(0, 1, 1, 2)):
        parts.append(draw.divisor(left))
        left //= parts[-1]
    return {"shape": (*shape[:start], *parts, left, *shape[stop:])}


def _draw_broadcast(draw: Draw) -> Arguments:
    stretched = (draw.extent() if n == 1 else n for n in draw.x.type.shape)
    return {"shape": (*draw.shape(draw.one_of(0, 1, 1)), *stretched)}


def _draw_concat(draw: Draw) -> Arguments:
    shape = draw.x.type.shape
    require(shape, "needs an axis")
    axis = draw.axis() % len(shape)
    lengths = (draw.one_of(shape[axis], draw.extent()) for _ in range(draw.one_of(1, 1, 2, 3)))
    others = [draw.tensor((*shape[:axis], n, *shape[axis + 1 :])) for n in lengths]
    return {"tensors": draw.permutation([draw.x, *others]), "axis": axis}


def _draw_split(draw: Draw) -> Arguments:
    require(draw.x.type.rank, "needs an axis")
    extent = draw.x.type.shape[axis := draw.axis()]
    first = draw.random.randint(0, extent)
    return {"axis": axis, "parts": None, "sizes": None} | draw.one_of(
        {"parts": draw.one_of(2, 3)}, {"sizes": (first, extent - first)}
    )


def _draw_resize(draw: Draw) -> Arguments:
    axes = draw.axes()[-2:]
    return {"axes": axes, "scales": None, "sizes": None, "roi": None} | draw.one_of(
        {"scales": tuple(draw.one_of(0.5, 0.75, 1.5, 2.0, 3.0) for _ in axes)},
        {"sizes": tuple(draw.extent() for _ in axes)},
    )


def _draw_along_axis(draw: Draw, scatters: bool) -> Arguments:
    shape = list(draw.x.type.shape)
    require(shape, "needs an axis")
    extent = shape[axis := draw.axis()]
    shape[axis] = draw.extent()
    indexed = {"indices": draw.indices(shape, extent), "axis": axis}
    return indexed | ({"updates": draw.tensor(shape)} if scatters else {})


def _draw_by_coordinates(draw: Draw, scatters: bool) -> Arguments:
    shape = draw.x.type.shape
    require(shape, "needs an axis")
    depth, outer = draw.random.randint(1, len(shape)), draw.shape(draw.one_of(1, 1, 2))
    indexed = {"indices": draw.indices((*outer, depth), min(shape[:depth]))}
    return indexed | ({"updates": draw.tensor(outer + shape[depth:])} if scatters else {})


def _draw_matmul(draw: Draw) -> Arguments:
    shape, columns = draw.x.type.shape, draw.extent()
    batch = draw.one_of((), shape[:-2])
    if draw.chance(0.25):
        return {"a": draw.tensor((*batch, columns, *shape[-2:][:1])), "b": draw.x}
    other = (*batch, *shape[-1:], columns) if draw.chance(0.85) else shape[-1:]
    return {"a": draw.x, "b": draw.tensor(other)}


def _draw_gemm(draw: Draw) -> Arguments:
    require(draw.x.type.rank == 2, "needs a matrix")
    trans_a, trans_b, columns = draw.chance(0.3), draw.chance(0.5), draw.extent()
    rows, inner = draw.x.type.shape[:: -1 if trans_a else 1]
    b = draw.tensor((columns, inner) if trans_b else (inner, columns))
    c = draw.tensor(draw.one_of((columns,), (rows, columns))) if draw.chance(0.5) else None
    return {"a": draw.x, "b": b, "c": c, "trans_a": trans_a, "trans_b": trans_b}


def _draw_einsum(draw: Draw) -> Arguments:
    own = "abcdef"[: draw.x.type.rank]
    extents = dict(zip(own + "z", (*draw.x.type.shape, draw.extent()), strict=True))
    other = "".join(draw.permutation([letter for letter in extents if draw.chance(0.6)]))
    kept = [letter for letter in dict.fromkeys(own + other) if draw.chance(0.65)]
    operands = (draw.x, draw.tensor([extents[letter] for letter in other]))
    return {"operands": operands, "equation": f"{own},{other}->{''.join(draw.permutation(kept))}"}


def _draw_attention(draw: Draw) -> Arguments:
    require(draw.x.type.rank >= 2, "needs a matrix")
    (*batch, queries, depth), keys = draw.x.type.shape, draw.extent()
    shared = [*batch[:-1], *map(draw.divisor, batch[-1:])] if draw.chance(0.4) else batch
    k, v = (draw.tensor((*shared, keys, n)) for n in (depth, draw.one_of(depth, draw.extent())))
    mask = (
        draw.tensor((queries, keys), draw.one_of(BOOL, k.type.dtype)) if draw.chance(0.3) else None
    )
    offset = draw.indices(draw.one_of((), batch), keys) if draw.chance(0.3) else None
    window = draw.extent() if draw.chance(0.3) else None
    return {"q": draw.x, "k": k, "v": v, "mask": mask, "offset": offset, "window": window}


def _draw_rotary_embedding(draw: Draw) -> Arguments:
    shape = draw.x.type.shape
    require(shape and shape[-1] > 1, "needs a pair")
    table = (*draw.one_of(shape[:-1], shape[-2:-1]), draw.one_of(shape[-1] // 2, 1))
    return {"x": draw.x, "cos": draw.tensor(table), "sin": draw.tensor(table)}


def _draw_quantization(draw: Draw, quantizes: bool) -> Arguments:
    shape, narrow = list(draw.x.type.shape), draw.one_of(I4, U4, F4, I8, U8, draw.dtype())
    if not shape or draw.chance(0.3):
        return {}
    axis = draw.axis() % len(shape)
    block = draw.one_of(draw.divisor(shape[axis]), draw.divisor(shape[axis]), draw.extent())
    shape[axis] = -(-shape[axis] // block)
    x = (
        draw.x
        if quantizes or not draw.x.type.dtype.is_float
        else draw.tensor(draw.x.type.shape, narrow)
    )
    scale = draw.input(
        shape, x.type.dtype if quantizes else draw.one_of(F32, F16, E8M0), 0.125, 1.0
    )
    zero_point = draw.tensor(shape, narrow if quantizes else x.type.dtype)
    given = {"x": x, "scale": scale, "zero_point": draw.one_of(zero_point, None)}
    return given | {"axis": axis, "block_size": block, "dtype": narrow if quantizes else None}


def _draw_scaled_matmul(draw: Draw) -> Arguments:
    block = draw.one_of(32, 32, 16, 2)
    a = draw.x
    if a.type.rank < 2 or a.type.dtype not in (F4, *FP8) or a.type.shape[-1] % block:
        a = draw.input((*draw.shape(draw.one_of(1, 1, 2)), block * draw.one_of(1, 2, 4, 5)), F4)
    *batch, _, length = a.type.shape
    b, dtype = (
        draw.tensor((*batch, draw.extent(), length), a.type.dtype),
        draw.one_of(E8M0, E8M0, FP8[0]),
    )
    a_scale, b_scale = (draw.input((*x.type.shape[:-1], length // block), dtype) for x in (a, b))
    return {"a": a, "b": b, "a_scale": a_scale, "b_scale": b_scale, "block_size": block}


def _draw_matmul_nbits(draw: Draw) -> Arguments:
    a, block, columns = draw.x, draw.one_of(32, 16, 3), draw.extent()
    require(a.type.rank and a.type.dtype.is_float, "needs a row of floats")
    b = draw.input((columns, a.type.shape[-1]), draw.one_of(U4, U4, I4, U8))
    shape = (columns, -(-int(a.type.shape[-1]) // block))
    scale = draw.input(shape, a.type.dtype, 0.125, 1.0)
    zero_point = draw.one_of(draw.input(shape, b.type.dtype), None)
    return {"a": a, "b": b, "scale": scale, "zero_point": zero_point, "block_size": block}


def _draw_roi_align(draw: Draw) -> Arguments:
    require(draw.x.type.rank == 4 and draw.x.type.dtype.is_float, "needs an image")
    count, (batch, _, *image) = draw.one_of(1, 2, 5), draw.x.type.shape
    rois = draw.input((count, 4), draw.x.type.dtype, -1, max(image))
    return {"x": draw.x, "rois": rois, "batch_indices": draw.indices((count,), batch)}


def _draw_conv_block(draw: Draw) -> Arguments:
    require(draw.x.type.rank == 4, "needs an image")
    order, filters, side = draw.one_of("NCHW", "NHWC"), draw.extent(), draw.one_of(1, 3, 3)
    weight = draw.tensor((filters, draw.x.type.shape[order.index("C")], side, side))
    given = {"x": draw.x, "name": "block", "weight": weight, "bias": draw.tensor([filters])}
    return given | {"layout": order, "skip": None, "file": None, "channels": None}


def _draw_convolution(draw: Draw, op: str) -> Arguments:
    """x has the channels of the op's first operand, and the filter is made to fit."""
    rank = draw.x.type.rank
    standard = layout_for(rank, None)
    own = draw.one_of(standard, draw.layout(rank))
    filter_layout, out_layout = (draw.one_of(own, own, draw.layout(rank)) for _ in range(2))
    batch, channels, *image = reordered(draw.x.type.shape, own, channels_first(own))
    require(channels, "needs a channel")
    groups = draw.one_of(1, 1, 1, channels, draw.divisor(channels))
    each = draw.extent() if groups == 1 else draw.one_of(1, 1, 2, 3)
    window, stride, dilation, sides = (
        tuple(draw.one_of(*values) for _ in image)
        for values in ((1, 2, 3, 3, 5), (1, 1, 2, 3), (1, 1, 1, 2), (0, 0, 1, 1, 2))
    )
    padding = tuple((n, draw.one_of(n, n, 0)) for n in sides)
    arguments: Arguments = {"stride": stride, "dilation": dilation, "padding": padding}
    arguments |= {"groups": groups, "in_channels": None, "out_channels": None}
    arguments |= {"lowering": draw.one_of("named", "generic", "im2col")} if draw.chance(0.6) else {}
    x_layout, y_layout = (out_layout, own) if op == "conv_backward_data" else (own, out_layout)
    arguments["layout"] = None if x_layout == standard else x_layout
    arguments["filter_layout"] = None if filter_layout == x_layout else filter_layout
    arguments["out_layout"] = None if y_layout == x_layout else y_layout
    is_forward = op in ("conv", "conv_backward_weights")
    depths = (each * groups, channels // groups) if is_forward else (channels, each)
    taps = tuple(reordered((*depths, *window), standard, filter_layout))
    if op == "conv_backward_weights":
        out = (axis.out for axis in walk(image, window, padding, stride, dilation))
        dy = reordered((batch, each * groups, *(max(n, 1) for n in out)), standard, y_layout)
        return arguments | {"x": draw.x, "dy": draw.tensor(dy), "shape": taps}
    if op == "conv_backward_data":
        rows = zip(image, window, stride, dilation, padding, strict=True)
        full = ((n - 1) * s + (k - 1) * d + draw.one_of(1, s) - sum(p) for n, k, s, d, p in rows)
        shape = tuple(reordered((batch, each * groups, *full), standard, x_layout))
        return arguments | {"dy": draw.x, "w": draw.tensor(taps), "shape": shape}
    bias = draw.tensor([each * groups]) if draw.chance(0.4) else None
    return arguments | {"x": draw.x, "w": draw.tensor(taps), "bias": bias}


def _draw_recurrent(draw: Draw, gates: int) -> Arguments:
    require(draw.x.type.rank == 3 and draw.x.type.shape[0] < 10, "needs a short sequence")
    (steps, batch, width), size = draw.x.type.shape, draw.extent()
    direction = draw.one_of("forward", "forward", "reverse", "bidirectional")
    count = 2 if direction == "bidirectional" else 1
    state = (count, batch, size)
    optional = {"bias": (count, 2 * gates * size), "h": state}
    optional |= {"c": state, "peepholes": (count, 3 * size)}
    given = {key: draw.tensor(n) if draw.chance(0.4) else None for key, n in optional.items()}
    lengths = draw.input([batch], I32, 1, max(steps, 1)) if draw.chance(0.25) else None
    w, r = (draw.tensor((count, gates * size, n)) for n in (width, size))
    return {**given, "x": draw.x, "w": w, "r": r, "direction": direction, "lengths": lengths}


_CONVOLUTIONS = ("conv", "conv_transpose", "conv_backward_data", "conv_backward_weights")
RECIPES: dict[str, Callable[[Draw], Arguments]] = {
    "getitem": _draw_getitem,
    "reshape": _draw_reshape,
    "broadcast": _draw_broadcast,
    "concat": _draw_concat,
    "split": _draw_split,
    "resize": _draw_resize,
    "gather_elements": partial(_draw_along_axis, scatters=False),
    "scatter_elements": partial(_draw_along_axis, scatters=True),
    "gather_nd": partial(_draw_by_coordinates, scatters=False),
    "scatter_nd": partial(_draw_by_coordinates, scatters=True),
    "matmul": _draw_matmul,
    "matmul_integer": _draw_matmul,
    "gemm": _draw_gemm,
    "einsum": _draw_einsum,
    "attention": _draw_attention,
    "rotary_embedding": _draw_rotary_embedding,
    "quantize_linear": partial(_draw_quantization, quantizes=True),
    "dequantize_linear": partial(_draw_quantization, quantizes=False),
    "scaled_matmul": _draw_scaled_matmul,
    "matmul_nbits": _draw_matmul_nbits,
    "roi_align": _draw_roi_align,
    "conv_block": _draw_conv_block,
    "rnn": partial(_draw_recurrent, gates=1),
    "gru": partial(_draw_recurrent, gates=3),
    "lstm": partial(_draw_recurrent, gates=4),
    **{op: partial(_draw_convolution, op=op) for op in _CONVOLUTIONS},
}
