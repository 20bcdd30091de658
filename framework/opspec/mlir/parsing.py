"""Reads the generic form, as MLIR's own printer writes it.

MLIR's bindings know one release's dialects, and a deeply nested file takes their process down.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from opspec.errors import SpecError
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
_OPENING, _CLOSING = frozenset(["<", "(", "{", "[", " loc("]), frozenset(">)}]")
STDIN = "<stdin>"


def parse(text: str, file: str, tools: Path | None = None) -> Module:
    """`file` is what to call the text that MLIR read from its standard input."""
    code, mark, resources = text.partition("\n{-#")
    return Module(_Parser(code, file).top(), mark + resources, tools)


def items(text: str) -> list[str]:
    """The parts of a list in any kind of brackets."""
    return list(_parts(text[1:-1]))


def entries(text: str) -> dict[str, str]:
    pairs = (each.partition(" = ") for each in items(text))
    return {key: value or "unit" for key, _, value in pairs}


def signature(text: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The argument and result types of a function type."""
    end = _end(text, 0)
    results = text[end:].removeprefix(" -> ")
    return tuple(items(text[:end])), tuple(items(results) if results[0] == "(" else [results])


def _parts(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = _until(text, start, (",",))
        yield text[start:end].strip()
        start = end + 1


def _until(text: str, start: int, stops: tuple[str, ...]) -> int:
    """The place of the first of these marks that is outside all brackets."""
    depth = 0
    for mark in _MARK.finditer(text, start):
        if depth == 0 and mark[0] in stops:
            return mark.start()
        depth += (mark[0] in _OPENING) - (mark[0] in _CLOSING)
    return len(text)


def _end(text: str, start: int) -> int:
    """Just past the bracket that closes the one at `start`."""
    return _until(text, start + 1, tuple(_CLOSING)) + 1


class _Parser:
    def __init__(self, text: str, file: str) -> None:
        self._file = file
        self._aliases = dict(_ALIAS.findall(text))
        self._places: dict[str, Location | None] = {}
        self._text = _ALIAS.sub("", text)
        self._at = 0

    def top(self) -> Op:
        return self._op(0)

    def _takes(self, word: str) -> bool:
        gap = _GAP.match(self._text, self._at)
        assert gap
        found = self._text.startswith(word, gap.end())
        self._at = gap.end() + (len(word) if found else 0)
        return found

    def _bracketed(self) -> str:
        """What the bracket that was just taken encloses, with both brackets."""
        start, self._at = self._at - 1, _end(self._text, self._at - 1)
        return self._text[start : self._at]

    def _expanded(self, text: str) -> str:
        if "#" not in text and "!" not in text:
            return text

        def meaning(use: re.Match[str]) -> str:
            return self._expanded(self._aliases[use[0]]) if use[0] in self._aliases else use[0]

        return _ALIAS_USE.sub(meaning, text)

    def _op(self, depth: int) -> Op:
        self._takes("")
        head = _HEAD.match(self._text, self._at)
        if not head:
            found = self._text[self._at : self._at + 60].partition("\n")[0]
            raise SpecError(Location(self._file), f"expected an op in generic form, got '{found}'")
        self._at = head.end()
        properties = entries(self._expanded(self._bracketed()[1:-1])) if self._takes("<") else {}
        if depth > limits.MLIR_DEPTH:
            place = re.compile(r" loc\(.*").search(self._text, self._at)
            at = self._place(place[0] if place else "") or Location(self._file)
            raise SpecError(at, f"regions nest deeper than the limit of {limits.MLIR_DEPTH}")
        regions = []
        if self._takes("("):
            while not self._takes(")"):
                self._takes(",")
                regions.append(self._region(depth + 1))
        attributes = entries(self._expanded(self._bracketed())) if self._takes("{") else {}
        self._takes(": ")
        start, self._at = self._at, _until(self._text, self._at, ("\n", " loc("))
        operand_types, result_types = signature(self._expanded(self._text[start : self._at]))
        location = self._place(self._bracketed()) if self._takes("loc(") else None
        return Op(
            head[2],
            location or Location(self._file),
            _names(head[3]),
            operand_types,
            _names(head[1]),
            result_types,
            properties,
            attributes,
            tuple(regions),
            _names(head[4]),
        )

    def _region(self, depth: int) -> tuple[Block, ...]:
        self._takes("{")
        blocks = []
        while not self._takes("}"):
            label, arguments = "^bb0", {}
            if found := _LABEL.match(self._text, self._at):
                label, self._at = found[0], found.end()
                for each in items(self._bracketed()) if self._takes("(") else ():
                    name, _, type_ = each[: _until(each, 0, (" loc(",))].partition(": ")
                    arguments[name] = self._expanded(type_)
                self._takes(":")
            ops = []
            while self._takes("") and not self._text.startswith(("^", "}"), self._at):
                ops.append(self._op(depth))
            blocks.append(Block(label, arguments, tuple(ops)))
        return tuple(blocks)

    def _place(self, text: str) -> Location | None:
        """The first place in a file that a location names."""
        for found in _PLACE.finditer(text):
            if found[1]:
                file = found[1][1:-1]
                return Location(self._file if file == STDIN else file, int(found[2]), int(found[3]))
            if found[0] not in self._places:
                self._places[found[0]] = self._place(self._aliases.get(found[0], ""))
            if self._places[found[0]]:
                return self._places[found[0]]
        return None


def _names(text: str | None) -> tuple[str, ...]:
    names: list[str] = []
    for word in text.split(", ") if text else ():
        name, _, count = word.partition(":")
        names += [f"{name}#{number}" for number in range(int(count))] if count else [name]
    return tuple(names)
