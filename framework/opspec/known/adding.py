"""Groups a run's failures into few, narrow entries."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from opspec.iree.targets import BACKENDS, host_cpu
from opspec.known.conditions import among, condition_for
from opspec.known.results import LastRun, Result
from opspec.spec.schema import GIVEN

_LONGEST_MESSAGE = 100
_SHORTEST_MESSAGE = 16


class _Kind(NamedTuple):
    stage: str
    message: str
    device: str
    data: tuple[str, ...]  # empty if the given data fails


def new_entries(
    failures: Sequence[Result], run: LastRun, folder: Path, reason: str
) -> list[tuple[dict[str, Any], int]]:
    """Each entry's keys, for the file in `folder`, and how many failures it covers."""
    ids: dict[tuple[_Kind, Path, str], set[str]] = {}
    for each in failures:
        data = () if GIVEN in each.failed_data else each.failed_data
        kind = _Kind(each.stage, _message(each), _device(each), data)
        ids.setdefault((kind, each.spec, each.target), set()).add(each.case)
    # Targets that fail in the same cases share an entry; then so do specs.
    targets: dict[tuple[_Kind, str, Path], dict[str, int]] = {}
    for (kind, spec, target), failed in ids.items():
        where = condition_for(failed, run.cases(spec), run.is_sample(spec))
        targets.setdefault((kind, where, spec), {})[target] = len(failed)
    specs: dict[tuple[_Kind, str, tuple[str, ...]], dict[Path, int]] = {}
    for (kind, where, spec), counts in targets.items():
        specs.setdefault((kind, where, tuple(sorted(counts))), {})[spec] = sum(counts.values())
    entries = []
    for ((stage, message, device, data), where, names), paths in specs.items():
        # A wrong result that other data brought out may not show with the usual data.
        seed = f"seed == {run.seed}" if run.seed and stage == "compare" else ""
        keys = {
            "spec": one_or_list([run.name_for(path, folder) for path in paths]),
            "target": one_or_list(names),
            "device": device,
            "iree": run.release,
            "fusion": "" if run.fusion == "auto" else run.fusion,
            "where": one_or_list([c for c in (where, seed, _only(names, run)) if c]),
            "data": one_or_list(data),
            "stage": stage,
            "message": message,
            "reason": reason,
        }
        entries.append(({key: value for key, value in keys.items() if value}, sum(paths.values())))
    return entries


def one_or_list(items: Sequence[str]) -> str | list[str]:
    return items[0] if len(items) == 1 else list(items)


def _only(targets: Sequence[str], run: LastRun) -> str:
    """`target: cpu` also covers `cpu:generic`, and any target of the user's that is based on it."""

    def may_be_covered(other: str) -> bool:
        backend = other.partition(":")[0]
        return backend not in BACKENDS or any(t.partition(":")[0] == backend for t in wide)

    wide = [name for name in targets if name.partition(":")[0] in BACKENDS]
    is_needed = wide and any(map(may_be_covered, run.targets - set(targets)))
    return among("target", [repr(name) for name in targets]) if is_needed else ""


def _device(failure: Result) -> str:
    """A GPU's name, less its driver's version, where the fault may be the driver's."""
    if failure.stage == "compile" or failure.device == host_cpu():
        return ""
    return _literal(failure.device.partition(" (")[0])


def _message(failure: Result) -> str:
    """What failures of one kind share: no place, size or type."""
    what = failure.status.replace("_", " ")
    found = re.search(r"(?:^|: )error: (.+)|((?:LLVM ERROR|Assertion).+)", failure.message, re.M)
    if failure.status not in ("compile_error", "crash") or not found:
        return what
    text = (found[1] or found[2])[:_LONGEST_MESSAGE]
    particular = re.compile(r"[<(\[%@/]").search(text, _SHORTEST_MESSAGE)
    text = text[: particular.start() if particular else None].rstrip(" '\":")
    return re.sub(r"\b\d+\b", r"\\d+", _literal(text))


def _literal(text: str) -> str:
    """As `re.escape`, which makes spaces and hyphens hard to read."""
    return re.sub(r"[\\.^$*+?{}\[\]|()]", r"\\\g<0>", text)
