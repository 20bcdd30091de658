"""Checks on what a call is given, and on what it gives."""

from collections.abc import Mapping, Sequence
from typing import Any

from opspec.program import limits
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.errors import RuleError, require, suggestion
from opspec_lowering.graph.extents import is_dynamic
from opspec_lowering.ops.record import REQUIRED, Op


def bind(
    parameters: Sequence[str],
    required: Sequence[str],
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
) -> dict[str, Any]:
    """A call's values by parameter name."""
    listed = ", ".join(parameters)
    require(len(arguments) <= len(parameters), f"takes ({listed}), got {len(arguments)} arguments")
    bound = dict(zip(parameters, arguments, strict=False))
    for name in keywords:
        if name not in parameters:
            hint = suggestion(name, parameters) or f"; it takes ({listed})"
            raise RuleError(f"has no argument '{name}'{hint}")
        require(name not in bound, f"'{name}' is given twice")
    bound |= keywords
    for name in required:
        require(name in bound, f"needs '{name}'; it takes ({listed})")
    return bound


def bind_to_op(op: Op, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """By parameter name. None stands for the choice `none`, or else for the default."""
    required = [name for name, each in op.parameters.items() if each.default is REQUIRED]
    written = bind(list(op.parameters), required, arguments, keywords)
    for name, value in written.items():
        if value is None and (kind := op.parameters[name].kind) and "none" in kind.choices:
            written[name] = "none"
    return {name: value for name, value in written.items() if value is not None or name in required}


def within_limits(type_: TensorType) -> TensorType:
    require(type_.rank <= limits.RANK, f"rank {type_.rank} is over the limit of {limits.RANK}")
    if TensorType(type_.dtype, tuple(n or 1 for n in type_.shape)).size > limits.TENSOR_ELEMENTS:
        raise RuleError(f"{type_} is over the limit of {limits.TENSOR_ELEMENTS:,} elements")
    if type_.dtype.bits == 4 and any(map(is_dynamic, type_.shape[-1:])):
        raise RuleError(f"the last extent of a 4-bit tensor must be static, got {type_}")
    return type_
