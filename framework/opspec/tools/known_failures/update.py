"""Brings the known-failures.yaml files in line with a run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from opspec.base.names import show_path
from opspec.errors import OpspecError
from opspec.result.format import Result
from opspec.run.discovery import is_nameable
from opspec.run.known.coverage import find_covered, find_uncovered
from opspec.run.known.entries import KnownFailure, read_entries
from opspec.run.known.matching import meets_conditions, names_spec
from opspec.tools.known_failures.adding import Unlisted, make_entries
from opspec.tools.known_failures.circumstances import describe_other_conditions
from opspec.tools.known_failures.editing import Keys, copy_keys, edit_entries
from opspec.tools.known_failures.narrowing import is_stale, narrow_entry
from opspec.tools.known_failures.pinning import Observation, make_pin
from opspec.tools.known_failures.results import LastRun, find_nearest_list, make_changed_error
from opspec_lowering.graph.errors import counted

_LISTABLE = ("wrong_result", "inconclusive", "compile_error", "crash", "timeout")
_NOT_LISTED = {
    "bad_spec": "a bad spec",
    "no_device": "a missing device",
    "too_large": "a case that does not fit in memory",
}


@dataclass
class Update:
    """The new text of each file, and what to tell the user."""

    texts: dict[Path, str] = field(default_factory=dict)
    done: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def plan_update(run: LastRun, reason: str, pin: bool = False) -> Update:
    """Works out the changes and writes nothing, so that an error leaves every file as it was."""
    return _Planner(run, " ".join(reason.split()), pin).update()


class _Planner:
    def __init__(self, run: LastRun, reason: str, pin: bool) -> None:
        self._run = run
        self._reason = reason
        self._pin = pin
        self._update = Update()
        self._entries = cache(lambda path: read_entries(path) if path.is_file() else [])
        self._by_line = cache(lambda path: {e.location.line: e for e in self._entries(path)})
        self._bearing: dict[KnownFailure, list[Result]] = {}

    def update(self) -> Update:
        run, update = self._run, self._update
        unlisted = self._find_unlisted()
        if unlisted and not self._reason:
            tests = _count_tests(sum(map(len, unlisted.values())))
            raise OpspecError(f"{tests} failed in the last run; say why with --reason TEXT")
        loose = [f"--{n}={run.option(n)}" for n in ("allow", "data", "timeout") if run.option(n)]
        if unlisted and loose:
            update.warnings.append(
                f"the run had {' '.join(loose)}, but the new entries hold without that too"
            )
        for path in sorted(run.lists()):
            changes: dict[int, Keys | None] = {}
            added: list[Keys] = []
            for number, entry in enumerate(self._entries(path)):
                if (parts := self._replace_entry(entry)) is not None:
                    changes[number] = parts[0] if parts else None
                    added += (copy_keys(entry, keys) for keys in parts[1:])
            for keys, count in make_entries(unlisted.get(path, ()), run, path.parent, self._reason):
                what = _format_keys({k: v for k, v in keys.items() if k != "reason"})
                update.done.append(f"{show_path(path)}: added for {_count_tests(count)}: {what}")
                added.append(keys)
            if changes or added:
                text = path.read_bytes().decode() if path.is_file() else ""
                update.texts[path] = edit_entries(path, text, changes, added)
        return update

    def _find_unlisted(self) -> dict[Path, list[Unlisted]]:
        """By the file that is to list them. On the way, it notes what each entry bears on."""
        unlisted: dict[Path, list[Unlisted]] = {}
        nearest = cache(find_nearest_list)
        for result in self._run.results:
            spec = self._run.spec_of(result)
            entries = [self._entry_at(*place) for place in self._run.entries_of(result)]
            for entry in entries:
                self._bearing.setdefault(entry, []).append(result)
            why = _NOT_LISTED.get(result.status)
            if result.status in _LISTABLE and is_nameable(spec):
                if result.case not in self._run.cases(spec):
                    raise make_changed_error(spec)  # while the run was under way
                failures = [
                    e for e in find_uncovered(entries, result.attempts) if e.status in _LISTABLE
                ]
                unlisted.setdefault(nearest(spec), []).append(Unlisted(result, failures))
            elif why or result.status in _LISTABLE:
                what = f"{show_path(spec)}::{result.case}, as {why or 'an export'}"
                self._update.warnings.append(f"not listed: {what} takes no entry")
        return unlisted

    def _entry_at(self, path: Path, line: int) -> KnownFailure:
        if line not in self._by_line(path):
            raise make_changed_error(path)
        entry: KnownFailure = self._by_line(path)[line]
        return entry

    def _replace_entry(self, entry: KnownFailure) -> list[Keys] | None:
        """The changed keys of each entry that takes its place, or None if it stays as it is."""
        run, results = self._run, self._bearing.get(entry, [])
        stale = [result for result in results if is_stale(entry, result)]
        observations = [] if stale or entry.wrong else self._list_observations(entry, results)
        if not stale and not observations:
            return None
        if not stale and not self._pin:
            hint = "accepts any wrong result; --pin narrows it to those of this run"
            self._update.warnings.append(f"{entry.location}: {hint}")
            return None
        if other := describe_other_conditions(entry, run, results):
            self._update.warnings.append(f"{entry.location}: kept, since the run had {other}")
            return None
        if not _still_covers(entry, results, run):
            raise make_changed_error(Path(entry.place[0]))  # while the run was under way
        if not stale:
            keys = {"wrong": make_pin(observations, entry.data, entry.intermittent)}
            self._update.done.append(f"{entry.location}: pinned to {_format_keys(keys)}")
            return [keys]
        parts = narrow_entry(entry, results, run)
        what = "narrowed to " + " and to ".join(map(_format_keys, parts))
        what = what if parts else f"dropped ({entry.reason})"
        self._update.done.append(f"{entry.location}: stale in {_count_tests(len(stale))}; {what}")
        return parts

    def _list_observations(
        self, entry: KnownFailure, results: Sequence[Result]
    ) -> list[Observation]:
        """None unless a pin can describe all that the entry accounted for."""
        observations = []
        for result in results:
            failures = find_covered(entry, result.attempts)
            if not all(each.wrong for each in failures):
                return []
            if failures:
                passes = [each for each in result.attempts if not each.failed]
                is_seeded = self._pin and self._run.is_seeded(result)
                observations.append(Observation([*failures, *passes], is_seeded))
        return observations


def _still_covers(entry: KnownFailure, results: Sequence[Result], run: LastRun) -> bool:
    return all(
        names_spec(entry, run.spec_of(each))
        and each.case in run.cases(run.spec_of(each))
        and meets_conditions(entry, run.cases(run.spec_of(each))[each.case], each.target)
        for each in results
    )


def _count_tests(count: int) -> str:
    return counted(count, "test")


def _format_keys(keys: Keys) -> str:
    def text(value: Any) -> str:
        if isinstance(value, dict):
            return f"{{{_format_keys(value)}}}"
        return f"[{', '.join(map(str, value))}]" if isinstance(value, list) else str(value)

    return "; ".join(f"{key}: {text(value)}" for key, value in keys.items())
