"""A user's lowering as the function of an op."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from opspec.extension.calling import called, place_of
from opspec.program.builder import GraphBuilder
from opspec.program.symbols import Finder, Ops, Symbol, ref_of
from opspec_lowering.graph import Location, Number, Ref, with_operands
from opspec_lowering.graph.attributes import shown
from opspec_lowering.graph.dtypes import F32
from opspec_lowering.graph.errors import RuleError
from opspec_lowering.linalg import builder
from opspec_lowering.linalg.builder import Tensor
from opspec_lowering.linalg.registry import Op, Operand
from opspec_lowering.linalg.scalar_ops import require_valid


class _Lowering(GraphBuilder):
    """Builds each node as it is added."""

    def __init__(self) -> None:
        super().__init__()
        self.tensors: dict[str, Tensor] = {}

    def adopt(self, x: Tensor) -> Ref:
        ref = Ref(self.fresh(), x.type)
        self.tensors[ref.name] = x
        return ref

    def add(
        self, op: Op, arguments: dict[str, Any], at: Location, names: Sequence[str] = ()
    ) -> Any:
        results = super().add(op, arguments, at, names)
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


class _UsersOps(Ops):
    def elementwise(self, name: str, *operands: Symbol | float) -> Any:
        return self._invoke(_ELEMENTWISE, [name, operands], {})


def _elementwise(name: str, operands: Sequence[Operand]) -> Tensor:
    require_valid(name, operands[0].dtype, len(operands))
    return builder.elementwise(lambda first, *others: first.apply(name, *others), *operands)


_ELEMENTWISE = Op("elementwise", _elementwise, "")


def build_of(
    lowering: Callable[..., Any], signature: inspect.Signature, find: Finder
) -> Callable[..., Tensor | Sequence[Tensor]]:
    """The lowering as a built-in op's function: narrow floats compute in f32 and round once."""

    def build(**arguments: Any) -> Tensor | Sequence[Tensor]:
        maker = _Lowering()
        ops = _UsersOps(maker, find, place_of(lowering))
        tensors = {name: x for name, x in arguments.items() if isinstance(x, Tensor)}
        wide = {
            name: Symbol(maker.adopt(builder.cast(x, x.dtype.working)), ops)
            for name, x in tensors.items()
        }
        first = next((x.dtype for x in tensors.values() if x.dtype.is_float), F32)
        try:
            made = called(lowering, signature, arguments | wide, ops)
        except Exception as error:
            kind = "" if isinstance(error, RuleError | ValueError) else f"{type(error).__name__}: "
            raise RuleError(f"{kind}{error} (at {place_of(lowering, error)})") from error

        def result(value: object) -> Tensor:
            if not isinstance(value, Symbol):
                raise RuleError(
                    f"its lowering must return tensors, got {shown(value)} "
                    f"(at {place_of(lowering)})"
                )
            y = maker.tensors[ref_of(value).name]
            return builder.cast(y, first) if y.dtype == first.working else y

        return list(map(result, made)) if isinstance(made, tuple | list) else result(made)

    build.__signature__ = signature  # type: ignore[attr-defined]
    return build
