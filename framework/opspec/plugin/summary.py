"""The end of a run: counts for each target, the HTML page, and the record of the last run."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from opspec.plugin.records import LAST_RUN, Record

if TYPE_CHECKING:
    from pytest import TerminalReporter


class Summary:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._records: list[Record] = []
        self._others: list[tuple[str, str]] = []  # failures that have no record
        self._page = ""

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if record := getattr(report, "opspec", None):
            self._records.append(record)
        elif report.failed:
            self._others.append((report.nodeid, report.longreprtext))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._others.append((report.nodeid, report.longreprtext))

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> Any:
        record = getattr(report, "opspec", None)
        if record and record["status"] == "compiled":
            return "compiled", "c", ("COMPILED", {"yellow": True})
        return None

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._records and (cache := getattr(self._config, "cache", None)):
            telling = [each for each in self._records if each["status"] != "passed"]
            # One pass for each target says that it took part.
            telling += {r["target"]: r for r in self._records if r["status"] == "passed"}.values()
            cache.set(LAST_RUN, [{**each, "heat_maps": []} for each in telling])
        if name := self._config.getoption("opspec_html"):
            from opspec.plugin.page import render

            path = Path(self._config.invocation_params.dir, name)
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(render(self._records, self._others), encoding="utf-8")
                self._page = f"report: {path}"
            except OSError as error:
                self._page = f"cannot write {path}: {error.strerror}"
                session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: "TerminalReporter") -> None:
        if self._records:
            terminalreporter.section(f"opspec, IREE {self._records[0]['iree']}", "-")
            if untested := self._records[0]["untested"]:
                terminalreporter.line(untested, yellow=True)
        for line in filter(None, [*_sweeps(self._records), *_targets(self._records), self._page]):
            terminalreporter.line(line)


def _targets(records: list[Record]) -> list[str]:
    counts: dict[str, Counter[str]] = {}
    for record in records:
        counts.setdefault(record["target"], Counter())[record["status"].replace("_", " ")] += 1
    devices = {record["target"]: record["device"] for record in records}
    width = max(map(len, counts), default=0)
    return [
        f"{target:{width}}  {', '.join(f'{n} {status}' for status, n in count.most_common())}"
        f"  ({devices[target]})"
        for target, count in counts.items()
    ]


def _sweeps(records: list[Record]) -> list[str]:
    """How much of each sweep ran, so that no case is dropped unseen."""
    specs = {record["file"]: record for record in records}
    ran = {(each["file"], each["case"]) for each in records if each["status"] != "skipped"}
    counts = Counter(file for file, _ in ran)

    def line(name: str, points: int, invalid: int, exact: bool, count: int) -> str:
        about = "" if exact else "about "
        noun = "point" if points == 1 else "points"
        return f"{name}: {points:,} {noun}, {about}{invalid:,} invalid, {count:,} ran"

    rows = [
        (f, r["points"], r["invalid"], r["invalid_is_exact"], counts[f]) for f, r in specs.items()
    ]
    if len(rows) <= 12:
        return [line(*row) for row in rows]
    _, points, invalid, exact, count = zip(*rows, strict=True)
    largest = sorted((row for row in rows if row[1] > row[4]), key=lambda row: -row[1])[:5]
    total = line(f"all {len(rows)} specs", sum(points), sum(invalid), all(exact), sum(count))
    return [*(line(*row) for row in largest), total]
