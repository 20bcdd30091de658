"""What was found out about a test, as fields. Only `text.py` turns these into words.

Findings are plain data: they cross between processes, and stand as they are in the results file.
"""

import dataclasses
from dataclasses import dataclass
from typing import ClassVar, Literal

LARGEST_FIGURE = 1e99  # stands for infinity, which JSON lacks
# What all the wrong elements of an output have in common.
Pattern = Literal["", "nan", "nan_as_before", "unwritten", "zero", "false", "scaled"]


@dataclass(frozen=True, kw_only=True)
class _Finding:
    location: str = ""  # as FILE:LINE:COLUMN
    # A fault says what went wrong, a context under which conditions, and a note what to try.
    role: ClassVar[Literal["fault", "context", "note"]] = "fault"


@dataclass(frozen=True)
class Diagnostic(_Finding):
    """What a compiler, a runtime, a kernel or the reader of a spec said."""

    text: str
    subject: str = ""  # the node that it is about, such as "matmul 'y'"
    kind: Literal["diagnostic"] = "diagnostic"


@dataclass(frozen=True)
class Died(_Finding):
    """A process ended before it had answered."""

    who: str
    code: int  # its exit status, or the negative of the signal's number
    log: str = ""
    kind: Literal["died"] = "died"


@dataclass(frozen=True)
class TimedOut(_Finding):
    """A process was stopped by `--timeout`."""

    who: str
    seconds: float
    kind: Literal["timed_out"] = "timed_out"


@dataclass(frozen=True)
class Element:
    """One element of a wrong output. Its numbers are text, since JSON has no NaN and no i64."""

    index: tuple[int, ...]
    got: str
    expected: str
    allowed: str


@dataclass(frozen=True)
class WrongValues(_Finding):
    """An output's elements are outside their tolerance."""

    output: str
    size: int
    count: int  # of wrong elements
    not_finite: int  # those of them that are NaN or infinite, or should be
    # The others' worst error, over the expected value or the output's median size if that is more.
    error: float
    type: str = ""
    source: str = ""  # of the expected values, if that is not the reference
    scope: str = ""  # the part of a model that computes it, such as layers.3.mlp
    # `rms` is a spec's own rule. `together` is for errors that are too large only as a whole,
    # and `gain` for those that are in proportion to the values.
    rule: Literal["each", "rms", "together", "gain"] = "each"
    measured: float = 0.0  # by those rules
    limit: float = 0.0
    region: str = ""  # where the wrong elements are, if that is not everywhere
    pattern: Pattern = ""
    factor: float = 1.0  # by which they are `scaled`
    worst: tuple[Element, ...] = ()
    kind: Literal["wrong_values"] = "wrong_values"


@dataclass(frozen=True)
class Unchecked(_Finding):
    """Too much of an output could hold nearly anything."""

    output: str
    size: int
    count: int
    why: str
    advice: str = ""
    kind: Literal["unchecked"] = "unchecked"


@dataclass(frozen=True)
class ChangedInput(_Finding):
    """The call wrote to an input that is not tied to an output."""

    input: str
    size: int
    count: int
    kind: Literal["changed_input"] = "changed_input"


@dataclass(frozen=True)
class WroteOutside(_Finding):
    """The call wrote this many elements before a tensor, in the gaps of its strides, and after."""

    tensor: str
    before: int
    between: int
    after: int
    kind: Literal["wrote_outside"] = "wrote_outside"


@dataclass(frozen=True)
class NotInPlace(_Finding):
    """An output is not in the buffer of the input that `in_place` ties it to."""

    output: str
    input: str
    size: int
    count: int
    kind: Literal["not_in_place"] = "not_in_place"


@dataclass(frozen=True)
class UnequalBits(_Finding):
    """Under `--twice`, two calls on the same inputs gave other bits."""

    output: str
    size: int
    count: int
    kind: Literal["unequal_bits"] = "unequal_bits"


@dataclass(frozen=True)
class TooLarge(_Finding):
    """The case is estimated to need more bytes than `--max-memory`."""

    needed: int
    limit: int
    kind: Literal["too_large"] = "too_large"


@dataclass(frozen=True)
class NoDevice(_Finding):
    """The case compiled, and there is nothing to run it on."""

    why: str
    is_required: bool
    kind: Literal["no_device"] = "no_device"


@dataclass(frozen=True)
class StaleEntry(_Finding):
    """A known failure covers the case, which did not fail."""

    status: str
    reason: str
    kind: Literal["stale_entry"] = "stale_entry"


@dataclass(frozen=True)
class FurtherData(_Finding):
    """The findings after it are of a data set that is not the spec's own."""

    data_set: str
    about: str = ""
    kind: Literal["further_data"] = "further_data"
    role = "context"


@dataclass(frozen=True)
class SecondCall(_Finding):
    """The findings after it are of a second call, after a first that was right."""

    kind: Literal["second_call"] = "second_call"
    role = "context"


@dataclass(frozen=True)
class InLayers(_Finding):
    """The findings after it are of the run in which the values between layers are outputs too."""

    kind: Literal["in_layers"] = "in_layers"
    role = "context"


@dataclass(frozen=True)
class WrongLayer(_Finding):
    """The first layer that is wrong for the device's own inputs to it."""

    name: str
    ops: tuple[str, ...]
    number: int  # from 1
    count: int  # of all layers
    used: float
    others: tuple[str, ...]  # the later layers that are wrong too
    kind: Literal["wrong_layer"] = "wrong_layer"
    role = "note"


@dataclass(frozen=True)
class NoWrongLayer(_Finding):
    """The graph as written is wrong, though each of its layers is right."""

    count: int
    kind: Literal["no_wrong_layer"] = "no_wrong_layer"
    role = "note"


@dataclass(frozen=True)
class JudgedByLayers(_Finding):
    """No layer is wrong."""

    count: int
    is_conclusive: bool  # whether the whole graph's verdict is, without its layers
    kind: Literal["judged_by_layers"] = "judged_by_layers"
    role = "note"


@dataclass(frozen=True)
class UncheckedLayer(_Finding):
    """The first layer that is inconclusive."""

    name: str
    ops: tuple[str, ...]
    why: str
    kind: Literal["unchecked_layer"] = "unchecked_layer"
    role = "note"


@dataclass(frozen=True)
class Strays(_Finding):
    """As written, an output is not about as near the reference as it is when run in layers."""

    output: str
    written: float  # the RMS of its errors, over that of its values
    layered: float
    kind: Literal["strays"] = "strays"
    role = "note"


@dataclass(frozen=True)
class LayersLeftOut(_Finding):
    """Layers were called for, and could not be judged."""

    why: str
    kind: Literal["layers_left_out"] = "layers_left_out"
    role = "note"


@dataclass(frozen=True)
class PassedAlone(_Finding):
    """It was wrong in its batch, and right alone."""

    kind: Literal["passed_alone"] = "passed_alone"
    role = "context"


@dataclass(frozen=True)
class EagerIsWrong(_Finding):
    """In `opspec.check`: the reference's own eager result fails too, under every liberty."""

    framework: str = "PyTorch"
    kind: Literal["eager_is_wrong"] = "eager_is_wrong"
    role = "context"


@dataclass(frozen=True)
class Inherited(_Finding):
    """In `opspec.check`: the kernel has a liberty because the reference's eager result needs it."""

    liberty: str
    meaning: str  # what a kernel may then do
    ops: tuple[str, ...]  # in which it holds
    kind: Literal["inherited"] = "inherited"
    role = "note"


@dataclass(frozen=True)
class WouldPass(_Finding):
    """Under these liberties the result would be right."""

    liberties: dict[str, str]  # each with what a kernel may then do
    is_argument: bool = False  # whether they are given to a Python function, not to a command
    kind: Literal["would_pass"] = "would_pass"
    role = "note"


@dataclass(frozen=True)
class Overwrote(_Finding):
    """The call changed these inputs, as the liberty `overwrite` lets it."""

    inputs: tuple[str, ...]
    kind: Literal["overwrote"] = "overwrote"
    role = "note"


@dataclass(frozen=True)
class FrontEndNotJudged(_Finding):
    """The reference is what an MLIR file means after IREE's own input conversion."""

    why: str  # what kept opspec from reading the file as it stands
    kind: Literal["front_end_not_judged"] = "front_end_not_judged"
    role = "note"


@dataclass(frozen=True)
class AlsoFails(_Finding):
    """The further data sets with which the case fails too."""

    data_sets: tuple[str, ...]
    kind: Literal["also_fails"] = "also_fails"
    role = "note"


@dataclass(frozen=True)
class OtherFailureKnown(_Finding):
    """A known failure covers the case, but not this way of failing."""

    differences: tuple[str, ...] = ()  # from its pin
    kind: Literal["other_failure_known"] = "other_failure_known"
    role = "note"


@dataclass(frozen=True)
class Remark(_Finding):
    """What a back end knows that could explain the failure."""

    text: str
    kind: Literal["remark"] = "remark"
    role = "note"


Fault = (
    Diagnostic
    | Died
    | TimedOut
    | WrongValues
    | Unchecked
    | ChangedInput
    | WroteOutside
    | NotInPlace
    | UnequalBits
    | TooLarge
    | NoDevice
    | StaleEntry
)
OfLayers = (
    InLayers | WrongLayer | NoWrongLayer | JudgedByLayers | UncheckedLayer | Strays | LayersLeftOut
)
Aside = (
    FurtherData
    | SecondCall
    | PassedAlone
    | EagerIsWrong
    | Inherited
    | WouldPass
    | Overwrote
    | FrontEndNotJudged
    | AlsoFails
    | OtherFailureKnown
    | Remark
)
Finding = Fault | Aside | OfLayers


def drop_location(finding: Finding) -> Finding:
    return dataclasses.replace(finding, location="")
