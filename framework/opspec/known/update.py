"""Brings the known-failures.yaml files in line with a run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opspec.discovery import is_yaml
from opspec.errors import OpspecError
from opspec.known.adding import new_entries
from opspec.known.editing import Keys, edited
from opspec.known.entries import FILE_NAME, KnownFailure, read_entries
from opspec.known.matching import meets_conditions, names_spec
from opspec.known.narrowing import is_stale, narrowed
from opspec.known.results import LastRun, Result, changed
from opspec.spec.loading import shown_path

_LISTABLE = ("wrong_result", "inconclusive", "compile_error", "crash", "timeout")
_NOT_LISTED = {"bad_spec": "a bad spec", "no_device": "a missing device"}


@dataclass
class Update:
    texts: dict[Path, str] = field(default_factory=dict)
    done: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def write(self) -> None:
        for path, text in self.texts.items():
            target = path.resolve()
            draft = target.with_name(f".{target.name}.new")  # a full disk must not cut the file
            try:
                draft.write_bytes(text.encode())
                if target.exists():
                    draft.chmod(target.stat().st_mode)
                draft.replace(target)
            except OSError as error:
                draft.unlink(missing_ok=True)
                raise OpspecError(f"cannot write {shown_path(path)}: {error.strerror}") from None


def plan(run: LastRun, reason: str) -> Update:
    """Writes nothing, so that an error leaves every file as it was."""
    update, reason = Update(), " ".join(reason.split())
    failures: dict[Path, list[Result]] = {}
    for result in run.results:
        why = _NOT_LISTED.get(result.status)
        if result.status in _LISTABLE and is_yaml(result.spec):
            failures.setdefault(_nearest_file(result.spec), []).append(result)
        elif why or result.status in _LISTABLE:
            what = f"{shown_path(result.spec)}::{result.case}"
            update.warnings.append(f"not listed: {what}, as {why or 'an export'} takes no entry")
    if failures and not reason:
        tests = _tests(sum(map(len, failures.values())))
        raise OpspecError(f"{tests} failed in the last run; say why with --reason TEXT")
    if failures and run.flags:
        update.warnings.append(
            f"the run had {' '.join(run.flags)}, but the new entries hold without that too; "
            "a target of your own, with these flags, can have entries to itself"
        )
    files = {Path(file) for result in run.results for file, _ in result.entries}
    for path in sorted(files | failures.keys()):
        changes = _changes(path, run, update.done)
        added = new_entries(failures.get(path, ()), run, path.parent, reason)
        for keys, count in added:
            what = _shown({k: v for k, v in keys.items() if k != "reason"})
            update.done.append(f"{shown_path(path)}: added for {_tests(count)}: {what}")
        if changes or added:
            text = path.read_bytes().decode() if path.is_file() else ""
            update.texts[path] = edited(path, text, changes, [keys for keys, _ in added])
    return update


def _changes(path: Path, run: LastRun, done: list[str]) -> dict[int, Keys | None]:
    entries = read_entries(path) if path.is_file() else []
    bearing: dict[tuple[str, int], list[Result]] = {}
    for result in run.results:
        for place in result.entries:
            if Path(place[0]) == path:
                bearing.setdefault(place, []).append(result)
    if bearing.keys() - {entry.place for entry in entries}:
        raise changed(path)
    changes: dict[int, Keys | None] = {}
    for number, entry in enumerate(entries):
        results = bearing.get(entry.place, [])
        if stale := [result for result in results if is_stale(entry, result)]:
            if not _still_covers(entry, stale, run):
                raise changed(path)  # while the run was under way
            changes[number] = keys = narrowed(entry, results, run)
            what = f"narrowed to {_shown(keys)}" if keys else f"dropped ({entry.reason})"
            done.append(f"{entry.location}: stale in {_tests(len(stale))}; {what}")
    return changes


def _still_covers(entry: KnownFailure, results: Sequence[Result], run: LastRun) -> bool:
    specs = {result.spec for result in results}
    cases = {(spec, case.id): case for spec in specs for case in run.cases(spec)}
    return all(
        names_spec(entry, each.spec)
        and (each.spec, each.case) in cases
        and meets_conditions(entry, cases[each.spec, each.case], each.target)
        for each in results
    )


def _nearest_file(spec: Path) -> Path:
    files = (folder / FILE_NAME for folder in spec.parents)
    return next(filter(Path.is_file, files), spec.with_name(FILE_NAME))


def _tests(count: int) -> str:
    return f"{count:,} test{'s' * (count != 1)}"


def _shown(keys: Keys) -> str:
    def text(value: Any) -> str:
        return f"[{', '.join(map(str, value))}]" if isinstance(value, list) else str(value)

    return "; ".join(f"{key}: {text(value)}" for key, value in keys.items())
