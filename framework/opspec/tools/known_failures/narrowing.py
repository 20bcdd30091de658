"""Takes out of an entry what a run has shown to be stale, and nothing that it did not try."""

import re
from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet

from opspec.backends.registry import list_kinds
from opspec.errors import SpecError
from opspec.program.case import Case
from opspec.result.format import Result
from opspec.result.outcome import Attempt
from opspec.run.known.coverage import find_covered, is_for_inconclusive, was_reached
from opspec.run.known.entries import KnownFailure
from opspec.run.known.matching import format_spec_path, is_named, meets_conditions, names_spec
from opspec.tools.known_failures.adding import one_or_list
from opspec.tools.known_failures.conditions import find_condition, format_membership
from opspec.tools.known_failures.editing import Keys
from opspec.tools.known_failures.results import LastRun

_STAGES = ("spec", "compile", "run", "compare")


def is_stale(entry: KnownFailure, result: Result) -> bool:
    """Whether a case that the entry covers got as far as its failure, and did not show it."""
    if entry.intermittent or find_covered(entry, result.attempts):
        return False
    if result.status == "unexpected_pass":
        return True
    attempts = [
        each for each in result.attempts if each.data_set in (entry.data or [each.data_set])
    ]
    if not was_reached(entry, attempts):
        return False

    def disproves(attempt: Attempt) -> bool:
        beyond = _STAGES.index(attempt.stage) - _STAGES.index(entry.stage or "compare")
        is_open = attempt.status == "inconclusive" and not is_for_inconclusive(entry)
        if is_open or "timeout" in (result.status, attempt.status):
            return beyond > 0
        return beyond > 0 if result.status == "known_failure" else beyond >= 0

    return all(map(disproves, attempts))


def narrow_entry(entry: KnownFailure, results: Sequence[Result], run: LastRun) -> list[Keys]:
    """The changed keys of each entry that takes its place. `results` are those that it bears on.

    What it lists and the run did not try, such as another fusion, goes on in an entry of its own.
    """
    parts: list[Keys] = []
    tried: dict[str, Any] = {}
    for key, own, others in _list_splits(entry, results, run):
        parts.append(tried | {key: others})
        tried[key] = own
    rest = _narrow_rest(entry, _Scope(entry, results, run))
    return parts if rest is None else [*parts, tried | rest]


def _list_splits(
    entry: KnownFailure, results: Sequence[Result], run: LastRun
) -> Iterator[tuple[str, Any, Any]]:
    """A key, its value for this run, and its value for the others that it lists."""
    if fusions := [name for name in entry.fusions if name != run.fusion]:
        yield "fusion", run.fusion, one_or_list(fusions)
    via = run.via_of(results[0])
    if vias := [name for name in entry.vias if name != via]:
        yield "via", via, one_or_list(vias)
    if entry.release:
        written, release = entry.texts(entry.release_key)[0].strip(), run.release_of(results[0])
        rest = f"{entry.release if written[0].isdigit() else written},!={release}.*"
        releases = (f"{major}.{minor}.0" for major in range(10) for minor in range(100))
        if any(map(SpecifierSet(rest).contains, releases)):
            yield entry.release_key, release, rest
    if not re.search(r"[(\[\\]", entry.device.pattern):
        names = entry.device.pattern.split("|")
        devices = {run.targets[each.target].device for each in results}
        met = [name for name in names if any(re.search(name, each, re.I) for each in devices)]
        if len(met) < len(names):
            yield "device", "|".join(met), "|".join(name for name in names if name not in met)


def _narrow_rest(entry: KnownFailure, scope: "_Scope") -> dict[str, Any] | None:
    """The keys to change, or None if nothing is left."""
    targets = [
        text for text in entry.texts("target") or ["*"] if not scope.is_target_done(text.lower())
    ]
    if not targets:
        return None
    specs = [pattern for pattern in entry.specs if not scope.is_spec_done(pattern)]
    keys: dict[str, Any] = {}
    if len(targets) < len(entry.targets):
        keys["target"] = one_or_list(targets)
    if specs and len(specs) < len(entry.specs):
        keys["spec"] = one_or_list(specs)
    if exceptions := scope.exceptions(specs or entry.specs, [text.lower() for text in targets]):
        kept = [each.plain() for each in entry.written.several("where") if each.value is not True]
        keys["where"] = one_or_list(kept + [f"not ({each})" for each in exceptions])
    return keys


class _Scope:
    """What an entry covers, and which part of that is stale."""

    def __init__(self, entry: KnownFailure, results: Sequence[Result], run: LastRun) -> None:
        self._entry = entry
        self._run = run
        self._targets = sorted({result.target for result in results})
        self._stale: dict[tuple[Path, str], set[str]] = {}
        for result in results:
            if is_stale(entry, result):
                key = run.spec_of(result), result.target
                self._stale.setdefault(key, set()).add(result.case)
        named = {path for path in run.specs_under(entry.folder) if names_spec(entry, path)}
        self._specs = sorted(named | set(map(run.spec_of, results)))
        self._all_ran = all(map(self._was_run, entry.targets))

    def is_target_done(self, pattern: str) -> bool:
        targets = self._targets_of(pattern)
        done = (self._is_done(spec, target) for spec in self._specs for target in targets)
        return self._was_run(pattern) and all(done)

    def is_spec_done(self, pattern: str) -> bool:
        specs = [spec for spec in self._specs if is_named(pattern, self._entry.folder, spec)]
        ran = self._all_ran and any(spec in specs for spec, _ in self._stale)
        return ran and all(self._is_done(s, t) for s in specs for t in self._targets)

    def exceptions(self, specs: Collection[str], patterns: Collection[str]) -> list[str]:
        """Conditions for the stale cases that these specs and targets would still cover."""
        folder = self._entry.folder
        left = [s for s in self._specs if any(is_named(each, folder, s) for each in specs)]
        targets = [t for t in self._targets if any(self._may_name(p, t) for p in patterns)]
        by_target: dict[tuple[Path, str], list[str]] = {}
        for (spec, target), ids in self._stale.items():
            if spec in left and target in targets:
                is_sample = self._run.is_sample(spec, self._run.every_case(spec))
                where = find_condition(ids, self._find_covered_cases(spec, target), is_sample)
                by_target.setdefault((spec, where), []).append(target)
        by_spec: dict[tuple[str, tuple[str, ...]], list[Path]] = {}
        for (spec, where), names in by_target.items():
            by_spec.setdefault((where, tuple(sorted(names))), []).append(spec)
        conditions = []
        for (where, chosen), paths in by_spec.items():
            everywhere = list(chosen) == targets and all(map(self._was_run, patterns))
            parts = [
                format_membership("spec", [repr(format_spec_path(folder, path)) for path in paths])
            ]
            parts *= len(paths) < len(left)
            parts += (
                [] if everywhere else [format_membership("target", [repr(name) for name in chosen])]
            )
            parts += [f"({where})" if parts and " or " in where else where] if where else []
            conditions.append(
                " and ".join(parts or [format_membership("target", list(map(repr, chosen)))])
            )
        return conditions

    def _was_run(self, pattern: str) -> bool:
        """`cpu:generic`, or a user's target with flags of its own, does not stand for `cpu`."""
        return any(t in list_kinds() or t.lower() == pattern for t in self._targets_of(pattern))

    def _targets_of(self, pattern: str) -> list[str]:
        """Those of the run that the pattern is sure to stand for."""
        if len(self._entry.targets) == 1:
            return self._targets
        return [name for name in self._targets if _names_target(pattern, name)]

    def _may_name(self, pattern: str, target: str) -> bool:
        """A pattern may also match a target's base or architecture, which no record has."""
        backend = target.partition(":")[0]
        is_plain = backend in list_kinds() and not pattern.startswith((f"{backend}:", "*"))
        return _names_target(pattern, target) or not is_plain

    def _is_done(self, spec: Path, target: str) -> bool:
        try:
            ids = {case.id for case in self._find_covered_cases(spec, target)}
        except SpecError:
            return False
        return ids <= self._stale.get((spec, target), set())

    def _find_covered_cases(self, spec: Path, target: str) -> list[Case]:
        cases = self._run.every_case(spec)
        return [case for case in cases if meets_conditions(self._entry, case, target)]


def _names_target(pattern: str, target: str) -> bool:
    return any(fnmatchcase(name.lower(), pattern) for name in (target, target.partition(":")[0]))
