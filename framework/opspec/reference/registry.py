"""Each op's reference, by the op's name. It takes the op's arguments by keyword, as written."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from opspec.reference.bounded import Bounded

Reference = Callable[..., Bounded | Sequence[Bounded]]
REFERENCES: dict[str, Reference] = {}
Function = TypeVar("Function", bound=Reference)


def register(name: str, function: Reference) -> None:
    if name in REFERENCES:
        raise ValueError(f"there is already a reference for '{name}'")
    REFERENCES[name] = function


def reference(function: Function) -> Function:
    """Registers a function for the op of its name, less a trailing underscore."""
    register(function.__name__.rstrip("_"), function)
    return function
