"""Patterns over a program's nodes, such as `op(add) and read_by(op(reduce_sum))`."""

import ast
import re
from collections.abc import Callable
from functools import cached_property

import numpy as np

from opspec.program.program import Program
from opspec.run.trial import longest_loop
from opspec.tools.reduce.editing import attributes, reads, reference_values
from opspec_lowering.graph import Array, Graph, Node, Number, Ref, TensorType
from opspec_lowering.graph.dtypes import DTYPES, F64, FP8
from opspec_lowering.graph.extents import is_dynamic
from opspec_lowering.linalg.module import Style, lower
from opspec_lowering.linalg.ops import OPS

# What a CPU or a shader computes in f64 with no math library.
_PLAIN_MATH = {"absf", "sqrt", "floor", "ceil", "copysign", "fma", "isnan", "isinf", "isfinite"}
_ELEMENTWISE = ("conversion", "arithmetic", "activations", "functions", "logic")
_REDUCING = ("reductions", "norms", "pooling", "ranking", "products", "convolution", "conv_block")
_LOWEST_INTEGERS = [-(2.0**bits) for bits in (7, 15, 31, 63)]
_MANY_TURNS = 1 << 14  # lavapipe caps the turns of all of a thread's loops together
_MOST_ELEMENTS = 1 << 24


class Evidence:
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
        return reference_values(self.program) if sum(sizes) <= _MOST_ELEMENTS else self._given

    @cached_property
    def turns(self) -> int:
        return longest_loop(self.program)

    def value(self, operand: Ref | Number) -> Array:
        if isinstance(operand, Number):
            return np.asarray(operand.value, np.float64)
        known = self._given if operand.name in self.program.sources else self.values
        return np.asarray(known.get(operand.name, ())).astype(np.float64)

    def read(self, node: Node, position: int = 0) -> Array:
        """Empty if the node has no such operand."""
        operands = list(node.operands)
        return self.value(operands[position]) if position < len(operands) else np.empty(0)

    @cached_property
    def _given(self) -> dict[str, Array]:
        return self.program.inputs | self.program.constants

    @cached_property
    def _readers(self) -> dict[str, list[Node]]:
        readers: dict[str, list[Node]] = {}
        for node in self.program.graph.nodes:
            for ref in reads(node):
                readers.setdefault(ref.name, []).append(node)
        return readers


def _is_op(node: Node, _: Evidence, *names: str) -> bool:
    """Of ops, or of their families."""
    return node.op in names or (node.op in OPS and OPS[node.op].family in names)


def _uses(node: Node, _: Evidence, *names: str) -> bool:
    dtypes = {dtype for name in names for dtype in (FP8 if name == "fp8" else [DTYPES[name]])}
    return any(each.dtype in dtypes for each in _types(node))


def _sets(node: Node, _: Evidence, name: str, word: str | None = None) -> bool:
    """An optional operand, or an attribute to other than its default."""
    value = node.arguments.get(name)
    if word or value is None:
        return value is not None and value == word
    return isinstance(value, Ref | Number) or name in attributes(node)


def _reads_beyond(node: Node, evidence: Evidence, size: str) -> bool:
    x = evidence.read(node)
    return bool((np.isfinite(x) & (np.abs(x) > float(size))).any())


def _f64_math_but(node: Node, _: Evidence, *harmless: str) -> bool:
    text = _mlir(node) if any(each.dtype == F64 for each in _types(node)) else ""
    functions = set(re.findall(r"(?:math\.|arith\.(?=remf))(\w+) .*: f64", text))
    return bool(functions - _PLAIN_MATH - set(harmless))


def _under_smallest_normal(node: Node, evidence: Evidence) -> bool:
    result = node.results[0]
    if result.type.dtype not in FP8:
        return False
    value = evidence.read(node) if node.op == "convert" else evidence.value(result)
    share = np.abs(value) / result.type.dtype.smallest_normal
    return bool(((share > 1 - result.type.dtype.epsilon) & (share < 1)).any())


def _rounds_to(node: Node, _: Evidence, name: str) -> bool:
    wide, narrow = _types(node)[0].dtype, node.results[0].type.dtype
    return node.op == "convert" and narrow == DTYPES[name] and wide.is_float and wide != narrow


def _reads_old_values(node: Node, evidence: Evidence) -> bool:
    """Those of an input that another node's result overwrites."""
    graph, read = evidence.program.graph, {ref.name for ref in reads(node)}
    return any(
        x in read and graph.outputs[y] not in node.results for y, x in graph.in_place.items()
    )


def _slices(node: Node, _: Evidence) -> bool:
    return node.op == "getitem" and node.results[0].type.size < _types(node)[0].size


def _reverses(node: Node, _: Evidence) -> bool:
    return node.op == "flip" or bool(re.search(r"slice\([^)]*-\d+\)", repr(node.arguments)))


def _one_tap(node: Node, _: Evidence) -> bool:
    """Whether a convolution's filter has at most two extents above 1: its channels."""
    weights = node.arguments.get("w", node.results[0])
    return sum(int(extent) > 1 for extent in weights.type.shape) <= 2


def _fused_reduction(node: Node, evidence: Evidence) -> bool:
    """One that is lowered to several loops, or that has other nodes to fuse with."""
    if not _is_op(node, evidence, *_REDUCING):
        return False
    return len(evidence.program.graph.nodes) > 1 or _mlir(node).count("linalg.generic") > 1


# Each takes a node, the evidence, and its arguments as they are written.
TESTS: dict[str, Callable[..., object]] = {
    "op": _is_op,
    "elementwise": lambda node, evidence: _is_op(node, evidence, *_ELEMENTWISE),
    "sets": _sets,
    "uses": _uses,
    "gives": lambda node, _, name: node.results[0].type.dtype.name == name,
    "gives_float": lambda node, _: node.results[0].type.dtype.is_float,
    "dynamic_extent": lambda node, _: any(is_dynamic(n) for t in _types(node) for n in t.shape),
    "empty": lambda node, _: not all(each.size for each in _types(node)),
    "reads_a_number": lambda node, _: any(isinstance(each, Number) for each in node.operands),
    "reads_nan": lambda node, evidence: np.isnan(evidence.read(node)).any(),
    "reads_at_most": lambda node, evidence, most: (evidence.read(node) <= float(most)).any(),
    "reads_beyond": _reads_beyond,
    "reads_lowest_integer": lambda node, e: np.isin(e.read(node), _LOWEST_INTEGERS).any(),
    "divides_by_inf": lambda node, evidence: np.isinf(evidence.read(node, 1)).any(),
    "under_smallest_normal": _under_smallest_normal,
    "f64_math_but": _f64_math_but,
    "rounds_to": _rounds_to,
    "reads_old_values": _reads_old_values,
    "slices": _slices,
    "reverses": _reverses,
    "one_tap": _one_tap,
    "fused_reduction": _fused_reduction,
    "long_loop": lambda _, evidence: evidence.turns > _MANY_TURNS,
}


def _types(node: Node) -> list[TensorType]:
    return [each.type for each in (*node.operands, *node.results)]


def _mlir(node: Node) -> str:
    outputs = {ref.name: ref for ref in node.results}
    graph = Graph(tuple(dict.fromkeys(reads(node))), (), (node,), outputs, node.location)
    try:
        return lower(graph, {}, Style(locations=False))
    except Exception:  # it needs another tensor's dynamic extent, or running it reports this
        return ""
