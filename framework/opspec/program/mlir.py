"""A function in a user's MLIR file, as a part of a program."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from opspec.program.data import Source
from opspec.program.sharing import view_bytes
from opspec.result.findings import FrontEndNotJudged
from opspec_lowering.graph import Array

# How the reason ends with which a graph leaves open the results of a loop that it cut short.
UNFINISHED = "may not have ended"

PARAMETER = re.compile(
    r'#(?:flow|stream)\.parameter\.named<\s*(?:"([^"]*)"\s*::\s*)?"([^"]*)"\s*(?:,\s*\{[^}]*\})?>'
)


class Parameter(NamedTuple):
    """The name of a weight that a module loads when it runs."""

    scope: str
    key: str

    @classmethod
    def of(cls, attribute: re.Match[str]) -> "Parameter":
        return cls(*attribute.groups(""))

    def __str__(self) -> str:
        return f"{self.scope}::{self.key}".removeprefix("::")

    def read(self, source: Source) -> Array:
        """Its bytes."""
        return view_bytes(source.array(str(self), 0))


@dataclass(frozen=True)
class Check:
    """One of the function's `check.expect_*` ops, which has become an output."""

    output: str
    expected: Source | str  # its literal values, or the output that the function computes them in
    atol: float = 0.0
    rtol: float = 0.0
    # Whether its values are one more implementation's, so that the derived tolerance is added.
    is_measured: bool = False
    is_quoted: bool = False  # an --expected_output, which holds only for its command's inputs


@dataclass(frozen=True)
class WrittenForm:
    """A function with the signature that its author gave it, in which results go into buffers."""

    text: str
    text_with_locations: str
    output_buffers: tuple[int, ...]  # the outputs that it takes a buffer for, after its inputs
    read_back: tuple[int, ...]  # the inputs whose buffers hold the last outputs, which it omits


@dataclass(frozen=True)
class UsersMlir:
    file: str  # what messages call it
    source: str  # the part of the file that holds the function
    function: str
    # A module whose `main` is that function, and which only takes and returns tensors.
    text: str
    text_with_locations: str
    is_reference: bool = False  # whether its own meaning is, since it stands beside no spec's graph
    # Why that meaning is taken after IREE's input conversion, if it is.
    converted: FrontEndNotJudged | None = None
    is_torch: bool = False  # whether a graph was made of it as the torch dialect, or ONNX in that
    checks: tuple[Check, ...] = ()
    written_form: WrittenForm | None = None  # what a run compiles, if that is not `text`
    parameters: Mapping[Parameter, Source] = field(default_factory=dict)
    quotes_its_inputs: bool = False  # whether the given data is from a command in its comments
    # The inputs whose values nobody stated, though their sources may have been narrowed.
    bare_inputs: tuple[str, ...] = ()
    # The `?` extents that no spec has chosen, each as an input and an axis.
    open_extents: tuple[tuple[str, int], ...] = ()
    largest: int = 0  # the elements of its largest tensor
    most_live: int = 0  # the elements of the computed tensors that it needs at one time
    # Where `source` has been saved on its own, if it has.
    saved_as: str = ""

    def inline_parameters(self, text: str) -> str:
        return inline_parameters(text, self.parameters)


class InnerValues(Protocol):
    """The values in a function that tensors of its graph stand for."""

    @property
    def names(self) -> Collection[str]:
        """Those of the tensors."""

    def add_results(self, own: UsersMlir, names: Sequence[str]) -> UsersMlir:
        """The function with these as further results. Raises SpecError."""


def inline_parameters(text: str, parameters: Mapping[Parameter, Source]) -> str:
    """With a constant for each, so that the text needs no other file."""

    def spell(found: re.Match[str]) -> str:
        source = parameters.get(name := Parameter.of(found))
        return f'dense<"0x{name.read(source).data.hex()}">' if source else found[0]

    return PARAMETER.sub(spell, text) if parameters else text
