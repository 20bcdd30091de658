"""Finds slips in an entry: names, values and targets that would cover nothing, or too much."""

import ast
import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from opspec.backends.registry import kinds
from opspec.errors import OpspecError, SpecError
from opspec.frontends.opening import open_spec
from opspec.language.evaluation import Evaluator
from opspec.language.expressions import Expression
from opspec.language.printing import format_value
from opspec.program.case import Case, Spec
from opspec.run.known.entries import KnownFailure
from opspec.run.known.matching import TEST_NAMES, is_named, meets_conditions, names_spec, spec_path
from opspec.run.known.pins import read_line
from opspec.run.selection import spec_files
from opspec.run.settings import Settings, settings_by_folder
from opspec.run.targets import swept_targets, target_names
from opspec_lowering.graph.errors import abridged, suggestion

_MOST_POINTS = 5_000  # that are tried for a `let`'s values, or a spec's ids
_MOST_EVALUATED = 32  # of a spec's cases
_MOST_SHOWN = 12
# Only the compiler knows every architecture, so only a slip in one of these is caught.
_ARCHITECTURES = ("default", "generic", "host", "pascal", "volta", "turing", "ampere", "adreno")
_EQUALITY, _MEMBERSHIP = (ast.Eq, ast.NotEq), (ast.In, ast.NotIn)


class Proofreader:
    """Reads each spec and folder once."""

    def __init__(self) -> None:
        self._spec = cache(_readable)
        self._specs_under = cache(lambda folder: list(spec_files([folder])))
        self._settings_in = settings_by_folder()
        self._scope = cache(self._new_scope)
        self._reported: set[KnownFailure] = set()

    def in_file(self, entries: Sequence[KnownFailure]) -> Iterator[SpecError]:
        for entry in entries:
            paths = self._specs_under(entry.folder)
            for name in entry.written.several("spec"):
                if not any(is_named(name.text, entry.folder, path) for path in paths):
                    hint = suggestion(name.text, (path.stem for path in paths))
                    yield name.error(
                        f"no spec in or below this folder is named '{name.text}'{hint}"
                    )
            yield from self._in_entry(entry, evaluate=True)

    def for_spec(self, entries: Iterable[KnownFailure], spec: Spec) -> Iterator[SpecError]:
        """Each entry's once. Its other specs are read only if this one leaves a doubt."""
        for entry in entries:
            if entry not in self._reported and any(self._scope(entry.folder, spec).slips(entry)):
                self._reported.add(entry)
                yield from self._in_entry(entry, evaluate=False)

    def _in_entry(self, entry: KnownFailure, evaluate: bool) -> Iterator[SpecError]:
        paths = [path for path in self._specs_under(entry.folder) if names_spec(entry, path)]
        specs = list(filter(None, map(self._spec, paths)))
        if specs and len(specs) == len(paths):  # a broken spec has its own error
            scope = self._scope(entry.folder, *specs)
            yield from list(scope.slips(entry)) or (scope.errors(entry) if evaluate else ())

    def _new_scope(self, folder: Path, *specs: Spec) -> "_Scope":
        own = (self._settings_in(spec.path.parent).targets for spec in specs)
        return _Scope(folder, specs, Settings(targets={k: v for t in own for k, v in t.items()}))


def _readable(path: Path) -> Spec | None:
    try:
        return open_spec(path)
    except SpecError:
        return None


def _cases(spec: Spec, level: str = "default") -> Sequence[Case]:
    try:
        return spec.cases(level)
    except SpecError:
        return []


class _Scope:
    """What an entry in this folder that names these specs can speak of."""

    def __init__(self, folder: Path, specs: Sequence[Spec], settings: Settings) -> None:
        self._folder = folder
        self._specs = specs
        self._settings = settings
        self._variables = {name for spec in specs for name in spec.variable_names}
        self._known = self._variables | TEST_NAMES
        self._values = cache(self._values_of)

    def errors(self, entry: KnownFailure) -> Iterator[SpecError]:
        """The first that evaluating its `where` gives."""
        try:
            for case in self._sample if entry.where else ():
                meets_conditions(entry, case, "cpu")
        except SpecError as error:
            yield error

    @cached_property
    def _sample(self) -> list[Case]:
        each = map(_cases, self._specs)
        return [case for cases in each for case in cases[:: len(cases) // _MOST_EVALUATED + 1]]

    def slips(self, entry: KnownFailure) -> Iterator[SpecError]:
        for written in entry.written.several("target"):
            if why := self._bad_target(written.text):
                yield written.error(why)
        for condition in entry.where:
            unknown = list(self._unknown_names(condition))
            yield from unknown or self._absent_values(condition)
        yield from self._unknown_outputs(entry)

    @cached_property
    def _words(self) -> frozenset[str]:
        return frozenset().union(*(spec.words for spec in self._specs))

    def _constant(self, node: ast.expr, within: Expression) -> Any:
        """Raises SpecError."""
        return Evaluator({}, self._words).evaluate(Expression(node, within.location))

    def _has_variable(self, node: ast.expr) -> bool:
        return any(isinstance(n, ast.Name) and n.id in self._known for n in ast.walk(node))

    def _bad_target(self, text: str) -> str:
        base, _, architecture = text.lower().partition(":")
        names = [*kinds(), *self._settings.targets, *swept_targets(self._settings)]
        if any(mark in base for mark in "*?["):
            fits = any(fnmatchcase(name.lower(), base) for name in names)
            # One star may stand for the colon too.
            return "" if fits or base.startswith("*") else f"no target is named '{text}'"
        if "," in text:
            return f"write several targets as a list: [{text}]"
        try:
            target_names([base], self._settings)
        except OpspecError as error:
            return str(error)
        hint = "" if architecture in _ARCHITECTURES else suggestion(architecture, _ARCHITECTURES)
        return f"unknown architecture '{architecture}'{hint}" if hint else ""

    def _unknown_names(self, condition: Expression) -> Iterator[SpecError]:
        nodes = list(ast.walk(condition.tree))
        # A word that is no variable may pass for a layout or an op, and then equals nothing.
        subjects = {
            name
            for node in nodes
            if isinstance(node, ast.Compare) and not self._has_variable(node)
            for name in [n for n in ast.walk(node.left) if isinstance(n, ast.Name)][-1:]
        }
        for node in nodes:
            if not isinstance(node, ast.Name) or node.id in self._known:
                continue
            try:
                self._constant(node, condition)
            except SpecError as error:
                hint = suggestion(node.id, self._known)
                message = f"unknown name '{node.id}'{hint}" if hint else error.message
                yield SpecError(condition.at(node), message)
            else:
                if node in subjects:
                    listed = f"; the variables are {', '.join(sorted(self._known))}"
                    hint = suggestion(node.id, self._known) or listed
                    yield SpecError(condition.at(node), f"unknown variable '{node.id}'{hint}")

    def _absent_values(self, condition: Expression) -> Iterator[SpecError]:
        for name, node in _compared(condition.tree):
            if name not in self._known or self._has_variable(node):
                continue
            with contextlib.suppress(SpecError):
                if why := self._absent(name, self._constant(node, condition)):
                    yield SpecError(condition.at(node), why)

    def _absent(self, name: str, value: Any) -> str:
        if name == "target" and name not in self._variables:
            return self._bad_target(str(value))
        values = self._values(name)
        if values is None or value in values:
            return ""
        texts = list(dict.fromkeys(map(_text, values)))
        listed = abridged(texts, _MOST_SHOWN)
        hint = suggestion(_text(value), texts) or f"; it is {listed}"
        return f"{name} is never {_text(value)}{hint}"

    def _values_of(self, name: str) -> list[Any] | None:
        """None if there are too many to try."""
        if name in self._variables:
            each = [spec.list_values(name, _MOST_POINTS) for spec in self._specs]
            return None if None in each else [value for some in each for value in some or ()]
        if name == "spec":
            return [spec_path(self._folder, spec.path.resolve()) for spec in self._specs]
        if name == "case" and sum(spec.census.points for spec in self._specs) <= _MOST_POINTS:
            return [case.id for spec in self._specs for case in _cases(spec, "all")]
        return None

    def _unknown_outputs(self, entry: KnownFailure) -> Iterator[SpecError]:
        names = {name for spec in self._specs for name in spec.tensor_names}
        for key, line in entry.written.mapping("wrong").items():
            for output in read_line(key, line.text).outputs:
                if not any(fnmatchcase(name, output) for name in names):
                    yield line.key_error(f"unknown output '{output}'{suggestion(output, names)}")


def _text(value: Any) -> str:
    return value if isinstance(value, str) else format_value(value)


def _compared(tree: ast.expr) -> Iterator[tuple[str, ast.expr]]:
    """Each name with what it is tested for being: in `a == 1`, `a in [1]` or `[a, b] == [1, 2]`."""

    def paired(left: ast.expr, right: ast.expr) -> Iterator[tuple[str, ast.expr]]:
        for one, other in ((left, right), (right, left)):
            if isinstance(one, ast.Name):
                yield one.id, other
        lefts, rights = _items(left), _items(right)
        if len(lefts) == len(rights):
            yield from itertools.chain(*map(paired, lefts, rights))

    for node in ast.walk(tree):
        if isinstance(node, ast.Compare):
            sides = itertools.pairwise([node.left, *node.comparators])
            for sign, (left, right) in zip(node.ops, sides, strict=True):
                others = [right] if isinstance(sign, _EQUALITY) else []
                for other in _items(right) if isinstance(sign, _MEMBERSHIP) else others:
                    yield from paired(left, other)


def _items(node: ast.expr) -> list[ast.expr]:
    items = node.elts if isinstance(node, ast.List | ast.Tuple) else []
    return [] if any(isinstance(item, ast.Starred) for item in items) else items
