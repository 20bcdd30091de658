"""A function in a user's MLIR file, as a part of a program."""

from dataclasses import dataclass

from opspec.program.data import Source
from opspec.result.findings import FrontEndNotJudged

# How the reason ends with which a graph leaves open the results of a loop that it cut short.
UNFINISHED = "may not have ended"


@dataclass(frozen=True)
class Check:
    """One of the function's `check.expect_*` ops, which has become an output."""

    output: str
    expected: Source | str  # its literal values, or the output that the function computes them in
    atol: float = 0.0
    rtol: float = 0.0
    # Whether its values are one more implementation's, so that the derived tolerance is added.
    is_measured: bool = False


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
    checks: tuple[Check, ...] = ()
    takes_output_buffers: bool = False
    quotes_its_inputs: bool = False  # whether the given data is from a command in its comments
    # The inputs whose values nobody stated, though their sources may have been narrowed.
    bare_inputs: tuple[str, ...] = ()
    # The `?` extents that no spec has chosen, each as an input and an axis.
    open_extents: tuple[tuple[str, int], ...] = ()
    largest: int = 0  # the elements of its largest tensor
    # Where `source` has been saved on its own, if it has.
    saved_as: str = ""
