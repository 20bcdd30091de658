"""Groups a run's failures into few, narrow entries."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from opspec.backends.host import read_cpu_info
from opspec.backends.registry import list_kinds
from opspec.result.findings import (
    ChangedInput,
    Diagnostic,
    Died,
    Finding,
    NotInPlace,
    PassedAlone,
    UnequalBits,
    WrongValues,
)
from opspec.result.format import Result
from opspec.result.outcome import GIVEN, Attempt
from opspec.result.status import name_status
from opspec.result.text import format_death, format_headline
from opspec.tools.known_failures.conditions import find_condition, format_membership
from opspec.tools.known_failures.pinning import Observation, is_like, make_pin, name_wrong_layers
from opspec.tools.known_failures.results import LastRun

_LONGEST_MESSAGE = 100
_SHORTEST_MESSAGE = 16


class Unlisted(NamedTuple):
    """A test that failed in ways that no entry accounts for."""

    result: Result
    failures: Sequence[Attempt]  # those that no entry accounts for


class _Kind(NamedTuple):
    """What the failures that share one entry have in common."""

    stage: str
    message: str  # empty for a wrong result that can be pinned
    intermittent: bool
    device: str = ""
    data: tuple[str, ...] = ()  # empty if the given data fails
    compiler: tuple[tuple[str, str], ...] = ()  # the keys that name its release and front end
    likeness: object = None  # tells apart wrong results that one pin would fit only loosely


def make_entries(
    unlisted: Sequence[Unlisted], run: LastRun, folder: Path, reason: str
) -> list[tuple[dict[str, Any], int]]:
    """Each entry's keys, for the file in `folder`, and how many failures it covers."""
    seen: dict[tuple[_Kind, Path, str], dict[str, Observation]] = {}
    for kind, result, observation in _classify_failures(unlisted, run):
        seen.setdefault((kind, run.spec_of(result), result.target), {})[result.case] = observation
    # Targets that fail in the same cases share an entry; then so do specs.
    targets: dict[tuple[_Kind, str, Path], list[str]] = {}
    for (kind, spec, target), failed in seen.items():
        cases = list(run.cases(spec).values())
        where = find_condition(failed, cases, run.is_sample(spec, cases))
        targets.setdefault((kind, where, spec), []).append(target)
    specs: dict[tuple[_Kind, str, tuple[str, ...]], list[Path]] = {}
    for (kind, where, spec), listed in targets.items():
        specs.setdefault((kind, where, tuple(sorted(listed))), []).append(spec)
    entries = []
    for (kind, where, names), paths in specs.items():
        observations = [
            s for path in paths for name in names for s in seen[kind, path, name].values()
        ]
        # A wrong result that other data brought out may not show with the usual data.
        seed = f"seed == {run.seed}" if run.seed and kind.stage == "compare" else ""
        keys = {
            "spec": one_or_list([run.name_for(path, folder) for path in paths]),
            "target": one_or_list(names),
            "device": kind.device,
            **dict(kind.compiler),
            "fusion": "" if run.fusion == "auto" else run.fusion,
            "flags": one_or_list(run.flags),
            "where": one_or_list([c for c in (where, seed, _limit_to_targets(names, run)) if c]),
            "data": one_or_list(kind.data),
            "stage": kind.stage,
            "message": kind.message,
            "wrong": make_pin(observations, kind.data, kind.intermittent),
            "layers": one_or_list(name_wrong_layers(observations)),
            "intermittent": kind.intermittent,
            "reason": reason,
        }
        entries.append(({key: value for key, value in keys.items() if value}, len(observations)))
    return entries


def _classify_failures(
    unlisted: Sequence[Unlisted], run: LastRun
) -> Iterator[tuple[_Kind, Result, Observation]]:
    """A test appears once for each way in which its data sets failed."""
    firsts: dict[object, list[Observation]] = {}
    for result, failures in unlisted:
        kinds: dict[_Kind, list[Attempt]] = {}
        for each in failures:
            kind = _Kind(each.stage, _make_message_pattern(each), _is_unsteady(each))
            kinds.setdefault(kind, []).append(each)
        for kind, own in kinds.items():
            data = () if own[0].data_set == GIVEN else tuple(each.data_set for each in own)
            observation = Observation(own, bool(own[0].wrong) and run.is_seeded(result))
            others = firsts.setdefault(observation.form, [])
            number = next((n for n, s in enumerate(others) if is_like(s, observation)), len(others))
            if number == len(others):
                others.append(observation)
            target = run.targets[result.target]
            device, likeness = (
                _make_device_pattern(target.device, kind.stage),
                (observation.form, number),
            )
            release = "iree" if target.system == "IREE" else "release", run.release_of(result)
            via = "via", "" if run.via_of(result) == "linalg" else run.via_of(result)
            kind = kind._replace(compiler=(release, via))
            yield kind._replace(device=device, data=data, likeness=likeness), result, observation


def one_or_list(items: Sequence[str]) -> str | list[str]:
    return items[0] if len(items) == 1 else list(items)


def _limit_to_targets(targets: Sequence[str], run: LastRun) -> str:
    """`target: cpu` also covers `cpu:generic`, and any target of the user's that is based on it."""

    def may_be_covered(other: str) -> bool:
        backend = re.split("[:@]", other)[0]
        return backend not in list_kinds() or any(t.partition(":")[0] == backend for t in wide)

    wide = [name for name in targets if name.partition(":")[0] in list_kinds()]
    is_needed = wide and any(map(may_be_covered, run.targets.keys() - set(targets)))
    return format_membership("target", [repr(name) for name in targets]) if is_needed else ""


def _make_device_pattern(name: str, stage: str) -> str:
    """A GPU's name, less its driver's version, where the fault may be the driver's."""
    if stage == "compile" or name.startswith(read_cpu_info()):
        return ""
    return _escape_pattern(name.partition(" (")[0])


def _is_unsteady(failure: Attempt) -> bool:
    return any(isinstance(each, PassedAlone | UnequalBits) for each in failure.findings)


def _make_message_pattern(failure: Attempt) -> str:
    """What failures of one kind share: no place or size. Wrong values are left to a pin."""
    faults = [e for e in failure.findings if e.role == "fault" and not isinstance(e, WrongValues)]
    if failure.status in ("timeout", "inconclusive") or not (faults or failure.wrong):
        return name_status(failure.status)
    if failure.status == "wrong_result":
        return "|".join(dict.fromkeys(map(_match_wrong_call, faults)))
    # In a compiler's log, or in what a kernel raised.
    raw = "\n".join(
        e.log if isinstance(e, Died) else e.text for e in faults if isinstance(e, Died | Diagnostic)
    )
    found = re.search(r"(?:^|: )error: (.+)|((?:LLVM ERROR|Assertion).+)", raw, re.M)
    if not found and isinstance(died := faults[0], Died):
        return format_death(died.code).removeprefix("was ")
    text = ((found[1] or found[2]) if found else raw.partition("\n")[0])[:_LONGEST_MESSAGE]
    particular = re.compile(r"[<(\[%@/]").search(text, _SHORTEST_MESSAGE)
    return _match_any_number(text[: particular.start() if particular else None].rstrip(" '\":"))


def _match_wrong_call(fault: Finding) -> str:
    match fault:
        case UnequalBits():
            return "differ between two runs"
        case ChangedInput(name):
            return f"wrote to its input {_escape_pattern(name)},"
        case NotInPlace(_, name):
            return f"not in the buffer of {_escape_pattern(name)}:"
    return _match_any_number(format_headline([fault])[:_LONGEST_MESSAGE])


def _match_any_number(text: str) -> str:
    return re.sub(r"\b\d+\b", r"\\d+", _escape_pattern(text))


def _escape_pattern(text: str) -> str:
    """As `re.escape`, which makes spaces and hyphens hard to read."""
    return re.sub(r"[\\.^$*+?{}\[\]|()]", r"\\\g<0>", text)
