"""A run's summary in the terminal."""

from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING

from opspec.plugin.collection import Sweep
from opspec.plugin.ending import RunReporter, format_sweep
from opspec.result.findings import FrontEndNotJudged, JudgedByLayers
from opspec.result.format import Results
from opspec.result.status import is_judged, name_status
from opspec.result.text import format_finding, format_layers
from opspec.tools.results.causes import Grouper
from opspec.tools.results.texts import format_groups

if TYPE_CHECKING:
    from pytest import TerminalReporter

_MOST_CAUSES, _MOST_NOTES = 20, 5
_MOST_SWEEPS, _LARGEST_SWEEPS = 12, 5


def print_summary(terminal: "TerminalReporter", ending: RunReporter) -> None:
    results, account = ending.results, ending.account
    targets = results.runs[0].targets.values()
    lines = [*_format_sweeps(results, ending.sweeps), *ending.notes, *_format_targets(results)]
    gaps = [gap for gap in account.gaps if gap.label != "refused"]  # pytest prints that itself
    if lines or gaps:
        compilers = dict.fromkeys(each.compiler for each in targets)
        terminal.section(", ".join(["opspec", *compilers]), "-")
    for untested in dict.fromkeys(filter(None, (each.untested for each in targets))):
        terminal.line(untested, yellow=True)
    for line in (*lines, *_format_causes(results), *ending.written.values()):
        terminal.line(line)
    if account.asked or results.runs[0].dealt:
        terminal.line(account.totals)
        for reservation in (*account.reservations, *_format_front_ends(results)):
            terminal.line(reservation, yellow=True)
        for line in (*_format_layers(results), *_format_replaced(results)):
            terminal.line(line)
    for gap in gaps:
        terminal.line(str(gap), red=True, bold=True)


def _format_front_ends(results: Results) -> list[str]:
    """A pass prints no report, so this is where it says that IREE's front end was not judged."""
    attempts = (part for each in results.results if not each.is_red for part in each.attempts)
    notes = (x for part in attempts for x in part.findings if isinstance(x, FrontEndNotJudged))
    lines = list(dict.fromkeys(map(format_finding, notes)))
    more = len(lines) - _MOST_NOTES
    return lines[:_MOST_NOTES] + [f"and so for {more} more; --json lists them"] * (more > 0)


def _format_layers(results: Results) -> list[str]:
    """Nor does a pass say that it was judged by layers."""
    lines = []
    for result in (each for each in results.results if each.status == "passed" and each.layers):
        found = (x for part in result.attempts for x in part.findings)
        if note := next((x for x in found if isinstance(x, JudgedByLayers)), None):
            lines.append(f"{result.name}: {format_layers(note)}")
    more = len(lines) - _MOST_NOTES
    return lines[:_MOST_NOTES] + [f"and {more:,} more by layers; --json lists them"] * (more > 0)


def _format_replaced(results: Results) -> list[str]:
    """Nor does a pass say that some of its ops did not reach the compiler as themselves."""
    passes = [each for each in results.results if each.status == "passed" and each.replaced]
    ops = [op for op, _ in Counter(op for each in passes for op in each.replaced).most_common()]
    listed = ", ".join(ops[:_MOST_NOTES]) + (" and more" if ops[_MOST_NOTES:] else "")
    return [f"replaced by other ops, or guarded, in {len(passes):,} of the passes: {listed}"][
        : len(ops)
    ]


def _format_causes(results: Results) -> list[str]:
    """One failure needs no grouping, but a sweep's does need its flags."""
    red = [each for each in results.results if each.is_red]
    targets = [target for each in red if (target := results.target_of(each))]
    if len(targets) < 2 and not any(target.family for target in targets):
        return []
    groups = Grouper(results).by_cause(red)
    return ["failures, by likely cause:", *format_groups(groups, _MOST_CAUSES)]


def _format_targets(results: Results) -> list[str]:
    (run,) = results.runs
    names = [name for name in run.account.asked if name in run.targets]
    width = max(map(len, names), default=0)

    def format_counts(name: str) -> str:
        counts = Counter(run.account.ended[name]).most_common()
        return ", ".join(f"{count} {name_status(status)}" for status, count in counts)

    return [f"{n:{width}}  {format_counts(n)}  ({run.targets[n].circumstances})" for n in names]


def _format_sweeps(results: Results, sweeps: Mapping[str, Sweep]) -> list[str]:
    """How much of each sweep ran, so that no case is dropped unseen."""
    ran = (
        e for e in results.results if e.target and (is_judged(e.status) or e.status == "compiled")
    )
    counts = Counter(spec for spec, _ in {(each.spec, each.case) for each in ran})
    shown = list(sweeps.values())
    if len(shown) <= _MOST_SWEEPS:
        return [format_sweep(each, counts[each["file"]]) for each in shown]
    total = Sweep(
        file=f"all {len(shown)} specs",
        points=sum(each["points"] for each in shown),
        invalid=sum(each["invalid"] for each in shown),
        invalid_is_exact=all(each["invalid_is_exact"] for each in shown),
    )
    partial = (each for each in shown if each["points"] > counts[each["file"]])
    largest = sorted(partial, key=lambda each: -each["points"])[:_LARGEST_SWEEPS]
    lines = [format_sweep(each, counts[each["file"]]) for each in largest]
    return [*lines, format_sweep(total, counts.total())]
