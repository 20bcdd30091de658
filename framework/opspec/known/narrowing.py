"""Takes out of an entry what a run has shown to be stale, and nothing that it did not try."""

from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet

from opspec.errors import SpecError
from opspec.iree.targets import BACKENDS
from opspec.known.adding import one_or_list
from opspec.known.conditions import among, condition_for
from opspec.known.entries import KnownFailure
from opspec.known.matching import is_named, meets_conditions, names_spec, spec_path
from opspec.known.results import LastRun, Result
from opspec.spec.loading import Case

_STAGES = ("compile", "run", "compare")


def is_stale(entry: KnownFailure, result: Result) -> bool:
    """Whether a case that the entry covers got as far as its failure, and did not show it."""
    beyond = _STAGES.index(result.stage) - _STAGES.index(entry.stage or "compare")
    if result.status in ("known_failure", "timeout"):
        return beyond > 0
    return result.status == "unexpected_pass" or beyond >= 0


def narrowed(entry: KnownFailure, results: Sequence[Result], run: LastRun) -> dict[str, Any] | None:
    """The keys to change, or None if nothing is left. `results` are those that it bears on."""
    scope = _Scope(entry, results, run)
    targets = [
        text for text in entry.texts("target") or ["*"] if not scope.is_target_done(text.lower())
    ]
    if not targets:
        return _other_runs(entry, run)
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


def _other_runs(entry: KnownFailure, run: LastRun) -> dict[str, Any] | None:
    """Keeps an entry for the other fusions or releases that it lists."""
    if fusions := [name for name in entry.fusions if name != run.fusion]:
        return {"fusion": one_or_list(fusions)}
    written = "".join(entry.texts("iree")).strip()
    if written and run.release and not written.lstrip("=~ ")[:1].isdigit():
        rest = f"{written},!={run.release}.*"
        releases = (f"{major}.{minor}.0" for major in range(2, 10) for minor in range(100))
        return {"iree": rest} if any(map(SpecifierSet(rest).contains, releases)) else None
    return None


class _Scope:
    """What an entry covers, and which part of that is stale."""

    def __init__(self, entry: KnownFailure, results: Sequence[Result], run: LastRun) -> None:
        self._entry = entry
        self._run = run
        self._targets = sorted({result.target for result in results})
        self._stale: dict[tuple[Path, str], set[str]] = {}
        for result in results:
            if is_stale(entry, result):
                self._stale.setdefault((result.spec, result.target), set()).add(result.case)
        named = {path for path in run.specs_under(entry.folder) if names_spec(entry, path)}
        self._specs = sorted(named | {result.spec for result in results})
        self._all_ran = all(map(self._targets_of, entry.targets))

    def is_target_done(self, pattern: str) -> bool:
        targets = self._targets_of(pattern)
        return bool(targets) and all(self._is_done(s, t) for s in self._specs for t in targets)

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
                where = condition_for(ids, self._covered(spec, target), self._run.is_sample(spec))
                by_target.setdefault((spec, where), []).append(target)
        by_spec: dict[tuple[str, tuple[str, ...]], list[Path]] = {}
        for (spec, where), names in by_target.items():
            by_spec.setdefault((where, tuple(sorted(names))), []).append(spec)
        conditions = []
        for (where, chosen), paths in by_spec.items():
            everywhere = list(chosen) == targets and all(map(self._targets_of, patterns))
            parts = [among("spec", [repr(spec_path(folder, path)) for path in paths])]
            parts *= len(paths) < len(left)
            parts += [] if everywhere else [among("target", [repr(name) for name in chosen])]
            parts += [f"({where})" if parts and " or " in where else where] if where else []
            conditions.append(" and ".join(parts or [among("target", list(map(repr, chosen)))]))
        return conditions

    def _targets_of(self, pattern: str) -> list[str]:
        """Those of the run that the pattern is sure to stand for."""
        if len(self._entry.targets) == 1:
            return self._targets
        return [name for name in self._targets if _names_target(pattern, name)]

    def _may_name(self, pattern: str, target: str) -> bool:
        """A pattern may also match a target's base or architecture, which no record has."""
        backend = target.partition(":")[0]
        is_plain = backend in BACKENDS and not pattern.startswith((f"{backend}:", "*"))
        return _names_target(pattern, target) or not is_plain

    def _is_done(self, spec: Path, target: str) -> bool:
        try:
            covered = {case.id for case in self._covered(spec, target)}
        except SpecError:
            return False
        return covered <= self._stale.get((spec, target), set())

    def _covered(self, spec: Path, target: str) -> list[Case]:
        cases = self._run.cases(spec)
        return [case for case in cases if meets_conditions(self._entry, case, target)]


def _names_target(pattern: str, target: str) -> bool:
    return any(fnmatchcase(name.lower(), pattern) for name in (target, target.partition(":")[0]))
