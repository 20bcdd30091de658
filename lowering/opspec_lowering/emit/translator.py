"""The walker for a system that has tensor ops of its own, such as ONNX or PyTorch.

`preparation` first takes off an op what no such system has (layouts, accumulators, fp8
arithmetic), and `guards` close the edges that their ops leave undefined.
"""

import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np

from opspec_lowering.emit.preparation import prepare
from opspec_lowering.emit.walker import Walker
from opspec_lowering.graph import Array, Graph, Node, Ref, TensorType
from opspec_lowering.graph.dtypes import DTYPES, I64, DType, dtype_of
from opspec_lowering.graph.extents import is_dynamic
from opspec_lowering.ops.record import Inexpressible, Op, need
from opspec_lowering.ops.tensor import Tensor, list_tensors
from opspec_lowering.ops.traits import Trait

COMMON_DTYPES = tuple(each for each in DTYPES.values() if not each.is_storage)
Code = TypeVar("Code")


@dataclass(frozen=True)
class Statement(Generic[Code]):
    writes: Sequence[str]
    reads: Sequence[str]
    code: Code


class Translator(Walker, Generic[Code]):
    """A tensor's `value` is its name in the emitted program."""

    dtypes: Iterable[DType]

    def __init__(self) -> None:
        self.statements: list[Statement[Code]] = []
        self._results: list[Sequence[TensorType]] = []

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

    def translate(self, graph: Graph, data: Mapping[str, Array]) -> list[Tensor]:
        """The outputs. `data` has the constants, and the inputs that every run leaves alike.

        Any other input must be finite.
        """
        given = {}
        for ref in (*graph.inputs, *graph.constants):
            need(ref.type.dtype in self.dtypes, f"{self.system} is not given {ref.type.dtype}")
            known, is_input = data.get(ref.name), ref in graph.inputs
            name = self.name_input(ref) if is_input else self.store(data[ref.name], ref.name)
            given[ref.name] = Tensor(ref.type, self, name, known, nonfinite=_is_nonfinite(known))
        return self.walk(graph, given)

    def emit_node(self, node: Node, tensors: Mapping[str, Tensor]) -> list[Tensor]:
        try:
            return super().emit_node(node, tensors)
        except Inexpressible as lack:
            if self._results:  # in the body of another node
                raise Inexpressible(f"{node.op} in its body") from None
            raise Inexpressible(f"{node.op}: cannot write {lack} in {self.system}") from None

    def emit(self, op: Op, arguments: dict[str, Any], types: Sequence[TensorType]) -> list[Tensor]:
        for type_ in types:
            self._need_dtype(type_.dtype)
        self._results.append(types)
        try:
            made = prepare(self, op, arguments, types) or super().emit(op, arguments, types)
        finally:
            self._results.pop()
        nonfinite = _may_be_nonfinite(op, arguments, types[0].dtype)
        return [
            replace(y, type=type_, nonfinite=nonfinite and type_.dtype.is_float)
            for y, type_ in zip(made, types, strict=True)
        ]

    def find_live(self, outputs: Iterable[Tensor]) -> list[Statement[Code]]:
        """What the outputs need. A form that gave up leaves statements behind."""
        needed, kept = {each.value for each in outputs}, []
        for statement in reversed(self.statements):
            if needed.intersection(statement.writes):
                needed.update(statement.reads)
                kept.append(statement)
        return kept[::-1]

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
        return Tensor(TensorType(dtype), self, name, array, True, _is_nonfinite(array))

    def constant(self, elements: Any, dtype: DType = I64) -> Tensor:
        array = np.array(elements, dtype.numpy)
        type_, nonfinite = TensorType(dtype, array.shape), _is_nonfinite(array)
        return Tensor(type_, self, self.store(array, ""), array, nonfinite=nonfinite)

    def _need_dtype(self, dtype: DType) -> None:
        need(dtype in self.dtypes, f"the dtype {dtype}")


def _is_nonfinite(array: Array | None) -> bool:
    dtype = None if array is None else dtype_of(array)
    return array is not None and bool(dtype and dtype.is_float) and not np.isfinite(array).all()


def _may_be_nonfinite(op: Op, arguments: Mapping[str, Any], dtype: DType) -> bool:
    operands = list_tensors(arguments)
    if not op.is_built_in or any(each.nonfinite for each in operands):
        return True
    if any(isinstance(each, float) and not math.isfinite(each) for each in arguments.values()):
        return True
    if op.name == "divide":
        return not operands[1].is_within(1e-3, math.inf)
    if op.name == "pow" and operands[1].is_literal:
        return not any(operands[1].is_within(n, n) for n in range(9))
    return Trait.PARTIAL in op.traits or (dtype.is_float and dtype.bits <= 8)
