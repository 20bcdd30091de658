"""A traced function: its program, and where each of the function's tensors is in the graph."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from opspec.program.program import Program
from opspec_lowering.graph.errors import require

Kind = Literal["argument", "parameter", "buffer"]


@dataclass(frozen=True)
class Slot:
    """A tensor that the function is given, or that its module holds."""

    name: str  # of the graph's input or constant
    label: str  # as the user knows it: `x`, `xs[1]`, `norm.weight`
    kind: Kind
    update: str | None = None  # the output that is its new value, if the function changes it
    gradient: str | None = None  # the output that is its gradient
    is_index: bool = False  # integers that only say where to read or add, so they may repeat
    is_nonnegative: bool = False  # as a variance is, whose root is taken


@dataclass(frozen=True)
class Output:
    """Stands for a tensor among the function's results."""

    name: str
    device: str = field(default="cpu", compare=False)


@dataclass(frozen=True)
class Traced:
    program: Program
    # By place in `tree_leaves((args, kwargs))`. A tensor that is given twice has one slot.
    arguments: Mapping[int, Slot]
    state: Mapping[str, Slot]  # as `named_parameters` and then `named_buffers` name them
    results: Sequence[Any]  # for each leaf of the result, an Output or its plain value
    result_tree: Any  # PyTorch's TreeSpec, or for JAX the leaves' labels
    cotangents: Mapping[str, str]  # by output, the input that is its cotangent
    # Whether an op asserts that its operands are between 0 and 1. On a GPU that ends the process.
    asserts_probabilities: bool = False
    is_one_grad: bool = False  # whether one call of our `grad` would give all of the gradients
    assigned: Sequence[str] = ()  # attributes that it changes, and that are no part of the graph
    fixed: Sequence[Any] = ()  # tensors that require a gradient, and that are constants in it


def require_call(function: Any, args: Any, kwargs: Any) -> None:
    require(callable(function), f"expected a function or a module, got {describe_value(function)}")
    is_tuple = isinstance(args, tuple | list)
    require(is_tuple, f"args must be a tuple, such as (x,); got {describe_value(args)}")
    require(
        isinstance(kwargs, Mapping | None), f"kwargs must be a dict, got {describe_value(kwargs)}"
    )


def name_arguments(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[tuple[str, Any]]:
    """Each with the name of its parameter."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # PyTorch's own functions have no signature
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    names += [f"args[{n}]" for n in range(len(names), len(args))]
    return [*zip(names, args, strict=False), *kwargs.items()]


def describe_value(value: Any) -> str:
    return f"a value of type {type(value).__name__}"
