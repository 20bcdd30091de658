"""Reads the generic form, as MLIR's own printer writes it.

MLIR's bindings know one release's dialects, and a deeply nested file takes their process down.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from opspec.errors import SpecError
from opspec.mlir.resources import split_resources
from opspec.mlir.syntax import Block, Module, Op
from opspec.program import limits
from opspec_lowering.graph import Location

_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_MARK = re.compile(_STRING + r"|->|[<>]= |[<>(){}\[\],\n]| loc\(")
_GAP = re.compile(r"(?:\s+|//[^\n]*)*")
_ALIAS = re.compile(r"^([#!][\w.$-]+) = (.*)$", re.M)
_ALIAS_USE = re.compile(_STRING + r"|[#!][\w.$-]+")
_HEAD = re.compile(r'(?:(%[^="]+) = )?"([^"]+)"\(([^)]*)\)(?:\[([^\]]*)\])?')
_LABEL = re.compile(r"\^[\w.$-]+")
_PLACE = re.compile(rf"({_STRING}):(\d+):(\d+)|#[\w.$-]+")
_NAMED = re.compile(r'(?:loc)?\("([^"]*)"[()]')
_OPENING, _CLOSING = frozenset(["<", "(", "{", "[", " loc("]), frozenset(">)}]")
STDIN = "<stdin>"


def parse(text: str, file: str, tools: Path | None = None) -> Module:
    """`file` is what to call the text that MLIR read from its standard input."""
    code, resources = split_resources(text)
    return Module(_Parser(code, file).parse_root(), resources, tools)


def split_list(text: str) -> list[str]:
    """The parts of a list in any kind of brackets."""
    return list(_split_at_commas(text[1:-1]))


def parse_dictionary(text: str) -> dict[str, str]:
    pairs = (each.partition(" = ") for each in split_list(text))
    return {key: value or "unit" for key, _, value in pairs}


def parse_function_type(text: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The argument and result types of a function type."""
    end = _find_closing(text, 0)
    results = text[end:].removeprefix(" -> ")
    return tuple(split_list(text[:end])), tuple(
        split_list(results) if results[0] == "(" else [results]
    )


def _split_at_commas(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = _find_mark(text, start, (",",))
        yield text[start:end].strip()
        start = end + 1


def _find_mark(text: str, start: int, stops: tuple[str, ...]) -> int:
    """The place of the first of these marks that is outside all brackets."""
    depth = 0
    for mark in _MARK.finditer(text, start):
        if depth == 0 and mark[0] in stops:
            return mark.start()
        depth += (mark[0] in _OPENING) - (mark[0] in _CLOSING)
    return len(text)


def _find_closing(text: str, start: int) -> int:
    """Just past the bracket that closes the one at `start`."""
    return _find_mark(text, start + 1, tuple(_CLOSING)) + 1


class _Parser:
    def __init__(self, text: str, file: str) -> None:
        self._file = file
        self._aliases = dict(_ALIAS.findall(text))
        self._places: dict[str, Location | None] = {}
        self._text = _ALIAS.sub("", text)
        self._at = 0

    def parse_root(self) -> Op:
        return self._parse_op(0)

    def _take(self, word: str) -> bool:
        gap = _GAP.match(self._text, self._at)
        assert gap
        found = self._text.startswith(word, gap.end())
        self._at = gap.end() + (len(word) if found else 0)
        return found

    def _take_bracketed(self) -> str:
        """What the bracket that was just taken encloses, with both brackets."""
        start, self._at = self._at - 1, _find_closing(self._text, self._at - 1)
        return self._text[start : self._at]

    def _expand_aliases(self, text: str) -> str:
        if "#" not in text and "!" not in text:
            return text

        def meaning(use: re.Match[str]) -> str:
            return (
                self._expand_aliases(self._aliases[use[0]]) if use[0] in self._aliases else use[0]
            )

        return _ALIAS_USE.sub(meaning, text)

    def _parse_op(self, depth: int) -> Op:
        self._take("")
        head = _HEAD.match(self._text, self._at)
        if not head:
            found = self._text[self._at : self._at + 60].partition("\n")[0]
            raise SpecError(Location(self._file), f"expected an op in generic form, got '{found}'")
        self._at = head.end()
        properties = (
            parse_dictionary(self._expand_aliases(self._take_bracketed()[1:-1]))
            if self._take("<")
            else {}
        )
        if depth > limits.MLIR_DEPTH:
            ahead = re.compile(r" loc\(.*").search(self._text, self._at)
            at = self._parse_location(ahead[0] if ahead else "") or Location(self._file)
            raise SpecError(at, f"regions nest deeper than the limit of {limits.MLIR_DEPTH}")
        regions = []
        if self._take("("):
            while not self._take(")"):
                self._take(",")
                regions.append(self._parse_region(depth + 1))
        attributes = (
            parse_dictionary(self._expand_aliases(self._take_bracketed()))
            if self._take("{")
            else {}
        )
        self._take(": ")
        start, self._at = self._at, _find_mark(self._text, self._at, ("\n", " loc("))
        operand_types, result_types = parse_function_type(
            self._expand_aliases(self._text[start : self._at])
        )
        place = self._take_bracketed() if self._take("loc(") else ""
        named = _NAMED.match(self._aliases.get(place[1:-1], place))
        return Op(
            head[2],
            self._parse_location(place) or Location(self._file),
            _parse_names(head[3]),
            operand_types,
            _parse_names(head[1]),
            result_types,
            properties,
            attributes,
            tuple(regions),
            _parse_names(head[4]),
            named[1] if named else "",
        )

    def _parse_region(self, depth: int) -> tuple[Block, ...]:
        self._take("{")
        blocks = []
        while not self._take("}"):
            label, arguments = "^bb0", {}
            if found := _LABEL.match(self._text, self._at):
                label, self._at = found[0], found.end()
                for each in split_list(self._take_bracketed()) if self._take("(") else ():
                    name, _, type_ = each[: _find_mark(each, 0, (" loc(",))].partition(": ")
                    arguments[name] = self._expand_aliases(type_)
                self._take(":")
            ops = []
            while self._take("") and not self._text.startswith(("^", "}"), self._at):
                ops.append(self._parse_op(depth))
            blocks.append(Block(label, arguments, tuple(ops)))
        return tuple(blocks)

    def _parse_location(self, text: str) -> Location | None:
        """The first place in a file that a location names."""
        for found in _PLACE.finditer(text):
            if found[1]:
                file = found[1][1:-1]
                return Location(self._file if file == STDIN else file, int(found[2]), int(found[3]))
            if found[0] not in self._places:
                self._places[found[0]] = self._parse_location(self._aliases.get(found[0], ""))
            if self._places[found[0]]:
                return self._places[found[0]]
        return None


def _parse_names(text: str | None) -> tuple[str, ...]:
    names: list[str] = []
    for word in text.split(", ") if text else ():
        name, _, count = word.partition(":")
        names += [f"{name}#{number}" for number in range(int(count))] if count else [name]
    return tuple(names)
