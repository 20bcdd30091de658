"""What an emitter for another system is given beside the graph, and what it gives back."""

from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from opspec_lowering.graph import Array, Ref

Code = TypeVar("Code", covariant=True)


@dataclass(frozen=True)
class Assumption:
    """A property of some tensors' elements, under which the system's op means what ours does."""

    test: Callable[..., Any]
    arguments: tuple[Hashable, ...]  # a Ref stands for its elements. All are operands of one node

    @property
    def names(self) -> set[str]:
        return {each.name for each in self.arguments if isinstance(each, Ref)}

    def holds(self, arrays: Mapping[str, Array]) -> bool:
        given = (arrays[each.name] if isinstance(each, Ref) else each for each in self.arguments)
        return bool(self.test(*given))


@dataclass(frozen=True)
class GivenData:
    constants: Mapping[str, Array]
    filled: Collection[str] = ()  # the constants that were written as one number
    broken: Collection[Assumption] = ()  # an emitter may make any assumption but these


@dataclass(frozen=True)
class Emission(Generic[Code]):
    code: Code
    assumptions: tuple[Assumption, ...]  # the code is right only for data of which these hold
    replaced: tuple[str, ...]  # the ops that it has, at least once, as other ops or with a guard
