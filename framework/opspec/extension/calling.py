"""Calls into a user's code."""

import inspect
import traceback
from collections.abc import Callable, Mapping
from typing import Any

from opspec.base.escapes import as_exception, is_ctrl_c
from opspec_lowering.graph import Location
from opspec_lowering.graph.dtypes import DType


def called(
    function: Callable[..., Any],
    signature: inspect.Signature,
    arguments: Mapping[str, Any],
    *first: object,
) -> Any:
    """With the op's tensors by position and its attributes by name."""
    bound = signature.bind(**{name: plain(value) for name, value in arguments.items()})
    try:
        return function(*first, *bound.args, **bound.kwargs)
    except BaseException as error:
        if isinstance(error, Exception) or is_ctrl_c(error):
            raise
        raise as_exception(error) from None


def plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    return value.name if isinstance(value, DType) else value


def place_of(function: Callable[..., Any], error: BaseException | None = None) -> Location:
    """The last line of the function's file that the error passed, else where the function is."""
    code = getattr(function, "__code__", None)
    if code is None:
        return Location(getattr(function, "__name__", type(function).__name__))
    frames = traceback.extract_tb(error.__traceback__) if error else []
    lines = [frame.lineno for frame in frames if frame.filename == code.co_filename]
    return Location(code.co_filename, lines[-1] if lines and lines[-1] else code.co_firstlineno)
