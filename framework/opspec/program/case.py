"""What a front end gives: a spec, and its cases. All that follows is alike for every front end."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from re import Pattern
from typing import Any

from opspec.base.names import make_safe
from opspec.program.held import Borrowed
from opspec.program.program import Program
from opspec.program.tolerance import Tolerance
from opspec_lowering.graph import Location


@dataclass(frozen=True)
class Census:
    """How many cases a spec has at all levels together."""

    points: int
    invalid: int = 0  # the points that its conditions rule out
    exact: bool = True  # false if `invalid` was estimated from a sample


class Spec(ABC):
    """A source of cases, such as a YAML or an MLIR file. The defaults suit one with no sweep."""

    tags: Sequence[str] = ()
    expect_error: Pattern[str] | None = None  # the rejection that each case must meet
    has_cases = True  # false for a file that only defines subgraphs for others
    mlir_path: Path | None = None  # a file that is compiled in place of our lowering
    onnx_path: Path | None = None  # a model that is, on the targets that take models
    open_extents: Collection[str] = ()  # that model's symbolic ones

    def __init__(self, path: Path, location: Location) -> None:
        self.path = path.absolute()
        self.name = make_safe(path.stem.removesuffix(".opspec"))
        self.location = location
        self.levels: Mapping[str, object] = {}
        self.tolerance: Mapping[str, Tolerance] = {}

    @abstractmethod
    def cases(self, level: str | None = None, seed: int = 0) -> Sequence["Case"]:
        """Raises SpecError."""

    @property
    def census(self) -> Census:
        return Census(len(self.cases()))

    @property
    def input_files(self) -> set[Path]:
        """The files that its cases are read from, which no command may write over."""
        return {self.path}

    @property
    def variable_names(self) -> set[str]:
        """The variables of any of its cases."""
        return set()

    @property
    def swept_names(self) -> set[str]:
        """Those of the variables that are not computed from others."""
        return set()

    @property
    def words(self) -> frozenset[str]:
        """The bare words, such as NHWC, that are values of its variables."""
        return frozenset()

    @property
    def tensor_names(self) -> set[str]:
        """The tensors that the user has named."""
        return set()

    def list_notes(self, targets: Sequence[tuple[str, Sequence[str]]]) -> list[str]:
        """What the summary is to say of a run on these targets, each a kind with its flags."""
        return []

    def list_values(self, variable: str, most: int) -> list[Any] | None:
        """All that a variable takes, or None if that means trying more than `most` points."""
        return []


@dataclass(frozen=True, eq=False, slots=True)
class Case(ABC):
    """One program of a spec. It is built only when asked for, so a run can keep many cases."""

    spec: Spec
    label: str  # what tells it from the spec's other cases
    seed: int

    @abstractmethod
    def program(self) -> Program:
        """Builds it anew. Raises SpecError."""

    @property
    def id(self) -> str:
        return f"{self.spec.name}[{self.label}]" if self.label else self.spec.name

    def id_on(self, target: str) -> str:
        label = f"{self.label}-{target}" if self.label else target
        return f"{self.spec.name}[{label}]"

    @property
    def swept(self) -> dict[str, Any]:
        """The variables that tell it from the spec's other cases."""
        return {}

    @property
    def variables(self) -> dict[str, Any]:
        """The swept variables, and those that are computed from them."""
        return self.swept

    @property
    def words(self) -> frozenset[str]:
        """The bare words that a condition on its variables may use."""
        return self.spec.words

    @property
    def borrowed(self) -> dict[str, Borrowed]:
        """The constants whose memory is a user's module's."""
        return {}

    def find_input_files(self) -> set[Path]:
        """Its spec's files, and those that its data is loaded from. It builds the program."""
        program = self.program()
        sources = [*program.sources.values(), *program.expect.values()]
        loaded = {Path(each.arguments[0]) for each in sources if each.generator == "load"}
        return self.spec.input_files | loaded


def make_case(program: Program, path: Path = Path("spec.yaml")) -> Case:
    """The case of a program that was built in memory, with the settings of a spec at `path`."""
    return _BuiltSpec(path, program).cases()[0]


class _BuiltSpec(Spec):
    def __init__(self, path: Path, program: Program) -> None:
        super().__init__(path, program.graph.location)
        self._program = program

    def cases(self, level: str | None = None, seed: int = 0) -> list[Case]:
        return [_BuiltCase(self, "", 0, self._program)]


@dataclass(frozen=True, eq=False, slots=True)
class _BuiltCase(Case):
    built: Program

    def program(self) -> Program:
        return self.built

    @property
    def borrowed(self) -> dict[str, Borrowed]:
        return {name: x for name, x in self.built.sources.items() if isinstance(x, Borrowed)}


def combine_seeds(of_spec: int, of_run: int) -> int:
    """One number, so that a case that is written out as a spec can hold it."""
    return of_spec + (of_run << 32)
