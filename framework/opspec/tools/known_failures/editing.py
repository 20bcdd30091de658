"""Changes a known-failures.yaml file's entries, and leaves the rest of its text as it is."""

import bisect
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from opspec.base.names import show_path
from opspec.errors import OpspecError, SpecError
from opspec.language.document import Entry
from opspec.run.known.entries import KnownFailure, read_entries

Keys = Mapping[str, Any]
_Edit = tuple[int, int, str]  # the text that replaces a range
_LINE_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")  # YAML's


def edit_entries(
    path: Path, text: str, changes: Mapping[int, Keys | None], added: Sequence[Keys]
) -> str:
    """A file's text with entries changed and added.

    `changes` has, by an entry's position, its new values, or None to drop it.
    """
    mark = "\ufeff" * text.startswith("\ufeff")
    text = text.removeprefix(mark)
    before = [entry.written.plain() for entry in read_entries(path, text)]
    kept = [{**keys, **(changes.get(n) or {})} for n, keys in enumerate(before)]
    wanted = [keys for n, keys in enumerate(kept) if changes.get(n, {}) is not None] + [*added]
    for start, end, replacement in sorted(_Document(text).edits(changes, added), reverse=True):
        text = text[:start] + replacement + text[end:]
    try:
        after = [entry.written.plain() for entry in read_entries(path, text)]
    except SpecError:
        after = None
    if repr(_sort_keys(after or [])) != repr(_sort_keys(wanted)) or after is None:
        raise OpspecError(
            f"{show_path(path)}: cannot change these entries without changing others; "
            "write each under its own `-`, with no anchor that another entry uses"
        )
    return mark + text


def copy_keys(entry: KnownFailure, changes: Keys) -> Keys:
    """A copy's keys. A number stays text, since 3.10 is not 3.1."""

    def copied(node: Entry) -> Any:
        if isinstance(node.value, dict):
            return {key: copied(each) for key, each in node.value.items()}
        if isinstance(node.value, list):
            return list(map(copied, node.value))
        return node.text if type(node.value) in (int, float) else node.value

    keys = {**copied(entry.written), **changes}
    return dict(sorted(keys.items(), key=lambda pair: pair[0] == "reason"))


def _sort_keys(entries: Sequence[Keys]) -> list[list[tuple[str, Any]]]:
    return [sorted(keys.items()) for keys in entries]


@dataclass(frozen=True)
class _Node:
    start: int
    end: int
    text: str = ""  # a scalar's
    children: list["_Node"] = field(default_factory=list)
    is_flow: bool = False

    def pairs(self) -> dict[str, tuple["_Node", "_Node"]]:
        return {
            k.text: (k, v) for k, v in zip(self.children[::2], self.children[1::2], strict=False)
        }


class _Document:
    def __init__(self, text: str) -> None:
        self._text = text
        self._lines = [0, *(found.end() for found in _LINE_BREAK.finditer(text)), len(text)]
        self._newline = found[0] if (found := re.search("\r\n|[\r\n]", text)) else "\n"
        tokens = list(yaml.scan(text, Loader=yaml.CSafeLoader))
        self._dashes = [self._at(t.start_mark) for t in tokens if type(t) is yaml.BlockEntryToken]
        self._comments = list(self._comments_between(tokens))
        events = yaml.parse(text, Loader=yaml.CSafeLoader)
        roots = [self._node(event, events) for event in events if isinstance(event, yaml.NodeEvent)]
        self._root = next((root for root in roots if root.children), None)

    def edits(self, changes: Mapping[int, Keys | None], added: Sequence[Keys]) -> Iterator[_Edit]:
        key, listed = (self._root.pairs() if self._root else {}).get("failures", (None, None))
        items = listed.children if listed and not listed.is_flow else []
        for number, item in enumerate(items):
            if (keys := changes.get(number, {})) is None:
                start, end = self._line_start(self._dash(item)), self._line_end(item.end)
                yield start, end, self._comment_lines(start, end, item)
            else:
                yield from (e for pair in keys.items() for e in self._set_key(item, *pair))
        if not added:
            return
        if items:
            yield self._append_entries(added, items[-1].end, self._column(self._dash(items[0])))
        elif key and listed:
            yield key.end, listed.end, ":"  # in place of `[]` or `null`
            yield self._append_entries(added, listed.end, self._column(key.start) + 2)
        else:
            yield self._append_entries(
                added, self._root.end if self._root else len(self._text), 2, True
            )

    def _set_key(self, item: _Node, name: str, value: Any) -> Iterator[_Edit]:
        pairs = item.pairs()
        line = _dump_keys({name: value}, flow=item.is_flow)
        line = line[1:-1] if item.is_flow else line
        if name in pairs:
            key, old = pairs[name]
            above = self._line_start(self._dash(item))
            yield above, above, self._comment_lines(key.start, old.end, item)
            yield key.start, old.end, line
        elif pairs:
            last = pairs.get("reason", [*pairs.values()][-1])[0].start
            gap = ", " if item.is_flow else self._newline + " " * self._column(last)
            yield last, last, line.replace("\n", gap) + gap

    def _append_entries(
        self, added: Sequence[Keys], after: int, column: int, key: bool = False
    ) -> _Edit:
        at = self._line_end(after)
        # Comments that are indented under the last entry stay with it.
        while at < len(self._text) and re.match(rf" {{{column + 1},}}#", self._text[at:]):
            at = self._line_end(at + 1)
        lines = [""] if at and self._text[at - 1] not in "\r\n" else []
        if key:
            lines.append("failures:")
        for keys in added:
            for number, line in enumerate(_dump_keys(keys).split("\n")):
                lines.append(" " * column + ("  " if number else "- ") + line)
        return at, at, "".join(line + self._newline for line in lines)

    def _comment_lines(self, start: int, end: int, item: _Node) -> str:
        indent = " " * self._column(self._dash(item))
        return "".join(indent + c + self._newline for at, c in self._comments if start <= at < end)

    def _comments_between(self, tokens: Sequence[Any]) -> Iterator[tuple[int, str]]:
        reached = 0
        comment = re.compile("#[^\r\n]*")
        for token in tokens:
            start = self._at(token.start_mark)
            # A block of text may have a comment on its first line, after the `|` or `>`.
            is_block = getattr(token, "style", None) in ("|", ">")
            until = self._line_end(start + 1) if is_block else start
            yield from ((c.start(), c[0]) for c in comment.finditer(self._text, reached, until))
            reached = max(reached, self._at(token.end_mark))

    def _node(self, event: Any, events: Iterator[Any]) -> _Node:
        start = self._at(event.start_mark)
        if not isinstance(event, yaml.CollectionStartEvent):
            written = self._text[start : self._at(event.end_mark)].rstrip()
            return _Node(start, start + len(written), getattr(event, "value", ""))
        children = []
        while not isinstance(last := next(events), yaml.CollectionEndEvent):
            children.append(self._node(last, events))
        end = self._at(last.end_mark) if event.flow_style else children[-1].end
        return _Node(start, end, "", children, bool(event.flow_style))

    def _at(self, mark: Any) -> int:
        offset: int = self._lines[mark.line] + mark.column
        return offset

    def _dash(self, item: _Node) -> int:
        return self._dashes[bisect.bisect_left(self._dashes, item.start) - 1]

    def _line_start(self, at: int) -> int:
        return self._lines[bisect.bisect_right(self._lines, at) - 1]

    def _line_end(self, end: int) -> int:
        """Past the break of the line on which a range ends."""
        return self._lines[bisect.bisect_left(self._lines, end)]

    def _column(self, at: int) -> int:
        return at - self._line_start(at)


class _Dumper(yaml.SafeDumper):
    """Keeps a value on its key's line."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def choose_scalar_style(self) -> str:
        style: str = super().choose_scalar_style()
        text = getattr(self.event, "value", "")
        return '"' if style == "'" and re.search("['\n]", text) else style


# Text that our reader would take for a number or a keyword, though YAML 1.1 would not.
_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"[-+.]*(\d[\d_.e+-]*|inf|nan|true|false|null)$", re.I),
    None,
)
_Dumper.add_representer(
    list, lambda dumper, items: dumper.represent_sequence("tag:yaml.org,2002:seq", items, True)
)


def _dump_keys(keys: Keys, flow: bool = False) -> str:
    text = yaml.dump(
        keys,
        Dumper=_Dumper,
        default_flow_style=flow,
        width=1 << 30,
        allow_unicode=True,
        sort_keys=False,
    )
    return text.rstrip()
