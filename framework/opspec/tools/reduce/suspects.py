"""Patterns over a program's nodes, such as `op(add) and read_by(op(reduce_sum))`."""

import ast
import re
from collections.abc import Callable
from functools import cached_property

import numpy as np

from opspec.program.program import Program
from opspec.run.prepared import estimate_longest_loop
from opspec.tools.reduce.editing import compute_values, get_attributes, list_reads
from opspec_lowering.emit.linalg.module import lower
from opspec_lowering.emit.linalg.style import Style
from opspec_lowering.graph import Array, Graph, Node, Number, Ref, TensorType
from opspec_lowering.graph.dtypes import DTYPES, F64, FP8
from opspec_lowering.graph.extents import is_dynamic
from opspec_lowering.ops import OPS, Trait, has_trait

# What a CPU or a shader computes in f64 with no math library.
_PLAIN_MATH = {"absf", "sqrt", "floor", "ceil", "copysign", "fma", "isnan", "isinf", "isfinite"}
_ELEMENTWISE_FAMILIES = ("conversion", "arithmetic", "activations", "functions", "logic")
_REDUCING = (Trait.PRODUCT, Trait.SUM, Trait.REDUCTION, Trait.EXTREME, Trait.ALONG_AXIS)
_LOWEST_INTEGERS = [-(2.0**bits) for bits in (7, 15, 31, 63)]
_MANY_TURNS = 1 << 14  # lavapipe caps the turns of all of a thread's loops together
_MOST_ELEMENTS = 1 << 24


class ProgramFacts:
    """What is asked about a program's nodes, worked out once."""

    def __init__(self, program: Program) -> None:
        self.program = program

    def fits(self, node: Node, pattern: ast.expr) -> bool:
        match pattern:
            case ast.BoolOp(joiner, parts):
                combine = all if isinstance(joiner, ast.And) else any
                return combine(self.fits(node, part) for part in parts)
            case ast.Call(ast.Name("read_by"), [inner]):
                readers = (each for ref in node.results for each in self._readers.get(ref.name, ()))
                return any(self.fits(each, inner) for each in readers)
            case ast.Call(ast.Name(name), arguments):
                return bool(TESTS[name](node, self, *map(ast.unparse, arguments)))
        return bool(TESTS[ast.unparse(pattern)](node, self))

    @cached_property
    def values(self) -> dict[str, Array]:
        """Only the data, if the reference would take long."""
        sizes = (ref.type.size for node in self.program.graph.nodes for ref in node.results)
        return compute_values(self.program) if sum(sizes) <= _MOST_ELEMENTS else self._given

    @cached_property
    def turns(self) -> int:
        return estimate_longest_loop(self.program)

    def get_value(self, operand: Ref | Number) -> Array:
        if isinstance(operand, Number):
            return np.asarray(operand.value, np.float64)
        known = self._given if operand.name in self.program.sources else self.values
        return np.asarray(known.get(operand.name, ())).astype(np.float64)

    def get_operand(self, node: Node, position: int = 0) -> Array:
        """Empty if the node has no such operand."""
        operands = list(node.operands)
        return self.get_value(operands[position]) if position < len(operands) else np.empty(0)

    @cached_property
    def _given(self) -> dict[str, Array]:
        return self.program.inputs | self.program.constants

    @cached_property
    def _readers(self) -> dict[str, list[Node]]:
        readers: dict[str, list[Node]] = {}
        for node in self.program.graph.nodes:
            for ref in list_reads(node):
                readers.setdefault(ref.name, []).append(node)
        return readers


def _is_op(node: Node, _: ProgramFacts, *names: str) -> bool:
    """Whether it is one of these ops, or of these families of ops."""
    return node.op in names or (node.op in OPS and OPS[node.op].family in names)


def _uses(node: Node, _: ProgramFacts, *names: str) -> bool:
    dtypes = {dtype for name in names for dtype in (FP8 if name == "fp8" else [DTYPES[name]])}
    return any(each.dtype in dtypes for each in _list_types(node))


def _sets(node: Node, _: ProgramFacts, name: str, word: str | None = None) -> bool:
    """Whether it sets an optional operand, or an attribute to other than its default."""
    value = node.arguments.get(name)
    if word or value is None:
        return value is not None and value == word
    return isinstance(value, Ref | Number) or name in get_attributes(node)


def _reads_beyond(node: Node, facts: ProgramFacts, size: str) -> bool:
    x = facts.get_operand(node)
    return bool((np.isfinite(x) & (np.abs(x) > float(size))).any())


def _uses_f64_math(node: Node, _: ProgramFacts, *harmless: str) -> bool:
    text = _lower_node(node) if any(each.dtype == F64 for each in _list_types(node)) else ""
    functions = set(re.findall(r"(?:math\.|arith\.(?=remf))(\w+) .*: f64", text))
    return bool(functions - _PLAIN_MATH - set(harmless))


def _is_under_smallest_normal(node: Node, facts: ProgramFacts) -> bool:
    result = node.results[0]
    if result.type.dtype not in FP8:
        return False
    value = facts.get_operand(node) if node.op == "convert" else facts.get_value(result)
    share = np.abs(value) / result.type.dtype.smallest_normal
    return bool(((share > 1 - result.type.dtype.epsilon) & (share < 1)).any())


def _rounds_to(node: Node, _: ProgramFacts, name: str) -> bool:
    wide, narrow = _list_types(node)[0].dtype, node.results[0].type.dtype
    return node.op == "convert" and narrow == DTYPES[name] and wide.is_float and wide != narrow


def _reads_old_values(node: Node, facts: ProgramFacts) -> bool:
    """Whether it reads an input that another node's result overwrites."""
    graph, read = facts.program.graph, {ref.name for ref in list_reads(node)}
    return any(
        x in read and graph.outputs[y] not in node.results for y, x in graph.in_place.items()
    )


def _slices(node: Node, _: ProgramFacts) -> bool:
    return node.op == "getitem" and node.results[0].type.size < _list_types(node)[0].size


def _reverses(node: Node, _: ProgramFacts) -> bool:
    index = node.arguments["index"] if node.op == "getitem" else ()
    return node.op == "flip" or any(isinstance(n, slice) and (n.step or 1) < 0 for n in index)


def _has_one_tap(node: Node, _: ProgramFacts) -> bool:
    """Whether a convolution's filter has at most two extents above 1: its channels."""
    weights = node.arguments.get("w", node.results[0])
    return sum(int(extent) > 1 for extent in weights.type.shape) <= 2


def _is_fused_reduction(node: Node, facts: ProgramFacts) -> bool:
    """Whether it is a reduction that is lowered to several loops, or has nodes to fuse with."""
    if not has_trait(node.op, *_REDUCING):
        return False
    return len(facts.program.graph.nodes) > 1 or _lower_node(node).count("linalg.generic") > 1


# Each takes a node, the facts of its program, and its arguments as they are written.
TESTS: dict[str, Callable[..., object]] = {
    "op": _is_op,
    "elementwise": lambda node, facts: _is_op(node, facts, *_ELEMENTWISE_FAMILIES),
    "sets": _sets,
    "uses": _uses,
    "gives": lambda node, _, name: node.results[0].type.dtype.name == name,
    "gives_float": lambda node, _: node.results[0].type.dtype.is_float,
    "dynamic_extent": lambda node, _: any(
        is_dynamic(n) for t in _list_types(node) for n in t.shape
    ),
    "empty": lambda node, _: not all(each.size for each in _list_types(node)),
    "reads_a_number": lambda node, _: any(isinstance(each, Number) for each in node.operands),
    "reads_nan": lambda node, facts: np.isnan(facts.get_operand(node)).any(),
    "reads_at_most": lambda node, facts, most: (facts.get_operand(node) <= float(most)).any(),
    "reads_beyond": _reads_beyond,
    "reads_lowest_integer": lambda node, e: np.isin(e.get_operand(node), _LOWEST_INTEGERS).any(),
    "divides_by_inf": lambda node, facts: np.isinf(facts.get_operand(node, 1)).any(),
    "under_smallest_normal": _is_under_smallest_normal,
    "f64_math_but": _uses_f64_math,
    "rounds_to": _rounds_to,
    "reads_old_values": _reads_old_values,
    "slices": _slices,
    "reverses": _reverses,
    "one_tap": _has_one_tap,
    "fused_reduction": _is_fused_reduction,
    "long_loop": lambda _, facts: facts.turns > _MANY_TURNS,
}


def _list_types(node: Node) -> list[TensorType]:
    return [each.type for each in (*node.operands, *node.results)]


def _lower_node(node: Node) -> str:
    outputs = {ref.name: ref for ref in node.results}
    graph = Graph(tuple(dict.fromkeys(list_reads(node))), (), (node,), outputs, node.location)
    try:
        return lower(graph, {}, Style(locations=False))
    except Exception:  # it needs another tensor's dynamic extent, or running it reports this
        return ""
