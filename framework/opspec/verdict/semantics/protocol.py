"""All that the verdict asks of a program's meaning, and what it is shown of each op."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from opspec.program.data import Source
from opspec.program.liberties import STRICT, Liberties
from opspec.program.mlir import Check
from opspec.program.program import Program
from opspec.reference.bounded import Bounded, Stored
from opspec.reference.evaluation import Sink
from opspec.reference.walks import Evaluation, Walk
from opspec_lowering.graph import Array, Location, Shape
from opspec_lowering.graph.dtypes import DType


@dataclass(frozen=True)
class Operand:
    value: Array
    dtype: DType
    origins: frozenset[str]  # the inputs that it is computed from

    @cached_property
    def constant(self) -> float | None:
        """Its one value, if no input has a say in it."""
        is_constant = not self.origins and self.value.size and self.value.min() == self.value.max()
        return self.value.flat[0].item() if is_constant else None


@dataclass(frozen=True)
class Site:
    """An op of the program, however often a loop runs it."""

    key: Hashable
    location: Location = field(compare=False)
    name: str = field(compare=False)  # what a message calls it


@dataclass(frozen=True)
class Visit:
    """One evaluation of an op. `op` is our name for it, for MLIR's ops too; a user's has none."""

    site: Site
    op: str
    operands: Sequence[Operand]
    result: Operand
    attributes: Mapping[str, Any]
    is_taken: bool = True  # not in the other side of a branch, which a graph evaluates too
    is_gradient_step: bool = False
    # For a composite op: shows the same watcher each op of its formula too.
    show_formula: Callable[[], None] | None = None


@dataclass(frozen=True)
class Observation:
    """What a run for the values alone came to."""

    outputs: Mapping[str, Operand]  # none, if their shapes are not those of the program
    undefined: Collection[str] = ()  # where the program itself leaves a result open
    # The inputs behind positions that must differ, which no other data may replace.
    fixed: Collection[str] = ()
    # Those behind a size, an index or a loop's bound, which cannot take a dtype's whole range.
    narrow: Collection[str] = ()


class Semantics(ABC):
    """The defaults are those of a program whose ops are all nodes of its graph."""

    checks: Sequence[Check] = ()  # what the program itself asserts of its outputs
    # The inputs whose values nobody stated, though their sources may have been narrowed.
    unstated_inputs: Collection[str] = ()
    has_example_data: bool = False  # whether the given data is only an example from a comment
    has_hidden_ops: bool = False  # whether it has ops that are no nodes of its graph
    liberties: Liberties = STRICT  # those that its language gives every compiler
    may_trap: bool = False  # whether the code under test may crash on integers that we draw

    def __init__(self, program: Program) -> None:
        self.program = program

    @abstractmethod
    def evaluate(self, allow: Liberties) -> Evaluation:
        """Each output's values and error bounds, for the program's own data. Raises SpecError."""

    def stream(self, allow: Liberties, sink: Sink) -> Evaluation | None:
        """Gives the outputs to `sink` piece by piece, as `stream_outputs` does, if it can."""
        return None

    @abstractmethod
    def observe(self, inputs: Mapping[str, Array], watch: Callable[[Visit], None]) -> Observation:
        """Computes only the values, and shows each op to `watch`. Raises SpecError."""

    def find_hidden_readers(self) -> Mapping[str, Collection[str]]:
        """For each op that is no node of the graph, the inputs that it depends on."""
        return {}

    def vary_extents(self) -> Iterator[tuple[Mapping[str, Source], Mapping[str, Shape]]]:
        """Inputs with other sizes where none was chosen, and the outputs' shapes with them."""
        return iter(())


class OverflowingWalk(Walk):
    """A walk for the values alone, which overflows wherever a device may."""

    def __init__(self) -> None:
        super().__init__(sampled=False, watches=False)

    def store_result(self, name: str, y: Bounded) -> Bounded:
        if isinstance(y, Stored):  # the case's own data
            return y
        if not y.dtype.is_float or not (beyond := np.abs(y.value) > y.dtype.highest).any():
            return y
        return Bounded(np.where(beyond, y.value * np.inf, y.value), y.dtype)
