"""What a user's lowering is written with: `ops`, and tensors that know their type."""

import inspect
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from opspec.extension.calling import called, place_of
from opspec.spec.tracing import Tracer
from opspec_lowering.graph import Location, Number, Ref, with_operands
from opspec_lowering.graph.attributes import DTYPE, shown
from opspec_lowering.graph.dtypes import F32, DType, dtype_named
from opspec_lowering.graph.errors import RuleError, require, suggestion
from opspec_lowering.linalg import builder
from opspec_lowering.linalg.bindings import ir
from opspec_lowering.linalg.builder import Tensor
from opspec_lowering.linalg.ops import OPS
from opspec_lowering.linalg.registry import Op, Operand

Finder = Callable[[str], Op | None]


class _Builder(Tracer):
    """Reads arguments as a spec's calls are read, and builds each node as it is recorded."""

    def __init__(self, find: Finder) -> None:
        super().__init__({}, frozenset(), {}, Path(), ())
        self.find = find
        self.tensors: dict[str, Tensor] = {}

    def adopt(self, x: Tensor) -> "Value":
        ref = Ref(self._fresh(), x.type)
        self.tensors[ref.name] = x
        return Value(ref, self)

    def invoke(self, op: Op, *arguments: Any, **keywords: Any) -> Any:
        def read(name: str | None, value: Any) -> Any:
            if isinstance(value, list | tuple):
                return tuple(read(None, item) for item in value)
            if isinstance(value, str) and name in op.parameters:
                return (op.parameters[name].kind is DTYPE and dtype_named(value)) or value
            return value._ref if isinstance(value, Value) else value

        names = [*op.parameters, *[None] * len(arguments)]
        listed = list(map(read, names, arguments))
        named = {name: read(name, value) for name, value in keywords.items()}
        try:
            made = self._apply(op, listed, named, Location(op.name))
        except RuleError as error:
            raise RuleError(f"{op.name}: {error}") from None
        return Value(made, self) if isinstance(made, Ref) else tuple(Value(r, self) for r in made)

    def _record(self, op: Op, arguments: dict[str, Any], at: Location) -> Any:
        results = super()._record(op, arguments, at)
        built = op.build(**with_operands(arguments, self._tensor))
        pairs = (
            [(results, built)] if isinstance(built, Tensor) else zip(results, built, strict=True)
        )
        self.tensors.update((ref.name, x) for ref, x in pairs)
        return results

    def _tensor(self, operand: Ref | Number) -> Tensor:
        if isinstance(operand, Number):
            return builder.full(operand.type, operand.value)
        if operand.name in self.sources:  # a list of numbers
            return builder.constant(operand.type, self.sources[operand.name].array("", 0))
        return self.tensors[operand.name]


def _operator(name: str, reflected: bool = False) -> Callable[..., Any]:
    def method(self: "Value", *other: object) -> Any:
        return self._builder.invoke(OPS[name], *((*other, self) if reflected else (self, *other)))

    return method


class Value:
    """A tensor in a user's lowering."""

    __array_ufunc__ = None

    def __init__(self, ref: Ref, maker: _Builder) -> None:
        self._ref = ref
        self._builder = maker

    def __repr__(self) -> str:
        return str(self._ref.type)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._ref.type.shape

    @property
    def dtype(self) -> str:
        return self._ref.type.dtype.name

    def __bool__(self) -> bool:
        raise TypeError("a tensor has no value until the kernel runs; use ops.where")

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __neg__ = _operator("negative")


class Ops:
    """Every op by its name, and `elementwise`."""

    def __init__(self, maker: _Builder) -> None:
        self._builder = maker

    def elementwise(self, name: str, *operands: Value | float) -> Any:
        return self._builder.invoke(_ELEMENTWISE, name, operands)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        op = self._builder.find(name)
        if op is None:
            others = (other for other in OPS if other != name)
            raise AttributeError(f"unknown op '{name}'{suggestion(name, others)}")
        return lambda *arguments, **keywords: self._builder.invoke(op, *arguments, **keywords)


def _elementwise(name: str, operands: Sequence[Operand]) -> Tensor:
    _verify(name, operands[0].dtype, len(operands))
    return builder.elementwise(lambda first, *others: first.apply(name, *others), *operands)


_ELEMENTWISE = Op("elementwise", _elementwise, "")


@cache
def _verify(name: str, dtype: DType, count: int) -> None:
    with ir.Context() as context, ir.Location.unknown():
        require(context.is_registered_operation(name), f"MLIR has no op named {shown(name)}")
        module = ir.Module.create()
        try:
            with ir.InsertionPoint(module.body):
                builder.number(1, dtype).apply(name, *[1] * (count - 1))
            module.operation.verify()
        except ir.MLIRError as error:
            raise RuleError(str(error.error_diagnostics[0].message)) from None


def build_of(
    lowering: Callable[..., Any], signature: inspect.Signature, find: Finder
) -> Callable[..., Tensor | Sequence[Tensor]]:
    """The lowering as a built-in op's function: narrow floats compute in f32 and round once."""

    def build(**arguments: Any) -> Tensor | Sequence[Tensor]:
        maker = _Builder(find)
        tensors = {name: x for name, x in arguments.items() if isinstance(x, Tensor)}
        wide = {name: maker.adopt(builder.cast(x, x.dtype.working)) for name, x in tensors.items()}
        first = next((x.dtype for x in tensors.values() if x.dtype.is_float), F32)
        try:
            made = called(lowering, signature, arguments | wide, Ops(maker))
        except Exception as error:
            kind = "" if isinstance(error, RuleError | ValueError) else f"{type(error).__name__}: "
            raise RuleError(f"{kind}{error} (at {place_of(lowering, error)})") from error

        def result(value: object) -> Tensor:
            if not isinstance(value, Value):
                raise RuleError(
                    f"its lowering must return tensors, got {shown(value)} "
                    f"(at {place_of(lowering)})"
                )
            y = maker.tensors[value._ref.name]
            return builder.cast(y, first) if y.dtype == first.working else y

        return list(map(result, made)) if isinstance(made, tuple | list) else result(made)

    build.__signature__ = signature  # type: ignore[attr-defined]
    return build
