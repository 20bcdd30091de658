"""The items that every kind of opspec test derives from. Each gives its report a result."""

import os
import shlex
import warnings
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import pytest

from opspec.backends.protocol import Target
from opspec.base.names import show_path
from opspec.base.text import clean_text
from opspec.errors import OpspecError, SpecError, WeakPassWarning
from opspec.plugin.collection import Sweep
from opspec.plugin.junit import list_properties
from opspec.result.findings import Diagnostic
from opspec.result.format import HeatMapRecord, Result, TargetFacts
from opspec.result.outcome import HeatMap, Outcome
from opspec.result.status import name_status
from opspec.tools.results.heat_maps import encode_image

# A known failure's traceback is never shown, and would cost more than the test.
_XFailed = pytest.xfail.Exception


class CaseFailed(Exception):
    """Carries the whole report, so pytest shows no traceback."""


class SpecTest(pytest.Item):
    def attach_result(self, report: pytest.TestReport) -> None:
        """Puts the result in `report.opspec`, as plain data that can cross from an xdist worker."""
        raise NotImplementedError


class BadFile(SpecTest):
    """A failing test, since an error in collection would stop the other specs and exports."""

    def __init__(self, *, error: OpspecError, **pytest_arguments: Any) -> None:
        super().__init__(**pytest_arguments)
        self._error = error

    def runtest(self) -> None:
        raise CaseFailed

    def attach_result(self, report: pytest.TestReport) -> None:
        error = self._error
        outcome = Outcome("bad_spec", "spec", (Diagnostic(str(error)),))
        outcome = Outcome.from_error(error) if isinstance(error, SpecError) else outcome
        if report.when == "call":
            _send(report, Result.from_outcome(outcome, spec=show_path(self.path), name=self.name))

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> str:
        return f"bad {getattr(self.parent, 'opspec_kind', 'file')}\n{self._error}"

    def reportinfo(self) -> tuple[Path, int, str]:
        location = getattr(self._error, "location", None)
        is_here = location and Path(location.file).name == self.path.name
        return self.path, location.line - 1 if location and is_here else 0, self.name


class CaseItem(SpecTest):
    """A case on a target."""

    line = 1
    idle_options: tuple[str, ...] = ()  # those that have no effect on this kind of test
    _outcome: Outcome | None = None  # from the call until its report

    def __init__(
        self,
        *,
        options: Sequence[tuple[str, str]],
        target: Target,
        case_id: str,
        name: str,
        parent: pytest.Collector,
    ) -> None:
        """`options` has the name and the word of each that may bear on its outcome."""
        # Spelt out: from a name with brackets, pytest 9.2 makes an id that --lf does not find.
        super().__init__(name=name, parent=parent, nodeid=f"{parent.nodeid}::{name}")
        self._options = options
        self.target = target
        self.case_id = case_id

    @property
    def case_key(self) -> str:
        return f"{self.nodeid.partition('::')[0]}::{self.case_id}"

    def wait(self) -> None:
        """Blocks until `outcome` would not."""

    def outcome(self) -> Outcome:
        raise NotImplementedError

    def facts(self) -> dict[str, Any]:
        """The result's keys that depend on the kind of test."""
        raise NotImplementedError

    @property
    def via(self) -> str:
        return self.target.via

    @property
    def sweep(self) -> Sweep:
        return Sweep(file=os.path.relpath(self.path), points=1, invalid=0, invalid_is_exact=True)

    def evidence(self, outcome: Outcome) -> list[str]:
        """More lines for a failure's report."""
        return []

    def runtest(self) -> None:
        self._outcome = outcome = self.outcome()
        if outcome.status == "known_failure":
            pytest.xfail(outcome.message)
            raise CaseFailed(f"known failure: {outcome.message}")  # under --runxfail
        if outcome.failed:
            raise CaseFailed(self._format_failure(outcome))
        if outcome.status != "passed":
            pytest.skip(outcome.message)
        for warning in () if outcome.verdict is None else outcome.verdict.warnings:
            warnings.warn_explicit(warning, WeakPassWarning, str(self.path), self.line)

    def attach_result(self, report: pytest.TestReport) -> None:
        outcome, self._outcome = self._outcome, None
        if outcome is None:
            outcome = _read_outcome(report)
        verdict, facts = outcome.verdict, _describe_target(self.target)
        may_fail = outcome.failed or outcome.entries or (verdict is not None and verdict.warnings)
        is_shown = self.config.getoption("opspec_json") or self.config.getoption("opspec_html")
        maps = verdict.heat_maps if verdict is not None and is_shown else ()
        result = Result.from_outcome(
            outcome,
            spec=self.sweep["file"],
            name=self.name,
            case=self.case_id,
            target=self.target.name,
            via="" if self.via == self.target.via else self.via,
            heat_maps=list(map(_draw_heat_map, maps)),
            entries=[f"{show_path(Path(file))}:{line}" for file, line in outcome.entries],
            rerun=clean_text(self._rerun) if may_fail else "",
            **self.facts(),
        )
        _send(report, result, facts.model_dump_json(), self.sweep)
        if self.config.getoption("xmlpath", None):
            self.user_properties += list_properties(result, facts, self._words)
        report.duration += outcome.seconds
        if report.skipped and isinstance(report.longrepr, tuple):
            report.longrepr = (str(self.path), self.line, report.longrepr[2])

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, CaseFailed | OpspecError | WeakPassWarning | _XFailed):
            return str(excinfo.value)
        return super().repr_failure(excinfo, "short")

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, self.line - 1, self.name

    @property
    def _words(self) -> list[str]:
        return [word for name, word in self._options if name not in self.idle_options]

    @property
    def _rerun(self) -> str:
        test = f"{self.sweep['file']}::{self.name}"
        return shlex.join(["opspec", "run", test, f"--target={self.target.name}", *self._words])

    def _format_failure(self, outcome: Outcome) -> str:
        target, head = self.target, name_status(outcome.status)
        if outcome.stage != "spec":
            head += f" in the {outcome.stage} stage" * (outcome.status in ("crash", "timeout"))
            device = "" if outcome.status == "no_device" else f" ({target.device.description})"
            head += f" on {target.name}{device}, {target.backend}"
            head += "" if self.via == "linalg" else f" via {self.via}"
        is_placed = any(each.location for each in outcome.findings)
        message = (
            outcome.message if is_placed else f"{self.sweep['file']}:{self.line}: {outcome.message}"
        )
        if outcome.replaced:
            message += f"\nreplaced by other ops, or guarded: {', '.join(outcome.replaced)}"
        return "\n".join([head, message, *self.evidence(outcome), f"rerun: {self._rerun}"])


def _send(
    report: pytest.TestReport, result: Result, target: str = "", sweep: Sweep | None = None
) -> None:
    text = result.model_dump_json(exclude_defaults=True)
    vars(report)["opspec"] = {
        "status": result.status,
        "result": text,
        "target": target,
        "sweep": sweep,
    }


def _read_outcome(report: pytest.TestReport) -> Outcome:
    """Of a test that a mark or a hook skipped, or that raised before it had an outcome."""
    if report.skipped:
        said = report.longrepr[2] if isinstance(report.longrepr, tuple) else "it was not run"
        return Outcome("skipped", "spec", (Diagnostic(said.removeprefix("Skipped: ")),))
    return Outcome("failed", "spec", (Diagnostic(str(report.longrepr)),))


@cache
def _describe_target(target: Target) -> TargetFacts:
    backend = target.backend
    ops: dict[str, tuple[str, ...]] = {}
    for name, more in target.allow_with:
        ops[name] = ops.get(name, ()) + more
    further = (f"{name} with {'/'.join(ops[name])}" for name in ops if name not in target.allow)
    return TargetFacts(
        compiler=str(backend),
        system=backend.title,
        version=backend.version,
        untested=backend.untested,
        device=clean_text(target.device.description),
        flags=list(map(clean_text, target.flags)),
        via=target.via,
        liberties=", ".join([*sorted(target.allow), *further]),
        family=target.family,
        sweep=dict(target.sweep),
    )


def _draw_heat_map(heat_map: HeatMap) -> HeatMapRecord:
    cells = heat_map.cells
    return HeatMapRecord(
        output=heat_map.title,
        axes=heat_map.axes,
        image=encode_image(cells),
        rows=len(cells),
        columns=len(cells[0]),
    )
