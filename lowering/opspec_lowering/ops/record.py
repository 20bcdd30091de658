"""The record of an op, and the table of them by name.

An op is declared by one function, whose annotations are its signature and whose docstring is its
entry in the manual. A `primitive`'s function is its shape rule, and every target needs a form of
its own for it. A `composite`'s function is its formula in other ops, which also gives its result's
type, its gradient, and its form on each target that has no better one.
"""

import inspect
import types
import typing
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal, TypeVar

import numpy as np

from opspec_lowering.graph import Graph, TensorType, with_operands
from opspec_lowering.graph.attributes import PLAIN_KINDS, Kind, choice
from opspec_lowering.graph.dtypes import F32, I64, DType
from opspec_lowering.graph.errors import RuleError
from opspec_lowering.graph.extents import require_computable
from opspec_lowering.ops.tensor import BackwardOps, Ops, Tensor, as_tuple, map_tensors
from opspec_lowering.ops.traits import Trait, add_implied

# A tensor that is converted to the dtype it has in common with the op's other `Operand`s.
Operand = Annotated[Tensor, "promoted"]
# An `Operand` that, unless it is given, is the tensor `NAME.PARAMETER`. NAME is the op's attribute
# `name`, and the tensor is in the weights file of its attribute `file`, or else in the spec.
ByName = Annotated[Tensor, "promoted", "by name"]
REQUIRED = inspect.Parameter.empty

Types = TensorType | list[TensorType]
# By parameter: a gradient, a list of them for a list of tensors, or None for zero.
Gradients = Mapping[str, Any]
Function = TypeVar("Function", bound=Callable[..., Any])


class Inexpressible(Exception):
    """A formula or a target's own form does not cover these arguments. The message says what."""


def need(condition: object, lacking: str = "this form of it") -> None:
    if not condition:
        raise Inexpressible(lacking)


@dataclass(frozen=True)
class Parameter:
    name: str
    default: Any
    kind: Kind | None = None  # None for a tensor
    promoted: bool = False
    several: bool = False
    by_name: bool = False


@dataclass(frozen=True)
class GradientRule:
    """`function(ops, dz, z, ...)` takes the gradient of the result z, z itself, and by name those
    of the op's arguments that it knows. Each gradient that it gives may be in any float dtype, and
    in any shape that broadcasts with its operand's.

    The verdict follows it step by step, and lets a kernel keep each step's result in the op's own
    dtype. So it takes the steps that kernels take, and marks as `unrounded` what they keep wide.
    """

    function: Callable[..., Gradients]
    wide: bool  # narrow floats arrive as f32, so that the gradient is rounded only once
    numbers: bool  # a bare number stays one, and does not become a tensor


@dataclass(eq=False)
class Op:
    name: str
    family: str
    declaration: Callable[..., Any]
    traits: frozenset[Trait] = frozenset()
    is_composite: bool = False
    is_expanded: bool = False  # whether a graph holds its formula's nodes, and never its own
    # `formula(ops, ...)` takes by name the arguments that it covers, and `result` if it asks.
    formula: Callable[..., Any] | None = None
    gradient: GradientRule | None = None

    def __post_init__(self) -> None:
        if self.is_composite:
            self.formula = self.declaration

    @property
    def doc(self) -> str:
        return inspect.getdoc(self.declaration) or ""

    @property
    def is_built_in(self) -> bool:
        return self.declaration.__module__.startswith("opspec_lowering.")

    @property
    def is_differentiable(self) -> bool:
        """A user's formula is what is under test, so the reference must not be made from it."""
        follows_formula = self.is_composite and not self.is_expanded
        return self.is_built_in and (self.gradient is not None or follows_formula)

    @cached_property
    def signature(self) -> inspect.Signature:
        declared = list(inspect.signature(self.declaration, eval_str=True).parameters.values())
        return inspect.Signature(declared[1:] if self.is_composite else declared)

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        declared = self.signature.parameters.items()
        return {name: _read_parameter(name, p.default, p.annotation) for name, p in declared}

    def result_types(self, arguments: Mapping[str, Any]) -> Types:
        """Applies the shape rule to a node's arguments. Raises RuleError."""
        return self.infer_types(with_operands(arguments, lambda x: Tensor(x.type, _TYPES_ONLY)))

    def infer_types(self, arguments: Mapping[str, Any]) -> Types:
        """As `result_types`, with a Tensor for each operand."""
        if Trait.STORAGE not in self.traits:
            _require_arithmetic(tuple(arguments.values()))
        if self.is_composite:
            made = self.declaration(_TYPES_ONLY, **_TYPES_ONLY.adopt(arguments))
            return made.type if isinstance(made, Tensor) else [y.type for y in made]
        types_: Types = self.declaration(**arguments)
        for type_ in as_tuple(types_):
            require_computable(type_.shape)
        return types_

    def def_formula(self, formula: Function) -> Function:
        """For a primitive: what a target gets whose own form does not cover the arguments."""
        self.formula = formula
        return formula

    def def_gradient(
        self, wide: bool = False, numbers: bool = False
    ) -> Callable[[Function], Function]:
        def register(function: Function) -> Function:
            self.gradient = GradientRule(function, wide, numbers)
            return function

        return register

    def def_derivative(self, derivative: Function) -> Function:
        """The gradient of a function of each element x, as `derivative(ops, x, z, ...)`."""

        def gradient(ops: BackwardOps, dz: Tensor, z: Tensor, x: Tensor, **own: Any) -> Gradients:
            return {"x": dz * derivative(ops, x, z, **own)}

        self.gradient = GradientRule(gradient, wide=True, numbers=False)
        return derivative

    def def_zero_gradient(self) -> None:
        """For a function that is constant between its steps."""
        self.def_gradient()(lambda ops, dz, z, **arguments: dict.fromkeys(arguments))


OPS: dict[str, Op] = {}
BUILT_IN: dict[str, Op] = {}  # the same, before a user replaces or adds any


def _declare(
    traits: Sequence[Trait], name: str, family: str, **kind: bool
) -> Callable[[Callable[..., Any]], Op]:
    def register(function: Callable[..., Any]) -> Op:
        own = name or function.__name__.rstrip("_")
        if own in OPS:
            raise ValueError(f"there is already an op named '{own}'")
        home = family or function.__module__.rpartition(".")[2]
        OPS[own] = BUILT_IN[own] = Op(own, home, function, add_implied(traits), **kind)  # type: ignore[arg-type]
        return OPS[own]

    return register


def primitive(
    *traits: Trait, name: str = "", family: str = ""
) -> Callable[[Callable[..., Types]], Op]:
    """Declares an op by its shape rule. Its name is the function's, less a trailing underscore."""
    return _declare(traits, name, family)


def composite(*traits: Trait, expanded: bool = False) -> Callable[[Callable[..., Any]], Op]:
    """Declares an op by its formula, a function of `ops` and then of the op's own parameters."""
    return _declare(traits, "", "", is_composite=True, is_expanded=expanded)


def has_trait(name: str, *traits: Trait) -> bool:
    """Whether the op of this name has any of these. A user's op has none, whatever its name."""
    return name in OPS and not OPS[name].traits.isdisjoint(traits)


def list_stage_fusions() -> tuple[str, ...]:
    """The names by which ops in stages call their fusions: the choices of their `fusion`."""
    staged = (each for each in OPS.values() if "fusion" in each.parameters)
    kinds = (each.parameters["fusion"].kind for each in staged)
    return tuple(dict.fromkeys(name for kind in kinds if kind for name in kind.choices))


class FormulaOps(Ops):
    """Runs formulas outside a graph. They convert their operands, so only numbers promote."""

    def call(self, name: str, /, *arguments: Any, **keywords: Any) -> Any:
        op = BUILT_IN[name]
        given = dict(zip(op.parameters, arguments, strict=False)) | keywords
        promoted = (given.get(key) for key, each in op.parameters.items() if each.promoted)
        dtype = next((each.dtype for each in promoted if isinstance(each, Tensor)), None)
        complete = {}
        for key, parameter in op.parameters.items():
            argument = _lists_to_tuples(given.get(key, parameter.default))
            if parameter.kind and key in given and argument is not None:
                argument = parameter.kind(key, argument)
            elif not parameter.kind and isinstance(argument, int | float):
                own = F32 if isinstance(argument, float) else I64
                argument = self.literal(argument, dtype or own)
            complete[key] = argument
        return self.apply(op, complete)

    def apply(self, op: Op, arguments: dict[str, Any]) -> Any:
        """As `call`, from every parameter's value."""
        types_ = op.infer_types(arguments)
        results = self.emit(op, arguments, as_tuple(types_))
        return tuple(results) if isinstance(types_, list) else results[0]

    @abstractmethod
    def emit(self, op: Op, arguments: dict[str, Any], types: Sequence[TensorType]) -> list[Tensor]:
        """The op's results, which have these types."""


class _TypesOnly(FormulaOps):
    def emit(self, op: Op, arguments: dict[str, Any], types: Sequence[TensorType]) -> list[Tensor]:
        return [Tensor(type_, self) for type_ in types]

    def literal(self, number: float, dtype: DType) -> Tensor:
        return Tensor(TensorType(dtype), self)

    def constant(self, elements: Any, dtype: DType = I64) -> Tensor:
        return Tensor(TensorType(dtype, np.shape(elements)), self)

    def inline(self, body: Graph, arguments: Sequence[Tensor]) -> list[Tensor]:
        return [Tensor(ref.type, self) for ref in body.outputs.values()]

    def adopt(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """With tensors whose operators emit nothing."""
        return map_tensors(arguments, lambda x: Tensor(x.type, self))


_TYPES_ONLY = _TypesOnly()


def _lists_to_tuples(argument: object) -> Any:
    if isinstance(argument, list | tuple | range):
        return tuple(map(_lists_to_tuples, argument))
    return argument


def _require_arithmetic(argument: object) -> None:
    match argument:
        case tuple():
            for item in argument:
                _require_arithmetic(item)
        case Tensor() | TensorType():
            _require_arithmetic(argument.dtype)
        case DType(is_storage=True):
            raise RuleError(f"{argument} only stores values; use convert or dequantize_linear")


def _read_parameter(name: str, default: object, annotation: Any) -> Parameter:
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):  # X | None
        return _read_parameter(name, default, parts[0])
    if annotation == ByName:
        return Parameter(name, default, promoted=True, by_name=True)
    if annotation in (Tensor, Operand):
        return Parameter(name, default, promoted=annotation == Operand)
    if origin is Sequence and parts[0] in (Tensor, Operand):
        return Parameter(name, default, promoted=parts[0] == Operand, several=True)
    if origin is Literal:
        return Parameter(name, default, choice(*parts))
    if origin is Annotated:
        return Parameter(name, default, parts[1])
    if annotation not in PLAIN_KINDS:
        raise TypeError(f"parameter '{name}' needs an annotation such as Tensor, int or Ints")
    return Parameter(name, default, PLAIN_KINDS[annotation])
