"""The last run, as the update of known failures sees it."""

import contextlib
import glob
from collections.abc import Callable, Sized
from functools import cache
from pathlib import Path

from opspec.base.names import show_path
from opspec.errors import OpspecError, SpecError
from opspec.frontends.onnx.options import parse_dims
from opspec.frontends.opening import open_spec
from opspec.program import limits
from opspec.program.case import Case
from opspec.result.format import Result, Results
from opspec.run.discovery import is_yaml
from opspec.run.known.entries import FILE_NAME
from opspec.run.known.matching import format_spec_path, is_named
from opspec.run.selection import find_spec_files

_FIXED_DATA = ("values", "full", "edges", "load")


class LastRun:
    def __init__(self, results: Results, folder: Path) -> None:
        """`folder` is the one that it ran in. The passes may have been left out."""
        (run,) = results.runs
        self.results = [each for each in results.results if each.target]
        self.targets = run.targets
        self._options = [word.removeprefix("--").partition("=") for word in run.options]
        self.fusion = self.option("fusion") or "auto"
        self.seed = int(self.option("seed") or 0)
        self.flags = [value for name, _, value in self._options if name == "flag"]
        self._resolve: Callable[[str], Path] = cache(lambda name: (folder / name).resolve())
        dims = parse_dims(value for name, _, value in self._options if name == "dim")
        self._spec = cache(lambda path: open_spec(path, dims=dims))
        self._level = cache(self._cases_by_id)
        self.every_case = cache(self._every_case)
        has_sources = not all(is_yaml(Path(each.spec)) for each in self.results)
        self.specs_under = cache(lambda folder: list(find_spec_files([folder], has_sources)))

    def spec_of(self, result: Result) -> Path:
        return self._resolve(result.spec)

    def entries_of(self, result: Result) -> list[tuple[Path, int]]:
        """The file and line of each entry that bore on it."""
        places = (each.rpartition(":") for each in result.entries)
        return [(self._resolve(file), int(line)) for file, _, line in places]

    def via_of(self, result: Result) -> str:
        return result.via or self.targets[result.target].via

    def release_of(self, result: Result) -> str:
        """The release of a result's compiler, as an entry names it. Empty if it has no number."""
        version = self.targets[result.target].version
        return ".".join(version.split(".")[:2]).removesuffix("unknown")

    def option(self, name: str) -> str:
        """The value of one of the run's options. Empty if it had the default."""
        return ",".join(value for given, _, value in self._options if given == name)

    def cases(self, spec: Path) -> dict[str, Case]:
        """A spec's cases at the run's level, by id, whether they ran or not. Raises SpecError."""
        return self._level(spec, self.option("level") or "default")

    def _cases_by_id(self, spec: Path, level: str) -> dict[str, Case]:
        return {case.id: case for case in self._spec(spec).cases(level, self.seed)}

    def _every_case(self, spec: Path) -> list[Case]:
        """Those of every level that can be run. Raises SpecError."""
        levels = [
            *self._spec(spec).levels,
            *(["all"] if self._points(spec) <= limits.CASES else []),
        ]
        cases = dict(self.cases(spec))
        for level in levels:
            with contextlib.suppress(SpecError):
                cases |= self._level(spec, level)
        return list(cases.values())

    def is_sample(self, spec: Path, cases: Sized) -> bool:
        """Whether these leave out some of the spec's cases."""
        return len(cases) < self._points(spec)

    def _points(self, spec: Path) -> int:
        census = self._spec(spec).census
        return census.points - census.invalid

    def is_seeded(self, result: Result) -> bool:
        return is_seeded(self.cases(self.spec_of(result))[result.case])

    def name_for(self, spec: Path, folder: Path) -> str:
        """The shortest that an entry in this folder can use for this spec and no other."""
        name = glob.escape(spec.stem.removesuffix(".opspec"))
        rivals = (other for other in self.specs_under(folder) if other != spec)
        is_shared = any(is_named(name, folder, other) for other in rivals)
        return "./" + glob.escape(format_spec_path(folder, spec)) if is_shared else name

    def lists(self) -> set[Path]:
        """The files that an update could write."""
        listed = {file for result in self.results for file, _ in self.entries_of(result)}
        specs = {self.spec_of(result) for result in self.results if result.status != "passed"}
        return listed | set(map(find_nearest_list, specs))

    def require_unchanged_since(self, nanoseconds: int) -> None:
        """Raises OpspecError if a file was edited since, as the run's ids and lines are stale."""
        telling = [result for result in self.results if result.status != "passed"]
        needed = set(map(self.spec_of, telling))
        needed |= {file for result in telling for file, _ in self.entries_of(result)}
        above = {folder / FILE_NAME for path in needed for folder in path.parents}
        for path in sorted(needed | set(filter(Path.is_file, above))):
            if not path.is_file() or path.stat().st_mtime_ns > nanoseconds:
                raise make_changed_error(path)


def is_seeded(case: Case) -> bool:
    """Whether another seed would change its given data."""
    return any(source.generator not in _FIXED_DATA for source in case.program().sources.values())


def find_nearest_list(spec: Path) -> Path:
    files = (folder / FILE_NAME for folder in spec.parents)
    return next(filter(Path.is_file, files), spec.with_name(FILE_NAME))


def make_changed_error(path: Path) -> OpspecError:
    return OpspecError(f"{show_path(path)} has changed since the last run; run the specs again")
