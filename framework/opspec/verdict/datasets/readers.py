"""The further data that the ops which read an input ask for."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from opspec.program.data import Source
from opspec.program.indices import draw_class_labels
from opspec.program.program import Program
from opspec.reference.loops import unroll_loops
from opspec.verdict.datasets import drawing
from opspec.verdict.datasets.drawing import DrawnSource, make_source
from opspec.verdict.datasets.naming import BY_READERS
from opspec.verdict.semantics import find_semantics
from opspec.verdict.semantics.graph import find_index_extents
from opspec.verdict.semantics.protocol import Semantics
from opspec_lowering.graph import Array, Node, Number, Ref, TensorType
from opspec_lowering.graph.dtypes import E8M0, DType
from opspec_lowering.ops import OPS, Trait, has_trait
from opspec_lowering.ops.convolution_plan import ROLES, plan_convolution

# What comes out of these, as out of a move, is still much like what went in.
_KEEPING = {"add", "subtract", "multiply", "negative", "where", "relu"}
_WITH_THRESHOLDS = {"thresholded_relu", "shrink"}
# Past this, exp overflows or underflows in f32, subnormals and all.
_EXP_RANGE = 120.0
_FEW_TERMS = 48
# Of an op that is no node only the name is known. By data set: those ops, and its values. Users'
# known failures name these data sets, so any other op gets its data from the search.
_FOR_HIDDEN_OPS: dict[str, tuple[set[str], tuple[Any, ...]]] = {
    "whole": ({"einsum", "reduce_sum", "cumsum", "pow", "pown"}, (drawing.draw_whole, 3)),
    "wide": ({"exp", "exp2", "tanh", "erf", "attention"}, (drawing.draw_log_uniform, 1 / 8, 64.0)),
    "negative": ({"reduce_max"}, (drawing.draw_uniform, -126, -110)),
    "ties": ({"less"}, (drawing.draw_steps, -4, 4, 0.5)),
    "halves": ({"floor", "ceil", "round", "trunc"}, (drawing.draw_halves, -64, 64, np.ones(()))),
}


@dataclass(frozen=True)
class Reading:
    """A node reads an input, or what is much like it, as one of its parameters."""

    program: Program
    input: Ref
    node: Node
    parameter: str
    is_direct: bool
    keeps_zeros: bool  # whether what the node reads is zero wherever the input is

    @property
    def dtype(self) -> DType:
        return self.input.type.dtype

    @property
    def result(self) -> TensorType:
        return self.node.results[0].type

    def draw(self, data_set: str, draw: Callable[..., Array], *arguments: Any) -> DrawnSource:
        return make_source(data_set, self.program.sources[self.input.name].type, draw, *arguments)


def ask_readers(program: Program, only_indices: bool = False) -> dict[str, Mapping[str, Source]]:
    """For each data set, the inputs that it replaces: those that are written as a bare type.

    With `only_indices`, the graph's nodes ask for no other data set.
    """
    asked = (each for each in _ask_nodes(program) if each[0] == "indices" or not only_indices)
    return {**dict(asked), **dict(_ask_hidden_ops(find_semantics(program)))}


def _ask_hidden_ops(semantics: Semantics) -> Iterator[tuple[str, Mapping[str, Source]]]:
    program = semantics.program
    floats = {
        x.name: program.sources[x.name] for x in program.graph.inputs if x.type.dtype.is_float
    }
    if semantics.has_example_data and floats:
        floats = {name: Source("default", source.type) for name, source in floats.items()}
        yield "random", floats
    bare = {name: s.type for name, s in floats.items() if s.generator == "default" and s.type.size}
    readers = semantics.find_hidden_readers() if bare else {}
    for data_set, (ops, draw) in _FOR_HIDDEN_OPS.items():
        read = {name for op in ops for name in readers.get(op, ())}
        if chosen := {n: make_source(data_set, t, *draw) for n, t in bare.items() if n in read}:
            yield data_set, chosen


def _ask_nodes(program: Program) -> Iterator[tuple[str, Mapping[str, Source]]]:
    program = dataclasses.replace(program, graph=unroll_loops(program.graph, most_steps=1))
    sets: dict[str, dict[str, Source]] = {name: {} for name in BY_READERS}
    bare = [ref for ref in program.graph.inputs if _is_bare(program, ref)]
    by_input = {ref: list(_list_readings(program, ref)) for ref in bare}
    # For each node, the inputs that its terms are made of.
    factors: dict[int, set[str]] = {}
    for each in (each for readings in by_input.values() for each in readings):
        if each.parameter not in ("bias", "c", "indices"):
            factors.setdefault(id(each.node), set()).add(each.input.name)
    sets["few_2"] = _thin_out_sums(program, by_input)
    for ref, readings in by_input.items():
        divides = any(map(_divides_by, readings))
        # A scatter's need for distinct indices comes before a gather's wish for repeated ones.
        for reading in sorted(
            readings, key=lambda each: not has_trait(each.node.op, Trait.SCATTER)
        ):
            for source in _draw_for_reader(reading, factors.get(id(reading.node), set())):
                if not (divides and source.generator in ("sparse", "few", "ties", "indices")):
                    sets[source.generator].setdefault(ref.name, source)
    yield from ((name, sources) for name, sources in sets.items() if sources)


def _is_bare(program: Program, ref: Ref) -> bool:
    is_default = program.sources[ref.name].generator == "default"
    has_few_values = ref.type.dtype.kind == "bool" or ref.type.dtype.is_storage
    return is_default and not has_few_values and ref.type.size > 0


def _list_readings(program: Program, start: Ref) -> Iterator[Reading]:
    reached, zeroed = {start.name}, {start.name}
    for node in (each for each in program.graph.nodes if OPS[each.op].is_built_in):
        for parameter, argument in node.arguments.items():
            for each in argument if isinstance(argument, tuple) else (argument,):
                if isinstance(each, Ref) and each.name in reached:
                    yield Reading(
                        program,
                        start,
                        node,
                        parameter,
                        each.name == start.name,
                        each.name in zeroed,
                    )
                    if _passes_on(node, parameter, start.type.dtype):
                        reached.update(ref.name for ref in node.results)
                        if each.name in zeroed and node.op not in ("add", "subtract", "where"):
                            zeroed.update(ref.name for ref in node.results)


def _passes_on(node: Node, parameter: str, dtype: DType) -> bool:
    if node.op == "divide":
        return parameter == "a" and dtype.is_float
    alike = node.results[0].type.dtype.is_float == dtype.is_float
    passes = node.op == "convert" or has_trait(node.op, Trait.REARRANGEMENT)
    passes |= dtype.is_float and (node.op in _KEEPING or has_trait(node.op, Trait.GATHER))
    return passes and alike and parameter not in ("indices", "c")


def _draw_for_reader(reading: Reading, factors: set[str]) -> Iterator[DrawnSource]:
    op, dtype = reading.node.op, reading.dtype
    if reading.parameter == "indices":
        yield from _draw_for_indices(reading) if dtype.is_integer else ()
        return
    if reading.parameter == "labels" and has_trait(op, Trait.LABELLED):
        yield from _draw_for_labels(reading) if dtype.is_integer else ()
        return
    yield from _draw_for_ordering(reading)
    if not dtype.is_float:
        return
    if _adds_up(reading.node):
        yield from _draw_for_sum(reading, factors)
    if op in ("add", "subtract") and _has_a_product(reading):
        yield reading.draw("whole", drawing.draw_whole, 3)
    if has_trait(op, Trait.ROUNDING) or op in ("convert", "quantize_linear"):
        yield from _draw_for_rounding(reading)
    if dtype.bits > 8:
        yield from _draw_for_softmax(reading)
        yield from _draw_for_norm(reading)
    flattens = has_trait(op, Trait.SATURATING) or op in (*_WITH_THRESHOLDS, "clip")
    if flattens and reading.parameter == "x":
        yield reading.draw("wide", drawing.draw_log_uniform, 1 / 8, _EXP_RANGE)


def _has_a_product(reading: Reading) -> bool:
    """Whether the input is a bias or a residual, beside a product of other inputs."""
    graph = reading.program.graph
    return reading.is_direct and any(
        has_trait(node.op, Trait.PRODUCT)
        and node.results[0] in reading.node.operands
        and all(x in graph.inputs and _is_bare(reading.program, x) for x in node.operands)
        and reading.input not in node.operands
        for node in graph.nodes
    )


def _draw_for_indices(reading: Reading) -> Iterator[DrawnSource]:
    node, shape = reading.node, reading.node.arguments["indices"].type.shape
    given = node.arguments
    extents = find_index_extents(node.op, given)
    extents = tuple(min(int(extent), int(reading.dtype.highest) + 1) for extent in extents)
    if not extents or not min(extents):
        return
    own = reading.input.type
    if given.get("reduction") != "none":
        yield reading.draw(
            "indices",
            drawing.draw_repeated_indices,
            extents if reading.is_direct else (min(extents),),
        )
    # Which of two writes to one place stays is up to most kernels, so none is asked.
    elif reading.is_direct and node.op == "scatter_nd":
        if math.prod(shape[:-1]) <= math.prod(extents):
            yield reading.draw("indices", drawing.draw_distinct_positions, extents)
    elif reading.is_direct:
        if shape[given["axis"]] <= extents[0]:
            yield reading.draw("indices", drawing.draw_distinct_indices, extents[0], given["axis"])
    elif own.size <= min(extents) and math.prod(shape) == own.size:
        yield reading.draw("indices", _draw_distinct, min(extents))


def _draw_for_labels(reading: Reading) -> Iterator[DrawnSource]:
    given, dtype = reading.node.arguments, reading.dtype
    classes = min(int(given["x"].type.shape[given["axis"]]), int(dtype.highest) + 1)
    hole = given.get("ignore_index")
    share = 1 / 4 if hole is not None and dtype.lowest <= hole <= dtype.highest else 0
    yield reading.draw("indices", draw_class_labels, classes, hole if share else 0, share)


def _draw_distinct(random: np.random.Generator, shape: tuple[int, ...], extent: int) -> Array:
    return drawing.draw_distinct_indices(random, (math.prod(shape),), extent, 0).reshape(shape)


def _draw_for_ordering(reading: Reading) -> Iterator[DrawnSource]:
    node, dtype = reading.node, reading.dtype
    if has_trait(node.op, Trait.RANKING, Trait.COMPARISON) or node.op in (
        *_WITH_THRESHOLDS,
        "sign",
    ):
        if dtype.is_float:
            yield reading.draw("ties", drawing.draw_steps, -4, 4, 0.5)
        else:
            yield reading.draw("ties", drawing.draw_steps, -2 if dtype.is_signed else 0, 2)
    if not has_trait(node.op, Trait.RANKING, Trait.EXTREME):
        return
    is_least = node.op in ("reduce_min", "argmin") or not node.arguments.get("largest", True)
    if has_trait(node.op, Trait.RANKING, Trait.REDUCTION) and dtype.is_float:
        yield _draw_peaked(reading, -8 if is_least else 8, drawing.draw_heavy_tailed)
    near = _EXP_RANGE - 10 if dtype.bits > 8 else 1
    if is_least:
        yield reading.draw("positive", drawing.draw_uniform, near, near + 16)
    elif dtype.is_signed:
        yield reading.draw("negative", drawing.draw_uniform, -near - 16, -near)


def _draw_peaked(reading: Reading, margin: float, *draw: Any) -> DrawnSource:
    """The ends of a line are where a search loses elements, and the last needs the most bits."""
    given, rank = reading.node.arguments, reading.input.type.rank
    axes = given.get("axes") if given.get("axis") is None else (given["axis"],)
    if not reading.is_direct:
        axes = (-1,)[:rank]
    along = tuple(range(rank) if axes is None else axes)
    return reading.draw("wide", drawing.draw_peaked, along, margin, *draw)


def _estimate_sum_length(node: Node) -> float:
    """Roughly how many terms each of the node's sums has."""
    sizes = sorted((x.type.size for x in node.operands), reverse=True)
    results = max(node.results[0].type.size, 1)
    if node.op == "cumsum":
        return int(node.results[0].type.shape[node.arguments["axis"]])
    if has_trait(node.op, Trait.PRODUCT) and len(sizes) > 1:
        return max(math.sqrt(sizes[0] * sizes[1] / results), 1)
    return max(sizes[0] / results, 1)


def _count_terms(node: Node) -> float:
    """As `_estimate_sum_length`, which is too low for a convolution, whose windows overlap."""
    if node.op not in ROLES:
        return _estimate_sum_length(node)
    types = {name: x.type for name, x in node.arguments.items() if isinstance(x, Ref)}
    plan = plan_convolution(node.op, {**node.arguments, **types})
    products = math.prod(plan.y.shape) * math.prod(plan.w.shape) / max(plan.filters, 1)
    return max(products / max(node.results[0].type.size, 1), 1)


def _draw_for_sum(reading: Reading, ours: set[str]) -> Iterator[DrawnSource]:
    program, node, result = reading.program, reading.node, reading.result
    if reading.parameter in ("bias", "c"):
        yield reading.draw("whole", drawing.draw_whole, 3)
    if reading.parameter in ("bias", "c") or not result.dtype.is_float:
        return
    length, total = (
        _estimate_sum_length(node),
        node.arguments.get("accumulate") or reading.dtype.working,
    )
    factors = [x for x in node.operands if x not in map(node.arguments.get, ("bias", "c"))]
    others = {x for x in factors if not _is_whole(program, x)}
    is_first = reading.input.name == min(ours)
    if reading.dtype.bits == 16 and (count := _count_terms(node)) > _FEW_TERMS:
        is_exact = reading.is_direct and len(ours) >= len(others)
        terms = 1 / reading.dtype.epsilon if is_exact else _FEW_TERMS / 4
        yield reading.draw("few", drawing.draw_few, terms / count if is_first else 1)
    if has_trait(node.op, Trait.PRODUCT) and len(ours) < len(others):
        # The other operand is the spec's, so no sum is exact, but one of few terms shows each.
        if math.sqrt(length) * result.dtype.epsilon > 1 / 32 or length > 4096:
            yield reading.draw("sparse", drawing.draw_whole, 1, _FEW_TERMS / length)
        return
    power = 2 if has_trait(node.op, Trait.PRODUCT) or node.op == "reduce_sum_square" else 1
    grows = length if node.op in ("reduce_l1", "reduce_sum_square") else 6 * math.sqrt(length)
    layers = sum(has_trait(each.op, Trait.PRODUCT) for each in program.graph.nodes)
    # The most terms of size 1 whose sum is exact in the accumulator, and fits the result.
    room = min(1 / total.epsilon / (4 * length), result.dtype.highest / grows)
    largest = next((n for n in (7, 3) if layers < 2 and (0.65 * n) ** power <= room), 1)
    if node.op in ("reduce_sum", "reduce_mean") and reading.is_direct and total.bits > 16 < length:
        axes = node.arguments["axes"] or range(reading.input.type.rank)
        yield reading.draw("whole", drawing.draw_cancelling, largest, tuple(axes))
        return
    yield reading.draw("whole", drawing.draw_whole, largest, min(room, 1) ** 2 if is_first else 1)
    if result.size < 64 and math.sqrt(length) * result.dtype.epsilon > 1 / 4:
        yield reading.draw("sparse", drawing.draw_whole, 1, _FEW_TERMS / length if is_first else 1)


def _thin_out_sums(program: Program, by_input: Mapping[Ref, list[Reading]]) -> dict[str, Source]:
    """For each 16-bit sum, one input that is so nearly all zeros that about two terms are left.

    The other factor may be any computed value, as in a norm's weight gradient, so no sum is exact.
    """
    sums = {
        ref: [each for each in readings if each.keeps_zeros and _is_term(each)]
        for ref, readings in by_input.items()
        if ref.type.dtype.is_float and ref.type.dtype.bits == 16
        if not any(map(_divides_by, readings))
    }
    sources: dict[str, Source] = {}
    thinned: set[int] = set()
    places = {id(node): place for place, node in enumerate(program.graph.nodes)}
    # The last sums come first, since they give the outputs.
    for ref in sorted(
        sums, key=lambda x: [places[id(r.node)] for r in sums[x]][::-1], reverse=True
    ):
        length = max((_estimate_total_length(program, r.node) for r in sums[ref]), default=0)
        if length > _FEW_TERMS / 8 and thinned.isdisjoint(id(r.node) for r in by_input[ref]):
            sources[ref.name] = sums[ref][0].draw("few_2", drawing.draw_thinly, 2 / length)
            thinned.update(id(each.node) for each in sums[ref])
    return sources


def _estimate_total_length(program: Program, node: Node) -> float:
    """The terms of a node's sums and of later sums of those, as over one axis after another."""
    later = (n for n in program.graph.nodes if node.results[0] in n.operands)
    further = (_estimate_total_length(program, n) for n in later if n.op == "reduce_sum")
    return _estimate_sum_length(node) * max(further, default=1)


def _is_term(reading: Reading) -> bool:
    return _adds_up(reading.node) and reading.parameter not in ("bias", "c", "indices")


def _divides_by(reading: Reading) -> bool:
    return has_trait(reading.node.op, Trait.DIVISION) and reading.parameter == "b"


def _adds_up(node: Node) -> bool:
    return has_trait(node.op, Trait.PRODUCT, Trait.SUM) or node.arguments.get("reduction") == "add"


def _is_whole(program: Program, operand: Ref | Number) -> bool:
    source = program.sources.get(operand.name) if isinstance(operand, Ref) else None
    if source and source.generator == "full":
        return float(source.arguments[0]).is_integer()
    return bool(source and source.generator == "integers")


def _draw_for_softmax(reading: Reading) -> Iterator[DrawnSource]:
    node = reading.node
    if has_trait(node.op, Trait.SOFTMAX) and reading.parameter == next(iter(node.arguments)):
        yield _draw_peaked(reading, 2, drawing.draw_uniform, -_EXP_RANGE, _EXP_RANGE)
        yield reading.draw("negative", drawing.draw_uniform, -_EXP_RANGE - 6, -_EXP_RANGE)
    elif node.op == "attention" and reading.parameter in ("q", "k"):
        width = int(node.arguments["q"].type.shape[-1])
        scale = abs(node.arguments["scale"] or width**-0.5)
        wide = math.sqrt(_EXP_RANGE / (scale * math.sqrt(width)))
        level = math.sqrt(_EXP_RANGE / (scale * width)) * (1 if reading.parameter == "q" else -1)
        yield reading.draw("wide", drawing.draw_uniform, -wide, wide)
        yield reading.draw("negative", drawing.draw_uniform, *sorted([0.9 * level, 1.1 * level]))


def _draw_for_norm(reading: Reading) -> Iterator[DrawnSource]:
    node, dtype = reading.node, reading.dtype
    size = max(1.5 * math.sqrt(node.arguments.get("epsilon", 1e-5)), 64 * dtype.smallest_normal)
    if node.op == "batch_norm" and reading.parameter == "variance":
        yield reading.draw("tiny", drawing.draw_uniform, size**2 / 4, size**2)
    is_written_out = node.op in ("reduce_mean", "reduce_sum_square") and any(
        each.op in ("sqrt", "rsqrt") for each in reading.program.graph.nodes
    )
    if reading.parameter == "x" and (has_trait(node.op, Trait.NORM) or is_written_out):
        # The mean is as far from zero as still leaves the dtype room for some spread.
        mean = min(512.0, 1 / (4 * dtype.epsilon) if is_written_out else 1 / dtype.epsilon)
        if node.step:  # a backward kernel may keep the product of two such inputs in their dtype
            mean = min(mean, math.sqrt(dtype.highest) // 8 + 1)
        if dtype.bits == 16 and has_trait(node.op, Trait.CENTRING):  # its statistics are in f32
            yield reading.draw(
                "offset", drawing.draw_nearly_constant, min(768, 1.5 / dtype.epsilon)
            )
        else:
            yield reading.draw("offset", drawing.draw_uniform, mean - 2, mean + 2)
        yield reading.draw("tiny", drawing.draw_uniform, -size, size)


def _draw_for_rounding(reading: Reading) -> Iterator[DrawnSource]:
    node, target = reading.node, reading.result.dtype
    if reading.parameter == "scale":  # a power of two, by which a division is exact
        yield reading.draw("halves", drawing.draw_steps, 1, 1, 1 / 4)
    if reading.parameter != "x" or target.kind == "bool" or target == E8M0:
        return
    unit = _estimate_quantization_step(reading) if node.op == "quantize_linear" else np.ones(())
    # Beyond the range only where the op says what happens there.
    beyond = 4 if node.arguments.get("saturate") else 1 / 2
    if has_trait(node.op, Trait.ROUNDING):
        yield reading.draw("halves", drawing.draw_halves, -64, 64, unit)
    elif target.is_integer:
        high = min(target.highest * beyond, 2.0**20)
        low = -high if target.is_signed or beyond > 1 else 0
        yield reading.draw("halves", drawing.draw_halves, low, high, unit)
    elif target.epsilon > reading.dtype.epsilon:
        largest = target.highest * beyond if beyond > 1 and target.highest < 1e5 else 16.0
        yield reading.draw("halves", drawing.draw_midpoints, target, largest, unit)


def _estimate_quantization_step(reading: Reading) -> Array:
    """A quantization's step, as far as it is known without computing it."""
    scale, program = reading.node.arguments["scale"], reading.program
    if isinstance(scale, Number):
        return np.array(scale.value)
    if scale.name not in program.sources:
        return np.ones(())
    if scale in program.graph.inputs and program.sources[scale.name].generator == "default":
        return np.array(1 / 4)
    held = (program.inputs | program.constants)[scale.name].astype(np.float64)
    return np.asarray(np.abs(held).max(initial=0, where=np.isfinite(held)))
