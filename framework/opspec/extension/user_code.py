"""Calls a function of the user's with plain Python values."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from opspec.base.interrupts import as_exception, is_ctrl_c
from opspec_lowering.graph.dtypes import DType


def call_user_function(
    function: Callable[..., Any],
    signature: inspect.Signature,
    arguments: Mapping[str, Any],
    *first: object,
) -> Any:
    """Passes an op's tensors by position, after `first`, and its attributes by name."""
    bound = signature.bind(**{name: to_plain_value(value) for name, value in arguments.items()})
    try:
        return function(*first, *bound.args, **bound.kwargs)
    except BaseException as error:
        if isinstance(error, Exception) or is_ctrl_c(error):
            raise
        raise as_exception(error) from None


def to_plain_value(value: Any) -> Any:
    """Users' functions get a dtype as its name."""
    if isinstance(value, tuple):
        return tuple(map(to_plain_value, value))
    return value.name if isinstance(value, DType) else value
