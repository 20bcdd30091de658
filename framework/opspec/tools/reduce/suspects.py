"""Questions about a node: could it show one of the faults that IREE is known for?"""

import re
from collections.abc import Callable
from functools import cached_property

import numpy as np

from opspec.program.record import Program
from opspec.run.trial import longest_loop
from opspec.tools.reduce.editing import reads, reference_values
from opspec_lowering.graph import Array, Graph, Node, Number, Ref, TensorType
from opspec_lowering.graph.dtypes import F64, FP8, DType
from opspec_lowering.graph.extents import is_dynamic
from opspec_lowering.linalg.module import Style, lower
from opspec_lowering.linalg.ops import OPS

# What a CPU or a shader computes in f64 with no math library.
_PLAIN_MATH = {"absf", "sqrt", "floor", "ceil", "copysign", "fma", "isnan", "isinf", "isfinite"}
_ELEMENTWISE = ("conversion", "arithmetic", "activations", "functions", "logic")
_REDUCING = ("reductions", "norms", "pooling", "ranking", "products", "convolution", "conv_block")
_MANY_TURNS = 1 << 14  # lavapipe caps the turns of all of a thread's loops together
_MOST_ELEMENTS = 1 << 24


class Evidence:
    """What is asked about a program's nodes, worked out once."""

    def __init__(self, program: Program) -> None:
        self.program = program

    @cached_property
    def values(self) -> dict[str, Array]:
        """Only the data, if the reference would take long."""
        sizes = (ref.type.size for node in self.program.graph.nodes for ref in node.results)
        return reference_values(self.program) if sum(sizes) <= _MOST_ELEMENTS else self._given

    @cached_property
    def _given(self) -> dict[str, Array]:
        return self.program.inputs | self.program.constants

    def value(self, operand: Ref | Number) -> Array:
        if isinstance(operand, Number):
            return np.asarray(operand.value, np.float64)
        known = self._given if operand.name in self.program.sources else self.values
        return np.asarray(known.get(operand.name, ())).astype(np.float64)

    def readers(self, node: Node) -> list[Node]:
        return [each for each in self.program.graph.nodes if {*reads(each)} & {*node.results}]


Suspect = Callable[[Node, Evidence], bool]


def every(*tests: Suspect) -> Suspect:
    return lambda node, evidence: all(test(node, evidence) for test in tests)


def is_op(*names: str) -> Suspect:
    """Of ops, or of their families."""
    return lambda node, _: node.op in names or (node.op in OPS and OPS[node.op].family in names)


def uses(*dtypes: DType) -> Suspect:
    return lambda node, _: any(each.dtype in dtypes for each in _types(node))


def has(attribute: str, test: Callable[[object], object]) -> Suspect:
    return lambda node, _: bool(test(node.arguments.get(attribute)))


def reads_value(test: Callable[[Array], Array], position: int = 0) -> Suspect:
    def shows_in(node: Node, evidence: Evidence) -> bool:
        operands = list(node.operands)[position : position + 1]
        return any(test(evidence.value(each)).any() for each in operands)

    return shows_in


def is_read_by(test: Suspect) -> Suspect:
    return lambda node, evidence: any(test(each, evidence) for each in evidence.readers(node))


def is_float(node: Node, _: Evidence) -> bool:
    return node.results[0].type.dtype.is_float


def has_dynamic_extent(node: Node, _: Evidence) -> bool:
    return any(is_dynamic(extent) for each in _types(node) for extent in each.shape)


def is_empty(node: Node, _: Evidence) -> bool:
    return not all(each.size for each in _types(node))


def f64_math(*harmless: str) -> Suspect:
    def shows_in(node: Node, evidence: Evidence) -> bool:
        text = _mlir(node) if uses(F64)(node, evidence) else ""
        return bool(
            set(re.findall(r"(?:math\.|arith\.(?=remf))(\w+) .*: f64", text))
            - _PLAIN_MATH
            - set(harmless)
        )

    return shows_in


def under_smallest_normal(node: Node, evidence: Evidence) -> bool:
    result = node.results[0]
    if result.type.dtype not in FP8:
        return False
    value = evidence.value(next(node.operands) if node.op == "convert" else result)
    share = np.abs(value) / result.type.dtype.smallest_normal
    return bool(((share > 1 - result.type.dtype.epsilon) & (share < 1)).any())


def round_trip(narrow: DType) -> Suspect:
    """A rounding to it that elementwise code widens again. A product reads it from memory."""

    def rounds(node: Node, _: Evidence) -> bool:
        wide, result = (each.dtype for each in _types(node))
        return result == narrow and wide.is_float and wide != narrow

    return every(is_op("convert"), rounds, is_read_by(is_op(*_ELEMENTWISE)))


def reverses_a_slice(node: Node, evidence: Evidence) -> bool:
    def slices(each: Node) -> bool:
        return each.op == "getitem" and each.results[0].type.size < _types(each)[0].size

    def reverses(each: Node) -> bool:
        return each.op == "flip" or bool(re.search(r"slice\([^)]*-\d+\)", repr(each.arguments)))

    return slices(node) and any(map(reverses, [node, *evidence.readers(node)]))


def has_one_tap(node: Node, _: Evidence) -> bool:
    """Whether a convolution's filter has at most two extents above 1: its channels."""
    weights = node.arguments.get("w", node.results[0])
    return sum(int(extent) > 1 for extent in weights.type.shape) <= 2


def is_fused_reduction(node: Node, evidence: Evidence) -> bool:
    """One that is lowered to several loops, or that has other nodes to fuse with."""
    if not is_op(*_REDUCING)(node, evidence):
        return False
    return len(evidence.program.graph.nodes) > 1 or _mlir(node).count("linalg.generic") > 1


def has_long_loop(_: Node, evidence: Evidence) -> bool:
    return longest_loop(evidence.program) > _MANY_TURNS


def _types(node: Node) -> list[TensorType]:
    return [each.type for each in (*node.operands, *node.results)]


def _mlir(node: Node) -> str:
    outputs = {ref.name: ref for ref in node.results}
    graph = Graph(tuple(dict.fromkeys(reads(node))), (), (node,), outputs, node.location)
    try:
        return lower(graph, {}, Style(locations=False))
    except Exception:  # it needs another tensor's dynamic extent, or running it reports this
        return ""
