"""Ends a run: its account gives the exit status, and every report says the same."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import pytest

from opspec.base.outputs import Output
from opspec.base.suffixes import ONNX_SUFFIX
from opspec.errors import OpspecError
from opspec.plugin import reports, request
from opspec.plugin.accounting import blame_pytest, make_account
from opspec.plugin.collection import Sweep, get_collection_facts
from opspec.plugin.junit import JUnitPlugin
from opspec.plugin.results import make_results, read_reports
from opspec.result.account import Gap
from opspec.result.last_run import LAST_RUN, encode_last_run
from opspec_lowering.graph.errors import abridged, counted

if TYPE_CHECKING:
    from opspec.result.format import Results

_NOUNS = {"json": "results", "html": "report"}


class RunReporter:
    """Makes a finished run's account and results, and writes them in each form."""

    def __init__(
        self,
        session: pytest.Session,
        started: float,
        reported: Sequence[pytest.TestReport | pytest.CollectReport],
        finished: int,
        stop: str,
        outputs: Mapping[str, Output],
    ) -> None:
        """`finished` counts all tests, and `stop` is the message of what ended the run early."""
        self._session, self._config, self._started = session, session.config, started
        self._outputs = outputs
        self._tests, self._targets = read_reports(self._config, reported)
        sent = (getattr(report, "opspec", {}).get("sweep") for report in reported)
        self.sweeps: dict[str, Sweep] = {each["file"]: each for each in sent if each}
        self.account = make_account(session, self._tests, finished, stop)
        self.results = self._make_results()
        self.junit = JUnitPlugin.find(self._config)
        self.written: dict[str, str] = {}  # a line for each report

    def settle(self) -> None:
        """Sets the exit status, and writes the reports."""
        if self._targets and (cache := getattr(self._config, "cache", None)):
            cache.set(LAST_RUN, encode_last_run(self.results))
        if self.junit:
            self.junit.divert()
        self._write_reports()

    def fail(self, why: str) -> None:
        self._add_gap(Gap("failed", why, status=1))

    def follow_pytest(self) -> None:
        """Another plugin may have failed the run since."""
        if self._session.exitstatus and not self.account.exit_status("run"):
            self._add_gap(blame_pytest(self._session))

    def _add_gap(self, gap: Gap, unwritable: str = "") -> None:
        self.account.gaps.append(gap)
        self.results = self._make_results()
        self._write_reports(unwritable)

    def _write_reports(self, unwritable: str = "") -> None:
        self._session.exitstatus = self.account.exit_status("run")
        forms = dict.fromkeys([*self._outputs, *(["junitxml"] if self.junit else [])])
        for form in (each for each in forms if each != unwritable):
            try:
                self._write_report(form)
            except OpspecError as error:
                if not self._session.exitstatus:  # the others must agree with the status
                    gap = Gap("no report", str(error), status=pytest.ExitCode.USAGE_ERROR.value)
                    return self._add_gap(gap, form)
                self.written[form] = str(error)
        return None

    def _write_report(self, form: str) -> None:
        if form != "junitxml":
            output = self._outputs[form]
            output.replace(reports.render_results(form, self.results))
            self.written[form] = f"{_NOUNS[form]}: {output.path}"
        elif self.junit:
            output = self._outputs.get(form) or request.open_junit(self._config)
            with contextlib.suppress(OpspecError):
                reports.mark_unfinished(form, output)  # in case the real one cannot be made
            output.replace(self.junit.render(self.account))

    def _make_results(self) -> "Results":
        config, notes = self._config, self.notes
        return make_results(config, self._started, self.account, self._tests, self._targets, notes)

    @property
    def notes(self) -> list[str]:
        """A line for each thing that was found and is in no test."""
        found, level = (
            get_collection_facts(self._config),
            self._config.getoption("opspec_level") or "default",
        )
        notes = [
            f"{format_sweep(e, 0)}: the level '{level}' selects none" for e in found["unchosen"]
        ]
        models = [name for name in found["strays"] if name.lower().endswith(ONNX_SUFFIX)]
        others = [name for name in found["strays"] if name not in models]
        for stray, kind in ((others, "MLIR file"), (models, "ONNX model")):
            if stray:
                what = f"{counted(len(stray), kind)} that no spec names did not run"
                notes.append(f"{what}; give one's own path to judge it: {abridged(stray, 3)}")
        return notes + found["notes"]


def format_sweep(sweep: Sweep, ran: int) -> str:
    about = "" if sweep["invalid_is_exact"] else "about "
    invalid = f"{about}{sweep['invalid']:,} invalid"
    return f"{sweep['file']}: {counted(sweep['points'], 'point')}, {invalid}, {ran:,} ran"
