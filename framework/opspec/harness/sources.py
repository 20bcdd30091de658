"""Finds the line of a user's source that a report should point to."""

import functools
import inspect
import traceback
from collections.abc import Callable
from typing import Any

from opspec_lowering.graph import Location


def unwrap_function(function: Any) -> Any:
    """The Python function behind a module, a partial, a decorator or `torch.compile`."""
    if isinstance(function, functools.partial):
        return unwrap_function(function.func)
    owner = getattr(function, "__self__", None)
    if isinstance(owner, type) and hasattr(owner, "forward"):  # an autograd Function's `apply`
        return owner.forward
    return inspect.unwrap(getattr(getattr(function, "_orig_mod", function), "forward", function))


def locate_function(function: Callable[..., Any], error: BaseException | None = None) -> Location:
    """The last line of the function's file that the error passed, else where the function is."""
    code = getattr(unwrap_function(function), "__code__", None)
    if code is None:
        return Location(getattr(function, "__name__", type(function).__name__))
    frames = traceback.extract_tb(error.__traceback__) if error else []
    lines = [frame.lineno for frame in frames if frame.filename == code.co_filename]
    return Location(code.co_filename, lines[-1] if lines and lines[-1] else code.co_firstlineno)
