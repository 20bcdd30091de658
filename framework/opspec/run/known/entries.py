"""Reads a known-failures.yaml file."""

import ast
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from opspec.base.models import Model
from opspec.base.names import show_path
from opspec.language.document import Entry, read_file, read_text, validate_keys
from opspec.language.expressions import Expression, parse
from opspec.run.flags import Via
from opspec.run.known.pins import parse_data_set, read_line
from opspec_lowering.emit.linalg.style import Fusion
from opspec_lowering.graph import Location

FILE_NAME = "known-failures.yaml"
FORMAT_VERSION = 1


class WrittenEntry(Model):
    """The keys of one entry in the file."""

    spec: list[str] | str
    target: list[str] | str = "*"
    device: str = ""
    iree: str | float = ""
    release: str | float = ""
    via: list[Via] | Via = []
    fusion: list[Fusion] | Fusion = []
    flags: list[str] | str = []
    where: list[str | bool] | str | bool = True
    data: list[str] | str = []
    stage: Literal["compile", "run", "compare"] | None = None
    message: str = ""
    wrong: dict[str, str | float] = {}
    layers: list[str] | str = []
    intermittent: bool = False
    reason: str


class _File(Model):
    version: int = FORMAT_VERSION
    failures: list[WrittenEntry] = []


@dataclass(frozen=True, eq=False)
class KnownFailure:
    """An entry that has been read: the cases and targets that it covers, and how they fail."""

    folder: Path
    location: Location
    specs: tuple[str, ...]
    targets: tuple[str, ...]
    device: re.Pattern[str]
    release: SpecifierSet
    is_only_for_iree: bool  # its release is written as `iree:`
    vias: tuple[str, ...]
    fusions: tuple[str, ...]
    flags: tuple[str, ...]
    where: tuple[Expression, ...]
    data: tuple[str, ...]
    stage: str | None
    message: re.Pattern[str]
    wrong: dict[str, str]
    layers: tuple[str, ...]
    intermittent: bool
    reason: str
    written: Entry

    @property
    def place(self) -> tuple[str, int]:
        return str(self.folder / FILE_NAME), self.location.line

    @property
    def release_key(self) -> str:
        return "iree" if self.is_only_for_iree else "release"

    @cached_property
    def demands(self) -> list[ast.expr]:
        """The parts of `where` that must each hold."""
        return [part for condition in self.where for part in _split_conjunction(condition.tree)]

    def texts(self, key: str) -> list[str]:
        """A key's values as they are written."""
        return [item.text for item in self.written.several(key)]


def _split_conjunction(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
        return [part for value in node.values for part in _split_conjunction(value)]
    return [node]


def read_entries(path: Path, text: str | None = None) -> list[KnownFailure]:
    """Reads the file, or `text` as if it stood there."""
    name = show_path(path)
    root = read_file(path, name) if text is None else read_text(text, name)
    if root.value is None:
        return []
    version = root.value.get("version") if isinstance(root.value, dict) else None
    if version and isinstance(version.value, int) and version.value != FORMAT_VERSION:
        raise version.error(f"this opspec reads format version {FORMAT_VERSION}; upgrade opspec")
    records = validate_keys(_File, root).failures
    return [
        build_entry(path, *pair) for pair in zip(records, root.several("failures"), strict=True)
    ]


def build_entry(path: Path, record: WrittenEntry, entry: Entry) -> KnownFailure:
    def texts(key: str) -> tuple[str, ...]:
        return tuple(item.text for item in entry.several(key))

    def pattern(key: str) -> re.Pattern[str]:
        try:
            return re.compile(getattr(record, key), re.IGNORECASE)
        except (re.error, RecursionError, OverflowError) as error:
            raise entry.value[key].error(f"{key} is not a regular expression: {error}") from None

    if not record.reason.strip():
        raise entry.value["reason"].error("reason must say why the failure is accepted")
    if record.spec == []:
        raise entry.value["spec"].error("spec needs at least one name, or '*' for every spec")
    return KnownFailure(
        folder=path.parent,
        location=entry.location,
        specs=texts("spec"),
        targets=tuple(text.lower() for text in texts("target")) or ("*",),
        device=pattern("device"),
        release=_read_releases(entry, record),
        is_only_for_iree=bool(record.iree),
        vias=texts("via"),
        fusions=texts("fusion"),
        flags=texts("flags"),
        where=tuple(map(parse, entry.several("where"))),
        data=tuple(map(_read_data_set, entry.several("data"))),
        stage=record.stage,
        message=pattern("message"),
        wrong=_read_pin(record, entry),
        layers=texts("layers"),
        intermittent=record.intermittent,
        reason=" ".join(record.reason.split()),
        written=entry,
    )


def _read_data_set(entry: Entry) -> str:
    try:
        return parse_data_set(entry.text)
    except ValueError as error:
        raise entry.error(str(error)) from None


def _read_pin(record: WrittenEntry, entry: Entry) -> dict[str, str]:
    lines = entry.mapping("wrong")
    if "wrong" in entry.value and not lines:
        raise entry.value["wrong"].key_error("wrong needs an output, such as `y: 12%, off by 0.5`")
    if lines and record.stage not in (None, "compare"):
        raise entry.value["wrong"].key_error(f"no result is wrong in the {record.stage} stage")
    for output, line in lines.items():
        try:
            read_line(output, line.text)
        except ValueError as error:
            raise line.key_error(str(error)) from None
    return {key: line.text for key, line in lines.items()}


def _read_releases(whole: Entry, record: WrittenEntry) -> SpecifierSet:
    if not (record.iree or record.release):
        return SpecifierSet()
    if record.iree and record.release:
        raise whole.value["release"].key_error("an entry has `iree` or `release`, not both")
    entry = whole.value[key := "iree" if record.iree else "release"]
    text = entry.text.strip()  # as written, since 3.10 is not 3.1
    try:
        return SpecifierSet(f"=={text}.*" if text[:1].isdigit() else text)
    except InvalidSpecifier:
        raise entry.error(
            f"{key} must be versions such as 3.14 or '>=3.3,<3.11', got '{text}'"
        ) from None
