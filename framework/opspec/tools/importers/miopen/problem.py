"""What a command asks the driver to compute, whatever way it was spelt."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from opspec.errors import OpspecError
from opspec.tools.importers.miopen.flags import BASES, Base
from opspec.tools.importers.miopen.log import Command
from opspec_lowering.graph.errors import suggestion

Choice = TypeVar("Choice")
Ints = tuple[int, ...]

_DIRECTIONS = {1: "fwd", 2: "bwd", 4: "wrw"}
_FUSIONS = (
    ("conv", "bias", "bn", "act"),
    ("conv", "bn", "act"),
    ("bn", "act"),
    ("conv", "bn"),
    ("conv", "bias", "act"),
    ("conv", "act"),
    ("conv", "bias"),
)
# In the order of MIOpen's ids, each with the parameters that it reads.
_ACTIVATIONS = {
    **{"passthrough": "", "logistic": "", "tanh": "alpha beta", "relu": "", "soft_relu": ""},
    **{"abs": "", "power": "alpha beta gamma", "clipped_relu": "alpha", "leaky_relu": "alpha"},
    **{"elu": "alpha", "clamp": "alpha beta"},
}
_CASTS = {"-1": "", "fp32": "f32", "fp16": "f16", "bf16": "bf16"}
_CASTS |= {"fp8": BASES["convfp8"].dtype, "bf8": BASES["convbfp8"].dtype}
_LAYOUTS = {2: ("NCHW", "NHWC", "CHWN"), 3: ("NCDHW", "NDHWC")}
_LARGEST = 2**31 - 1  # the driver reads C ints


class BadCommand(OpspecError):
    """Why a command has no spec."""


@dataclass(frozen=True)
class Problem:
    dtype: str
    batch: int
    channels: int
    filters: int
    groups: int
    image: Ints
    window: Ints
    padding: Ints
    stride: Ints
    dilation: Ints
    layouts: tuple[str, ...]  # of x, w and y
    output_padding: Ints = ()  # only a transposed convolution has it
    directions: tuple[str, ...] = ("fwd",)
    casts: tuple[str, ...] = ("", "", "")  # of x, w and dy
    has_conv: bool = True
    has_bias: bool = False
    norm: str = ""  # per "element" or per "channel"
    activation: str = ""
    parameters: tuple[tuple[str, float], ...] = ()  # the activation's
    notes: tuple[str, ...] = dataclasses.field(default=(), compare=False)

    @property
    def is_transposed(self) -> bool:
        return bool(self.output_padding)

    @property
    def out(self) -> Ints:
        spans = [(k - 1) * d + 1 for k, d in zip(self.window, self.dilation, strict=True)]
        axes = zip(self.image, spans, self.padding, self.stride, strict=True)
        if not self.is_transposed:
            return tuple((n + 2 * p - span) // s + 1 for n, span, p, s in axes)
        sizes = (s * (n - 1) + span - 2 * p for n, span, p, s in axes)
        return tuple(map(sum, zip(sizes, self.output_padding, strict=True)))

    @property
    def shapes(self) -> tuple[Ints, Ints, Ints]:
        """Of x, w and y, in N, C, spatial order."""
        outer, inner = (self.filters, self.channels)[:: -1 if self.is_transposed else 1]
        return (
            (self.batch, self.channels, *self.image),
            (outer, inner // self.groups, *self.window),
            (self.batch, self.filters, *self.out),
        )

    @property
    def macs(self) -> int:
        """Multiply-adds, in all of its directions."""
        places = self.batch * math.prod(self.image if self.is_transposed else self.out)
        each = math.prod(self.shapes[1]) if self.has_conv else self.channels
        return places * each * len(self.directions)


class _Values:
    def __init__(self, base: Base, command: Command) -> None:
        self._texts = {name: default for name, (_, default) in base.flags.items()}
        self._typed = {name: f"--{name}" for name in base.flags}
        spellings, words = base.spellings(), iter(command.words)
        for flag in words:
            if flag not in spellings:
                hint = suggestion(flag, spellings) if len(flag) > 3 else ""
                hint = "; a value goes after a space" if "=" in flag else hint
                raise BadCommand(f"'{flag[:40]}' is not a flag of {command.base}{hint}")
            if not (value := next(words, "")):
                raise BadCommand(f"{flag} has no value; is the line cut short?")
            self._texts[spellings[flag]], self._typed[spellings[flag]] = value, flag

    def text(self, name: str) -> str:
        return self._texts.get(name, "")

    def refusal(self, name: str, rule: str) -> BadCommand:
        return BadCommand(f"{self._typed[name]} must be {rule}, got '{self.text(name)[:40]}'")

    def whole(self, name: str, low: int = 1, high: int = _LARGEST) -> int:
        text = self.text(name)
        if not (text.isdecimal() and len(text) < 20 and low <= int(text) <= high):
            raise self.refusal(name, f"a whole number from {low} to {high:,}")
        return int(text)

    def number(self, name: str) -> float:
        try:
            value = float(self.text(name))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.refusal(name, "a finite number")
        return value

    def choice(self, name: str, choices: Mapping[str, Choice]) -> Choice:
        found = {word.lower(): each for word, each in choices.items()}
        if self.text(name).lower() not in found:
            raise self.refusal(name, f"one of {', '.join(filter(None, choices))}")
        return found[self.text(name).lower()]

    def per_axis(self, stem: str, low: int = 1) -> Ints:
        axes = "dhw"[-self.whole("spatial_dim", 2, 3) :]
        return tuple(self.whole(f"{stem}_{axis}", low) for axis in axes)


def problem_of(command: Command) -> Problem:
    """Raises BadCommand."""
    base = {name.lower(): each for name, each in BASES.items()}.get(command.base.lower())
    if base is None:
        hint = suggestion(command.base, BASES) or "; only conv, CBAInfer and CAInfer are imported"
        raise BadCommand(f"cannot import '{command.base[:40]}'{hint}")
    values = _Values(base, command)
    layouts = _LAYOUTS[values.whole("spatial_dim", 2, 3)]
    named = {"": layouts[0]} | {each: each for each in layouts}
    problem = Problem(
        base.dtype,
        batch=values.whole("batchsize"),
        channels=values.whole("in_channels"),
        filters=values.whole("out_channels"),
        groups=values.whole("group_count"),
        image=values.per_axis("in"),
        window=values.per_axis("fil"),
        padding=values.per_axis("pad", 0),
        stride=values.per_axis("conv_stride"),
        dilation=values.per_axis("dilation"),
        layouts=tuple(values.choice(f"{each}_layout", named) for each in ("in", "fil", "out")),
    )
    problem = _fused(problem, values) if base.is_fused else _plain(problem, values, command)
    if problem.channels % problem.groups or problem.filters % problem.groups:
        raise BadCommand(
            f"{problem.groups} groups must divide the {problem.channels} input "
            f"and {problem.filters} output channels"
        )
    if min(problem.out) < 1:
        raise BadCommand(
            f"the output would be empty: a {crossed(problem.image)} image, a "
            f"{crossed(problem.window)} filter and padding {crossed(problem.padding)} "
            f"give {crossed([max(n, 0) for n in problem.out])}"
        )
    return problem


def crossed(numbers: Sequence[int]) -> str:
    return "x".join(map(str, numbers))


def _plain(problem: Problem, values: _Values, command: Command) -> Problem:
    bits = values.whole("forw", 0, 7) or (1 if problem.dtype == "i8" else 7)
    if problem.dtype == "i8" and bits != 1:
        raise values.refusal("forw", "0 or 1, since convint8 is forward only")
    casts = [values.choice(f"{each}_cast_type", _CASTS) for each in ("in", "wei", "out")]
    read = (bits & 5, bits & 3, bits & 6)  # the directions that read x, w and dy
    files = filter(None, map(values.text, ("in_data", "weights", "in_bias", "dout_data")))
    problem = dataclasses.replace(
        problem,
        directions=tuple(name for bit, name in _DIRECTIONS.items() if bits & bit),
        casts=tuple(
            c if r and c != problem.dtype else "" for c, r in zip(casts, read, strict=True)
        ),
        has_bias=bool(values.whole("bias", 0)),
        layouts=_blocked(problem, values),
        notes=tuple(f"The data is generated, not read from {file}." for file in files),
    )
    if values.choice("mode", {"conv": False, "trans": True}):
        return _transposed(problem, values, command)
    return _padded(problem, values, max(problem.dilation) == 1 or max(problem.window) == 1)


def _transposed(problem: Problem, values: _Values, command: Command) -> Problem:
    extra = values.per_axis("trans_output_pad", 0)
    if any(pad >= step for pad, step in zip(extra, problem.stride, strict=True)):
        raise BadCommand(
            f"output padding {crossed(extra)} must be below the stride {crossed(problem.stride)}"
        )
    if command.is_logged and problem.groups > 1:
        note = "MIOpen logs the -k of a grouped transposed convolution for one group."
        filters, notes = problem.filters * problem.groups, (*problem.notes, note)
        problem = dataclasses.replace(problem, filters=filters, notes=notes)
    return dataclasses.replace(problem, output_padding=extra)


def _padded(problem: Problem, values: _Values, applies: bool) -> Problem:
    """The driver's `same` is half of the usual total on each side, rounded down."""
    axes = zip(problem.image, problem.window, problem.stride, strict=True)
    same = tuple(max(k - (n % s or s), 0) // 2 for n, k, s in axes)
    modes = {"default": problem.padding, "same": same, "valid": (0,) * len(same)}
    padding = values.choice("pad_mode", modes)
    return dataclasses.replace(problem, padding=padding) if applies else problem


def _blocked(problem: Problem, values: _Values) -> tuple[str, ...]:
    if not values.whole("tensor_vect", 0, 1):
        values.choice("vector_length", {"1": 1})
        return problem.layouts
    block = values.choice("vector_length", {"4": 4, "8": 8})
    if not set(problem.layouts) <= {"NCHW", "CHWN"}:
        raise BadCommand(f"channel blocks need NCHW or CHWN, got {', '.join(problem.layouts)}")
    if problem.channels % block or problem.filters % block:
        raise BadCommand(
            f"blocks of {block} must divide the {problem.channels} input "
            f"and {problem.filters} output channels"
        )
    return tuple(f"{layout}{block}c" for layout in problem.layouts)


def _fused(problem: Problem, values: _Values) -> Problem:
    steps = _FUSIONS[values.whole("fusion_mode", 0, len(_FUSIONS) - 1)]
    problem = dataclasses.replace(_padded(problem, values, True), has_bias="bias" in steps)
    if "bn" in steps:
        norm = values.choice("bnMode", {"0": "element", "1": "channel"})
        problem = dataclasses.replace(problem, norm=norm)
    if "act" in steps:
        mode = list(_ACTIVATIONS)[values.whole("activMode", 0, len(_ACTIVATIONS) - 1)]
        parameters = tuple((name, values.number(name)) for name in _ACTIVATIONS[mode].split())
        problem = dataclasses.replace(problem, activation=mode, parameters=parameters)
    if "conv" in steps:
        return problem
    ones = (1,) * len(problem.image)
    return dataclasses.replace(
        problem,
        has_conv=False,
        filters=problem.channels,
        groups=1,
        window=ones,
        padding=(0,) * len(ones),
        stride=ones,
        dilation=ones,
        layouts=problem.layouts[:1] * 3,
    )
