"""The end of a run: its exit status, the summary, the reports and the record of the last run."""

import functools
import time
from collections import Counter
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from opspec.plugin import reports, request
from opspec.plugin.collection import found_by
from opspec.plugin.ending import Ending, cut_short, nothing_tested
from opspec.plugin.records import LAST_RUN, Record, circumstances

if TYPE_CHECKING:
    from pytest import TerminalReporter

    from opspec.tools.results.format import Results

_NOT_RUN = ("skipped", "unsupported")
_NOT_FAILING = ("passed", "compiled", "known_failure", *_NOT_RUN)
_MOST_CAUSES = 20


class Summary:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._records: list[Record] = []
        self._shown: list[Record] = []  # the same, with the outcomes that pytest made of them
        self._others: list[tuple[str, str]] = []  # failures that have no record
        self._skips: list[str] = []
        self._finished = 0
        self._stop = ""
        self._ending = Ending()
        self._started = time.time()
        self._results = functools.cache(self._results_for)
        self._written: dict[str, str] = {}  # a line for each kind of report

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        """If this run is killed, the last one's results must not be taken for its own."""
        path = reports.report_paths(self._config).get("json")
        if not path or request.only_lists(self._config):
            return
        from opspec.base import files
        from opspec.errors import OpspecError
        from opspec.tools.results.saving import is_stream

        if is_stream(path):
            return
        try:
            unfinished = Ending(2, "cut short", "it was killed, or is still running")
            files.write_file(path, self._results(unfinished).text())
        except OpspecError as error:
            raise pytest.UsageError(str(error)) from None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._finished += report.when in ("teardown", "???")  # xdist's word, if a worker dies
        if record := getattr(report, "opspec", None):
            self._records.append(record)
            self._shown.append(_as_reported(record, report))
            if record["status"] in _NOT_RUN:
                self._skips.append(record["message"])
        elif report.failed:
            self._others.append((report.nodeid, str(report.longrepr)))
        elif report.skipped and "opspec" in report.keywords and isinstance(report.longrepr, tuple):
            self._skips.append(report.longrepr[2].removeprefix("Skipped: "))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._others.append((report.nodeid, str(report.longrepr)))

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> Any:
        record = getattr(report, "opspec", None)
        if record and record["status"] == "compiled":
            return "compiled", "c", ("COMPILED", {"yellow": True})
        return None

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        try:
            return (yield)
        except pytest.UsageError as error:
            self._stop = str(error)
            raise

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._stop = str(excinfo.value) or "interrupted"

    def pytest_internalerror(self) -> None:
        self._stop = "an internal error"

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if found := getattr(node, "workeroutput", {}).get("opspec"):
            found_by(self._config).update(found)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        """Around the hooks that write JUnit and the terminal's summary."""
        if request.only_lists(self._config):
            return (yield)
        self._ending = self._ending_of(session)
        session.exitstatus = self._ending.status
        self._save_last_run()
        self._write_reports(session)
        if self._ending.label:
            reports.add_to_junit(self._config, self._ending, self._has_failure)
        try:
            yield
        except OSError as error:  # as when JUnit's file cannot be written
            self._ending = Ending(1, "failed", f"pytest could not finish: {error}")
            self._write_reports(session)
            raise
        if session.exitstatus and not self._ending.status:  # as by --max-warnings
            self._ending = Ending(session.exitstatus, "failed", "pytest's own output says why")
            self._write_reports(session)
        return None

    @property
    def _has_failure(self) -> bool:
        return bool(self._others) or any(r["status"] not in _NOT_FAILING for r in self._shown)

    def _ending_of(self, session: pytest.Session) -> Ending:
        found, plain = found_by(self._config), Ending(int(session.exitstatus))
        has_any = bool(found["specs"] or found["exports"] or self._records)
        if not has_any and not request.asks_for_specs(self._config, has_any):
            return plain
        if ending := cut_short(session, self._finished, self._stop):
            return ending
        if self._has_failure or any(record["status"] not in _NOT_RUN for record in self._records):
            return plain
        return nothing_tested(session, self._skips) or plain

    def _save_last_run(self) -> None:
        if self._records and (cache := getattr(self._config, "cache", None)):
            telling = [each for each in self._records if each["status"] != "passed"]
            # One pass for each target says that it took part.
            telling += {r["target"]: r for r in self._records if r["status"] == "passed"}.values()
            cache.set(LAST_RUN, [{**each, "heat_maps": []} for each in telling])

    def _results_for(self, ending: Ending) -> "Results":
        from opspec.plugin.results import results_of

        reported = list(zip(self._records, self._shown, strict=True))
        notes = self._unchosen()
        return results_of(self._config, self._started, ending, reported, self._others, notes)

    def _write_reports(self, session: pytest.Session, unwritable: str = "") -> None:
        if not (paths := reports.report_paths(self._config)):
            return
        from opspec.base import files
        from opspec.errors import OpspecError
        from opspec.tools.results.page import run_page

        results = self._results(self._ending)
        for kind, path in (pair for pair in paths.items() if pair[0] != unwritable):
            try:
                files.write_file(path, results.text() if kind == "json" else run_page(results))
                self._written[kind] = f"{'results' if kind == 'json' else 'report'}: {path}"
            except OpspecError as error:
                if not self._ending.status:
                    session.exitstatus = status = pytest.ExitCode.USAGE_ERROR
                    self._ending = Ending(status, "no report", str(error))
                    self._write_reports(session, kind)  # the other must agree with the status
                    return
                self._written[kind] = str(error)

    def _causes(self) -> list[str]:
        """One failure needs no grouping, but a sweep's does need its flags."""
        red = [record for record in self._shown if record["status"] not in _NOT_FAILING]
        if len(red) < 2 and not any(record["family"] for record in red):
            return []
        from opspec.tools.results.causes import Grouper
        from opspec.tools.results.texts import group_lines

        run = self._results(self._ending)
        groups = Grouper(run).by_cause([each for each in run.results if each.is_red])
        return ["failures, by likely cause:", *group_lines(groups, _MOST_CAUSES)]

    def _unchosen(self) -> list[str]:
        level = self._config.getoption("opspec_level") or "default"
        return [
            _sweep_line(each["file"], each["points"], each["invalid"], each["invalid_is_exact"], 0)
            + f": the level '{level}' selects none"
            for each in found_by(self._config)["unchosen"]
        ]

    def pytest_terminal_summary(self, terminalreporter: "TerminalReporter") -> None:
        # pytest prints a refusal itself.
        ending = "" if self._ending.label == "refused" else str(self._ending)
        lines = [*_sweeps(self._records), *self._unchosen(), *_targets(self._shown)]
        if lines or ending:
            compilers = dict.fromkeys(each["compiler"] for each in self._records)
            terminalreporter.section(", ".join(["opspec", *compilers]), "-")
        for untested in dict.fromkeys(filter(None, (r["untested"] for r in self._records))):
            terminalreporter.line(untested, yellow=True)
        for line in filter(None, [*lines, *self._causes(), *self._written.values()]):
            terminalreporter.line(line)
        if ending:
            terminalreporter.line(ending, red=True, bold=True)


def _as_reported(record: Record, report: pytest.TestReport) -> Record:
    """`-W error`, `--runxfail` and an xfail mark all change what an outcome comes to."""
    shown = record.copy()
    if report.failed and record["status"] in _NOT_FAILING:
        is_weak = record["status"] == "passed" and record["warnings"]
        shown["status"] = "too_weak" if is_weak else "failed"
        shown["message"] = str(report.longrepr)
    elif not report.failed and record["status"] not in _NOT_FAILING:
        shown["status"] = "known_failure"
        shown["message"] = getattr(report, "wasxfail", "") or "marked as expected to fail"
    return shown


def _targets(records: list[Record]) -> list[str]:
    counts: dict[str, Counter[str]] = {}
    for record in records:
        counts.setdefault(record["target"], Counter())[record["status"].replace("_", " ")] += 1
    devices = {record["target"]: circumstances(record) for record in records}
    width = max(map(len, counts), default=0)
    return [
        f"{target:{width}}  {', '.join(f'{n} {status}' for status, n in count.most_common())}"
        f"  ({devices[target]})"
        for target, count in counts.items()
    ]


def _sweeps(records: list[Record]) -> list[str]:
    """How much of each sweep ran, so that no case is dropped unseen."""
    specs = {record["file"]: record for record in records}
    ran = {(each["file"], each["case"]) for each in records if each["status"] not in _NOT_RUN}
    counts = Counter(file for file, _ in ran)

    rows = [
        (f, r["points"], r["invalid"], r["invalid_is_exact"], counts[f]) for f, r in specs.items()
    ]
    if len(rows) <= 12:
        return [_sweep_line(*row) for row in rows]
    _, points, invalid, exact, count = zip(*rows, strict=True)
    largest = sorted((row for row in rows if row[1] > row[4]), key=lambda row: -row[1])[:5]
    total = _sweep_line(f"all {len(rows)} specs", sum(points), sum(invalid), all(exact), sum(count))
    return [*(_sweep_line(*row) for row in largest), total]


def _sweep_line(name: str, points: int, invalid: int, exact: bool, count: int) -> str:
    about = "" if exact else "about "
    noun = "point" if points == 1 else "points"
    return f"{name}: {points:,} {noun}, {about}{invalid:,} invalid, {count:,} ran"
