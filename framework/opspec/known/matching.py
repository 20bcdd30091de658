"""Decides whether an outcome is a known failure. A pass, or another failure, is reported."""

import dataclasses
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from opspec.errors import SpecError
from opspec.iree.targets import Target
from opspec.known.entries import FILE_NAME, KnownFailure, read_entries
from opspec.outcome import Outcome
from opspec.spec.evaluation import Evaluator
from opspec.spec.loading import Case

# A developer's own build is newer than every release.
_UNRELEASED = "9999"


class KnownFailures:
    def __init__(self, iree_version: str, fusion: str) -> None:
        self._version = _UNRELEASED if iree_version == "unknown" else iree_version
        self._fusion = fusion
        self._in_folder = cache(self._read)
        self._for_spec = cache(self._naming)

    def applied(self, case: Case, target: Target, outcome: Outcome) -> Outcome:
        if outcome.stage == "spec" or outcome.status == "no_device":
            return outcome
        try:
            entries = [
                each for each in self._for_spec(case.spec.path) if self._covers(each, case, target)
            ]
        except SpecError as error:
            return Outcome("bad_spec", "spec", str(error))
        if outcome.status == "compiled":  # it says nothing of a failure that needs a device
            entries = [entry for entry in entries if entry.stage == "compile"]
        if not entries:
            return outcome
        places = tuple((str(entry.folder / FILE_NAME), entry.location.line) for entry in entries)
        if not outcome.failed:
            why = f"{entries[0].location}: listed as a known failure, but it {outcome.status}"
            hint = "narrow or drop the entry: opspec known-failures update"
            message = f"{why} ({entries[0].reason})\n{hint}"
            return dataclasses.replace(
                outcome, status="unexpected_pass", message=message, entries=places
            )
        seen = f"{outcome.status.replace('_', ' ')}: {outcome.message}"
        for entry, place in zip(entries, places, strict=True):
            if entry.stage in (None, outcome.stage) and entry.message.search(seen):
                return dataclasses.replace(
                    outcome, status="known_failure", message=entry.reason, entries=(place,)
                )
        note = f"{entries[0].location}: a different failure is known for this case"
        return dataclasses.replace(outcome, message=f"{outcome.message}\n{note}", entries=places)

    def _read(self, folder: Path) -> list[KnownFailure]:
        return read_entries(folder / FILE_NAME) if (folder / FILE_NAME).is_file() else []

    def _naming(self, spec: Path) -> list[KnownFailure]:
        path = spec.resolve()
        entries = (entry for folder in path.parents for entry in self._in_folder(folder))
        return [entry for entry in entries if names_spec(entry, path)]

    def _covers(self, entry: KnownFailure, case: Case, target: Target) -> bool:
        names = (target.name.lower(), target.backend, f"{target.backend}:{target.architecture}")
        if not (
            any(fnmatchcase(name, pattern) for name in names for pattern in entry.targets)
            and entry.device.search(target.device.description)
            and entry.iree.contains(self._version)
            and self._fusion in (entry.fusions or [self._fusion])
        ):
            return False
        evaluator = Evaluator({"seed": case.seed} | case.variables, case.grid.words)
        return all(map(evaluator.holds, entry.where))


def names_spec(entry: KnownFailure, spec: Path) -> bool:
    """By its path from the entry's folder, its file name, or that less the ending."""
    names = (
        spec.relative_to(entry.folder).as_posix(),
        spec.name,
        spec.stem.removesuffix(".opspec"),
    )
    return any(fnmatchcase(name, pattern) for name in names for pattern in entry.specs)
