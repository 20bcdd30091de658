"""Decides whether an outcome is a known failure. A pass, or another failure, is reported."""

import dataclasses
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from opspec.backends.protocol import Target
from opspec.errors import SpecError
from opspec.language.evaluation import Evaluator
from opspec.language.expressions import Expression
from opspec.language.helpers import HELPERS
from opspec.program.case import Case
from opspec.result.findings import OtherFailureKnown, StaleEntry
from opspec.result.outcome import Outcome
from opspec.run.known.coverage import accept_failure, is_on_device, match_outcome, was_reached
from opspec.run.known.entries import FILE_NAME, KnownFailure, read_entries
from opspec.run.known.index import Index
from opspec.run.known.pins import read_line
from opspec_lowering.graph.dtypes import dtype_named

# A developer's own build is newer than every release.
_UNRELEASED = "9999"
TEST_NAMES = frozenset({"seed", "spec", "target", "case"})  # in `where`, beside the variables


class KnownFailures:
    """The entries of all files that bear on one release of a compiler, each read once."""

    def __init__(self, version: str) -> None:
        self._version = version
        self._in_folder = cache(self._read_folder)
        self.for_spec = cache(self._find_for_spec)
        self._index = cache(lambda spec: Index(self.for_spec(spec)))

    def find(self, case: Case, target: Target) -> list[KnownFailure]:
        """The entries for this case. Raises SpecError."""
        entries = self.find_on_any_device(case, target)
        return [each for each in entries if is_on_device(each, target.device.description)]

    def find_on_any_device(self, case: Case, target: Target) -> list[KnownFailure]:
        entries = self._index(case.spec.path).candidates(case)
        return [each for each in entries if self._covers(each, case, target)]

    def apply(self, case: Case, target: Target, outcome: Outcome) -> Outcome:
        if outcome.stage == "spec" or outcome.status == "no_device":
            return outcome
        try:
            entries = self.find(case, target)
        except SpecError as error:
            return Outcome.from_error(error)
        if outcome.status == "compiled":  # it says nothing of a failure that needs a device
            entries = [entry for entry in entries if entry.stage == "compile"]
        attempts = outcome.attempts
        entries = [
            entry
            for entry in entries
            if was_reached(entry, attempts) or (outcome.failed and not entry.data)
        ]
        if not outcome.failed:
            # A fault that our lowering brings out may lie on a front end's path too, or not.
            strict = (entry for entry in entries if entry.vias or target.via == "linalg")
            entries = [entry for entry in strict if not entry.intermittent]
        if outcome and not outcome.layers:
            entries = [entry for entry in entries if not _needs_layers(entry, case)]
        if not entries:
            return outcome
        places = tuple(entry.place for entry in entries)
        if not outcome.failed:
            stale = StaleEntry(outcome.status, entries[0].reason, location=str(entries[0].location))
            return dataclasses.replace(
                outcome, status="unexpected_pass", findings=(stale,), entries=places, parts=attempts
            )
        entry, outcome = match_outcome(entries, outcome)
        if entry:
            places = tuple(dict.fromkeys([entry.place, *places]))  # the one that matched first
            return dataclasses.replace(accept_failure(outcome, entry), entries=places)
        outcome = outcome.with_findings(OtherFailureKnown(location=str(entries[0].location)))
        return dataclasses.replace(outcome, entries=places)

    def _read_folder(self, folder: Path) -> list[KnownFailure]:
        return read_entries(folder / FILE_NAME) if (folder / FILE_NAME).is_file() else []

    def _find_for_spec(self, spec: Path) -> list[KnownFailure]:
        path = spec.resolve()
        entries = (entry for folder in path.parents for entry in self._in_folder(folder))
        return [entry for entry in entries if names_spec(entry, path)]

    def _covers(self, entry: KnownFailure, case: Case, target: Target) -> bool:
        return bool(
            is_on_target(entry, target, bool(case.spec.onnx_path))
            and is_for_release(entry, self._version)
            and target.fusion in (entry.fusions or [target.fusion])
            and set(entry.flags) <= set(target.flags)
            and meets_conditions(entry, case, target.name)
        )


def _needs_layers(entry: KnownFailure, case: Case) -> bool:
    """Whether its failure may not show in the graph as written."""
    if not entry.layers:
        return False
    pinned = [name for line in entry.wrong.items() for name in read_line(*line).outputs]
    return not any(fnmatchcase(y, name) for y in case.program().graph.outputs for name in pinned)


def is_for_release(entry: KnownFailure, version: str) -> bool:
    version = _UNRELEASED if version == "unknown" else version
    return entry.release.contains(version, prereleases=True)


def is_on_target(entry: KnownFailure, target: Target, is_model: bool = False) -> bool:
    if entry.is_only_for_iree and target.backend.release_option != "iree":
        return False
    if entry.vias and target.choose_via(is_model) not in entry.vias:
        return False
    names = (target.name, target.kind, f"{target.kind}:{target.architecture}", target.family)
    return any(fnmatchcase(name.lower(), pattern) for name in names for pattern in entry.targets)


def format_spec_path(folder: Path, spec: Path) -> str:
    return spec.relative_to(folder).as_posix()


def is_named(pattern: str, folder: Path, spec: Path) -> bool:
    """Whether a pattern names a spec: by its path from the folder, its file's name or its stem."""
    path = format_spec_path(folder, spec)
    names = (path, f"./{path}", spec.name, spec.stem.removesuffix(".opspec"))
    return any(fnmatchcase(name, pattern) for name in names)


def names_spec(entry: KnownFailure, spec: Path) -> bool:
    return any(is_named(pattern, entry.folder, spec) for pattern in entry.specs)


def is_for_several_specs(entry: KnownFailure) -> bool:
    return len(entry.specs) > 1 or any(mark in entry.specs[0] for mark in "*?[")


def meets_conditions(entry: KnownFailure, case: Case, target: str) -> bool:
    """Whether the entry's `where` holds for a case on a target. Raises SpecError."""
    if not entry.where:
        return True
    spec = format_spec_path(entry.folder, case.spec.path.resolve())
    names = {"seed": case.seed, "spec": spec, "target": target, "case": case.id} | case.variables
    swept = case.spec.swept_names

    def holds(condition: Expression) -> bool:
        # A name of another grid, or of another spec, is no mistake. It stands as a word, which
        # equals no value of this case's.
        foreign = condition.names if is_for_several_specs(entry) else condition.names & swept
        foreign -= names.keys()
        try:
            return Evaluator(names, case.words | foreign).holds(condition)
        except SpecError as error:
            if any(name not in HELPERS and not dtype_named(name) for name in foreign):
                return False
            if error.message.startswith("unknown name"):  # a run warns of it
                return False
            raise

    return all(map(holds, entry.where))
