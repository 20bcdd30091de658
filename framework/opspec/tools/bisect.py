"""Runs cases on a row of a compiler's releases, and finds each place where the outcome changes.

Faults come and go, so every release is run: a binary search would see one change at most.
"""

import dataclasses
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from opspec.backends.iree.backend import Iree
from opspec.backends.iree.toolchain import NEWEST_TESTED, find_toolchain, parse_release
from opspec.backends.onnxruntime.backend import OnnxRuntime
from opspec.backends.protocol import Backend, Target
from opspec.base.text import split_lists
from opspec.errors import OpspecError
from opspec.program.case import Case
from opspec.result.outcome import Outcome
from opspec.result.status import is_judged, name_status
from opspec.result.symptom import Symptom, classify_failure
from opspec.run.options import Options
from opspec.run.runner import Runner
from opspec.run.settings import Settings
from opspec.run.targets import find_backend

_MOST_RELEASES = 200
_INSTALLED = "installed"  # stands for a build that has no release's number


@dataclass(frozen=True)
class ReleaseResult:
    """One case on one target and release. `untested` says nothing about the case."""

    release: str
    state: Literal["passed", "compiled", "failed", "untested"]
    text: str
    symptom: Symptom | None = None


def parse_releases(text: str) -> list[str]:
    """The releases in a list with commas of releases, ranges such as 3.0..3.14, and folders."""
    releases = []
    for part in split_lists([text]):
        if not re.match(r"\d+\.?[\w.+]* *\.\.(?!/)|\.\. *\d", part):
            releases.append(part)
            continue
        rest = r"((?:\.\d+)?(?:\.?[a-z]+\d+)*(?:\+[\w.]+)?)"  # a patch release's or a nightly's
        ends = re.fullmatch(rf"(\d+)\.(\d+){rest} *\.\. *\1\.(\d+){rest}", part)
        if not ends or not 0 <= int(ends[4]) - int(ends[2]) <= _MOST_RELEASES:
            raise OpspecError(
                f"a range goes upward within one major version, as 3.0..3.14 does; got '{part}'"
            )
        minors = [f"{ends[1]}.{minor}" for minor in range(int(ends[2]), int(ends[4]) + 1)]
        first, last = minors[0] + ends[3], minors[-1] + ends[5]
        releases += [first, *minors[1:-1], last]
    if not releases:
        raise OpspecError("--releases needs releases, such as 3.0..3.14 or 3.8,3.10,DIR")
    return list(dict.fromkeys(releases))


def find_compiler(names: Sequence[str], settings: Settings) -> type[Backend]:
    """The one whose releases these targets would be run on."""
    found = {find_backend(name, settings) for name in names}
    if len(found) > 1 or not found <= {Iree, OnnxRuntime}:
        raise OpspecError("bisect takes targets of IREE, or else of ONNX Runtime")
    if any("@" in name for name in names):
        raise OpspecError("bisect takes its releases from --releases, and none after an @")
    return found.pop()


def list_default_releases(compiler: type[Backend] = Iree) -> list[str]:
    """All releases up to the installed one, which for IREE may be a nightly or a build."""
    if compiler is OnnxRuntime:
        newest = OnnxRuntime.open(None).version.rpartition(".")[0]
        return parse_releases(f"{OnnxRuntime.oldest}..{newest}")
    own = find_toolchain().release
    if own is None or own.major != NEWEST_TESTED.major:
        tested = parse_releases(f"3.0..{NEWEST_TESTED.major}.{NEWEST_TESTED.minor}")
        return [*tested, str(own or _INSTALLED)]
    short = f"{own.major}.{own.minor}"
    return parse_releases(f"3.0..{short if own == parse_release(short) else own}")


def _choose_iree(release: str) -> str | None:
    """As `--iree` takes it, or None for the installed one."""
    installed = find_toolchain()
    is_own = (
        parse_release(release) == installed.release if installed.release else release == _INSTALLED
    )
    return None if is_own else release


def _follows(old: str, new: str) -> bool:
    """Whether they are releases with none between them that a range would hold."""
    before, after = parse_release(old), parse_release(new)
    if not before or not after or before.is_prerelease or after.is_prerelease:
        return False
    major, minor, patch = before.release
    return after.release in ((major, minor + 1, 0), (major, minor, patch + 1))


def run_on_release(
    release: str, cases: Sequence[Case], names: Sequence[str], options: Options
) -> list[ReleaseResult]:
    """Runs the cases on one release, and gives each case's results on each target in turn."""
    try:
        targets = _resolve_targets(release, names, options)
        with Runner(options) as runner:
            outcomes = [each for row in runner.run_all(cases, targets) for each in row]
    except OpspecError as error:
        why = " ".join(str(error).split())
        return [ReleaseResult(release, "untested", f"not tested: {why}")] * (
            len(cases) * len(names)
        )
    return [_classify_outcome(release, outcome) for outcome in outcomes]


def _resolve_targets(release: str, names: Sequence[str], options: Options) -> list[Target]:
    if find_compiler(names, options.settings) is Iree:
        return dataclasses.replace(options.targets, iree=_choose_iree(release)).resolve(
            options.settings
        )
    targets = options.resolve_targets()
    if f"{targets[0].backend.version}.".startswith(f"{release}."):
        return targets
    return [dataclasses.replace(each, backend=OnnxRuntime.open(release)) for each in targets]


def _classify_outcome(release: str, outcome: Outcome) -> ReleaseResult:
    if outcome.status == "bad_spec":
        raise OpspecError(outcome.message)
    if outcome.status == "passed":
        return ReleaseResult(release, "passed", "passed")
    if outcome.status == "compiled":
        return ReleaseResult(release, "compiled", outcome.message)
    if not is_judged(outcome.status):
        return ReleaseResult(release, "untested", f"not tested: {outcome.message}")
    text = f"{name_status(outcome.status)}: {outcome.headline[:120]}"
    return ReleaseResult(release, "failed", text, classify_failure(outcome))


def group_releases(results: Sequence[ReleaseResult]) -> list[tuple[str, str]]:
    """Each run of releases that end alike, and how they end. "A to B" means that all were run."""
    rows = []
    for _, group in itertools.groupby(results, lambda result: result.symptom or result.text):
        first, *rest = group
        runs = [[first.release]]
        for result in rest:
            if _follows(runs[-1][-1], result.release):
                runs[-1].append(result.release)
            else:
                runs.append([result.release])
        named = (f"{run[0]} to {run[-1]}" if len(run) > 1 else run[0] for run in runs)
        rows.append((", ".join(named), first.text))
    return rows


def _has_gap(old: ReleaseResult, new: ReleaseResult) -> bool:
    """Between two folders there is no release to miss."""
    are_folders = not parse_release(old.release) and not parse_release(new.release)
    return not are_folders and not _follows(old.release, new.release)


def describe_changes(results: Sequence[ReleaseResult]) -> list[str]:
    """Where a case broke or was mended, in words.

    Code that only compiled says nothing of a failure that needs a device.
    """
    ran = any(r.state == "passed" or (r.symptom and r.symptom.stage != "compile") for r in results)
    silent = ("untested", "compiled") if ran else ("untested",)
    telling = [(at, result) for at, result in enumerate(results) if result.state not in silent]
    lines = []
    for (before, old), (after, new) in itertools.pairwise(telling):
        if old.symptom != new.symptom:
            mended = "mended" if ran else "compiles again"
            what = mended if not new.symptom else "failed differently" if old.symptom else "broke"
            is_next = after == before + 1 and not _has_gap(old, new)
            when = "in" if is_next else f"between {old.release} and"
            lines.append(f"{what} {when} {new.release}")
    if lines:
        return lines
    if not telling:
        return ["no release could be tested"]
    verb = {"passed": "passes", "compiled": "compiles", "failed": "fails"}[telling[0][1].state]
    has_gaps = len(telling) < len(results) or any(map(_has_gap, results, results[1:]))
    return [f"{verb} on every release tested" if has_gaps else f"{verb} on every release"]
