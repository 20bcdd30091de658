"""From what pytest reported to a run's results."""

import shlex
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from pathlib import Path

import pytest

from opspec.base.names import show_path
from opspec.base.text import clean_text
from opspec.plugin.collection import get_collection_facts
from opspec.plugin.request import list_option_words, parse_shard
from opspec.result.account import Account
from opspec.result.format import Result, Results, RunRecord, TargetFacts
from opspec.result.status import is_failure, is_judged

# These change how or where a run goes, and none of its outcomes.
_INCIDENTAL = ("shard", "html", "json", "jobs", "batch", "no-cache", "max-memory")
_MOST_WITH_MAPS = 500


def read_reports(
    config: pytest.Config, reports: Sequence[pytest.TestReport | pytest.CollectReport]
) -> tuple[list[Result], dict[str, TargetFacts]]:
    """The results and the targets in pytest's reports, of cases and of other failing tests."""
    results, others, targets = [], {}, {}
    read_target = cache(TargetFacts.model_validate_json)
    for report in reports:
        if sent := getattr(report, "opspec", None):
            results.append(_follow_report(Result.model_validate_json(sent["result"]), report))
            if sent["target"]:
                targets[results[-1].target] = read_target(sent["target"])
        else:
            others[report.nodeid] = _make_foreign_result(config, report)
    return [*_limit_heat_maps(results), *others.values()], dict(sorted(targets.items()))


def make_results(
    config: pytest.Config,
    started: float,
    account: Account,
    results: Sequence[Result],
    targets: dict[str, TargetFacts],
    notes: Sequence[str],
) -> Results:
    words = list_option_words(config)
    for name, flag in (("keyword", "-k"), ("markexpr", "-m")):
        if expression := config.getoption(name):
            words.append((name, f"{flag} {shlex.quote(expression)}"))
    run = RunRecord(
        opspec=version("opspec"),
        started=datetime.fromtimestamp(int(started), UTC),
        seconds=round(datetime.now(UTC).timestamp() - started, 3),
        options=[clean_text(word) for name, word in words if name not in _INCIDENTAL],
        shard=_find_shard(config),
        dealt=get_collection_facts(config)["dealt"],
        targets=targets,
        account=account,
        exit_status=account.exit_status("run"),
        ending=clean_text(str(account.gaps[0])) if account.gaps else "",
        notes=list(map(clean_text, notes)),
        count=len(results),
    )
    return Results.of([run], list(results))


def _find_shard(config: pytest.Config) -> tuple[int, int] | None:
    try:
        return parse_shard(config)
    except pytest.UsageError:  # the run's account says so
        return None


def _follow_report(result: Result, report: pytest.TestReport | pytest.CollectReport) -> Result:
    """`-W error`, `--runxfail` and an xfail mark all change what an outcome comes to."""
    if report.failed and not result.is_red:
        text = clean_text(str(report.longrepr))
        changes = {"status": "failed", "message": text, "headline": text.partition("\n")[0]}
        if result.status == "passed" and result.warnings:
            changes |= {"status": "too_weak", "found": "too_weak"}
        return result.model_copy(update=changes)
    # A mark cannot excuse a test that was not judged.
    if not report.failed and is_failure(result.status) and is_judged(result.status):
        reason = getattr(report, "wasxfail", "") or "marked as expected to fail"
        return result.model_copy(update={"status": "known_failure", "reason": clean_text(reason)})
    return result


def _limit_heat_maps(results: Sequence[Result]) -> Iterator[Result]:
    """The new failures keep theirs first."""
    left = _MOST_WITH_MAPS
    for each in sorted(results, key=lambda each: (not each.is_red, each.spec, each.name)):
        left -= bool(each.heat_maps)
        yield each.model_copy(update={"heat_maps": []}) if left < 0 and each.heat_maps else each


def _make_foreign_result(
    config: pytest.Config, report: pytest.TestReport | pytest.CollectReport
) -> Result:
    path, _, name = report.nodeid.partition("::")
    return Result(
        spec=clean_text(show_path(Path(config.rootpath, path))),
        name=clean_text(name),
        status="failed",
        found="failed",
        message=clean_text(str(report.longrepr)),
    )
