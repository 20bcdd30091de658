"""A graph written in Python: `ops.NAME(...)`, on tensors that know their type."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from opspec.program.builder import GraphBuilder
from opspec_lowering.graph import Location, Ref
from opspec_lowering.graph.attributes import DTYPE
from opspec_lowering.graph.dtypes import dtype_named
from opspec_lowering.graph.errors import RuleError, suggestion
from opspec_lowering.linalg.ops import OPS
from opspec_lowering.linalg.registry import Op

Finder = Callable[[str], Op | None]


class Ops:
    """Every op by its name. Its own attributes are private, so that they hide none."""

    def __init__(self, builder: GraphBuilder, find: Finder, at: Location) -> None:
        self._builder = builder
        self._find = find
        self._at = at

    def __getattr__(self, name: str) -> Callable[..., Any]:
        op = self._find(name)
        if op is None:
            others = (other for other in OPS if other != name)
            raise AttributeError(f"unknown op '{name}'{suggestion(name, others)}")
        return lambda *arguments, **keywords: self._invoke(op, arguments, keywords)

    def _invoke(self, op: Op, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        def read(name: str | None, value: Any) -> Any:
            if isinstance(value, list | tuple):
                return tuple(read(None, item) for item in value)
            if isinstance(value, str) and name in op.parameters:
                return (op.parameters[name].kind is DTYPE and dtype_named(value)) or value
            return ref_of(value) if isinstance(value, Symbol) else value

        names = [*op.parameters, *[None] * len(arguments)]
        listed = list(map(read, names, arguments))
        named = {name: read(name, value) for name, value in keywords.items()}
        try:
            made = self._apply(op, listed, named)
        except RuleError as error:
            raise RuleError(f"{op.name}: {error}") from None
        return Symbol(made, self) if isinstance(made, Ref) else tuple(Symbol(r, self) for r in made)

    def _apply(self, op: Op, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        return self._builder.apply(op, arguments, keywords, self._at)


def _operator(name: str, reflected: bool = False) -> Callable[..., Any]:
    def method(self: "Symbol", *other: object) -> Any:
        return self._ops._invoke(OPS[name], (*other, self) if reflected else (self, *other), {})

    return method


class Symbol:
    """A tensor of the graph. Users' lowerings get these, so what is public here is released."""

    __array_ufunc__ = None

    def __init__(self, ref: Ref, ops: Ops) -> None:
        self._ref = ref
        self._ops = ops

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


def ref_of(symbol: Symbol) -> Ref:
    return symbol._ref
