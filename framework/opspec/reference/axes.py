"""The axes along which an op's results are independent, so that it can be computed in pieces.

A rule gives the free axes of a node's result, and for each operand's axes the result's axis that
they follow. A piece of the result along a free axis needs only the same share of those. An op
with no rule is always computed whole.
"""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from opspec.reference.kinds import is_user_op
from opspec.reference.windows import Sides, compute_spans, repeat_per_axis, resolve_padding
from opspec_lowering.graph import Node, Number, Ref, Shape, TensorType, with_operands

# For each axis of an operand, the result's axis that it follows, if any.
Links = Sequence[int | None]
# The free axes, and the links by parameter or by the place in a list of tensors. An operand that
# is not named broadcasts to the result.
Declaration = tuple[Iterable[int], Mapping[str | int, Links]]
# It takes the result's shape and the arguments, where each operand's shape stands for it.
Rule = Callable[..., Declaration]
RULES: dict[str, Rule] = {}
_RESHAPES = ("reshape", "flatten", "squeeze", "unsqueeze")


@dataclass(frozen=True)
class Window:
    stride: int
    span: int
    before: int  # padding
    places: int  # that it takes in all

    def reach(self, start: int, stop: int) -> tuple[int, int]:
        """Gives the run that these results read. It may begin or end in the padding."""
        return start * self.stride - self.before, (stop - 1) * self.stride + self.span - self.before


@dataclass(frozen=True)
class Axis:
    """A free axis of each of a node's results."""

    result: int
    operands: Mapping[str, int]  # by name; the others are read whole
    units: int  # the most equal pieces that it can be cut into
    windows: Mapping[str, Window] = field(default_factory=dict)  # where it slides along an operand


def find_axes(node: Node) -> list[Axis]:
    if node.op not in RULES or is_user_op(node.op):
        return []
    shape = get_shape(node.results[0])
    free, named = RULES[node.op](shape, **with_operands(node.arguments, get_shape))
    uses = [
        (x.name, get_shape(x), named[key] if key in named else align_axes(x.type.rank, len(shape)))
        for key, x in _list_uses(node)
    ]
    axes = []
    for axis in free:
        found = [(name, x, follow_axis(x, links, axis, shape)) for name, x, links in uses]
        places = {name: at for name, _, at in found}
        if any(at != places[name] for name, _, at in found):  # a tensor that is read in two ways
            continue
        extents = [x[at] for _, x, at in found if at is not None]
        units = math.gcd(shape[axis], *extents, _count_groups(node, axis) or 0)
        axes.append(Axis(axis, {name: at for name, at in places.items() if at is not None}, units))
    return axes


def find_band_axis(node: Node) -> Axis | None:
    """Of a convolution: the first spatial axis, whose pieces overlap in the image."""
    given = node.arguments
    if node.op != "conv" or is_user_op(node.op) or given["x"] == given["w"]:
        return None
    layouts = [given[name] or given["layout"] for name in ("layout", "filter_layout", "out_layout")]
    if not isinstance(x := given["x"], Ref) or not "".join(filter(None, ["N", *layouts])).isalpha():
        return None
    sides, window = _describe_windows(node)
    if max(sides[0]) >= window.span:  # a band might lie in the padding
        return None
    at, _, own = (_list_spatial_axes(each, x.type.rank)[0] for each in layouts)
    return Axis(own, {x.name: at}, window.places, {x.name: window})


def _list_spatial_axes(layout: str | None, rank: int) -> list[int]:
    return [layout.index(each) for each in "DHW" if each in layout] if layout else [*range(2, rank)]


def _describe_windows(node: Node) -> tuple[Sides, Window]:
    """Gives a convolution's padding, and its window along the first spatial axis."""
    given = node.arguments
    image, taps = (
        [get_shape(x)[axis] for axis in _list_spatial_axes(layout or given["layout"], x.type.rank)]
        for x, layout in ((given["x"], None), (given["w"], given["filter_layout"]))
    )
    steps, gaps = (repeat_per_axis(given[name], len(image)) for name in ("stride", "dilation"))
    spans = compute_spans(taps, gaps)
    sides = resolve_padding(given["padding"], image, spans, steps)
    room = image[0] + sum(sides[0]) - spans[0]
    return sides, Window(steps[0], spans[0], sides[0][0], room // steps[0] + 1)


def cut_band(node: Node, start: int, stop: int) -> Node:
    """Gives a convolution of only these places along its band axis, with the padding they need."""
    axis = find_band_axis(node)
    assert axis
    x, (y,) = node.arguments["x"], node.results
    (_, *sides), window = _describe_windows(node)
    first, last = window.reach(start, stop)
    inside = min(last, get_shape(x)[axis.operands[x.name]])
    changes = {
        "x": _with_extent(x, axis.operands[x.name], inside - max(first, 0)),
        "padding": ((max(-first, 0), last - inside), *sides),
    }
    band = _with_extent(y, axis.result, stop - start)
    return dataclasses.replace(node, arguments={**node.arguments, **changes}, results=(band,))


def _with_extent(x: Ref, axis: int, extent: int) -> Ref:
    shape = get_shape(x)
    return Ref(x.name, TensorType(x.type.dtype, (*shape[:axis], extent, *shape[axis + 1 :])))


def follow_axis(operand: Shape, links: Links, axis: int, result: Shape) -> int | None:
    """Finds the operand's axis that follows one of the result's, and is not broadcast to it."""
    at = links.index(axis) if axis in links else None
    return None if at is None or operand[at] == 1 != result[axis] else at


def resize_node(
    node: Node, shares: Mapping[int, Fraction], starts: Mapping[int, int] | None = None
) -> Node:
    """Gives the node with some free axes, by number, scaled to a share of their extents.

    `starts` are where such pieces begin in the whole result.
    """
    axes = [axis for axis in find_axes(node) if axis.result in shares]

    def resize(x: Ref | Number, places: Iterable[int | None]) -> Any:
        shape = list(get_shape(x))
        for axis, at in zip(axes, places, strict=True):
            if at is not None:
                shape[at] = int(shape[at] * shares[axis.result])
        return dataclasses.replace(x, type=TensorType(x.type.dtype, tuple(shape)))

    results = tuple(resize(y, (axis.result for axis in axes)) for y in node.results)
    arguments = with_operands(
        node.arguments,
        lambda x: resize(x, (a.operands.get(x.name) for a in axes)) if isinstance(x, Ref) else x,
    )
    op, shape = node.op, results[0].type.shape
    if op in _RESHAPES:  # `squeeze` would take an axis that has shrunk to 1
        op, arguments = "reshape", {"x": arguments["x"], "shape": shape}
    elif "shape" in arguments:
        arguments["shape"] = shape
    elif op == "getitem":
        arguments["index"] = _expand_index(get_shape(node.arguments["x"]), arguments["index"])
    elif op == "attention" and starts is not None:
        arguments["first_query"] = starts.get(len(shape) - 2, 0)
    for axis, share in shares.items():
        if groups := _count_groups(node, axis):
            arguments["groups"] = int(groups * share)
    return dataclasses.replace(node, op=op, arguments=arguments, results=results)


def find_row_stage(node: Node) -> Node | None:
    """Of a loss that ends in a sum over all its rows: the node that gives what is summed."""
    if node.op != "cross_entropy" or node.arguments["reduction"] in ("none", "rows"):
        return None
    type_ = TensorType(node.results[0].type.dtype.working, get_shape(node.arguments["labels"]))
    count = 1 + bool(node.arguments["label_smoothing"])
    rows = tuple(Ref(f"{node.results[0].name}/rows/{n}", type_) for n in range(count))
    return dataclasses.replace(
        node, arguments={**node.arguments, "reduction": "rows"}, results=rows
    )


def is_positional(node: Node, axis: int) -> bool:
    """Whether an element's place along a free axis has a say in it, as a causal query's does."""
    return node.op == "attention" and axis == node.results[0].type.rank - 2


def get_shape(x: Ref | Number) -> Shape:
    return tuple(map(int, x.type.shape))


def _list_uses(node: Node) -> list[tuple[str | int, Ref]]:
    return [
        (key, x)
        for name, argument in node.arguments.items()
        for key, x in (enumerate(argument) if isinstance(argument, tuple) else [(name, argument)])
        if isinstance(x, Ref)
    ]


def _count_groups(node: Node, axis: int) -> int | None:
    """Counts the groups that an axis of the result is in, if it is one of grouped channels."""
    groups: int = node.arguments.get("groups", 1)
    if node.op != "group_norm" and (node.op != "conv" or groups == 1):
        return None
    layout = node.arguments.get("out_layout") or node.arguments["layout"]
    return groups if axis == _locate(layout, "C") else None


def _declare(names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


def align_axes(rank: int, to: int) -> list[int | None]:
    """Links the axes of an operand that broadcasts to a result of rank `to`."""
    return [axis if axis >= 0 else None for axis in range(to - rank, to)]


def _omit(rank: int, axes: Iterable[int]) -> list[int]:
    omitted = {axis % rank for axis in axes} if rank else ()
    return [axis for axis in range(rank) if axis not in omitted]


def _link(operand: Shape | None, pairs: Mapping[int | None, int | None]) -> Links:
    return [pairs.get(axis) for axis in range(len(operand or ()))]


@_declare(
    """add subtract multiply divide reciprocal floor_divide fmod mod pow pown square negative abs
    sign clip maximum minimum relu leaky_relu prelu thresholded_relu shrink elu selu celu gelu
    sigmoid hard_sigmoid swish hard_swish softplus softsign mish activation exp exp2 expm1 log log2
    log10 log1p sqrt rsqrt sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh arccosh
    arctanh erf lgamma floor ceil round trunc bitwise_and bitwise_or bitwise_xor invert left_shift
    right_shift less less_equal greater greater_equal equal not_equal logical_not logical_and
    logical_or logical_xor isnan isinf isfinite where undefined_where convert barrier broadcast
    unround"""
)
def _elementwise(y: Shape, /, **_: Any) -> Declaration:
    return range(len(y)), {}


@_declare("softmax log_softmax cumsum cumprod split concat rotary_embedding bitcast")
def _along_axis(y: Shape, /, axis: int = -1, **_: Any) -> Declaration:
    return _omit(len(y), [axis]), {}


@_declare("layer_norm rms_norm tril triu")
def _from_axis(y: Shape, /, axis: int = -2, **_: Any) -> Declaration:
    return range(len(y))[:axis], {}


@_declare("flip resize")
def _along_axes(y: Shape, /, axes: Shape | None, **_: Any) -> Declaration:
    return () if axes is None else _omit(len(y), axes), {}


@_declare(
    """reduce_sum reduce_mean reduce_prod reduce_max reduce_min reduce_any reduce_all reduce_l1
    reduce_sum_square reduce_l2 reduce_log_sum reduce_log_sum_exp"""
)
def _reduction(y: Shape, /, x: Shape, axes: Shape | None, keepdims: bool, **_: Any) -> Declaration:
    kept = [] if axes is None else _omit(len(x), axes)
    free = kept if keepdims else list(range(len(kept)))
    return free, {"x": _link(x, dict(zip(kept, free, strict=True)))}


@_declare("cross_entropy")
def _loss(y: Shape, /, x: Shape, axis: int, **_: Any) -> Declaration:
    rows = dict[int | None, int | None](zip(_omit(len(x), [axis]), range(len(y)), strict=False))
    return range(len(y)), {"x": _link(x, rows), "weight": [None]}


@_declare("transpose")
def _transpose(y: Shape, /, perm: Shape | None, **_: Any) -> Declaration:
    order = [axis % len(y) for axis in perm] if perm is not None else [*range(len(y))][::-1]
    return range(len(y)), {"x": [order.index(axis) for axis in range(len(y))]}


@_declare(" ".join(_RESHAPES))
def _reshape(y: Shape, /, x: Shape, **_: Any) -> Declaration:
    links = link_reshaped(x, y)
    return [axis for axis in links if axis is not None], {"x": links}


def link_reshaped(x: Shape, y: Shape) -> Links:
    """Links the axes that have as many elements before them. Of several, the longest counts."""
    ours, theirs = ({math.prod(s[:axis]): axis for axis in range(len(s))} for s in (x, y))
    pairs = [(ours[count], theirs[count]) for count in ours.keys() & theirs.keys()]
    return _link(x, {a: b for a, b in pairs if x[a] > 1 and y[b] > 1})


@_declare("getitem")
def _getitem(y: Shape, /, x: Shape, index: tuple[Any, ...]) -> Declaration:
    links, axis = list[int | None](), 0
    for item in _expand_index(x, index):
        links += [] if item is None else [axis if item == slice(None) else None]
        axis += item is None or isinstance(item, slice)
    return [axis for axis in links if axis is not None], {"x": links}


def _expand_index(x: Shape, index: tuple[Any, ...]) -> tuple[Any, ...]:
    """Gives an index an item for each axis, which is `:` wherever it takes all in order."""
    rest = len(x) - sum(item is not None and item is not ... for item in index)
    gap = index.index(...) if ... in index else len(index)
    extents, items = iter(x), []
    for item in (*index[:gap], *[slice(None)] * rest, *index[gap + 1 :]):
        places = range(0 if item is None else next(extents))
        items.append(slice(None) if isinstance(item, slice) and places[item] == places else item)
    return tuple(items)


@_declare("stack")
def _stack(y: Shape, /, tensors: Sequence[Shape], axis: int) -> Declaration:
    free = _omit(len(y), [axis])
    return free, dict.fromkeys(range(len(tensors)), free)


@_declare("one_hot")
def _one_hot(y: Shape, /, axis: int, **_: Any) -> Declaration:
    free = _omit(len(y), [axis])
    return free, {"indices": free}


@_declare("pad")
def _pad(y: Shape, /, padding: Sequence[Shape], axes: Shape | None, **_: Any) -> Declaration:
    padded: Sequence[int] = range(len(y)) if axes is None else axes
    if len(padding) == len(padded):
        padded = [axis for axis, sides in zip(padded, padding, strict=True) if any(sides)]
    return _omit(len(y), padded), {}


@_declare("gather")
def _gather(y: Shape, /, x: Shape, indices: Shape, axis: int, **_: Any) -> Declaration:
    first = axis % len(x)
    last = first + len(indices)
    of_x = [*range(first), None, *range(last, len(y))]
    return range(len(y)), {"x": of_x, "indices": range(first, last)}


@_declare("gather_elements")
def _gather_elements(y: Shape, /, x: Shape, axis: int, **_: Any) -> Declaration:
    return [each for each in _omit(len(y), [axis]) if x[each] == y[each]], {}


@_declare("matmul_nbits")
def _matmul_nbits(y: Shape, /, **operands: Any) -> Declaration:
    rows = range(len(y) - 1)
    links: dict[str | int, Links] = {"a": [*rows, None]}
    for name in ("b", "scale", "zero_point"):
        links[name] = _link(operands[name], {0: len(rows)})
    return range(len(y)), links


@_declare("quantize_linear dequantize_linear")
def _quantization(y: Shape, /, scale: Shape, axis: int, block_size: int, **_: Any) -> Declaration:
    if math.prod(scale) == 1:
        return range(len(y)), dict.fromkeys(["scale", "zero_point"], ())
    if not block_size:
        return range(len(y)), dict.fromkeys(["scale", "zero_point"], (axis % len(y),))
    return _omit(len(y), [axis]), {}


@_declare("matmul matmul_integer")
def _matmul(
    y: Shape, /, a: Shape, b: Shape, a_zero_point: Shape | None = None, **_: Any
) -> Declaration:
    batch = len(y) - (len(a) > 1) - (len(b) > 1)
    of_a = [*align_axes(len(a) - 2, batch), batch, None] if len(a) > 1 else [None]
    of_b = [*align_axes(len(b) - 2, batch), None, len(y) - 1] if len(b) > 1 else [None]
    links: dict[str | int, Links] = {"a": of_a, "b": of_b}
    for name, point, of_x in (("a", a_zero_point, of_a), ("b", _.get("b_zero_point"), of_b)):
        is_by_row = name == "a" and len(point or ()) == 1 < len(a)
        own = [batch] if is_by_row else of_x[len(of_x) - len(point or ()) :]
        links[f"{name}_zero_point"] = own
    return range(len(y)), links


@_declare("gemm")
def _gemm(y: Shape, /, trans_a: bool, trans_b: bool, **_: Any) -> Declaration:
    return (0, 1), {"a": [None, 0] if trans_a else [0, None], "b": [1] if trans_b else [None, 1]}


@_declare("scaled_matmul")
def _scaled_matmul(y: Shape, /, **_: Any) -> Declaration:
    *batch, rows, columns = range(len(y))
    of_a, of_b = [*batch, rows, None], [*batch, columns, None]
    return range(len(y)), {"a": of_a, "a_scale": of_a, "b": of_b, "b_scale": of_b}


@_declare("einsum")
def _einsum(y: Shape, /, operands: Sequence[Shape], equation: str, **_: Any) -> Declaration:
    left, arrow, right = equation.replace(" ", "").partition("->")
    if not arrow:
        return (), {}

    def list_labels(term: str, rank: int) -> list[str | int]:
        before, dots, after = term.partition("...")
        return [*before, *range(len(before + after) - rank if dots else 0, 0), *after]

    kept = list_labels(right, len(y))
    terms = [list_labels(term, len(x)) for term, x in zip(left.split(","), operands, strict=True)]
    free = [n for n, label in enumerate(kept) if all(term.count(label) < 2 for term in terms)]
    links = ([kept.index(label) if label in kept else None for label in term] for term in terms)
    return free, dict(enumerate(links))


@_declare("attention")
def _attention(
    y: Shape, /, k: Shape, v: Shape, offset: Shape | None = None, **_: Any
) -> Declaration:
    batch = len(y) - 2
    of_k, of_v = (align_axes(len(x) - 2, batch) for x in (k, v))
    return range(len(y) - 1), {"k": of_k, "v": of_v, "offset": align_axes(len(offset or ()), batch)}


def _locate(layout: str | None, letter: str) -> int | None:
    """Finds the axis of N or C in a layout, unless it is cut into blocks."""
    letters = layout or "NC"
    return letters.index(letter) if letter in letters and letter.lower() not in letters else None


def _list_axes(*axes: int | None) -> list[int]:
    return [axis for axis in axes if axis is not None]


@_declare("max_pool avg_pool lp_pool upsample")
def _by_plane(y: Shape, /, layout: str | None, **_: Any) -> Declaration:
    return _list_axes(_locate(layout, "N"), _locate(layout, "C")), {}


@_declare("lrn depth_to_space space_to_depth")
def _by_image(y: Shape, /, layout: str | None = None, **_: Any) -> Declaration:
    return _list_axes(_locate(layout, "N")), {}


@_declare("batch_norm instance_norm group_norm")
def _by_channel(y: Shape, /, layout: str | None, **given: Any) -> Declaration:
    images, channels = _locate(layout, "N"), _locate(layout, "C")
    free = range(len(y)) if "variance" in given else _list_axes(images, channels)
    return free, dict.fromkeys(["scale", "bias", "mean", "variance"], (channels,))


@_declare("conv conv_transpose conv_backward_data conv_block")
def _convolution(y: Shape, /, layout: str | None, **given: Any) -> Declaration:
    of_y = given.get("out_layout") or layout
    of_x, of_y = (of_y, layout) if "dy" in given else (layout, of_y)
    x, images, channels = given.get("x") or given["dy"], _locate(of_y, "N"), _locate(of_y, "C")
    pairs = {_locate(of_x, "N"): images}
    filters = _locate(given["filter_layout"] or layout, "N")
    is_forward = "w" in given and "dy" not in given and "output_padding" not in given
    is_stated = given.get("in_channels") is not None or given.get("out_channels") is not None
    if not is_forward or is_stated or None in (filters, channels, _locate(of_x, "C")):
        channels = None
    elif given["groups"] > 1:
        pairs[_locate(of_x, "C")] = channels
    of_input, of_w = _link(x, pairs), _link(given.get("w"), {filters: channels})
    links: dict[str | int, Links] = dict.fromkeys(["x", "dy", "skip"], of_input)
    free = _list_axes(None if None in pairs else images, channels)
    return free, links | {"w": of_w, "weight": (), "bias": [channels]}


@_declare("conv_backward_weights")
def _filter_gradient(
    y: Shape, /, x: Shape, dy: Shape, layout: str | None, groups: int, **given: Any
) -> Declaration:
    of_w, of_y = (given[name] or layout for name in ("filter_layout", "out_layout"))
    places = _locate(of_w, "N"), _locate(of_y, "C"), _locate(of_w, "C"), _locate(layout, "C")
    if groups > 1 or None in places or given["in_channels"] or given["out_channels"]:
        return (), {}
    filters, outputs, depth, inputs = places
    of_dy, of_x = _link(dy, {outputs: filters}), _link(x, {inputs: depth})
    return _list_axes(filters, depth), {"dy": of_dy, "x": of_x}
