"""Finds slips in an entry: names, values and targets that would cover nothing, or too much."""

import ast
import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from opspec.backends.registry import list_kinds
from opspec.errors import OpspecError, SpecError
from opspec.frontends.opening import open_spec
from opspec.language.evaluation import Evaluator
from opspec.language.expressions import Expression
from opspec.language.printing import format_value
from opspec.program.case import Case, Spec
from opspec.run.discovery import is_yaml
from opspec.run.known.entries import KnownFailure
from opspec.run.known.matching import (
    TEST_NAMES,
    format_spec_path,
    is_named,
    meets_conditions,
    names_spec,
)
from opspec.run.known.pins import read_line
from opspec.run.selection import find_spec_files
from opspec.run.settings import Settings, make_settings_finder
from opspec.run.targets import expand_target_names, list_swept_targets
from opspec_lowering.graph.errors import abridged, suggestion

_MOST_POINTS = 5_000  # that are tried for a `let`'s values, or a spec's ids
_MOST_EVALUATED = 32  # of a spec's cases
_MOST_SHOWN = 12
# Only the compiler knows every architecture, so only a slip in one of these is caught.
_ARCHITECTURES = ("default", "generic", "host", "pascal", "volta", "turing", "ampere", "adreno")
_EQUALITY, _MEMBERSHIP = (ast.Eq, ast.NotEq), (ast.In, ast.NotIn)


class EntryLinter:
    """Finds mistakes in known failures. It reads each spec and folder once."""

    def __init__(self) -> None:
        self._spec = cache(_try_open_spec)
        self._specs_under = cache(lambda folder: list(find_spec_files([folder], with_sources=True)))
        self._settings_in = make_settings_finder()
        self._scope = cache(self._new_scope)
        self._reported: set[KnownFailure] = set()

    def lint_file(self, entries: Sequence[KnownFailure]) -> Iterator[SpecError]:
        for entry in entries:
            paths = self._specs_under(entry.folder)
            for name in entry.written.several("spec"):
                if not any(is_named(name.text, entry.folder, path) for path in paths):
                    hint = suggestion(name.text, (path.stem for path in paths))
                    yield name.error(
                        f"no spec in or below this folder is named '{name.text}'{hint}"
                    )
            yield from self._lint_entry(entry, evaluate=True)

    def for_spec(self, entries: Iterable[KnownFailure], spec: Spec) -> Iterator[SpecError]:
        """The mistakes in a spec's entries, each once. Other specs are read only in doubt."""
        for entry in entries:
            if entry not in self._reported and any(
                self._scope(entry.folder, spec).find_mistakes(entry)
            ):
                self._reported.add(entry)
                yield from self._lint_entry(entry, evaluate=False)

    def _lint_entry(self, entry: KnownFailure, evaluate: bool) -> Iterator[SpecError]:
        named = (path for path in self._specs_under(entry.folder) if names_spec(entry, path))
        paths = list(filter(is_yaml, named))  # the cases of other files depend on a run's options
        specs = list(filter(None, map(self._spec, paths)))
        if specs and len(specs) == len(paths):  # a broken spec has its own error
            scope = self._scope(entry.folder, *specs)
            yield from list(scope.find_mistakes(entry)) or (scope.errors(entry) if evaluate else ())

    def _new_scope(self, folder: Path, *specs: Spec) -> "_Scope":
        own = (self._settings_in(spec.path.parent).targets for spec in specs)
        return _Scope(folder, specs, Settings(targets={k: v for t in own for k, v in t.items()}))


def _try_open_spec(path: Path) -> Spec | None:
    try:
        return open_spec(path)
    except SpecError:
        return None


def _try_cases(spec: Spec, level: str = "default") -> Sequence[Case]:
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
        each = map(_try_cases, self._specs)
        return [case for cases in each for case in cases[:: len(cases) // _MOST_EVALUATED + 1]]

    def find_mistakes(self, entry: KnownFailure) -> Iterator[SpecError]:
        for written in entry.written.several("target"):
            if why := self._check_target(written.text):
                yield written.error(why)
        for condition in entry.where:
            unknown = list(self._check_names(condition))
            yield from unknown or self._check_values(condition)
        yield from self._check_outputs(entry)

    @cached_property
    def _words(self) -> frozenset[str]:
        return frozenset().union(*(spec.words for spec in self._specs))

    def _constant(self, node: ast.expr, within: Expression) -> Any:
        """Raises SpecError."""
        return Evaluator({}, self._words).evaluate(Expression(node, within.location))

    def _has_variable(self, node: ast.expr) -> bool:
        return any(isinstance(n, ast.Name) and n.id in self._known for n in ast.walk(node))

    def _check_target(self, text: str) -> str:
        base, _, architecture = text.lower().partition(":")
        names = [*list_kinds(), *self._settings.targets, *list_swept_targets(self._settings)]
        if any(mark in base for mark in "*?["):
            fits = any(fnmatchcase(name.lower(), base) for name in names)
            # One star may stand for the colon too.
            return "" if fits or base.startswith("*") else f"no target is named '{text}'"
        if "," in text:
            return f"write several targets as a list: [{text}]"
        try:
            expand_target_names([base], self._settings)
        except OpspecError as error:
            return str(error)
        hint = "" if architecture in _ARCHITECTURES else suggestion(architecture, _ARCHITECTURES)
        return f"unknown architecture '{architecture}'{hint}" if hint else ""

    def _check_names(self, condition: Expression) -> Iterator[SpecError]:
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

    def _check_values(self, condition: Expression) -> Iterator[SpecError]:
        for name, node in _find_comparisons(condition.tree):
            if name not in self._known or self._has_variable(node):
                continue
            with contextlib.suppress(SpecError):
                if why := self._check_value(name, self._constant(node, condition)):
                    yield SpecError(condition.at(node), why)

    def _check_value(self, name: str, value: Any) -> str:
        if name == "target" and name not in self._variables:
            return self._check_target(str(value))
        values = self._values(name)
        if values is None or value in values:
            return ""
        texts = list(dict.fromkeys(map(_format_value, values)))
        listed = abridged(texts, _MOST_SHOWN)
        hint = suggestion(_format_value(value), texts) or f"; it is {listed}"
        return f"{name} is never {_format_value(value)}{hint}"

    def _values_of(self, name: str) -> list[Any] | None:
        """None if there are too many to try."""
        if name in self._variables:
            each = [spec.list_values(name, _MOST_POINTS) for spec in self._specs]
            return None if None in each else [value for some in each for value in some or ()]
        if name == "spec":
            return [format_spec_path(self._folder, spec.path.resolve()) for spec in self._specs]
        if name == "case" and sum(spec.census.points for spec in self._specs) <= _MOST_POINTS:
            return [case.id for spec in self._specs for case in _try_cases(spec, "all")]
        return None

    def _check_outputs(self, entry: KnownFailure) -> Iterator[SpecError]:
        if entry.layers:  # the values between them may have no name in the spec
            return
        names = {name for spec in self._specs for name in spec.tensor_names}
        for key, line in entry.written.mapping("wrong").items():
            for output in read_line(key, line.text).outputs:
                if not any(fnmatchcase(name, output) for name in names):
                    yield line.key_error(f"unknown output '{output}'{suggestion(output, names)}")


def _format_value(value: Any) -> str:
    return value if isinstance(value, str) else format_value(value)


def _find_comparisons(tree: ast.expr) -> Iterator[tuple[str, ast.expr]]:
    """Each name with what it is tested for being: in `a == 1`, `a in [1]` or `[a, b] == [1, 2]`."""

    def paired(left: ast.expr, right: ast.expr) -> Iterator[tuple[str, ast.expr]]:
        for one, other in ((left, right), (right, left)):
            if isinstance(one, ast.Name):
                yield one.id, other
        lefts, rights = _list_items(left), _list_items(right)
        if len(lefts) == len(rights):
            yield from itertools.chain(*map(paired, lefts, rights))

    for node in ast.walk(tree):
        if isinstance(node, ast.Compare):
            sides = itertools.pairwise([node.left, *node.comparators])
            for sign, (left, right) in zip(node.ops, sides, strict=True):
                others = [right] if isinstance(sign, _EQUALITY) else []
                for other in _list_items(right) if isinstance(sign, _MEMBERSHIP) else others:
                    yield from paired(left, other)


def _list_items(node: ast.expr) -> list[ast.expr]:
    items = node.elts if isinstance(node, ast.List | ast.Tuple) else []
    return [] if any(isinstance(item, ast.Starred) for item in items) else items
