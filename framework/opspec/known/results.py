"""The last run, as the update of known failures sees it."""

import glob
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from opspec.errors import OpspecError
from opspec.known.entries import FILE_NAME
from opspec.known.matching import is_named, spec_path
from opspec.spec.loading import Case, Spec, shown_path
from opspec.spec.selection import spec_files


@dataclass(frozen=True)
class Result:
    """One case on one target."""

    spec: Path
    case: str
    target: str
    device: str
    status: str
    stage: str
    message: str
    entries: tuple[tuple[str, int], ...]
    failed_data: tuple[str, ...] = ()


class LastRun:
    def __init__(self, records: Sequence[Mapping[str, Any]]) -> None:
        """Of the passes, one for each target is enough."""
        self.results = [
            Result(
                Path(each["path"]).resolve(),
                **{k: each[k] for k in ("case", "target", "device", "status", "stage", "message")},
                entries=tuple((file, line) for file, line in each["entries"]),
                failed_data=tuple(each.get("failed_data", ())),
            )
            for each in records
        ]
        self.targets = {result.target for result in self.results}
        first: Mapping[str, Any] = {"iree": "unknown", "fusion": "auto", "seed": 0}
        first = records[0] if records else first
        self.release = ".".join(first["iree"].split(".")[:2]).removesuffix("unknown")
        self.fusion: str = first["fusion"]
        self.seed: int = first["seed"]
        words = shlex.split(next((each["rerun"] for each in records if each["rerun"]), ""))
        self.flags = [word for word in words if word.startswith("--flag=")]
        self._level = next((w.partition("=")[2] for w in words if w.startswith("--level=")), None)
        self.cases = cache(self._cases)
        self.specs_under = cache(lambda folder: list(spec_files([folder])))

    def _cases(self, spec: Path) -> list[Case]:
        """All of the run's level, whether they ran or not. Raises SpecError."""
        return Spec(spec).cases(self._level, self.seed)

    def is_sample(self, spec: Path) -> bool:
        """Whether the run's level leaves out some of the spec's cases."""
        cases = self.cases(spec)
        return any(len(cases) < c.spec.census.points - c.spec.census.invalid for c in cases[:1])

    def name_for(self, spec: Path, folder: Path) -> str:
        """The shortest that an entry in this folder can use for this spec and no other."""
        name = glob.escape(spec.stem.removesuffix(".opspec"))
        rivals = (other for other in self.specs_under(folder) if other != spec)
        is_shared = any(is_named(name, folder, other) for other in rivals)
        return "./" + glob.escape(spec_path(folder, spec)) if is_shared else name

    def require_unchanged_since(self, nanoseconds: int) -> None:
        """Its ids and line numbers mean nothing in files that were edited afterwards."""
        telling = [result for result in self.results if result.status != "passed"]
        needed = {result.spec for result in telling}
        needed |= {Path(file) for result in telling for file, _ in result.entries}
        above = {folder / FILE_NAME for path in needed for folder in path.parents}
        for path in sorted(needed | set(filter(Path.is_file, above))):
            if not path.is_file() or path.stat().st_mtime_ns > nanoseconds:
                raise changed(path)


def changed(path: Path) -> OpspecError:
    return OpspecError(f"{shown_path(path)} has changed since the last run; run the specs again")
