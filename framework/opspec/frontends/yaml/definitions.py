"""Named subgraphs: `define`, and `include` to take them from other files."""

import ast
import os
from dataclasses import dataclass
from pathlib import Path

from opspec.frontends.yaml.schema import FORMAT_VERSION, SpecKeys
from opspec.language.document import Entry, read_file, validate_keys
from opspec.language.expressions import LITERALS, Expression, parse, parse_names, parse_text
from opspec.language.helpers import HELPERS
from opspec.program import limits
from opspec.program.data import GENERATORS, LATER_GENERATORS
from opspec_lowering.graph.dtypes import DTYPES
from opspec_lowering.graph.errors import suggestion

RESULT = "result"  # the name of the one entry of a definition that is an expression


@dataclass(frozen=True)
class Statement:
    """One `names: expression` line."""

    names: tuple[str, ...]
    expression: Expression
    entry: Entry


@dataclass(frozen=True)
class Definition:
    """A function of the spec's own, which is inlined at each call."""

    parameters: dict[str, Expression | None]  # each with its default
    body: list[Statement]
    entry: Entry
    file: Path


def parse_statements(entries: dict[str, Entry]) -> list[Statement]:
    return [
        Statement(parse_names(key, entry), parse(entry), entry) for key, entry in entries.items()
    ]


def validate_spec(root: Entry) -> SpecKeys:
    if root.value is None:
        raise root.error("the file is empty; a spec needs at least a `graph`")
    version = root.value.get("version") if isinstance(root.value, dict) else None
    if version and isinstance(version.value, int) and version.value > FORMAT_VERSION:
        raise version.error(
            f"the spec is in format version {version.value}, and this opspec reads up to "
            f"{FORMAT_VERSION}; upgrade opspec"
        )
    return validate_keys(SpecKeys, root)


def read_definitions(root: Entry, path: Path) -> dict[str, Definition]:
    found: dict[str, Definition] = {}
    done: set[Path] = set()

    def visit(file: Entry, chain: list[Path]) -> None:
        for entry in file.several("include"):
            name = os.path.normpath(Path(file.location.file).parent / entry.text)
            included = _find_include(entry, name, chain)
            if included not in done:
                done.add(included)
                inner = read_file(included, name)
                keys = validate_spec(inner)
                if not (keys.define or keys.include):
                    raise entry.error(f"{name} has no `define`, which is all that an include takes")
                visit(inner, [*chain, included])
        for key, entry in file.mapping("define").items():
            name, definition = _parse_definition(key, entry, chain[-1])
            if name in found:
                raise entry.key_error(f"'{name}' is also defined at {found[name].entry.key}")
            found[name] = definition

    visit(root, [path.resolve()])
    return found


def _find_include(entry: Entry, name: str, chain: list[Path]) -> Path:
    """The file that an entry of `include` names. `chain` is the files that led to the entry."""
    path = chain[-1].parent / entry.text
    if not os.path.isfile(path):  # noqa: PTH113 (Path's raises on odd names)
        beside = [each.name for each in chain[-1].parent.glob("*.y*ml")]
        raise entry.error(f"there is no file {name}{suggestion(entry.text, beside)}")
    path = path.resolve()
    if path in chain:
        cycle = ", ".join(each.name for each in (*chain[chain.index(path) :], path))
        raise entry.error(f"the includes form a cycle: {cycle}")
    if len(chain) > limits.CALL_DEPTH:
        raise entry.error(f"the includes nest deeper than the limit of {limits.CALL_DEPTH}")
    return path


def _parse_definition(key: str, entry: Entry, file: Path) -> tuple[str, Definition]:
    header = parse_text(key, entry.key or entry.location)
    call = header.tree
    wrong = entry.key_error(f"expected a header such as block(x, w, stride=1), got '{key}'")
    if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
        raise wrong
    parameters: dict[str, Expression | None] = {
        **{each.id: None for each in call.args if isinstance(each, ast.Name)},
        **{str(each.arg): Expression(each.value, header.location) for each in call.keywords},
    }
    if len(parameters) != len(call.args) + len(call.keywords):
        raise wrong
    for word in (call.func.id, *parameters):
        if word.lower() in LITERALS:
            raise entry.key_error(f"'{word}' cannot be a parameter or a name; try '{word}_'")
    # The storage dtypes came later than specs that may use their names.
    if call.func.id in DTYPES and not DTYPES[call.func.id].is_storage:
        raise entry.key_error(f"'{call.func.id}' is a dtype; choose another name")
    # An op's name is free to take, so that a new op in a later release breaks no spec.
    if call.func.id in HELPERS or call.func.id in GENERATORS.keys() - LATER_GENERATORS:
        raise entry.key_error(f"'{call.func.id}' is a built-in function; choose another name")
    if not entry.value:
        raise entry.error(f"'{call.func.id}' needs at least one entry")
    body = parse_statements(entry.value if isinstance(entry.value, dict) else {RESULT: entry})
    return call.func.id, Definition(parameters, body, entry, file)
