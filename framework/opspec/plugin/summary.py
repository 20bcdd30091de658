"""The end of a run: its exit status, its reports and the record of the last run.

Every pytest run has this plugin, so it only gathers until it is known that the run is ours.
"""

import time
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from opspec.plugin import request
from opspec.plugin.collection import get_collection_facts

if TYPE_CHECKING:
    from pytest import TerminalReporter

    from opspec.plugin.ending import RunReporter


class Summary:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._outputs = request.open_reports(config)
        self._reports: list[pytest.TestReport | pytest.CollectReport] = []  # cases, and failures
        self._finished = 0
        self._stop = ""
        self._started = time.time()
        self._ending: RunReporter | None = None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._finished += report.when in ("teardown", "???")  # xdist's word, if a worker dies
        if hasattr(report, "opspec") or report.failed:
            self._reports.append(report)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._reports.append(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> Any:
        if getattr(report, "opspec", {}).get("status") == "compiled":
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
            get_collection_facts(self._config).update(found)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        """Around the hooks that would write JUnit, and that write the terminal's summary."""
        if request.only_lists(self._config) or not self._is_ours:
            return (yield)
        from opspec.plugin.ending import RunReporter

        self._ending = ending = RunReporter(
            session, self._started, self._reports, self._finished, self._stop, self._outputs
        )
        ending.settle()
        try:
            yield
        except Exception as error:
            ending.fail(f"pytest could not finish: {error}")
            raise
        ending.follow_pytest()
        return None

    @property
    def _is_ours(self) -> bool:
        found = get_collection_facts(self._config)
        has_any = bool(found["specs"] or found["exports"])
        has_any |= any(hasattr(report, "opspec") for report in self._reports)
        return has_any or bool(self._outputs) or request.asks_for_specs(self._config, has_any)

    @pytest.hookimpl(tryfirst=True, specname="pytest_terminal_summary")
    def pytest_terminal_summary_of_junit(self) -> None:
        if self._ending and self._ending.junit:
            self._ending.junit.restore()

    def pytest_terminal_summary(self, terminalreporter: "TerminalReporter") -> None:
        if self._ending:
            from opspec.plugin.terminal import print_summary

            print_summary(terminalreporter, self._ending)
