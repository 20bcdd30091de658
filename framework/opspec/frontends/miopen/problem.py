"""What a command asks the driver to compute, whatever way it was spelt."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from opspec.frontends.miopen.flags import BASES, FUSIONS
from opspec.frontends.miopen.log import Command
from opspec.frontends.miopen.programs import Translation, translate_test_command
from opspec_lowering.graph.errors import RuleError, suggestion
from opspec_lowering.ops.activations import ACTIVATIONS, list_activation_parameters

Choice = TypeVar("Choice")
Ints = tuple[int, ...]

_DIRECTIONS = {1: "fwd", 2: "bwd", 4: "wrw"}
_CASTS = {"-1": "", "fp32": "f32", "fp16": "f16", "bf16": "bf16"}
_CASTS |= {"fp8": BASES["convfp8"].dtype, "bf8": BASES["convbfp8"].dtype}
_LAYOUTS = {2: ("NCHW", "NHWC", "CHWN"), 3: ("NCDHW", "NDHWC")}
_LARGEST = 2**31 - 1  # the driver reads C ints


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

    def find_layout(self, position: int) -> str | None:
        """That of x, w or y, unless it is the plain N, C, spatial order."""
        layout = self.layouts[position]
        return None if layout == _LAYOUTS[len(self.image)][0] else layout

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


class _Flags:
    def __init__(self, line: Translation) -> None:
        defaults = {name: (f"--{name}", text) for name, (_, text) in line.base.flags.items()}
        self._typed = {name: flag for name, (flag, _) in (defaults | line.values).items()}
        self._texts = {name: text for name, (_, text) in (defaults | line.values).items()}

    def read_text(self, name: str) -> str:
        return self._texts.get(name, "")

    def make_error(self, name: str, rule: str) -> RuleError:
        return RuleError(f"{self._typed[name]} must be {rule}, got '{self.read_text(name)[:40]}'")

    def read_whole(self, name: str, low: int = 1, high: int = _LARGEST) -> int:
        text = self.read_text(name)
        if not (text.isdecimal() and len(text) < 20 and low <= int(text) <= high):
            raise self.make_error(name, f"a whole number from {low} to {high:,}")
        return int(text)

    def read_number(self, name: str) -> float:
        try:
            value = float(self.read_text(name))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.make_error(name, "a finite number")
        return value

    def read_choice(self, name: str, choices: Mapping[str, Choice]) -> Choice:
        found = {word.lower(): each for word, each in choices.items()}
        if self.read_text(name).lower() not in found:
            raise self.make_error(name, f"one of {', '.join(filter(None, choices))}")
        return found[self.read_text(name).lower()]

    def read_per_axis(self, stem: str, low: int = 1) -> Ints:
        axes = "dhw"[-self.read_whole("spatial_dim", 2, 3) :]
        return tuple(self.read_whole(f"{stem}_{axis}", low) for axis in axes)


def _read_driver_command(command: Command) -> Translation:
    base = {name.lower(): each for name, each in BASES.items()}.get(command.base.lower())
    if base is None:
        hint = suggestion(command.base, BASES) or "; only conv, CBAInfer and CAInfer are imported"
        raise RuleError(f"cannot import '{command.base[:40]}'{hint}")
    spellings, words, values = base.list_spellings(), iter(command.words), {}
    for flag in words:
        if flag not in spellings:
            hint = suggestion(flag, spellings) if len(flag) > 3 else ""
            hint = "; a value goes after a space" if "=" in flag else hint
            raise RuleError(f"'{flag[:40]}' is not a flag of {command.base}{hint}")
        if not (value := next(words, "")):
            raise RuleError(f"{flag} has no value; is the line cut short?")
        values[spellings[flag]] = flag, value
    return Translation(base, values, [])


def read_problem(command: Command) -> Problem:
    """Raises RuleError."""
    line = (translate_test_command if command.is_test else _read_driver_command)(command)
    base, flags = line.base, _Flags(line)
    layouts = _LAYOUTS[flags.read_whole("spatial_dim", 2, 3)]
    named = {"": layouts[0]} | {each: each for each in layouts}
    problem = Problem(
        base.dtype,
        batch=flags.read_whole("batchsize"),
        channels=flags.read_whole("in_channels"),
        filters=flags.read_whole("out_channels"),
        groups=flags.read_whole("group_count"),
        image=flags.read_per_axis("in"),
        window=flags.read_per_axis("fil"),
        padding=flags.read_per_axis("pad", 0),
        stride=flags.read_per_axis("conv_stride"),
        dilation=flags.read_per_axis("dilation"),
        layouts=tuple(flags.read_choice(f"{each}_layout", named) for each in ("in", "fil", "out")),
        notes=tuple(line.notes),
    )
    problem = (
        _read_fusion(problem, flags)
        if base.is_fused
        else _read_convolution(problem, flags, command)
    )
    if problem.channels % problem.groups or problem.filters % problem.groups:
        raise RuleError(
            f"{problem.groups} groups must divide the {problem.channels} input "
            f"and {problem.filters} output channels"
        )
    if min(problem.out) < 1:
        sizes = problem.image, problem.window, problem.padding, [max(n, 0) for n in problem.out]
        image, window, padding, out = map(format_extents, sizes)
        raise RuleError(
            f"the output would be empty: a {image} image, a {window} filter and padding "
            f"{padding} give {out}"
        )
    return problem


def format_extents(numbers: Sequence[int]) -> str:
    return "x".join(map(str, numbers))


def _read_convolution(problem: Problem, flags: _Flags, command: Command) -> Problem:
    bits = flags.read_whole("forw", 0, 7) or (1 if problem.dtype == "i8" else 7)
    if problem.dtype == "i8" and bits != 1:
        raise flags.make_error("forw", "0 or 1, since convint8 is forward only")
    casts = [flags.read_choice(f"{each}_cast_type", _CASTS) for each in ("in", "wei", "out")]
    read = (bits & 5, bits & 3, bits & 6)  # the directions that read x, w and dy
    files = filter(None, map(flags.read_text, ("in_data", "weights", "in_bias", "dout_data")))
    problem = dataclasses.replace(
        problem,
        directions=tuple(name for bit, name in _DIRECTIONS.items() if bits & bit),
        casts=tuple(
            c if r and c != problem.dtype else "" for c, r in zip(casts, read, strict=True)
        ),
        has_bias=bool(flags.read_whole("bias", 0)),
        layouts=_read_blocked_layouts(problem, flags),
        notes=(*problem.notes, *(f"The data is generated, not read from {at}." for at in files)),
    )
    if flags.read_choice("mode", {"conv": False, "trans": True}):
        return _read_transposition(problem, flags, command)
    return _apply_pad_mode(problem, flags, max(problem.dilation) == 1 or max(problem.window) == 1)


def _read_transposition(problem: Problem, flags: _Flags, command: Command) -> Problem:
    extra = flags.read_per_axis("trans_output_pad", 0)
    if any(pad >= step for pad, step in zip(extra, problem.stride, strict=True)):
        padding, stride = format_extents(extra), format_extents(problem.stride)
        raise RuleError(f"output padding {padding} must be below the stride {stride}")
    if command.is_logged and problem.groups > 1:
        note = "MIOpen logs the -k of a grouped transposed convolution for one group."
        filters, notes = problem.filters * problem.groups, (*problem.notes, note)
        problem = dataclasses.replace(problem, filters=filters, notes=notes)
    return dataclasses.replace(problem, output_padding=extra)


def _apply_pad_mode(problem: Problem, flags: _Flags, applies: bool) -> Problem:
    """The driver's `same` is half of the usual total on each side, rounded down."""
    axes = zip(problem.image, problem.window, problem.stride, strict=True)
    same = tuple(max(k - (n % s or s), 0) // 2 for n, k, s in axes)
    modes = {"default": problem.padding, "same": same, "valid": (0,) * len(same)}
    padding = flags.read_choice("pad_mode", modes)
    return dataclasses.replace(problem, padding=padding) if applies else problem


def _read_blocked_layouts(problem: Problem, flags: _Flags) -> tuple[str, ...]:
    if not flags.read_whole("tensor_vect", 0, 1):
        flags.read_choice("vector_length", {"1": 1})
        return problem.layouts
    block = flags.read_choice("vector_length", {"4": 4, "8": 8})
    if not set(problem.layouts) <= {"NCHW", "CHWN"}:
        raise RuleError(f"channel blocks need NCHW or CHWN, got {', '.join(problem.layouts)}")
    if problem.channels % block or problem.filters % block:
        raise RuleError(
            f"blocks of {block} must divide the {problem.channels} input "
            f"and {problem.filters} output channels"
        )
    return tuple(f"{layout}{block}c" for layout in problem.layouts)


def _read_fusion(problem: Problem, flags: _Flags) -> Problem:
    steps = FUSIONS[flags.read_whole("fusion_mode", 0, len(FUSIONS) - 1)]
    problem = dataclasses.replace(_apply_pad_mode(problem, flags, True), has_bias="bias" in steps)
    if "bn" in steps:
        norm = flags.read_choice("bnMode", {"0": "element", "1": "channel"})
        problem = dataclasses.replace(problem, norm=norm)
    if "act" in steps:
        mode = list(ACTIVATIONS)[flags.read_whole("activMode", 0, len(ACTIVATIONS) - 1)]
        parameters = tuple(
            (name, flags.read_number(name)) for name in list_activation_parameters(mode)
        )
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
