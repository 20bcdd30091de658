"""A user's lowering as the function of an op."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opspec.extension.user_code import call_user_function
from opspec.harness.sources import locate_function
from opspec.program.builder import GraphBuilder
from opspec.program.data import Source
from opspec.program.symbols import Ops, Symbol, ref_of
from opspec_lowering.graph import Node, Number, Ref, TensorType, with_operands
from opspec_lowering.graph.attributes import shown
from opspec_lowering.graph.dtypes import F32
from opspec_lowering.graph.errors import RuleError
from opspec_lowering.linalg import builder
from opspec_lowering.linalg.builder import Tensor
from opspec_lowering.linalg.ops import OPS
from opspec_lowering.linalg.registry import BUILT_IN, Op, Operand
from opspec_lowering.linalg.scalar_ops import require_valid


@dataclass(frozen=True)
class Expansion:
    """What a lowering built. It is data, since the lowering may have run in a worker."""

    nodes: list[Node]
    sources: Mapping[str, Source]  # for each list of numbers
    results: Ref | list[Ref]


class _UsersOps(Ops):
    def elementwise(self, name: str, *operands: Symbol | float) -> Any:
        return self._invoke(_ELEMENTWISE, [name, operands], {})


def _elementwise(name: str, operands: Sequence[Operand]) -> Tensor:
    require_valid(name, operands[0].dtype, len(operands))
    return builder.elementwise(lambda first, *others: first.apply(name, *others), *operands)


_ELEMENTWISE = Op("elementwise", _elementwise, "")


def _find_op(within: str, name: str) -> Op | None:
    return (BUILT_IN if name == within else OPS).get(name)


def expand_op(lowering: Callable[..., Any], name: str, arguments: Mapping[str, Any]) -> Expansion:
    """Calls the lowering. Each tensor among the arguments is a Ref. Raises RuleError."""
    maker = GraphBuilder(taken=arguments)
    ops = _UsersOps(maker, lambda other: _find_op(name, other), locate_function(lowering))
    symbols = with_operands(arguments, lambda x: Symbol(x, ops) if isinstance(x, Ref) else x)
    try:
        made = call_user_function(lowering, inspect.signature(OPS[name].build), symbols, ops)
    except Exception as error:
        kind = "" if isinstance(error, RuleError | ValueError) else f"{type(error).__name__}: "
        raise RuleError(f"{kind}{error} (at {locate_function(lowering, error)})") from error

    def result(value: object) -> Ref:
        if not isinstance(value, Symbol):
            place = locate_function(lowering)
            raise RuleError(f"its lowering must return tensors, got {shown(value)} (at {place})")
        return ref_of(value)

    results = list(map(result, made)) if isinstance(made, tuple | list) else result(made)
    return Expansion(maker.nodes, maker.sources, results)


def make_builder(
    name: str, signature: inspect.Signature, expand: Callable[[dict[str, Any]], Expansion]
) -> Callable[..., Tensor | Sequence[Tensor]]:
    """The lowering as a built-in op's function: narrow floats compute in f32 and round once."""

    def build(**arguments: Any) -> Tensor | Sequence[Tensor]:
        given = {key: x for key, x in arguments.items() if isinstance(x, Tensor)}
        first = next((x.dtype for x in given.values() if x.dtype.is_float), F32)
        refs = {key: Ref(key, TensorType(x.dtype.working, x.shape)) for key, x in given.items()}
        expansion = expand(arguments | refs)
        tensors = {key: builder.cast(x, x.dtype.working) for key, x in given.items()}

        def tensor(operand: Ref | Number) -> Tensor:
            if isinstance(operand, Number):
                return builder.full(operand.type, operand.value)
            if operand.name in expansion.sources:
                return builder.constant(operand.type, expansion.sources[operand.name].array("", 0))
            return tensors[operand.name]

        for node in expansion.nodes:
            op = _find_op(name, node.op) or _ELEMENTWISE
            built = op.build(**with_operands(node.arguments, tensor))
            listed = [built] if isinstance(built, Tensor) else built
            tensors.update((ref.name, x) for ref, x in zip(node.results, listed, strict=True))

        def result(ref: Ref) -> Tensor:
            y = tensor(ref)
            return builder.cast(y, first) if y.dtype == first.working else y

        results = expansion.results
        return result(results) if isinstance(results, Ref) else list(map(result, results))

    build.__signature__ = signature  # type: ignore[attr-defined]
    return build
