"""The HTML report: one page that loads nothing, and reads in full without its script."""

import bisect
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import TypeVar

import jinja2

from opspec.plugin import heat_maps
from opspec.plugin.ending import Ending
from opspec.plugin.records import Record, circumstances
from opspec_lowering.graph.dtypes import DTYPES

Key = TypeVar("Key", bound=Hashable)

# Worst first. A cell of the matrix takes the colour of its worst case.
_KINDS = ("failed", "weak", "known", "compiled", "skipped", "passed")
_KIND_OF = {"known_failure": "known", "unsupported": "skipped"} | {
    name: name for name in ("passed", "compiled", "skipped")
}
_BAND_ENDS = (0, 0.1, 0.25, 0.5, 0.75)
_BANDS = ("exact", "to 10%", "to 25%", "to 50%", "to 75%", "to 100%")


@dataclass(frozen=True)
class Cell:
    counts: list[tuple[str, int]]  # by kind, worst first
    used: float | None  # the most that a passing case used


def render(
    records: Sequence[Record],
    others: Sequence[tuple[str, str]] = (),
    ending: Ending | None = None,
    notes: Sequence[str] = (),
) -> str:
    """`others` are the name and report of each failure that is not a case's."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    numbers = {id(record): number for number, record in enumerate(records)}
    environment.filters |= {
        "anchor": lambda record: f"test-{numbers[id(record)]}",
        "kind": _kind,
        "share": _share,
        "status": lambda record: record["status"].replace("_", " "),
        "thousands": "{:,}".format,
        "image": heat_maps.data_uri,
    }
    template = resources.files(__package__).joinpath("page.html.jinja").read_text("utf-8")
    kinds = _grouped(records, _kind)
    failed = _grouped(kinds.get("failed", ()), lambda record: record["file"])
    return environment.from_string(template).render(
        run=records[0] if records else None,
        compilers=list(dict.fromkeys(record["compiler"] for record in records)),
        others=others,
        ending=ending or Ending(),
        notes=notes,
        failure_count=len(kinds.get("failed", ())) + len(others),
        totals=_cell(records).counts,
        targets={
            name: (circumstances(group[0]), Counter(r["status"] for r in group).most_common())
            for name, group in _grouped(records, lambda record: record["target"]).items()
        },
        dtypes=_dtypes(records),
        matrix=_matrix(records),
        failures=failed,
        weak=kinds.get("weak", []),
        known=_grouped(kinds.get("known", ()), lambda record: record["message"]),
        bands=_bands(records),
        legend=any(r["heat_maps"] for r in kinds.get("failed", ())) and heat_maps.LEGEND,
        cases=sorted(records, key=lambda r: (_kind(r) != "failed", -(r["used"] or 0))),
    )


def _kind(record: Record) -> str:
    kind = _KIND_OF.get(record["status"], "failed")
    return "weak" if kind == "passed" and record["warnings"] else kind


def _share(used: float) -> str:
    if used <= 1:
        return "<1%" if 0 < used < 0.01 else f"{used:.0%}"
    # Never "100%" for an element that is just beyond its tolerance.
    return "∞" if used >= 1e9 else f"{max(used, 1.01):.3g}\N{MULTIPLICATION SIGN}"


def _grouped(records: Iterable[Record], key: Callable[[Record], Key]) -> dict[Key, list[Record]]:
    groups: dict[Key, list[Record]] = {}
    for record in records:
        groups.setdefault(key(record), []).append(record)
    return groups


def _dtypes(records: Sequence[Record]) -> list[str]:
    present = {record["dtype"] for record in records}
    return [name for name in DTYPES if name in present] + sorted(present - DTYPES.keys())


def _matrix(records: Sequence[Record]) -> dict[str, dict[str, dict[str, Cell]]]:
    """By spec, target and dtype. Specs with a failure come first."""
    failing = {record["file"] for record in records if _kind(record) == "failed"}
    groups = _grouped(records, lambda record: (record["file"], record["target"], record["dtype"]))
    matrix: dict[str, dict[str, dict[str, Cell]]] = {}
    for file, target, dtype in sorted(groups, key=lambda key: (key[0] not in failing, key)):
        cell = _cell(groups[file, target, dtype])
        matrix.setdefault(file, {}).setdefault(target, {})[dtype] = cell
    return matrix


def _cell(records: Sequence[Record]) -> Cell:
    counts = Counter(map(_kind, records))
    listed = [(kind, counts[kind]) for kind in _KINDS if kind in counts]
    return Cell(listed, max(_used_by_passes(records), default=None))


def _used_by_passes(records: Sequence[Record]) -> list[float]:
    return [r["used"] for r in records if r["status"] == "passed" and r["used"] is not None]


def _bands(records: Sequence[Record]) -> dict[str, int]:
    counts = Counter(bisect.bisect_left(_BAND_ENDS, used) for used in _used_by_passes(records))
    return {name: counts[n] for n, name in enumerate(_BANDS)} if counts else {}
