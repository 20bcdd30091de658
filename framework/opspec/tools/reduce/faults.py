"""Faults that IREE is known for, and the nodes of a program that could show each.

They are easy to hit. The reducer must not slip from another fault into one of them, and the
fuzzer must not spend its time on them.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from opspec.program.record import Program
from opspec.tools.reduce.editing import reads, reference_values
from opspec_lowering.graph import Array, Graph, Node, Number, Ref
from opspec_lowering.graph.dtypes import BF16, F16, F64, FP8, DType
from opspec_lowering.linalg.module import Style, lower

# What a CPU or a shader computes in f64 with no math library.
_PLAIN_MATH = {"absf", "sqrt", "floor", "ceil", "copysign", "fma", "isnan", "isinf", "isfinite"}


class Evidence:
    """What is asked about a program's nodes, worked out once."""

    def __init__(self, program: Program) -> None:
        self.program = program

    @cached_property
    def values(self) -> dict[str, Array]:
        return reference_values(self.program)

    def value(self, operand: Ref | Number) -> Array:
        value = operand.value if isinstance(operand, Number) else self.values.get(operand.name, ())
        return np.asarray(value).astype(np.float64)

    def is_read(self, node: Node) -> bool:
        return any(ref in node.results for each in self.program.graph.nodes for ref in reads(each))


@dataclass(frozen=True)
class Fault:
    name: str
    backends: tuple[str, ...]
    status: str
    shows_in: Callable[[Node, Evidence], bool]

    def suspects(self, evidence: Evidence) -> list[Node]:
        return [node for node in evidence.program.graph.nodes if self.shows_in(node, evidence)]


def _dtypes(node: Node) -> set[DType]:
    return {each.type.dtype for each in (*node.operands, *node.results)}


def _mlir(node: Node) -> str:
    outputs = {ref.name: ref for ref in node.results}
    graph = Graph(tuple(dict.fromkeys(reads(node))), (), (node,), outputs, node.location)
    try:
        return lower(graph, {}, Style(locations=False))
    except Exception:  # it needs another tensor's dynamic extent, or running it reports this
        return ""


def _f64_math(*harmless: str) -> Callable[[Node, Evidence], bool]:
    def shows_in(node: Node, _: Evidence) -> bool:
        text = _mlir(node) if F64 in _dtypes(node) else ""
        return bool(set(re.findall(r"math\.(\w+) .*: f64", text)) - _PLAIN_MATH - set(harmless))

    return shows_in


def _negative_base(node: Node, evidence: Evidence) -> bool:
    if node.op != "pow" or not node.results[0].type.dtype.is_float:
        return False
    return bool((evidence.value(next(node.operands)) <= 0).any())


def _under_smallest_normal(node: Node, evidence: Evidence) -> bool:
    result = node.results[0]
    if result.type.dtype not in FP8:
        return False
    value = evidence.value(next(node.operands) if node.op == "convert" else result)
    share = np.abs(value) / result.type.dtype.smallest_normal
    return bool(((share > 1 - result.type.dtype.epsilon) & (share < 1)).any())


def _round_trip(node: Node, evidence: Evidence) -> bool:
    narrow = node.results[0].type.dtype
    return node.op == "convert" and narrow.is_float and narrow.bits < 32 and evidence.is_read(node)


def _uses(*dtypes: DType) -> Callable[[Node, Evidence], bool]:
    return lambda node, _: not _dtypes(node).isdisjoint(dtypes)


_DEVICES = ("cpu", "vulkan", "cuda", "rocm")
_FAULTS = (
    Fault("pow of a negative base, or of 0", _DEVICES, "wrong_result", _negative_base),
    Fault("fp8 just under the smallest normal", _DEVICES, "wrong_result", _under_smallest_normal),
    Fault("a dropped round trip through a narrow float", _DEVICES, "wrong_result", _round_trip),
    Fault("f64 math functions", ("cpu",), "compile_error", _f64_math("exp", "log", "powf")),
    Fault("f64 math functions", ("vulkan", "vmvx"), "compile_error", _f64_math()),
    Fault("log10 does not link", ("cpu",), "compile_error", lambda node, _: node.op == "log10"),
    Fault("fp8 on CUDA", ("cuda",), "compile_error", _uses(*FP8)),
    Fault("f16 and bf16 on VMVX", ("vmvx",), "compile_error", _uses(F16, BF16)),
)


def faults_of(backend: str) -> list[Fault]:
    return [fault for fault in _FAULTS if backend in fault.backends]


def suspected(program: Program, backend: str, status: str) -> set[str]:
    """The known faults that could make the program fail with this status."""
    evidence = Evidence(program)
    return {f.name for f in faults_of(backend) if f.status == status and f.suspects(evidence)}
