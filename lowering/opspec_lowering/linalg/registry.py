"""Ops by name.

An op is one function on the builder's tensors. Its annotations are its signature, its checks are
its shape rule, and its docstring is its entry in the manual. The builder is lazy, so calling the
function costs no MLIR until a module is wanted.
"""

import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal, TypeVar

from opspec_lowering.graph import Number, Ref, TensorType, with_operands
from opspec_lowering.graph.attributes import PLAIN_KINDS, Kind, choice
from opspec_lowering.graph.dtypes import DType
from opspec_lowering.graph.errors import RuleError
from opspec_lowering.linalg.builder import Tensor, placeholder

# A tensor that is converted to the dtype it has in common with the op's other `Operand`s.
Operand = Annotated[Tensor, "promoted"]
# An `Operand` that, unless it is given, is the tensor `NAME.PARAMETER`. NAME is the op's attribute
# `name`, and the tensor is in the weights file of its attribute `file`, or else in the spec.
ByName = Annotated[Tensor, "promoted", "by name"]
REQUIRED = inspect.Parameter.empty
# The ops that take a dtype with no arithmetic: they convert it, or only move it.
_TAKING_STORAGE = {
    *("convert", "bitcast", "quantize_linear", "dequantize_linear", "scaled_matmul", "barrier"),
    *("reshape", "flatten", "squeeze", "unsqueeze", "transpose", "broadcast", "flip", "tile"),
    *("getitem", "split", "concat", "stack", "gather"),
}


@dataclass(frozen=True)
class Parameter:
    name: str
    default: Any
    kind: Kind | None = None  # None for a tensor
    promoted: bool = False
    several: bool = False
    by_name: bool = False


@dataclass(frozen=True)
class Op:
    name: str
    build: Callable[..., Tensor | Sequence[Tensor]]
    family: str

    @property
    def doc(self) -> str:
        return inspect.getdoc(self.build) or ""

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        declared = inspect.signature(self.build, eval_str=True).parameters
        return {name: _parameter(name, p.default, p.annotation) for name, p in declared.items()}

    def result_types(self, arguments: Mapping[str, Any]) -> TensorType | list[TensorType]:
        """Applies the shape rule. Raises RuleError."""
        if self.name not in _TAKING_STORAGE:
            _require_arithmetic(tuple(arguments.values()))
        built = self.build(**with_operands(arguments, lambda operand: placeholder(operand.type)))
        return built.type if isinstance(built, Tensor) else [tensor.type for tensor in built]


def _require_arithmetic(argument: object) -> None:
    match argument:
        case tuple():
            for item in argument:
                _require_arithmetic(item)
        case Ref(type=type_) | Number(type=type_) | (TensorType() as type_):
            _require_arithmetic(type_.dtype)
        case DType(is_storage=True):
            raise RuleError(f"{argument} only stores values; use convert or dequantize_linear")


def _parameter(name: str, default: object, annotation: Any) -> Parameter:
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):  # X | None
        return _parameter(name, default, parts[0])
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


OPS: dict[str, Op] = {}
BUILT_IN: dict[str, Op] = {}  # the same, before a user replaces or adds any
Build = TypeVar("Build", bound=Callable[..., Tensor | Sequence[Tensor]])


def register(name: str, build: Callable[..., Tensor | Sequence[Tensor]], family: str) -> None:
    if name in OPS:
        raise ValueError(f"there is already an op named '{name}'")
    OPS[name] = BUILT_IN[name] = Op(name, build, family)


def op(build: Build) -> Build:
    """Registers a function as the op of its name, less a trailing underscore."""
    register(build.__name__.rstrip("_"), build, build.__module__.rpartition(".")[2])
    return build


def stage_fusions() -> tuple[str, ...]:
    """The names by which ops in stages call their fusions: the choices of their `fusion`."""
    staged = (each for each in OPS.values() if "fusion" in each.parameters)
    kinds = (each.parameters["fusion"].kind for each in staged)
    return tuple(dict.fromkeys(name for kind in kinds if kind for name in kind.choices))
