"""The table from an ATen op's name to the function that writes it in our ops.

An entry takes the `Call`, and then the op's arguments in the order of its schema, with defaults
filled in. They are traced tensors, numbers, text, lists, dtypes or None. The call knows the types
that PyTorch gives the results, so an entry may return a wider dtype, or other extents of 1.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from opspec.frontends.torch.aten.call import Call, Term
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.errors import require

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Entry:
    function: Callable[..., Any]
    # If it has one, the calls for which it is false are left to PyTorch's decomposition. It gets
    # the op's arguments, and reads only the shapes of the tensors.
    takes: Callable[..., bool] | None = None


TABLE: dict[str, Entry] = {}


def aten(*names: str, takes: Callable[..., bool] | None = None) -> Callable[[Function], Function]:
    """Enters a function under these names, such as `add.Tensor`, `relu` or `prims.iota`."""

    def register(function: Function) -> Function:
        for name in names:
            if name in TABLE:
                raise ValueError(f"the table already has {name}")
            TABLE[name] = Entry(function, takes)
        return function

    return register


def translate_call(
    name: str, call: Call, arguments: Sequence[Any], table: Mapping[str, Entry] = TABLE
) -> list[Term]:
    """The results, with None for those that are not wanted. Raises RuleError."""
    if not any(call.results[n].size for n in call.wanted):
        return [call.full(0, type_.dtype, type_.shape) for type_ in call.results]
    made = table[name].function(call, *arguments)
    listed = made if isinstance(made, list | tuple) else [made]
    return [
        _fit(call, listed[n] if n < len(listed) else None, type_, n) if n in call.wanted else None
        for n, type_ in enumerate(call.results)
    ]


def _fit(call: Call, y: Term, type_: TensorType, number: int) -> Term:
    require(y is not None, f"its result {number} is private to PyTorch's kernel")
    is_alike = [n for n in y.shape if n != 1] == [n for n in type_.shape if n != 1]
    require(is_alike, f"PyTorch gives {type_}, where our ops give {y}")
    return call.cast(y, type_.dtype).reshape(type_.shape)
