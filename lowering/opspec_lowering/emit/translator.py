"""The walker for a system that has tensor ops of its own, such as ONNX or PyTorch.

`preparation` first takes off an op what no such system has (layouts, accumulators, fp8
arithmetic). Where the system's op differs from ours on some data, its form assumes that the data is
not of that kind, or else, if the given data is, uses one of the `guards`.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np

from opspec_lowering.emit.emission import Assumption, Emission, GivenData
from opspec_lowering.emit.preparation import Step, prepare
from opspec_lowering.emit.walker import Walker
from opspec_lowering.graph import Array, Graph, Node, Ref, TensorType
from opspec_lowering.graph.dtypes import DTYPES, I64, DType
from opspec_lowering.graph.extents import is_dynamic
from opspec_lowering.graph.folding import fold_calls
from opspec_lowering.ops import OPS
from opspec_lowering.ops.record import Inexpressible, Op, need
from opspec_lowering.ops.tensor import Tensor, are_within, list_tensors
from opspec_lowering.ops.traits import Trait

COMMON_DTYPES = tuple(each for each in DTYPES.values() if not each.is_storage)
Code = TypeVar("Code")
Whole = TypeVar("Whole")

# Each element of their result is one of x's.
_MOVES = {"transpose", "reshape", "broadcast", "unsqueeze", "squeeze", "flatten", "flip", "getitem"}
# An op is still itself if these operands are converted, as their dtype has no say in its result.
_CHOOSERS = ("indices", "batch_indices", "labels", "lengths", "c")


@dataclass(frozen=True)
class Statement(Generic[Code]):
    writes: Sequence[str]
    reads: Sequence[str]
    code: Code


@dataclass
class Frame:
    """A node that is being written."""

    node: Node
    tensors: Mapping[str, Tensor]  # those in scope, by their names in the graph
    has_own_form: bool = False
    has_other_ops: bool = False  # beyond those that bring its operands into shape


class _CallRefused(Exception):
    """The system's own op does not cover this call of an expanded op."""


class Translator(Walker, Generic[Code]):
    """A tensor's `value` is its name in the emitted program."""

    dtypes: Iterable[DType]
    more_preparation: Sequence[Step] = ()

    def __init__(self, data: GivenData) -> None:
        self.data = data
        self.statements: list[Statement[Code]] = []
        self.computed_extents: dict[str, Tensor] = {}  # by formula
        self._results: list[Sequence[TensorType]] = []
        self._frames: list[Frame] = []
        self._assumptions: list[Assumption] = []
        self._replaced: set[str] = set()

    @abstractmethod
    def name_input(self, ref: Ref) -> str: ...

    @abstractmethod
    def store(self, array: Array, name: str) -> str:
        """Adds a constant and gives its name, which `name` suggests."""

    @abstractmethod
    def spell_number(self, array: Array) -> str: ...

    @abstractmethod
    def extent(self, extent: int) -> Tensor:
        """An i64 of rank 0, computed from the inputs' shapes."""

    def translate(self, graph: Graph, kept_calls: Iterable[str]) -> list[Tensor]:
        """The outputs. The calls of these expanded ops stay whole, where their form covers them."""
        given = {}
        for ref in (*graph.inputs, *graph.constants):
            need(ref.type.dtype in self.dtypes, f"{self.system} is not given {ref.type.dtype}")
            known = self.data.constants.get(ref.name)
            name = self.name_input(ref) if known is None else self.store(known, ref.name)
            given[ref.name] = Tensor(ref.type, self, name, known)
        calls = [each for each in graph.calls if each.op in kept_calls]
        while True:
            self.graph, self._assumptions = fold_calls(graph, calls), []
            self._replaced = {each.op for each in graph.calls if each not in calls}
            try:
                return self.walk(self.graph, given)
            except _CallRefused as refused:
                calls = [each for each in calls if each.arguments is not refused.args[0].arguments]

    def finish(self, code: Whole) -> Emission[Whole]:
        assumptions = tuple(dict.fromkeys(self._assumptions))
        return Emission(code, assumptions, tuple(sorted(self._replaced)))

    def emit_node(self, node: Node, tensors: Mapping[str, Tensor]) -> list[Tensor]:
        operands = {
            x.name: replace(tensors[x.name], origin=x, is_moved=False, finite_with=None)
            for x in node.operands
            if isinstance(x, Ref)
        }
        depth = len(self._frames)
        try:
            arguments = self.find_arguments(node, operands)
            self._frames.append(frame := Frame(node, tensors))
            made = self.emit(OPS[node.op], arguments, [y.type for y in node.results])
        except Inexpressible as lack:
            if OPS[node.op].is_expanded:
                raise _CallRefused(node) from None
            if depth:
                raise Inexpressible(f"{node.op} in its body") from None
            raise Inexpressible(f"{node.op}: cannot write {lack} in {self.system}") from None
        finally:
            del self._frames[depth:]
        if frame.has_other_ops or not frame.has_own_form:
            self._replaced.add(node.op)
        if node.step and node.op != "convert":  # the builder marks some roundings of its own too
            self._replaced.add("grad")
        return made

    def emit(self, op: Op, arguments: dict[str, Any], types: Sequence[TensorType]) -> list[Tensor]:
        for type_ in types:
            self._need_dtype(type_.dtype)
        if self._frames and not _serves(op, arguments, self.frame.node):
            self.frame.has_other_ops = True
        self._results.append(types)
        try:
            made = prepare(self, op, arguments, types, self.more_preparation)
            made = made or super().emit(op, arguments, types)
        finally:
            self._results.pop()
        facts = _carry_facts(op, arguments, types[0].dtype)
        return [replace(y, type=type_, **facts) for y, type_ in zip(made, types, strict=True)]

    def apply_form(
        self, form: Callable[..., Any], op: Op, arguments: Mapping[str, Any]
    ) -> tuple[Tensor, ...]:
        count = len(self._assumptions)
        try:
            made = super().apply_form(form, op, arguments)
        except Inexpressible:
            del self._assumptions[count:]
            raise
        if self._frames and op.name == self.frame.node.op:
            self.frame.has_own_form = form is not op.formula
        return made

    def assume(self, test: Callable[..., Any], *arguments: Any) -> bool:
        tensors = [each for each in arguments if isinstance(each, Tensor)]
        if all(x.known is not None for x in tensors):
            return super().assume(test, *arguments)
        if not all(x.origin or (x.is_literal and x.known is not None) for x in tensors):
            return False
        if test is not are_within and any(x.is_moved for x in tensors):
            return False
        assumption = Assumption(test, tuple(map(_freeze_argument, arguments)))
        if assumption in self.data.broken:
            return False
        self._assumptions.append(assumption)
        return True

    @contextmanager
    def apart(self) -> Iterator[list[Statement[Code]]]:
        """The statements that are added meanwhile go into the list, for an inner scope."""
        outer = self.statements, self.computed_extents
        self.statements, self.computed_extents = [], dict(self.computed_extents)
        try:
            yield self.statements
        finally:
            self.statements, self.computed_extents = outer

    def find_live(self, outputs: Iterable[Tensor]) -> list[Statement[Code]]:
        """What the outputs need. A form that gave up leaves statements behind."""
        needed, kept = {each.value for each in outputs}, []
        for statement in reversed(self.statements):
            if needed.intersection(statement.writes):
                needed.update(statement.reads)
                kept.append(statement)
        return kept[::-1]

    @property
    def frame(self) -> Frame:
        return self._frames[-1]

    @property
    def results(self) -> Sequence[TensorType]:
        """Those of the op that is being written."""
        return self._results[-1]

    @property
    def result(self) -> TensorType:
        return self.results[0]

    def literal(self, number: float, dtype: DType) -> Tensor:
        self._need_dtype(dtype)
        if is_dynamic(number):  # type: ignore[arg-type]
            return self.extent(number).to(dtype)  # type: ignore[arg-type]
        with np.errstate(over="ignore"):
            array = np.array(number, dtype.numpy)
        name = self.spell_number(array)
        return Tensor(TensorType(dtype), self, name, array, True)

    def constant(self, elements: Any, dtype: DType = I64) -> Tensor:
        array = np.array(elements, dtype.numpy)
        return Tensor(TensorType(dtype, array.shape), self, self.store(array, ""), array)

    def _need_dtype(self, dtype: DType) -> None:
        need(dtype in self.dtypes, f"the dtype {dtype}")


def _freeze_argument(argument: Any) -> Any:
    if not isinstance(argument, Tensor):
        return argument
    return argument.origin or np.asarray(argument.known)[()]


def _serves(op: Op, arguments: Mapping[str, Any], node: Node) -> bool:
    """Whether this step is the node's own op, or only brings an operand or a result into shape."""
    if op.name == "convert" and node.op != "convert":
        x = arguments["x"]
        return bool(x.origin and x.origin in map(node.arguments.get, _CHOOSERS))
    return op.name in (node.op, "relayout", *_MOVES)


def _carry_facts(op: Op, arguments: Mapping[str, Any], dtype: DType) -> dict[str, Any]:
    """What the fields of an op's results can say of their elements."""
    operands = list_tensors(arguments)
    if op.is_built_in and (op.name in _MOVES or _is_widening(op, operands, dtype)):
        x = operands[0]
        is_moved = x.is_moved or op.name in _MOVES
        return {"origin": x.origin, "is_moved": is_moved, "finite_with": _list_grounds([x])}
    grounds = None if _may_leave_finite(op, arguments, dtype) else _list_grounds(operands)
    return {"origin": None, "finite_with": grounds}


def _is_widening(op: Op, operands: Sequence[Tensor], new: DType) -> bool:
    if op.name != "convert" or (old := operands[0].dtype).is_float != new.is_float:
        return False
    return old.bits < new.bits and new.lowest <= old.lowest and old.highest <= new.highest


def _list_grounds(operands: Iterable[Tensor]) -> tuple[Tensor, ...] | None:
    """The tensors whose elements can be asked about, and that these are finite with."""
    grounds: dict[int, Tensor] = {}
    for x in (each for each in operands if each.dtype.is_float):
        own = (x,) if x.origin or x.known is not None else x.finite_with
        if own is None:
            return None
        grounds |= {id(each): each for each in own}
    return tuple(grounds.values())


def _may_leave_finite(op: Op, arguments: Mapping[str, Any], dtype: DType) -> bool:
    if any(isinstance(each, float) and not math.isfinite(each) for each in arguments.values()):
        return True
    is_narrow = dtype.is_float and dtype.bits <= 8
    return not op.is_built_in or Trait.PARTIAL in op.traits or is_narrow
