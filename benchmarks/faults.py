"""The faults that planted_faults.py plants. Each gives None where it does not apply."""

import dataclasses

import numpy as np

from opspec.program.rounding import binade, nearest
from opspec.reference.windows import compute_spans, repeat_per_axis, resolve_padding
from opspec_lowering.graph import Node, Ref
from opspec_lowering.graph.dtypes import BF16, DTYPES, F16, F32, F64
from opspec_lowering.ops import OPS

VECTOR = 8
E4M3, E5M2 = DTYPES["f8e4m3fn"], DTYPES["f8e5m2"]
NARROWER = {F64: F32, F32: F16, F16: BF16, BF16: E4M3, E4M3: E5M2, DTYPES["f8e4m3fnuz"]: E5M2}
# None for fp8, which IREE cannot widen to f16.
NARROW_ACCUMULATOR = {F64: F32, F32: F16, F16: F16, BF16: BF16}


def zeroed_at(array, index):
    changed = array.copy()
    changed[index] = 0
    return changed


def one_element(y, random):
    changed, at = y.copy(), random.integers(y.size)
    changed.flat[at] = -y.flat[at]
    return changed


def last_partial_vector(y, _):
    tail = y.size % VECTOR if y.size > VECTOR else 0
    return zeroed_at(y.reshape(-1), np.s_[-tail:]).reshape(y.shape) if tail else None


# From a correct output and a random generator to a wrong output.
IN_OUTPUTS = {
    "zeroed": lambda y, _: np.zeros_like(y),
    "negated": lambda y, _: np.asarray(-y),
    "one element negated": one_element,
    "last row zeroed": lambda y, _: zeroed_at(y, np.s_[..., -1, :]) if y.ndim > 1 else None,
    "last partial vector zeroed": last_partial_vector,
}


@dataclasses.dataclass(frozen=True)
class Mutation:
    data: dict = dataclasses.field(default_factory=dict)  # new inputs and constants
    nodes: tuple = ()  # a new graph


def float_data(program):
    given = program.inputs | program.constants
    refs = (*program.graph.inputs, *program.graph.constants)
    return {r.name: given[r.name] for r in refs if r.type.dtype.is_float and r.type.size}


def operands(program, parameter, wanted=lambda node: True):
    """Each node that takes an input or constant as this parameter, with its name and data."""
    data = float_data(program)
    for node in program.graph.nodes:
        ref = node.arguments.get(parameter)
        if isinstance(ref, Ref) and ref.name in data and wanted(node):
            yield node, ref.name, data[ref.name]


def letters(node, rank, *parameters):
    """An operand's layout, or "" if it is a blocked one."""
    layout = next(filter(None, map(node.arguments.get, parameters)), "NC" + "DHW"[5 - rank :])
    return layout if len(layout) == rank and layout.isupper() and layout.isalpha() else ""


def is_windowed(node):
    return "stride" in node.arguments and "layout" in node.arguments


def dropped_tap(program):
    """A filter's last tap, or the last term of a matmul."""
    for node, name, w in operands(program, "w", is_windowed):
        layout = letters(node, w.ndim, "filter_layout", "layout")
        index = tuple(slice(None) if letter in "NC" else -1 for letter in layout)
        if layout and w[index].size < w.size:
            return Mutation({name: zeroed_at(w, index)})
    for _, name, a in operands(program, "a", lambda node: node.op == "matmul"):
        return Mutation({name: zeroed_at(a, np.s_[..., -1])})
    return None


def shifted_window(program):
    for node, name, x in operands(program, "x", is_windowed):
        if "W" in (layout := letters(node, x.ndim, "layout")):
            return Mutation({name: np.roll(x, 1, layout.index("W"))})
    return None


def swapped_channels(program):
    """The first two of the first input: on a window's channel axis, else on the last one."""
    channels = {
        name: letters(node, x.ndim, "layout").find("C")
        for node, name, x in operands(program, "x", is_windowed)
    }
    for name, x in float_data(program).items():
        axis = channels.get(name, -1)
        if x.ndim and x.shape[axis] > 1:
            return Mutation({name: x.take([1, 0, *range(2, x.shape[axis])], axis)})
    return None


def dropped_bias(program):
    data = float_data(program)
    for name in [*(name for _, name, _ in operands(program, "bias")), "bias"]:
        if name in data:
            return Mutation({name: np.zeros_like(data[name])})
    return None


def narrowed_inputs(program):
    """To the precision of the next narrower dtype, but not its range, which is easier to see."""
    changed = {}
    for ref in program.graph.inputs:
        if (dtype := ref.type.dtype) in NARROWER:
            x = program.inputs[ref.name].astype(np.float64)
            step = binade(x, dtype.smallest_normal) * NARROWER[dtype].epsilon
            rounded = np.rint(x / step) * step
            changed[ref.name] = nearest(np.where(abs(rounded) <= dtype.highest, rounded, x), dtype)
    return Mutation(changed) if changed else None


def with_nodes(program, old, *new):
    at = program.graph.nodes.index(old)
    return Mutation(nodes=(*program.graph.nodes[:at], *new, *program.graph.nodes[at + 1 :]))


def with_arguments(node, **arguments):
    return dataclasses.replace(node, arguments={**node.arguments, **arguments})


def narrow_accumulator(program):
    for node in program.graph.nodes:
        if node.arguments.get("accumulate", True) is None:
            dtype, result = next(node.operands).type.dtype, node.results[0].type.dtype
            if dtype in NARROW_ACCUMULATOR:
                narrow = with_arguments(node, accumulate=NARROW_ACCUMULATOR[dtype], out=result)
                return with_nodes(program, node, narrow)
    return None


def wrong_padding(program):
    """A convolution that repeats the edge where it should read zeros."""
    for node in (node for node in program.graph.nodes if node.op == "conv"):
        given = node.arguments
        x, w = given["x"].type, given["w"].type
        layouts = letters(node, x.rank, "layout"), letters(node, w.rank, "filter_layout", "layout")
        if not (all(layouts) and x.dtype.is_float and x.size):
            continue
        axes, taps = ([each.index(n) for n in "DHW" if n in each] for each in layouts)
        stride, dilation = (
            repeat_per_axis(given[name], len(axes)) for name in ("stride", "dilation")
        )
        span = compute_spans([int(w.shape[axis]) for axis in taps], dilation)
        sides = resolve_padding(
            given["padding"], [int(x.shape[axis]) for axis in axes], span, stride
        )
        if any(map(any, sides)):
            edge = {"padding": tuple(sides), "mode": "edge", "value": 0, "axes": tuple(axes)}
            edge["x"] = given["x"]
            padded = Ref("wrongly_padded", OPS["pad"].result_types(edge))
            pad = Node("pad", edge, (padded,), node.location)
            return with_nodes(program, node, pad, with_arguments(node, x=padded, padding="valid"))
    return None


# From a program to what a faulty lowering would compute instead.
IN_LOWERING = {
    "dropped filter tap": dropped_tap,
    "wrong padding": wrong_padding,
    "shifted window": shifted_window,
    "swapped channels": swapped_channels,
    "dropped bias": dropped_bias,
    "narrowed inputs": narrowed_inputs,
    "narrow accumulator": narrow_accumulator,
}
