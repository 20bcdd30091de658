"""The list of tests that ends each page, as data for its script."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opspec.result.format import Result
from opspec.result.outcome import LayerShare
from opspec.result.status import name_status
from opspec.tools.results.causes import Group
from opspec.tools.results.changes import RunChanges, Section
from opspec.tools.results.tallies import (
    KINDS,
    classify_result,
    is_weak,
    list_selecting_dtypes,
    sort_dtypes,
)

Row = dict[str, Any]


@dataclass(frozen=True)
class Heading:
    """How the comparison page shows one of its sections."""

    outcome: str  # in the address, and before each test's name
    colour: str
    is_old: bool = False  # whether its results are the old run's


_HEADINGS = {
    "broke": Heading("broke", "failed"),
    "mended": Heading("mended", "passed", is_old=True),
    "use much more of their tolerance": Heading("closer", "weak"),
    "appeared": Heading("appeared", "compiled"),
}


@dataclass(frozen=True)
class Listing:
    rows: list[Row]
    outcomes: Mapping[str, str]  # the label of each value of that filter
    causes: Sequence[Group]

    @property
    def choices(self) -> dict[str, Mapping[str, str]]:
        """Of each filter, the label of each value."""
        specs, targets = (
            sorted({row[key] for row in self.rows if key in row}) for key in ("spec", "target")
        )
        dtypes = sort_dtypes({dtype for row in self.rows for dtype in row.get("dtypes", ())})
        return {
            "spec": {name: name for name in specs},
            "target": {name: name for name in targets},
            "dtype": {name: name for name in dtypes},
            "outcome": self.outcomes,
            "cause": {cause_key(group): str(group) for group in self.causes},
        }


def heading_of(section: Section, comparison: RunChanges) -> Heading:
    if section.name == "vanished":
        colour = "failed" if comparison.fails_on_vanished else "weak"
        return Heading("vanished", colour, is_old=True)
    return _HEADINGS.get(section.name) or Heading(section.name, "weak")


def cause_key(group: Group) -> str:
    """Not its place in the list, or a link would lead to another cause in tomorrow's page."""
    return hashlib.sha256(ascii((group.title, group.results[0].id)).encode()).hexdigest()[:10]


def format_share(used: float) -> str:
    if used <= 1:
        return "<1%" if 0 < used < 0.01 else f"{used:.0%}"
    # Never "100%" for an element that is just beyond its tolerance.
    return "∞" if used >= 1e9 else f"{max(used, 1.01):.3g}\N{MULTIPLICATION SIGN}"


def list_run(results: Sequence[Result], causes: Sequence[Group]) -> Listing:
    """The worst kind first, failures by their cause, and passes by the tolerance that they used."""
    places = {id(each): n for n, group in enumerate(causes) for each in group.results}
    keys = [cause_key(group) for group in causes]
    ranks = {kind: rank for rank, kind in enumerate(KINDS)}

    def order(each: Result) -> tuple[int, int, bool, float]:
        used = each.used or 0 if each.status == "passed" else 0
        return ranks[classify_result(each)], places.get(id(each), 0), not is_weak(each), -used

    rows = [
        _make_row(each, cause=keys[places[id(each)]] if id(each) in places else "")
        for each in sorted(results, key=order)
    ]
    present = {row[key] for row in rows for key in ("kind", "colour") if key in row}
    labels = KINDS | {"weak": "passed weakly"}
    return Listing(rows, {kind: labels[kind] for kind in labels if kind in present}, causes)


def list_changes(comparison: RunChanges) -> Listing:
    rows, outcomes = [], {}
    for section in comparison.sections:
        heading = heading_of(section, comparison)
        outcomes[heading.outcome] = section.name
        for group in section.groups:
            key = cause_key(group)
            title = group.title if section.name in ("broke", "changed") else ""
            for each in group.results:
                was = f"was {name_status(each.status)}" if heading.is_old else ""
                remark = was or comparison.remarks.get(each.id, title)
                rows.append(
                    _make_row(
                        each,
                        cause=key,
                        change=heading.outcome,
                        colour=heading.colour,
                        remark=remark,
                        isOld=heading.is_old,
                    )
                )
    return Listing(rows, outcomes, [g for section in comparison.sections for g in section.groups])


def _make_layer_row(layer: LayerShare) -> list[str | int]:
    colour = {"passed": "passed", "inconclusive": "weak"}.get(layer.status, "failed")
    share = "unchecked" if layer.status == "inconclusive" else format_share(layer.used)
    return [layer.name, ", ".join(layer.ops), colour, round(100 * min(1, layer.used)), share]


def _make_row(result: Result, **more: object) -> Row:
    """What is empty is left out, which keeps a page of many tests small."""
    row: Row = {
        "spec": result.spec,
        "name": result.name,
        "case": result.case,
        "target": result.target,
        "column": result.dtype,
        "dtypes": list_selecting_dtypes(result),
        "kind": classify_result(result),
        "status": "weak pass" if is_weak(result) else name_status(result.status),
        "colour": "weak" if is_weak(result) else "",
        "message": result.message,
        "warnings": result.warnings,
        "replaced": result.replaced,
        "heat_maps": [each.model_dump() for each in result.heat_maps],
        "layers": list(map(_make_layer_row, result.layers)),
        "entries": result.entries,
        "reason": result.reason,
        "rerun": result.rerun,
    }
    if result.used is not None:
        row |= {"bar": round(100 * min(1, result.used)), "share": format_share(result.used)}
    return {key: value for key, value in (row | more).items() if value}
