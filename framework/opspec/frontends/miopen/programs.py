"""The flags of MIOpen's test programs, such as test_conv2d, in MIOpenDriver's terms."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opspec.frontends.miopen.flags import BASES, FUSIONS, Base
from opspec.frontends.miopen.log import Command
from opspec_lowering.graph.errors import RuleError, counted, require, suggestion

_DTYPES = {"--float": "", "--half": "fp16", "--bfloat16": "bfp16", "--bf16": "bfp16"}
_DTYPES |= {"--int8": "int8"}
_DIRECTIONS = {"--disable-forward": 1, "--disable-backward-data": 2}
_DIRECTIONS |= {"--disable-backward-weights": 4}
# Of checking, timing and tuning, and of the data.
_IGNORED = (
    *("--all", "--limit", "--dataset", "--verbose", "-v", "--tolerance", "-t", "--time"),
    *("--batch-factor", "-n", "--disable-validation", "--repeat", "--rethrow", "--dry-run"),
    *("--verification-cache", "-c", "--disable-verification-cache", "--config-iter-start", "-i"),
    *("--search", "--generate-float", "--enable-fdb", "--preallocate", "--deterministic"),
    *("--int8_vectorize", "--conv_dim_type"),
)
_GEOMETRY = "--pads_strides_dilations"
_SIZES: tuple[str, ...] = ("--batch_size", "--input_channels", "--output_channels")
_SIZES += ("--spatial_dim_elements", "--filter_dims")
# By the word `immed` in the program's name, and by its spatial axes.
_DEFAULT_SIZES = {
    (False, 2): ("1", "32", "64", "28 28", "3 3"),
    (False, 3): ("8", "32", "32", "16 16 16", "3 3 3"),
    (True, 2): ("16", "32", "32", "56 56", "3 3"),
    (True, 3): ("8", "2", "16", "16 16 16", "5 5 5"),
}
# Those that the driver has too, under these names.
_OF_CONV = {"--pmode": "pad_mode"} | {
    f"--{name}": name
    for name in ("in_layout", "fil_layout", "out_layout", "tensor_vect", "vector_length")
}
_OF_FUSION = {"--pmode": "pad_mode", "--batch-norm-mode": "bnMode"}
_OF_FUSION |= {f"--{name}": name for name in ("alpha", "beta", "gamma")}
_CONV_FLAGS = (
    *(*_OF_CONV, *_DIRECTIONS, *_SIZES, "--input", "--weights", _GEOMETRY),
    *("--cmode", "--group-count", "--trans_output_pads", "--output_type"),
)
_FUSION_FLAGS = (*_OF_FUSION, "--input", "--weights", _GEOMETRY)
_FUSION_FLAGS += ("--bmode", "--test_activ", "--amode")
# MIOpen's own tests pass `convfp16`, which changes no dtype.
_MODES = dict.fromkeys(("conv", "convolution", "convfp16"), "conv")
_MODES |= dict.fromkeys(("trans", "transpose"), "trans")
_ACTIVATIONS: tuple[str, ...] = ("passthru", "logistic", "tanh", "relu", "softrelu", "abs", "power")
_ACTIVATIONS += ("clippedrelu", "leakyrelu", "elu")


class Translation(NamedTuple):
    base: Base
    values: dict[str, tuple[str, str]]  # by the driver's long name: the flag as typed, and a text
    notes: list[str]


class _Line:
    """A test program's flags, each with all the words up to the next one."""

    def __init__(self, command: Command, own: Sequence[str]) -> None:
        self.given: dict[str, list[str]] = {}
        self.values: dict[str, tuple[str, str]] = {}
        self.notes: list[str] = []
        known, flag = (*own, *_DTYPES, *_IGNORED), ""
        for word in command.words:
            require("$" not in word, f"the value of {word[:40]} is not in the file")
            require(word != "--double", "MIOpen has no convolution in --double")
            if word.lower() in known:
                self.given.setdefault(flag := word.lower(), [])
            elif flag in ("", *_DTYPES, *_DIRECTIONS) or re.match(r"[-\u2013\u2014]\D", word):
                hint = "; a value goes after a space" if "=" in word else suggestion(word, known)
                raise RuleError(f"'{word[:40]}' is not a flag of {command.base}{hint}")
            else:
                self.given[flag].append(word)
        self.dtype = next((_DTYPES[flag] for flag in self.given if flag in _DTYPES), "")

    def read_word(self, flag: str, default: str) -> str:
        words = self.given.get(flag, [default])
        require(words, f"{flag} has no value; is the line cut short?")
        return words[-1].lower()

    def read_choice(self, flag: str, default: str, choices: Sequence[str]) -> str:
        word = self.read_word(flag, default)
        require(word in choices, f"{flag} must be one of {', '.join(choices)}, got '{word[:40]}'")
        return word

    def read_numbers(self, flag: str, count: int, default: str) -> list[int]:
        words = self.given.get(flag, default.split())
        require(
            len(words) == count and all(re.fullmatch(r"[0-9]{1,19}", word) for word in words),
            f"{flag} must be {counted(count, 'whole number')}, got '{' '.join(words)[:60]}'",
        )
        return list(map(int, words))

    def read_sizes(self, flag: str, default: str) -> list[int]:
        if flag not in self.given:
            self.require_single(flag)
            self.notes.append(f"{flag} is {default}, the default of ROCm 6.2.")
        return self.read_numbers(flag, len(default.split()), default)

    def require_single(self, flag: str) -> None:
        require(
            flag in self.given or "--all" not in self.given,
            f"with --all and no {flag} it runs many problems; "
            "import the line that it prints for each failure",
        )

    def put(self, flag: str, **texts: object) -> None:
        self.values |= {name: (flag, str(text)) for name, text in texts.items()}

    def put_per_axis(self, flag: str, stem: str, numbers: Sequence[int]) -> None:
        axes = "dhw"[-len(numbers) :]
        self.put(flag, **{f"{stem}_{axis}": n for axis, n in zip(axes, numbers, strict=True)})

    def copy(self, names: Mapping[str, str]) -> None:
        for flag in names.keys() & self.given:
            self.put(flag, **{names[flag]: self.read_word(flag, "")})


def translate_test_command(command: Command) -> Translation:
    """Raises RuleError."""
    name = command.base.lower()
    if fusion := re.fullmatch(r"test_(cba|cbna|na)_inference(_find2)?", name):
        line = _Line(command, _FUSION_FLAGS)
        require(line.dtype != "int8", f"{command.base} has no fusion in int8")
        _translate_fusion(line, fusion[1])
        return Translation(BASES[f"CBAInfer{line.dtype}"], line.values, line.notes)
    require(
        ("conv" in name and "bias" not in name) or _GEOMETRY in command.words,
        f"cannot import '{command.base[:40]}'; of the test programs, only those of convolutions "
        "and test_cba_inference, test_cbna_inference and test_na_inference are imported",
    )
    line = _Line(command, _CONV_FLAGS)
    _translate_convolution(line, name)
    return Translation(BASES[f"conv{line.dtype}"], line.values, line.notes)


def _translate_convolution(line: _Line, program: str) -> None:
    # A wrapper's name, such as test_conv_extra, does not tell the axes.
    axes = 3 if "3d" in program or ("2d" not in program and _has_depth(line)) else 2
    defaults = dict(zip(_SIZES, _DEFAULT_SIZES["immed" in program, axes], strict=True))

    def read(*flags: str) -> list[int]:
        return [n for flag in flags for n in line.read_sizes(flag, defaults[flag])]

    groups = max(*line.read_numbers("--group-count", 1, "1"), 1)
    if "--input" in line.given:
        x = line.read_numbers("--input", axes + 2, "")
    else:
        x = read("--batch_size", "--input_channels", "--spatial_dim_elements")
    if "--weights" in line.given:
        w = line.read_numbers("--weights", axes + 2, "")
        # Every other layout's extents are written in the plain order.
        w = [w[-1], *w[:-1]] if line.read_word("--fil_layout", "") == "chwn" else w
    else:
        w = [*read("--output_channels"), x[1] // groups, *read("--filter_dims")]
    mode = _MODES[line.read_choice("--cmode", "conv", list(_MODES))]
    _put_geometry(line, x, w, groups, mode == "trans")
    line.require_single("--pmode")
    line.copy(_OF_CONV)
    bits = sum(bit for flag, bit in _DIRECTIONS.items() if flag not in line.given)
    if line.dtype == "int8":
        line.read_choice("--output_type", "int32", ["int32"])
        bits &= 1
    require(bits, "it disables every direction that the program runs in this dtype")
    line.put("--cmode", mode=mode, forw=bits)


def _has_depth(line: _Line) -> bool:
    counts = {"--input": 5, "--weights": 5, "--spatial_dim_elements": 3, _GEOMETRY: 9}
    return any(len(line.given.get(flag, ())) == count for flag, count in counts.items())


def _put_input(line: _Line, x: Sequence[int]) -> None:
    line.put("each extent of the input", batchsize=x[0], in_channels=x[1], spatial_dim=len(x) - 2)
    line.put_per_axis("each extent of the input", "in", x[2:])


def _put_geometry(
    line: _Line, x: Sequence[int], w: Sequence[int], groups: int, is_transposed: bool
) -> None:
    channels, filters = (w[0], w[1] * groups) if is_transposed else (w[1] * groups, w[0])
    require(
        channels == x[1],
        f"the input has {x[1]} channels, but the weights are for {channels} "
        f"in {counted(groups, 'group')}",
    )
    _put_input(line, x)
    line.put("--group-count", group_count=groups)
    line.put("each extent of the weights", out_channels=filters)
    line.put_per_axis("each extent of the weights", "fil", w[2:])
    axes = len(x) - 2
    line.require_single(_GEOMETRY)
    numbers = line.read_numbers(_GEOMETRY, 3 * axes, "0 " * axes + "1 1 " * axes)
    padding, stride, dilation = numbers[:axes], numbers[axes:-axes], numbers[-axes:]
    if is_transposed:
        if padding != (padding := [max(step - 1, 0) for step in stride]):
            line.notes.append("The program pads a transposed convolution by its stride less 1.")
        extra = line.read_numbers("--trans_output_pads", axes, "0 " * axes)
        line.put_per_axis("--trans_output_pads", "trans_output_pad", extra)
    line.put_per_axis("a padding", "pad", padding)
    line.put_per_axis("a stride", "conv_stride", stride)
    line.put_per_axis("a dilation", "dilation", dilation)


def _translate_fusion(line: _Line, letters: str) -> None:
    x = line.read_sizes("--input", "16 32 8 8")
    if letters == "na":
        _put_input(line, x)
    else:
        _put_geometry(line, x, line.read_sizes("--weights", "64 32 5 5"), 1, False)
    has_bias, has_activation = (
        line.read_choice(flag, "1", ["0", "1"]) == "1" for flag in ("--bmode", "--test_activ")
    )
    has_conv = letters != "na"
    used = {"conv": has_conv, "bias": has_conv and has_bias, "bn": letters != "cba"}
    steps = tuple(step for step in used if used[step])
    # A number for two of the programs, and for the third a name such as miopenActivationRELU.
    word = line.read_word("--amode", "3").removeprefix("miopenactivation")
    modes = {text: n for n, name in enumerate(_ACTIVATIONS) for text in (name, str(n))}
    require(word in modes, f"--amode must be 0 to 9 or an activation's name, got '{word[:40]}'")
    # Where the driver has no such fusion without an activation, it gets one that does nothing.
    steps += ("act",) if has_activation or steps not in FUSIONS else ()
    line.put("--amode", fusion_mode=FUSIONS.index(steps), activMode=modes[word] * has_activation)
    line.put("", bnMode=1, alpha=0.5, beta=0.5, gamma=0.5)
    line.copy(_OF_FUSION)
