"""One pytest run's options, and the items that every kind of opspec test derives from."""

import contextlib
import dataclasses
import hashlib
import re
import shlex
import warnings
from collections.abc import Generator, Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import pytest

from opspec.backends.notices import pinned_to_stderr
from opspec.backends.protocol import Target
from opspec.base.sizes import parse_size
from opspec.errors import OpspecError, WeakPassWarning
from opspec.plugin.records import Record
from opspec.plugin.reports import junit_properties
from opspec.plugin.request import option_words, shard_of
from opspec.program import limits
from opspec.program.liberties import liberties_named
from opspec.run.blas import blas_threads
from opspec.run.known.excuses import attempts_of
from opspec.run.options import Options, cores, default_memory
from opspec.run.outcome import Outcome
from opspec.run.settings import Settings, find_settings
from opspec.run.targets import open_backend

# A known failure's traceback is never shown, and would cost more than the test.
_XFailed = pytest.xfail.Exception
# The test's id stands for those that select.
_NOT_RERUN = ("target", "dtype", "shard", "html", "json")


@contextlib.contextmanager
def as_usage_error() -> Iterator[None]:
    try:
        yield
    except OpspecError as error:
        raise pytest.UsageError(str(error)) from None


class Run:
    """Made when the first spec or export is found, and a plugin from then on."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.exits = contextlib.ExitStack()
        config.add_cleanup(self.exits.close)
        capture = config.pluginmanager.get_plugin("capturemanager")
        with capture.global_and_fixture_disabled() if capture else contextlib.nullcontext():
            self.exits.enter_context(pinned_to_stderr())
        with as_usage_error():
            open_backend(iree=self.option("iree"))  # a bad --iree is the run's error, and no test's
            self.options = self._options()
        self._shard = shard_of(config)

    @classmethod
    def of(cls, config: pytest.Config) -> "Run":
        if not config.pluginmanager.has_plugin("opspec-run"):
            config.pluginmanager.register(cls(config), "opspec-run")
        run = config.pluginmanager.get_plugin("opspec-run")
        assert isinstance(run, cls)
        return run

    def option(self, name: str) -> Any:
        return self.config.getoption(f"opspec_{name}")

    @property
    def workers(self) -> int:
        """How many xdist workers there are; 0 outside one."""
        return int(getattr(self.config, "workerinput", {}).get("workercount", 0))

    def _options(self) -> Options:
        given = {name: self.option(name) for name in ("jobs", "batch", "timeout")}
        for name, value in given.items():
            if value is not None and not 0 < value < 1e6:
                raise OpspecError(f"--{name} must be above 0 and below a million, got {value}")
        # Workers from -n share this machine. Others are taken to have one each.
        sharing = max(
            self.workers if getattr(self.config, "workerinput", {}).get("opspec_local") else 1, 1
        )
        memory = self.option("max_memory")
        options = Options(
            by_folder=cache(self._settings_in),
            fusion=self.option("fusion"),
            jobs=max(cores() // sharing, 1),
            cache=not self.option("no_cache"),
            max_memory=parse_size(memory, "--max-memory") if memory else default_memory(),
            require_device=self.option("require_device"),
            twice=self.option("twice"),
            data=self.option("data"),
            allow=liberties_named(self.option("allow")),
        )
        return dataclasses.replace(options, **{k: v for k, v in given.items() if v is not None})

    def _settings_in(self, folder: Path) -> Settings:
        config = self.config
        is_chosen = config.getoption("inifilename") or config.getoption("rootdir")
        first = (
            [config.rootpath] if is_chosen and not folder.is_relative_to(config.rootpath) else []
        )
        return find_settings(*first, folder, config.invocation_params.dir)

    @cached_property
    def rerun_options(self) -> list[tuple[str, str]]:
        """The name and the word of each option that was set and may bear on a test's outcome."""
        return [pair for pair in option_words(self.config) if pair[0] not in _NOT_RERUN]

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        ours = [item for item in items if isinstance(item, CaseItem)]
        if len({item.case_key for item in ours}) > limits.CASES:
            raise pytest.UsageError(f"the run has more than the limit of {limits.CASES:,} cases")
        if self._shard:
            index, count = self._shard
            # Dealt out in the order of a hash: even, and the same on every machine.
            keys = sorted(
                {item.case_key for item in ours}, key=lambda k: hashlib.sha256(k.encode()).digest()
            )
            kept = set(keys[index - 1 :: count])
            dropped = {item for item in ours if item.case_key not in kept}
            self.config.hook.pytest_deselected(items=list(dropped))
            items[:] = [item for item in items if item not in dropped]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if not isinstance(item, CaseItem):
            with blas_threads(None):  # later specs may be at work in the background
                return (yield)
        item.wait()  # here, where pytest is not capturing the terminal
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, CaseItem) and call.when == "call" and item.record:
            report.opspec, item.record = item.record, None  # type: ignore[attr-defined]
            report.duration += report.opspec["seconds"]
            if report.skipped and isinstance(report.longrepr, tuple):
                report.longrepr = (str(item.path), item.line, report.longrepr[2])
        return report


def _liberties(target: Target) -> str:
    further = (
        f"{name} with {'/'.join(ops)}"
        for name, ops in target.allow_with
        if name not in target.allow
    )
    return ", ".join([*sorted(target.allow), *further])


class CaseFailed(Exception):
    """Carries the whole report, so pytest shows no traceback."""


class BadFile(pytest.Item):
    """A failing test, since an error in collection would stop the other specs and exports."""

    def __init__(self, *, error: OpspecError, **pytest_arguments: Any) -> None:
        super().__init__(**pytest_arguments)
        self._error = error

    def runtest(self) -> None:
        raise CaseFailed

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> str:
        return f"bad {getattr(self.parent, 'opspec_kind', 'file')}\n{self._error}"

    def reportinfo(self) -> tuple[Path, int, str]:
        location = getattr(self._error, "location", None)
        is_here = location and Path(location.file).name == self.path.name
        return self.path, location.line - 1 if location and is_here else 0, self.name


class CaseItem(pytest.Item):
    line = 1
    idle_options: tuple[str, ...] = ()  # those that have no effect on this kind of test
    record: Record | None = None

    def __init__(
        self, *, run: Run, target: Target, case_id: str, name: str, parent: pytest.Collector
    ) -> None:
        # Spelt out: from a name with brackets, pytest 9.2 makes an id that --lf does not find.
        super().__init__(name=name, parent=parent, nodeid=f"{parent.nodeid}::{name}")
        self.run = run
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
        """The record's fields that depend on the kind of test."""
        raise NotImplementedError

    def evidence(self, outcome: Outcome) -> list[str]:
        """More lines for a failure's report."""
        return []

    def runtest(self) -> None:
        outcome = self.outcome()
        self.record = record = self._record(outcome)
        if self.config.getoption("xmlpath", None):
            self.user_properties += junit_properties(record)
        if outcome.status in ("compiled", "skipped", "unsupported"):
            pytest.skip(outcome.message)
        if outcome.status == "known_failure":
            pytest.xfail(outcome.message)
            raise CaseFailed(f"known failure: {outcome.message}")  # under --runxfail
        if outcome.failed:
            what = outcome.status.replace("_", " ")
            stage = (
                f" in the {outcome.stage} stage" if outcome.status in ("crash", "timeout") else ""
            )
            where = f" on {self.target.name} ({record['device']}), {record['compiler']}"
            where += "" if self.target.via == "linalg" else f" via {self.target.via}"
            head = what if outcome.stage == "spec" else what + stage + where
            placed = re.search(r"^\S+:\d+:\d+: ", outcome.message, re.MULTILINE)
            message = (
                outcome.message if placed else f"{record['file']}:{self.line}: {outcome.message}"
            )
            raise CaseFailed(
                "\n".join([head, message, *self.evidence(outcome), f"rerun: {record['rerun']}"])
            )
        for warning in record["warnings"]:
            warnings.warn_explicit(warning, WeakPassWarning, str(self.path), self.line)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, CaseFailed | OpspecError | WeakPassWarning | _XFailed):
            return str(excinfo.value)
        return super().repr_failure(excinfo, "short")

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, self.line - 1, self.name

    def _record(self, outcome: Outcome) -> Record:
        verdict, facts, run = outcome.verdict, self.facts(), self.run
        backend = self.target.backend
        rerun = ["opspec", "run", f"{facts['file']}::{self.name}", f"--target={self.target.name}"]
        options = [word for name, word in run.rerun_options if name not in self.idle_options]
        may_fail = outcome.failed or outcome.entries or (verdict and verdict.warnings)
        record: Any = {
            "path": str(self.path),
            "name": self.name,
            "case": self.case_id,
            "target": self.target.name,
            "device": self.target.device.description,
            "flags": list(self.target.flags),
            "family": self.target.family,
            "sweep": dict(self.target.sweep),
            "iree": backend.version,
            "compiler": str(backend),
            "untested": backend.untested,
            "via": self.target.via,
            "liberties": _liberties(self.target),
            "fusion": run.options.fusion,
            "seed": run.option("seed"),
            "status": outcome.status,
            "stage": outcome.stage,
            "message": outcome.message,
            "used": None if verdict is None else min(verdict.used, 1e9),
            "checked": None if verdict is None else verdict.checked,
            "data_set": outcome.data_set,
            "failed_data": [each.data_set for each in outcome._parts or [outcome] if each.failed],
            "warnings": [] if verdict is None else list(verdict.warnings),
            "heat_maps": []
            if verdict is None
            else list(map(dataclasses.asdict, verdict._heat_maps)),
            "entries": list(outcome.entries),
            "is_intermittent": outcome.is_intermittent,
            "attempts": []
            if outcome.status == "passed"
            else list(map(dataclasses.asdict, attempts_of(outcome))),
            "options": options,
            "rerun": shlex.join(rerun + options) if may_fail else "",
            "seconds": outcome.seconds,
        }
        complete: Record = record | facts
        return complete
