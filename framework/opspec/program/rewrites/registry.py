"""The table of rewrites, and the `ops` that they are written with."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, TypeAlias, TypeVar

from opspec.program.bodies import add_with_bodies, body_parameters
from opspec.program.builder import GraphBuilder
from opspec.program.calls import written_for
from opspec.program.rewrites.tidying import tidied
from opspec.program.symbols import Ops, Symbol, ref_of
from opspec_lowering.graph import Location, Ref, TensorType, with_operands
from opspec_lowering.graph.errors import require
from opspec_lowering.linalg.builder import Tensor
from opspec_lowering.linalg.ops import OPS
from opspec_lowering.linalg.registry import Op, Operand

# What `ops` gives and takes: a Symbol, a tuple of them, or a bare number.
Term: TypeAlias = Any
# For a rewrite's signature, as `Tensor` and `Operand` are for an op's.
Given = Annotated[Term, Tensor]
Promoted = Annotated[Term, Operand]
Function = TypeVar("Function", bound=Callable[..., Any])

REWRITES: dict[str, Op] = {}


def rewrite(family: str) -> Callable[[Function], Function]:
    """Registers a function of `ops` and then of the op's own parameters."""

    def register(function: Function) -> Function:
        _, *own = inspect.signature(function).parameters.values()
        tensors = {Given: Tensor, Promoted: Operand}
        own = [p.replace(annotation=tensors.get(p.annotation, p.annotation)) for p in own]
        function.__signature__ = inspect.Signature(own)  # type: ignore[attr-defined]
        REWRITES[function.__name__] = Op(function.__name__, function, family)
        return function

    return register


def add_call(
    builder: GraphBuilder,
    op: Op,
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    at: Location,
) -> Any:
    """`builder.apply` for any op: also for a rewrite, and for one whose bodies are functions."""
    given = written_for(op, arguments, keywords)
    if body_parameters(op):
        return add_with_bodies(builder, op, given, at)
    if REWRITES.get(op.name) is not op:
        return builder.apply(op, [], given, at)
    ops = BuiltInOps(builder, at)
    complete = with_operands(builder.completed(op, given, at), ops.symbol)
    return tidied(builder, lambda: _refs(op.build(ops, **complete)))


def is_built_in(op: Op) -> bool:
    return op.build.__module__.startswith("opspec_lowering")


def type_of(x: Term) -> TensorType:
    return ref_of(x).type


def listed(made: Term) -> tuple[Term, ...]:
    """The results of an op that gives one or several."""
    return made if isinstance(made, tuple) else (made,)


class BuiltInOps(Ops):
    """A loop's or a branch's body is a Python function here."""

    def __init__(self, builder: GraphBuilder, at: Location) -> None:
        super().__init__(builder, _built_in, at)
        self.builder = builder

    def symbol(self, operand: Any) -> Symbol:
        """Of a Ref or a Number."""
        if not isinstance(operand, Ref):
            operand = self.builder.tensor(operand.value, self._at, operand.type.dtype)
        return Symbol(operand, self)

    def _apply(self, op: Op, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        given = written_for(op, arguments, keywords)
        given |= {name: partial(self._body, given[name]) for name in body_parameters(op)}
        return add_call(self.builder, op, [], given, self._at)

    def _body(self, function: Callable[..., Term], *arguments: Ref) -> Any:
        return tidied(self.builder, lambda: _refs(function(*map(self.symbol, arguments))))


def _built_in(name: str) -> Op:
    replaced = f"it needs the built-in op '{name}', whose name an op of yours has taken"
    require(name in REWRITES or is_built_in(OPS[name]), replaced)
    return REWRITES.get(name) or OPS[name]


def _refs(made: Term) -> Any:
    return ref_of(made) if isinstance(made, Symbol) else tuple(map(ref_of, made))
