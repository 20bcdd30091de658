"""Finds the commands of IREE's tools that a bug report quotes in its comments."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from opspec.errors import SpecError
from opspec.mlir.reading import LOG_STAMP
from opspec_lowering.graph import Location
from opspec_lowering.graph.errors import suggestion

_RUNNERS = ("iree-run-module", "iree-run-mlir", "iree-benchmark-module")
_COMPILERS = ("iree-compile", "iree-run-mlir")
_THRESHOLDS = (f"expected_{name}_threshold" for name in ("f16", "bf16", "f32", "f64"))
_COMPARING = ("equality_mode", "expected_rtol", *_THRESHOLDS)
_READ = (
    "input",
    "expected_output",
    "function",
    "flagfile",
    "parameters",
    "parameter_mode",
    *_COMPARING,
)
_OLD_NAMES = {"function_input": "input", "entry_function": "function"}
_LIKE_READ = re.compile(r"(input|expect|function|param|flagfile|equality)")
_GIVES_DATA = re.compile(r"--((function_)?inputs?|expected[-_]outputs?|flagfile|parameters)(=|$)")
_EXPECTS = re.compile(r"--expected[-_]outputs?=\S")
_COMMENT = re.compile(rf"//+[ \t]*(?:RUN:|{LOG_STAMP})?([^\n]*)")
_START = re.compile(rf"(?<![\w-])(iree-[a-z-]+(?![\w-])|--(function_)?input=|{_EXPECTS.pattern})")
_TOOL = re.compile(r"(?:^|[/(])(iree-[a-z-]+)$")
_RESPELLINGS = (
    (re.compile(r"\s[\^`]\s*$"), r" \\"),  # how cmd and PowerShell continue a line
    (re.compile(r"[\\/]?\b(iree-[a-z-]+)\.exe\b"), r"/\1"),
    (re.compile(r"[\"'][^\"'=]*/(iree-[a-z-]+)[\"']"), r"\1"),  # a path in quotes
    (re.compile(r"(?<!\S)[\u2013\u2014]-?(?=[\w-]+=)"), "--"),  # as word processors have it
    (re.compile(rf"(?<!\S)-(?=({'|'.join((*_READ, *_OLD_NAMES))})=)"), "--"),
)
_QUOTED = re.compile(r""""([^"]*)"|'([^']*)'|\\(.)""")
_WORD = re.compile(r"""\|\|?|&&|;|(?:"[^"]*"|'[^']*'|\\.|[^\s|;])+""")
_PUNCTUATION = str.maketrans("\u201c\u201d\u2018\u2019`", "\"\"'' ")  # as web pages have it
_FLAG_FILE_DEPTH = 8
_DEVICE_FLAG = re.compile(
    r"--?iree-hal-(?:target-device|(?:local-)?target-(?:device-)?backends)=(.*)"
)
_KINDS = {"local": "cpu", "llvm-cpu": "cpu", "vulkan-spirv": "vulkan", "hip": "rocm"}


@dataclass(frozen=True)
class Command:
    tool: str  # empty if the comment has only the flags
    words: tuple[str, ...]
    location: Location
    span: tuple[int, int]  # of its comments in the file

    @property
    def gives_data(self) -> bool:
        """What only a runner takes counts after any name, so that it is never lost."""
        if self.tool in ("", *_RUNNERS) and any(map(_GIVES_DATA.match, self.words)):
            return True
        has_input = "iree-" in self.tool and any(w.startswith("--input=") for w in self.words)
        return has_input or any(map(_EXPECTS.search, (self.tool, *self.words)))

    @property
    def compiler_flags(self) -> list[str]:
        words = (word.removeprefix("--Xcompiler,") for word in self.words)
        flags = [word for word in words if re.match(r"--?(iree-|O\d$)", word)]
        return flags if self.tool in _COMPILERS else []


@dataclass(frozen=True)
class RunFlags:
    """What a command that runs a function asks for, with its flag files read."""

    flags: tuple[tuple[str, str], ...]
    location: Location
    folder: Path  # the MLIR file's

    def get_all(self, name: str) -> list[str]:
        return [value for each, value in self.flags if each == name]

    def get(self, name: str, default: str = "") -> str:
        return [default, *self.get_all(name)][-1]

    def find_file(self, name: str) -> Path:
        """Beside the MLIR file, or else where the tool would look."""
        try:
            return next(filter(Path.is_file, (self.folder / name, Path(name).expanduser())))
        except (StopIteration, OSError, RuntimeError):
            raise self.error(f"there is no file {name}") from None

    def error(self, why: str) -> SpecError:
        return SpecError(self.location, f"the command in this comment cannot be followed: {why}")


def find_commands(text: str, file: str) -> Iterator[Command]:
    line, counted = 1, 0
    for start, end, joined in _join_comments(text):
        line, counted = line + text.count("\n", counted, start), start
        commands: list[list[str]] = [[]]
        for word in _WORD.findall(joined):
            if word in ("|", "||", "&&", ";"):
                commands.append([])
            else:
                commands[-1].append(_QUOTED.sub(lambda found: "".join(found.groups("")), word))
        for words in commands:
            if words and words[0] != "not":  # with which lit says that a command must fail
                yield Command(*_split_tool(words), Location(file, line), (start, end))


def _split_tool(words: Sequence[str]) -> tuple[str, tuple[str, ...]]:
    """Its name and its arguments. It may come after a variable, or a launcher such as `time`."""
    if words[-1].count(")") > words[-1].count("("):  # the end of a subshell
        words = [*words[:-1], words[-1].removesuffix(")")]
    for place, word in enumerate(words):
        if (found := _TOOL.search(word)) and found[1] in (*_RUNNERS, *_COMPILERS):
            return found[1], tuple(words[place + 1 :])
    return ("", tuple(words)) if words[0].startswith("--") else (words[0], tuple(words[1:]))


def _respell(line: str) -> str:
    """As a POSIX shell would take it."""
    for pattern, plain in _RESPELLINGS:
        line = pattern.sub(plain, line)
    return line.translate(_PUNCTUATION).strip()


def _join_comments(text: str) -> Iterator[tuple[int, int, str]]:
    """From a tool's name or a first flag with data, over the lines that continue it."""
    lines, start, end, is_quoted = list[str](), 0, 0, False
    for comment in _COMMENT.finditer(text):
        own = _respell(comment[1])
        is_next = lines and not text[end + 1 : comment.start()].strip(" \t")
        if not (is_next and (is_quoted or lines[-1][-1:] in "\\|" or re.match(r"--\w|\|", own))):
            if lines:
                yield start, end, " ".join(line.removesuffix("\\") for line in lines)
            found = _START.search(own)
            lines, start, is_quoted = [], comment.start(), False
            own = own[found.start() :] if found else ""
        if own or lines:  # an empty comment may come after a `\`
            lines += filter(None, [own])
            end, is_quoted = comment.end(), is_quoted ^ (own.count('"') % 2 == 1)
    if lines:
        yield start, end, " ".join(line.removesuffix("\\") for line in lines)


def remove_run_commands(text: str) -> str:
    """For a copy that is saved away from the files that they name. Lines stay where they were."""
    spans = dict.fromkeys(each.span for each in find_commands(text, "") if each.gives_data)
    for start, end in reversed(spans):
        text = text[:start] + "\n" * text.count("\n", start, end) + text[end:]
    return text


def describe_unused_flags(command: Command, targets: Sequence[tuple[str, Sequence[str]]]) -> str:
    """Nothing if one of the targets, each a kind with its flags, compiles as the command does."""
    devices = (found[1] for found in map(_DEVICE_FLAG.match, command.compiler_flags) if found)
    kinds = sorted((_KINDS.get(name, name) for name in devices), key=lambda kind: kind == "cpu")[:1]
    flags = [flag for flag in command.compiler_flags if not _DEVICE_FLAG.match(flag)]
    if not (kinds or flags) or any(kinds in ([], [k]) and {*flags} <= {*own} for k, own in targets):
        return ""
    options = [*(f"--target={kind}" for kind in kinds), *(f"--flag={flag}" for flag in flags)]
    again = shlex.join(["opspec", "run", command.location.file, *options])
    place = f"{command.location.file}:{command.location.line}"
    return f"{place}: the flags in this comment are not in force; to use them: {again}"


def read_run_flags(command: Command, folder: Path) -> RunFlags:
    context = RunFlags((), command.location, folder)
    if any(_EXPECTS.search(word, 1) for word in (command.tool, *command.words)):
        raise context.error("its --expected_output is inside another word; write it as for a shell")
    for before, word in zip(command.words, command.words[1:], strict=False):
        if _GIVES_DATA.match(before) and "=" in before and re.match(r"[\[,]*-?\.?\d(?!>)", word):
            raise context.error(f"{before[:60]} {word[:20]} has spaces, so it needs quotes")
    return RunFlags(tuple(_parse_flags(command.words, context, 0)), command.location, folder)


def _parse_flags(words: Sequence[str], context: RunFlags, depth: int) -> Iterator[tuple[str, str]]:
    for word in (each for each in words if each.startswith("--")):
        name, equals, value = (part.strip() for part in word[2:].partition("="))
        name, value = _OLD_NAMES.get(name, name), value.strip("\"'")
        if name not in _READ:
            if _LIKE_READ.match(name):
                raise context.error(f"the tool has no flag --{name}{suggestion(name, _READ)}")
        elif not (equals and value):
            raise context.error(f"--{name} needs its value after a `=`")
        elif name != "flagfile":
            yield name, value
        elif depth == _FLAG_FILE_DEPTH:
            raise context.error(f"the flag file {value} names itself")
        else:
            yield from _parse_flags(_read_flag_file(value, context), context, depth + 1)


def _read_flag_file(name: str, context: RunFlags) -> list[str]:
    try:
        lines = map(str.strip, context.find_file(name).read_text("utf-8-sig").splitlines())
    except (OSError, ValueError) as error:
        raise context.error(f"cannot read {name}: {error}") from None
    flags = [line for line in lines if line and not line.startswith(("#", "//"))]
    if stray := [line for line in flags if not line.startswith("--")]:
        raise context.error(f"{name} has a line that is no flag: {stray[0][:60]}")
    return flags
