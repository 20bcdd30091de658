"""A user's lowering as the formula of a composite op."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from opspec.extension.user_code import call_user_function
from opspec.harness.sources import locate_function
from opspec.program import limits
from opspec.program.builder import GraphBuilder
from opspec.program.data import Source
from opspec.program.tracing import GraphOps
from opspec_lowering.emit.linalg.ops.scalar_ops import ELEMENTWISE
from opspec_lowering.graph import Location, Node, Number, Ref, with_operands
from opspec_lowering.graph.attributes import DTYPE, shown
from opspec_lowering.graph.dtypes import F32, dtype_named
from opspec_lowering.graph.errors import RuleError, suggestion
from opspec_lowering.ops import OPS
from opspec_lowering.ops.record import BUILT_IN, FormulaOps, Op
from opspec_lowering.ops.tensor import Tensor, as_tuple


@dataclass(frozen=True)
class Expansion:
    """What a lowering built. It is data, since the lowering may have run in a worker."""

    nodes: list[Node]
    sources: Mapping[str, Source]  # for each list of numbers
    results: Ref | list[Ref]


class _UsersTensor(Tensor):
    @property
    def dtype(self) -> str:  # type: ignore[override]
        """Its name, since users have no dtype objects."""
        return self.type.dtype.name


class _LoweringOps(GraphOps):
    """Traces the lowering of the op `name`, which may call other ops of the user's."""

    def __init__(self, builder: GraphBuilder, at: Location, name: str) -> None:
        super().__init__(builder, at)
        self._name = name

    def find_op(self, name: str) -> Op:
        if (op := _find_op(self._name, name)) is None:
            others = (other for other in OPS if other != name)
            raise AttributeError(f"unknown op '{name}'{suggestion(name, others)}")
        return op

    def tensor(self, operand: Ref | Number) -> Tensor:
        return _UsersTensor(operand.type, self, super().tensor(operand).value)


class _UsersOps:
    """What a lowering gets. It has no public attribute of its own, which would hide an op."""

    def __init__(self, ops: _LoweringOps) -> None:
        self._ops = ops

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(self._call, self._ops.find_op(name))

    def _call(self, op: Op, /, *arguments: Any, **keywords: Any) -> Any:
        def read(name: str | None, value: Any) -> Any:
            is_dtype = name in op.parameters and op.parameters[name].kind is DTYPE
            return (is_dtype and isinstance(value, str) and dtype_named(value)) or value

        if op is ELEMENTWISE:
            arguments = (*arguments[:1], arguments[1:])
        listed = map(read, [*op.parameters, *[None] * len(arguments)], arguments)
        return self._ops.call(op.name, *listed, **{k: read(k, v) for k, v in keywords.items()})


def _find_op(within: str, name: str) -> Op | None:
    if name == ELEMENTWISE.name:
        return ELEMENTWISE
    return (BUILT_IN if name == within else OPS).get(name)


def expand_op(lowering: Callable[..., Any], name: str, arguments: Mapping[str, Any]) -> Expansion:
    """Calls the lowering. Each tensor among the arguments is a Ref. Raises RuleError."""
    builder = GraphBuilder(taken=arguments, most_nodes=limits.NODES)
    ops = _LoweringOps(builder, locate_function(lowering), name)
    tensors = with_operands(arguments, ops.tensor)
    try:
        made = call_user_function(lowering, OPS[name].signature, tensors, _UsersOps(ops))
    except Exception as error:
        kind = "" if isinstance(error, RuleError | ValueError) else f"{type(error).__name__}: "
        raise RuleError(f"{kind}{error} (at {locate_function(lowering, error)})") from error
    for each in as_tuple(made):
        if not isinstance(each, Tensor):
            place = locate_function(lowering)
            raise RuleError(f"its lowering must return tensors, got {shown(each)} (at {place})")
    results = made.value if isinstance(made, Tensor) else [y.value for y in made]
    return Expansion(builder.nodes, builder.sources, results)


def make_formula(
    name: str, signature: inspect.Signature, expand: Callable[[dict[str, Any]], Expansion]
) -> Callable[..., Tensor | Sequence[Tensor]]:
    """As in a built-in op, narrow floats are computed in f32 and rounded once."""

    def formula(ops: FormulaOps, /, **arguments: Any) -> Tensor | Sequence[Tensor]:
        given = {key: x for key, x in arguments.items() if isinstance(x, Tensor)}
        first = next((x.dtype for x in given.values() if x.dtype.is_float), F32)
        tensors = {key: x.wide() for key, x in given.items()}
        expansion = expand(arguments | {key: Ref(key, x.type) for key, x in tensors.items()})
        for key, source in expansion.sources.items():
            tensors[key] = ops.constant(source.array("", 0), source.type.dtype)

        def find(x: Ref | Number) -> Tensor:
            return tensors[x.name] if isinstance(x, Ref) else ops.literal(x.value, x.type.dtype)

        for node in expansion.nodes:
            op, types = _find_op(name, node.op), [y.type for y in node.results]
            assert op
            made = ops.emit(op, with_operands(node.arguments, find), types)
            tensors.update(zip((y.name for y in node.results), made, strict=True))

        def narrow(ref: Ref) -> Tensor:
            return find(ref).to(first) if ref.type.dtype == first.working else find(ref)

        results = expansion.results
        return narrow(results) if isinstance(results, Ref) else list(map(narrow, results))

    of_ops = inspect.Parameter("_ops", inspect.Parameter.POSITIONAL_ONLY)
    formula.__signature__ = inspect.Signature([of_ops, *signature.parameters.values()])  # type: ignore[attr-defined]
    return formula
