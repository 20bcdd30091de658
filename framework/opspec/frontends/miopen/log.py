"""Finds the commands of the driver and the test programs in a log, a script or a bug report."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import click

from opspec.frontends.miopen.flags import BASES

_BASE = "|".join(BASES)
_FLAG = r"""['"]?-(?:-\w[\w-]*|\\?[^\s\d-])['"]?(?:[\s=]|$)"""
_ENDING_SIGN = "[|<>;&#`]"
_END = rf"{_ENDING_SIGN}|\d>"
_PROGRAM = r"""MIOpenDriver(?:\.exe)?['"]?:?\s+"""
# An editor may have made the hyphens into dashes; such a command is refused, not passed over.
_SOME_FLAG = r"""\s+['"]?[-\u2013\u2014]\S"""
# For most fusion modes, newer releases log no base, or only its dtype.
_NO_BASE = r"(?:b?fp16|int8)?(?=\s*-J\s+\d)"
# After the program's name, any word with flags is a base; without that, it has to be one of ours.
# The first branch uses up a flag with its value, for the `conv` of `-m conv` starts nothing.
_START = re.compile(
    rf"""(?:^|\s){_FLAG}\s*conv\b|--cmode['"]?\s+\S+"""
    rf"|{_PROGRAM}(?P<ending>{_NO_BASE})"
    rf"""|{_PROGRAM}(?P<named>(?:{_BASE})(?=\s*(?:$|['"]$|{_END}))|\w+(?={_SOME_FLAG}))"""
    rf"""|(?:^|[\s`"',:])(?P<bare>{_BASE})(?={_SOME_FLAG})""",
    re.IGNORECASE,
)
_TEST = re.compile(r"""(?<![\w-])(test_\w+)(?:\.exe)?['">]?(?=[\s;]|$)""", re.IGNORECASE)
# Its name alone starts nothing, for make and CTest are given it too.
_TELLING_FLAG = re.compile(
    r"(?:--|[\u2013\u2014]-?)(?:input|weights|batch_size|pads_strides_dilations|cmode|half|float"
    r"|bfloat16|int8|all)\b",
    re.IGNORECASE,
)
_PATH = re.compile(r"(?:bin[/\\]|\./|TARGET_FILE:)$", re.IGNORECASE)
_NAMELESS = re.compile(r"--(?:pads_strides_dilations|weights)\s+\d+,?\s+\d", re.IGNORECASE)
_ASSIGNMENT = re.compile(r"""[$#]?\s*(?:export\s+)?(\w+)=("[^"]*"|'[^']*'|\S*)""")
_VARIABLE = re.compile(r"\$(?:\{(\w+)\}|(\w+))")
_LOGGED = re.compile(r"\[LogCmd\w*\]", re.IGNORECASE)


@dataclass(frozen=True)
class Command:
    line: int
    text: str  # the whole line
    base: str
    words: tuple[str, ...]
    is_logged: bool  # by the library, not typed by a person

    @property
    def is_test(self) -> bool:
        """Whether it runs a test program, whose name is then its base."""
        return self.base.lower().startswith("test_")


def find_commands(text: str) -> Iterator[Command]:
    for number, line in _expand_variables(_join_lines(click.unstyle(text))):
        yield from (Command(number, line, *each, False) for each in _find_tests(line))
        starts = [found for found in _START.finditer(line) if found.lastgroup]
        for found, end in zip(starts, [*(s.start() for s in starts[1:]), None], strict=False):
            written = _cut_at_end(line[found.end() : end].split())
            words = tuple(word.replace("\\", "").strip("'\"") for word in written)
            base = found["named"] or found["bare"] or f"CBAInfer{found['ending']}"
            is_logged = bool(_LOGGED.search(line))
            if base.lower().startswith("cbainfer"):
                words = _respell_fusion_flags(words, is_logged)
            yield Command(number, line, base, words, is_logged)


def _expand_variables(lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """Only those that a line of its own has set: a loop's variable has no one value."""
    known: dict[str, str] = {}
    for number, line in lines:
        if assigned := _ASSIGNMENT.fullmatch(line):
            known[assigned[1]] = assigned[2].strip("'\"")
            yield number, line
            continue
        for changed in re.finditer(r"\bfor\s+(\w+)|\b(\w+)\+?=", line):
            known.pop(changed[1] or changed[2], "")
        yield number, _VARIABLE.sub(lambda used: known.get(used[1] or used[2], used[0]), line)


def _find_tests(line: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    """The name and the words of each test program that the line runs."""
    names, is_found = list(_TEST.finditer(line)), False
    for name, end in zip(names, [*(each.start() for each in names[1:]), None], strict=False):
        rest = line[name.end() : end]
        has_path = _PATH.search(line, max(name.start() - 12, 0), name.start())
        if _TELLING_FLAG.search(rest) or (has_path and re.match(rf"{_SOME_FLAG}|\s+\$", rest)):
            is_found = True
            # CMake prints a command as a list.
            yield name[1], _split_words(rest.replace(";", " ") if rest[0] == ";" else rest)
    # MIOpen's wrappers for GoogleTest print some commands without a program.
    is_nameless = not is_found and _NAMELESS.search(line) and not _ASSIGNMENT.fullmatch(line)
    if is_nameless and (start := re.search(r"--\w|\$[\w{]", line)):
        yield "test_conv", _split_words(line[start.start() :])


def _split_words(text: str) -> tuple[str, ...]:
    """The programs print extents with commas, and CTest quotes each word."""
    command = re.split(rf"\s\d>|{_ENDING_SIGN}", text, maxsplit=1)[0]
    return tuple(re.sub(r"""['",\\]""", " ", command).rstrip(" .)").split())


def _respell_fusion_flags(words: tuple[str, ...], is_logged: bool) -> tuple[str, ...]:
    """The library logs a fusion of mode 2 with the letters of `bnorm`; this gives CBAInfer's."""
    pairs = [words[at : at + 2] for at in range(0, len(words), 2)]
    plain_variance = ("-I", "0")  # which only the library writes
    if words[:2] not in (("-F", "2"), ("-J", "2")) or not (is_logged or plain_variance in pairs):
        return words
    # Each is logged once, so a second -m is an activation that someone has added.
    meanings = {"-m": ("-M",), "-D": ("--spatial_dim", "3", "--in_d")}
    return tuple(
        word
        for pair in pairs
        if pair != plain_variance
        for word in (*meanings.pop(pair[0], pair[:1]), *pair[1:])
    )


def _join_lines(text: str) -> Iterator[tuple[int, str]]:
    """Whole lines. One that starts with a flag goes on from the one before, backslash or not."""
    start, parts, is_open = 0, list[str](), False
    for number, line in enumerate(map(str.strip, re.split("\r\n|[\r\n]", text)), 1):
        if not line:
            continue
        goes_on = re.sub(r"^>\s+", "", line)  # a shell's second prompt, or a quotation
        if parts and (is_open or re.match(_FLAG, goes_on)):
            line = goes_on
        else:
            yield start, " ".join(parts)
            start, parts = number, []
        is_open = line.endswith("\\")
        parts.append(line.removesuffix("\\").rstrip())
    yield start, " ".join(parts)


def _cut_at_end(words: list[str]) -> list[str]:
    """Up to a pipe, a redirection, a comment, or the end of a quotation or a sentence."""
    for position in range(0, len(words), 2):
        if re.match(f"{_END}|['\"]$", words[position]):
            return words[:position]
        value = "".join(words[position + 1 : position + 2])
        is_last = not any(re.match(_FLAG, word) for word in words[position + 2 :])
        ending = r"""[`;|>]|(?<=\w)(?:['"].*|[.,])$""" if is_last else "[`;|>]"
        if closing := re.search(ending, value):
            return [*words[: position + 1], value[: closing.start()]]
    return words
