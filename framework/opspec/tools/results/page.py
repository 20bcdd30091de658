"""The HTML pages. Each is one file that loads nothing, and says what failed without its script."""

import bisect
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

import jinja2

from opspec.tools.results import heat_maps
from opspec.tools.results.causes import Group, Grouper, grouped, words
from opspec.tools.results.changes import RunChanges
from opspec.tools.results.format import Result, Results
from opspec.tools.results.merging import gaps
from opspec_lowering.graph.dtypes import DTYPES

# Worst first. A cell of the matrix takes the colour of its worst test.
_KINDS = {
    "failed": "failed",
    "known": "failed as known",
    "compiled": "compiled, not run",
    "unsupported": "unsupported",
    "skipped": "skipped",
    "passed": "passed",
}
_BAND_ENDS = (0, 0.1, 0.25, 0.5, 0.75)
_BANDS = ("exact", "to 10%", "to 25%", "to 50%", "to 75%", "to 100%")


@dataclass(frozen=True)
class Tally:
    counts: dict[str, int]  # by kind, worst first
    weak: int  # of the passes
    used: float | None  # the most that a pass used

    @property
    def worst(self) -> str:
        return next(iter(self.counts))


def run_page(run: Results) -> str:
    grouper, kinds = Grouper(run), grouped(run.results, _kind)
    causes = {kind: grouper.by_cause(kinds.get(kind, [])) for kind in ("failed", "known")}
    by_target = grouped((each for each in run.results if each.target), lambda each: each.target)
    facts = [(name, target) for each in run.runs for name, target in each.targets.items()]
    return _render(
        "run.html.jinja",
        runs=run.runs,
        gaps=list(gaps(run)),
        exit_status=max(each.exit_status for each in run.runs),
        compilers=list(dict.fromkeys(target.compiler for _, target in facts)),
        labels=_KINDS,
        total=_tally(run.results),
        causes=causes,
        targets={name: (target, _tally(by_target[name])) for name, target in facts},
        dtypes=_dtypes(run.results),
        matrix=_matrix(run.results),
        bands=_bands(run.results),
        legend=heat_maps.LEGEND,
        tests=_tests(run.results, [*causes["failed"], *causes["known"]]),
    )


def comparison_page(comparison: RunChanges) -> str:
    return _render("comparison.html.jinja", comparison=comparison)


def _render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {"share": _share, "thousands": "{:,}".format}
    environment.globals["view"] = _view
    return environment.get_template(template).render(**values)


def _view(**filters: str | int) -> str:
    """The link that lists these tests."""
    return "#" + urlencode({name: value for name, value in filters.items() if value != ""})


def _kind(result: Result) -> str:
    return "failed" if result.is_red else result.status.removesuffix("_failure")


def _is_weak(result: Result) -> bool:
    return result.status == "passed" and bool(result.warnings)


def _share(used: float) -> str:
    if used <= 1:
        return "<1%" if 0 < used < 0.01 else f"{used:.0%}"
    # Never "100%" for an element that is just beyond its tolerance.
    return "∞" if used >= 1e9 else f"{max(used, 1.01):.3g}\N{MULTIPLICATION SIGN}"


def _tally(results: Sequence[Result]) -> Tally:
    counts = Counter(map(_kind, results))
    return Tally(
        {kind: counts[kind] for kind in _KINDS if kind in counts},
        sum(map(_is_weak, results)),
        max(_used_by_passes(results), default=None),
    )


def _used_by_passes(results: Sequence[Result]) -> list[float]:
    return [r.used for r in results if r.status == "passed" and r.used is not None]


def _dtypes(results: Sequence[Result]) -> list[str]:
    """Those with a failure first, and then those with most tests."""
    counts = Counter(each.dtype for each in results)
    red = Counter(each.dtype for each in results if each.is_red)
    order = [name for name in DTYPES if name in counts] + sorted(counts.keys() - DTYPES.keys())
    return sorted(order, key=lambda name: (-red[name], -counts[name]))


def _matrix(results: Sequence[Result]) -> dict[str, dict[str, dict[str, Tally]]]:
    """By spec, target and dtype. Rows with a failure come first."""
    red = {key for r in results if r.is_red for key in (r.spec, (r.spec, r.target))}
    cells = grouped(results, lambda each: (each.spec, each.target, each.dtype))
    matrix: dict[str, dict[str, dict[str, Tally]]] = {}
    for key in sorted(cells, key=lambda k: (k[0] not in red, k[0], k[:2] not in red, k[1])):
        matrix.setdefault(key[0], {}).setdefault(key[1], {})[key[2]] = _tally(cells[key])
    return matrix


def _bands(results: Sequence[Result]) -> dict[str, int]:
    counts = Counter(bisect.bisect_left(_BAND_ENDS, used) for used in _used_by_passes(results))
    return {name: counts[n] for n, name in enumerate(_BANDS)} if counts else {}


def _tests(results: Sequence[Result], causes: Sequence[Group]) -> list[dict[str, Any]]:
    """What the script lists: the worst kind first, and passes by the tolerance that they used."""
    numbers = {id(each): n for n, group in enumerate(causes, 1) for each in group.results}
    ranks = {kind: rank for rank, kind in enumerate(_KINDS)}
    shown = {"spec", "name", "target", "dtype", "message", "warnings", "heat_maps"}
    shown |= {"entries", "reason", "rerun", "used"}

    def order(each: Result) -> tuple[int, int, bool, float]:
        used = each.used or 0 if each.status == "passed" else 0
        return ranks[_kind(each)], numbers.get(id(each), 0), not _is_weak(each), -used

    return [
        each.model_dump(include=shown, exclude_defaults=True)
        | {"kind": _kind(each), "status": "weak pass" if _is_weak(each) else words(each.status)}
        | ({"cause": numbers[id(each)]} if id(each) in numbers else {})
        | ({} if each.used is None else {"used": round(each.used, 3), "share": _share(each.used)})
        for each in sorted(results, key=order)
    ]
