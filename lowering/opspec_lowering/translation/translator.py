"""Walks a graph, and writes each node by a table's entry or else by a formula."""

import dataclasses
import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Generic, TypeVar

import numpy as np

from opspec_lowering.graph import Array, Graph, Number, Ref, Shape, TensorType, with_operands
from opspec_lowering.graph.dtypes import DTYPES, I64, DType, dtype_of
from opspec_lowering.graph.extents import is_dynamic
from opspec_lowering.linalg.ops import OPS
from opspec_lowering.linalg.registry import BUILT_IN

# These choose the form that IREE gets from our lowering, and mean nothing elsewhere.
_OF_OUR_LOWERING = ("lowering", "trim")
# These can make NaN or Inf of ordinary numbers.
_PARTIAL = {
    *("divide", "reciprocal", "floor_divide", "fmod", "mod", "pow", "pown", "bitcast", "tan"),
    *("log", "log2", "log10", "log1p", "sqrt", "rsqrt", "arcsin", "arccos", "arccosh", "arctanh"),
    *("reduce_log_sum", "reduce_prod", "lgamma", "scan", "cond"),
}


class Inexpressible(Exception):
    """The system cannot express this. The message says what."""


def need(condition: object, lacking: str = "this form of it") -> None:
    if not condition:
        raise Inexpressible(lacking)


def _operator(op: str, reflected: bool = False) -> Callable[["Value", "Value | float"], "Value"]:
    def method(self: "Value", other: "Value | float") -> "Value":
        return self.translator.call(op, *((other, self) if reflected else (self, other)))[0]

    return method


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in the emitted program. Its operators are our ops."""

    name: str
    type: TensorType
    translator: "Translator[Any]" = field(repr=False)
    known: Array | None = None  # its elements, if every run has the same
    is_literal: bool = False  # whether it is a bare number
    nonfinite: bool = False  # whether it may hold NaN or Inf

    def __str__(self) -> str:
        return self.name

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return self.type.rank

    def to(self, dtype: DType) -> "Value":
        return self if dtype == self.dtype else self.translator.convert(self, dtype)

    def wide(self) -> "Value":
        return self.to(self.dtype.working)

    def is_within(self, low: float, high: float) -> bool:
        """Whether every element is known to be from `low` to `high`."""
        if self.known is None or is_dynamic(low) or is_dynamic(high):  # type: ignore[arg-type]
            return False
        if not self.known.size:
            return True
        is_numpys = self.dtype.is_integer and not self.dtype.is_storage
        elements = self.known if is_numpys else self.known.astype(np.float64)
        return bool(low <= elements.min().item() and elements.max().item() <= high)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __and__, __or__ = _operator("bitwise_and"), _operator("bitwise_or")
    __xor__, __matmul__ = _operator("bitwise_xor"), _operator("matmul")

    def __neg__(self) -> "Value":
        return self.translator.negative(self)

    def __invert__(self) -> "Value":
        return self.translator.invert(self)

    def __getitem__(self, index: object) -> "Value":
        return self.translator.getitem(self, index)


Entry = Callable[..., Value | Sequence[Value]]
Function = TypeVar("Function", bound=Entry)


class Table(dict[str, Entry]):
    """An entry takes the translator, then by name those of the op's arguments that it handles.

    It raises Inexpressible, or is passed over, if the case needs more.
    """

    def __call__(self, entry: Function) -> Function:
        self[entry.__name__.rstrip("_")] = entry
        return entry


FORMULAS = Table()
# Each may write an op by way of a plainer call of it, or give None.
Preparation = Callable[["Translator[Any]", str, dict[str, Any]], Sequence[Value] | None]
PREPARATIONS: list[Preparation] = []
Code = TypeVar("Code")


@dataclass(frozen=True)
class Emitted(Generic[Code]):
    writes: Sequence[str]
    reads: Sequence[str]
    code: Code


class Translator(ABC, Generic[Code]):
    """`translator.OP(...)` writes any of our ops, from values of one dtype and bare numbers."""

    system: str
    table: Table
    dtypes: Iterable[DType]

    def __init__(self) -> None:
        self.statements: list[Emitted[Code]] = []
        self._results: list[list[TensorType]] = []

    @abstractmethod
    def input(self, ref: Ref) -> str: ...

    @abstractmethod
    def stored(self, array: Array, name: str) -> str:
        """The name of a new constant, which `name` suggests."""

    @abstractmethod
    def number(self, array: Array) -> str: ...

    @abstractmethod
    def extent(self, extent: int) -> Value:
        """An i64 of rank 0, computed from the inputs' shapes."""

    def translate(self, graph: Graph, data: Mapping[str, Array]) -> list[Value]:
        """The outputs. `data` has the constants, and the inputs that every run leaves alike.

        Any other input must be finite.
        """
        values = {}
        for ref in (*graph.inputs, *graph.constants):
            need(ref.type.dtype in self.dtypes, f"{self.system} is not given {ref.type.dtype}")
            known = data.get(ref.name)
            name = self.input(ref) if ref in graph.inputs else self.stored(data[ref.name], ref.name)
            values[ref.name] = Value(name, ref.type, self, known, nonfinite=_is_nonfinite(known))
        return self.inlined(graph, values)

    def inlined(self, graph: Graph, given: Mapping[str, Value]) -> list[Value]:
        """The graph's outputs, from its inputs and constants."""
        values = dict(given)

        def value(operand: Ref | Number) -> Value:
            if isinstance(operand, Ref):
                return values[operand.name]
            return self.literal(operand.value, operand.type.dtype)

        for node in graph.nodes:
            try:
                need(OPS.get(node.op) is BUILT_IN.get(node.op), "an op from define_op")
                need(node.op in self.table or node.op in FORMULAS, "this op")
                types = [ref.type for ref in node.results]
                results = self._apply(node.op, with_operands(node.arguments, value), types)
            except Inexpressible as lack:
                if self._results:  # in the body of another node
                    raise Inexpressible(f"{node.op} in its body") from None
                raise Inexpressible(f"{node.op}: cannot write {lack} in {self.system}") from None
            for ref, result in zip(node.results, results, strict=True):
                values[ref.name] = dataclasses.replace(result, type=ref.type)
        return [values[ref.name] for ref in graph.outputs.values()]

    def live(self, outputs: Iterable[Value]) -> list[Emitted[Code]]:
        """What the outputs need. An entry that gave up leaves statements behind."""
        needed, kept = {each.name for each in outputs}, []
        for statement in reversed(self.statements):
            if needed.intersection(statement.writes):
                needed.update(statement.reads)
                kept.append(statement)
        return kept[::-1]

    @property
    def results(self) -> list[TensorType]:
        """Those of the op that is being written."""
        return self._results[-1]

    @property
    def result(self) -> TensorType:
        return self.results[0]

    def literal(self, number: float, dtype: DType) -> Value:
        self._need_dtype(dtype)
        if is_dynamic(number):  # type: ignore[arg-type]
            return self.extent(number).to(dtype)  # type: ignore[arg-type]
        with np.errstate(over="ignore"):
            array = np.array(number, dtype.numpy)
        return Value(self.number(array), TensorType(dtype), self, array, True, _is_nonfinite(array))

    def constant(self, elements: Any, dtype: DType = I64) -> Value:
        array = np.array(elements, dtype.numpy)
        return Value(self.stored(array, ""), TensorType(dtype, array.shape), self, array)

    def full(self, type_: TensorType, number: float) -> Value:
        return self.broadcast(self.literal(number, type_.dtype), type_.shape)

    def __getattr__(self, op: str) -> Callable[..., Value]:
        if op not in BUILT_IN:
            raise AttributeError(op)
        return lambda *arguments, **keywords: self.call(op, *arguments, **keywords)[0]

    def call(self, op: str, /, *arguments: Any, **keywords: Any) -> list[Value]:
        parameters = BUILT_IN[op].parameters
        given = dict(zip(parameters, arguments, strict=False)) | keywords
        promoted = [given.get(name) for name, each in parameters.items() if each.promoted]
        dtype = next((each.dtype for each in promoted if isinstance(each, Value)), I64)
        complete = {}
        for name, parameter in parameters.items():
            argument = _tuples(given.get(name, parameter.default))
            if argument is not None and parameter.kind and name in given:
                argument = parameter.kind(name, argument)
            elif not parameter.kind and isinstance(argument, int | float):
                argument = self.literal(argument, dtype)
            complete[name] = argument
        refs = with_values(complete, lambda value: Ref(value.name, value.type))
        types = BUILT_IN[op].result_types(refs)
        return self._apply(op, complete, types if isinstance(types, list) else [types])

    def _apply(self, op: str, arguments: dict[str, Any], types: list[TensorType]) -> list[Value]:
        for type_ in types:
            self._need_dtype(type_.dtype)
        self._results.append(types)
        try:
            made = self._written(op, arguments)
        finally:
            self._results.pop()
        nonfinite = _may_be_nonfinite(op, arguments, types[0].dtype)
        results = []
        for value, type_ in zip([made] if isinstance(made, Value) else made, types, strict=True):
            assert value.type == type_, f"{op} was written as {value.type}, not {type_}"
            flag = nonfinite and type_.dtype.is_float
            results.append(dataclasses.replace(value, type=type_, nonfinite=flag))
        return results

    def _written(self, op: str, arguments: dict[str, Any]) -> Value | Sequence[Value]:
        for preparation in PREPARATIONS:
            if (made := preparation(self, op, arguments)) is not None:
                return made
        lack = Inexpressible(op)
        for entry in filter(None, (self.table.get(op), FORMULAS.get(op))):
            try:
                return entry(self, **_taken(entry, op, arguments))
            except Inexpressible as error:
                lack = error
        raise lack

    def _need_dtype(self, dtype: DType) -> None:
        need(dtype in self.dtypes, f"the dtype {dtype}")


COMMON_DTYPES = tuple(each for each in DTYPES.values() if not each.is_storage)


def values_in(arguments: Mapping[str, Any]) -> list[Value]:
    groups = (each if isinstance(each, tuple) else (each,) for each in arguments.values())
    return [item for group in groups for item in group if isinstance(item, Value)]


def with_values(arguments: Mapping[str, Any], replace: Callable[[Value], object]) -> dict[str, Any]:
    def visit(argument: object) -> object:
        if isinstance(argument, tuple):
            return tuple(map(visit, argument))
        return replace(argument) if isinstance(argument, Value) else argument

    return {name: visit(argument) for name, argument in arguments.items()}


def _tuples(argument: object) -> Any:
    if isinstance(argument, list | tuple | range):
        return tuple(map(_tuples, argument))
    return argument


@cache
def _parameters(entry: Entry) -> list[str]:
    return list(inspect.signature(entry).parameters)[1:]


def _taken(entry: Entry, op: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    taken = _parameters(entry)
    for name, parameter in BUILT_IN[op].parameters.items():
        is_handled = name in taken or name in _OF_OUR_LOWERING
        need(is_handled or arguments[name] == parameter.default, f"its `{name}`")
    return {name: argument for name, argument in arguments.items() if name in taken}


def _is_nonfinite(array: Array | None) -> bool:
    dtype = None if array is None else dtype_of(array)
    return array is not None and bool(dtype and dtype.is_float) and not np.isfinite(array).all()


def _may_be_nonfinite(op: str, arguments: Mapping[str, Any], dtype: DType) -> bool:
    operands = values_in(arguments)
    if any(each.nonfinite for each in operands):
        return True
    if any(isinstance(each, float) and not math.isfinite(each) for each in arguments.values()):
        return True
    if op == "divide":
        return not operands[1].is_within(1e-3, math.inf)
    if op == "pow" and operands[1].is_literal:
        return not any(operands[1].is_within(n, n) for n in range(9))
    return op in _PARTIAL or (dtype.is_float and dtype.bits <= 8)
