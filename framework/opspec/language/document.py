"""Reads a YAML file into plain values that remember where they stand.

PyYAML only parses here. Its own readings are YAML 1.1's (`1e-5` is text, `no` is false, `010` is
8) and it lets a duplicate key win, so the values are made from its events, by YAML 1.2's rules.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import ValidationError

from opspec.base.models import Model, UnknownKey
from opspec.base.text import clean_text
from opspec.errors import SpecError
from opspec.program import limits
from opspec_lowering.graph import Location
from opspec_lowering.graph.attributes import shown

_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_INTEGER = re.compile(r"[-+]?[0-9][0-9_]{0,70}(?<!_)")
_FLOAT = re.compile(r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|\.?inf|\.?nan)", re.I)
_QUOTE = "put the whole expression in quotes if it holds ': ' or ', ', or starts with * [ { or !"


@dataclass(frozen=True)
class Entry:
    """A YAML node: a scalar, a list of entries, or a dict of them."""

    value: Any
    location: Location
    text: str = ""  # a scalar as written
    key: Location | None = None  # where its key stands, in a mapping
    size: int = 1

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: entry.plain() for key, entry in self.value.items()}
        if isinstance(self.value, list):
            return [entry.plain() for entry in self.value]
        return self.value

    def mapping(self, key: str) -> dict[str, "Entry"]:
        """The mapping under a key; empty if there is none."""
        return (self.value[key].value or {}) if key in self.value else {}

    def several(self, key: str) -> list["Entry"]:
        """The list under a key, where one item may stand alone."""
        entry = self.value.get(key)
        if entry is None or entry.value is None:
            return []
        return entry.value if isinstance(entry.value, list) else [entry]

    def error(self, message: str) -> SpecError:
        return SpecError(self.location, message)

    def key_error(self, message: str) -> SpecError:
        return SpecError(self.key or self.location, message)


def read_file(path: Path, name: str) -> Entry:
    try:
        if path.stat().st_size > limits.FILE_BYTES:
            raise SpecError(
                Location(name),
                f"the file is over {limits.FILE_BYTES >> 20} MiB; keep data in a file, with load()",
            )
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SpecError(Location(name), f"cannot read the file: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise SpecError(Location(name, line), "the file is not UTF-8; save it as UTF-8") from None
    return read_text(text, name)


def read_text(text: str, name: str) -> Entry:
    # A file's name need not be UTF-8, but the locations in MLIR and in reports must be.
    name = clean_text(name)
    try:
        # Web pages and word processors turn spaces into no-break ones.
        return _EventReader(text.replace("\xa0", " "), name).read_document()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line, column = (mark.line, mark.column) if mark else (0, 0)
        written = (text.split("\n")[line : line + 1] or [""])[0]
        problem = f"bad YAML: {error.problem}; check the indentation, and {_QUOTE}"
        if "\t" in written[: len(written) - len(written.lstrip())]:
            problem = "the line is indented with a tab; YAML needs spaces"
        elif written.startswith("```"):
            problem = "this is a Markdown code fence; delete the lines with ```"
        raise SpecError(Location(name, line + 1, column + 1), problem) from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        message = f"the character U+{error.character:04X} is not allowed; save the file as UTF-8"
        raise SpecError(Location(name, line), message) from None


def _parse_scalar(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text.replace("_", ""))
    if _FLOAT.fullmatch(text):
        return float(text.replace(".", "") if text[-1] in "fFnN" else text)
    return text


class _EventReader:
    def __init__(self, text: str, name: str) -> None:
        self._events: Iterator[Any] = yaml.parse(text, Loader=yaml.CSafeLoader)
        self._name = name
        self._anchors: dict[str, tuple[Entry, int]] = {}
        self._values = 0
        self._deepest = 0

    def read_document(self) -> Entry:
        root = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                entry = self._read_node(event, 1)
                if root and entry.value is not None:
                    raise entry.error("a file holds one YAML document; this is a second")
                root = root if entry.value is None else entry
        return root or Entry(None, Location(self._name))

    def _read_node(self, event: Any, depth: int) -> Entry:
        quoted = getattr(event, "style", None) in ("'", '"')
        at = Location(self._name, event.start_mark.line + 1, event.start_mark.column + 1 + quoted)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise SpecError(at, f"YAML reads *{event.anchor} as an unknown alias; {_QUOTE}")
            entry, height = self._anchors[str(event.anchor)]
            self._count_values(entry.size, depth + height, at)
            return entry
        if event.tag:
            raise SpecError(at, f"YAML tags such as {event.tag} are not allowed")
        before, outer, self._deepest = self._values, self._deepest, 0
        self._count_values(1, depth, at)
        if isinstance(event, yaml.ScalarEvent):
            entry = Entry(
                event.value if event.style else _parse_scalar(event.value), at, event.value
            )
        else:
            items = list(self._read_children(depth))
            value = items if isinstance(event, yaml.SequenceStartEvent) else _build_mapping(items)
            entry = Entry(value, at, size=self._values - before)
        if event.anchor:
            self._anchors[event.anchor] = entry, self._deepest - depth
        self._deepest = max(self._deepest, outer)
        return entry

    def _read_children(self, depth: int) -> Iterator[Entry]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self._read_node(event, depth + 1)

    def _count_values(self, values: int, depth: int, at: Location) -> None:
        self._values += values
        self._deepest = max(self._deepest, depth)
        if depth > limits.YAML_DEPTH:
            raise SpecError(at, f"the YAML nests deeper than the limit of {limits.YAML_DEPTH}")
        if self._values > limits.YAML_VALUES:
            raise SpecError(
                at, f"over the limit of {limits.YAML_VALUES:,} YAML values, with aliases expanded"
            )


def _build_mapping(items: list[Entry]) -> dict[str, Entry]:
    merged: dict[str, Entry] = {}
    own: dict[str, Entry] = {}
    for key, entry in zip(items[::2], items[1::2], strict=True):
        if isinstance(key.value, list | dict):
            raise key.error("a key must be a name; write tied names as `a, b:` without brackets")
        if key.text == "<<" and isinstance(entry.value, dict):
            merged |= entry.value
        elif key.text in own:
            first = own[key.text].key or key.location
            raise key.error(f"duplicate key '{key.text}'; it is also on line {first.line}")
        else:
            own[key.text] = Entry(entry.value, entry.location, entry.text, key.location, entry.size)
    return merged | own


Record = TypeVar("Record", bound=Model)
_EXPECTED = {
    "dict_type": "a mapping of `name: value` lines",
    "model_type": "a mapping of `key: value` lines",
    "list_type": "a list",
    "string_type": "text",
}


def validate_keys(model: type[Record], root: Entry) -> Record:
    try:
        return model.model_validate(root.plain())
    except ValidationError as error:
        # Of a union's complaints, the one that got furthest is about what the user meant.
        problems = [(*_follow_path(root, each["loc"]), each) for each in error.errors()]
        entry, path, problem = max(problems, key=lambda each: len(each[1]))
    cause = problem.get("ctx", {}).get("error")
    if isinstance(cause, UnknownKey):
        raise entry.value[cause.key].key_error(str(cause))
    name = ".".join(path) or "the file"
    if problem["type"] == "missing":
        raise entry.error(f"{name} needs the key '{problem['loc'][-1]}'")
    if cause:
        raise entry.error(f"{name}: {cause}")
    expected = _EXPECTED.get(problem["type"]) or problem["msg"].removeprefix("Input should be ")
    got = "nothing" if entry.value is None else shown(entry.plain())
    raise entry.error(f"{name} must be {expected}, got {got}")


def _follow_path(entry: Entry, steps: tuple[int | str, ...]) -> tuple[Entry, list[str]]:
    path = []
    for step in steps:
        in_list = isinstance(entry.value, list) and isinstance(step, int)
        if in_list or (isinstance(entry.value, dict) and step in entry.value):
            entry = entry.value[step]
            path.append(str(step))
    return entry, path
