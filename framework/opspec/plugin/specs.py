"""Collects a spec's cases, and hands those that remain selected to the runner."""

import concurrent.futures
import contextlib
import sys
import warnings
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from opspec.backends.protocol import Target
from opspec.errors import KnownFailureWarning, OpspecError
from opspec.extension.compilers.define import find_compiler_definition
from opspec.extension.kernels.registry import find_kernel
from opspec.extension.kernels.unused import describe_unused_kernels
from opspec.frontends.onnx.options import parse_dims
from opspec.frontends.opening import open_spec
from opspec.language.printing import format_value
from opspec.plugin.collection import Sweep, get_collection_facts
from opspec.plugin.distribution import assign_batches
from opspec.plugin.failures import FailureFolders
from opspec.plugin.items import BadFile, CaseItem
from opspec.plugin.request import list_spec_folders
from opspec.plugin.run import Run, as_usage_error
from opspec.program.case import Case, Spec
from opspec.result.outcome import Outcome
from opspec.run.pipeline import Job
from opspec.run.runner import Runner
from opspec.run.selection import filter_by_dtype, parse_dtypes, require_extents, require_level
from opspec.run.user_code.definitions import DEFINITIONS
from opspec.run.user_code.startup import run_user_code_in_workers
from opspec.run.user_code.workers import SNAPSHOTS
from opspec.tools.known_failures.mistakes import EntryLinter
from opspec.tools.reduce.faults import suggest_known_faults
from opspec_lowering.graph.dtypes import DType


class SpecRun:
    """What the spec items of one pytest run share."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.read_specs: list[Spec] = []
        self.has_bad_spec = False  # which may be the one that has the level
        self.specs: set[Path] = set()
        self.named_sources: set[Path] = set()  # the files that those name
        self._targets: dict[str, list[Target]] = {}
        self._folders: FailureFolders | None = None
        self._linter = EntryLinter()
        self._jobs: dict[SpecItem, Job] = {}
        self._batches: dict[Job, list[Job]] = {}
        self._changes: dict[Job, int] = {}  # how many there had been when its work began
        with as_usage_error():
            self.dtypes = parse_dtypes(run.option("dtype"))
            self.dims = parse_dims(run.option("dim"))
            run.exits.enter_context(run_user_code_in_workers())
            self.runner = run.exits.enter_context(Runner(run.options))

    @classmethod
    def of(cls, config: pytest.Config) -> "SpecRun":
        if not config.pluginmanager.has_plugin("opspec-specs"):
            config.pluginmanager.register(cls(Run.of(config)), "opspec-specs")
        shared = config.pluginmanager.get_plugin("opspec-specs")
        assert isinstance(shared, cls)
        return shared

    def resolve_targets(self, spec: Path) -> list[Target]:
        """The run's targets, as the spec's own project defines them."""
        run = self.run
        with as_usage_error():
            settings = run.options.settings_of(spec)
            if (key := repr(settings.targets)) not in self._targets:
                self._targets[key] = run.options.targets.resolve(settings)
        return self._targets[key]

    def lint_known_failures(self, spec: Spec) -> None:
        """Warns of slips in the known failures that name it."""
        with contextlib.suppress(OpspecError):  # a file that cannot be read fails the cases
            known = self.runner.known(self.resolve_targets(spec.path)[0])
            for slip in self._linter.for_spec(known.for_spec(spec.path), spec):
                at = slip.location
                warnings.warn_explicit(slip.message, KnownFailureWarning, at.file, at.line)

    def get_failure_folders(self, session: pytest.Session) -> FailureFolders:
        if self._folders is None:
            tests = ((i.case, i.target) for i in session.items if isinstance(i, SpecItem))
            self._folders = FailureFolders(self.run.config, self.runner, tests)
        return self._folders

    def pytest_collection_modifyitems(self) -> None:
        with as_usage_error():
            require_level(self.run.option("level"), [] if self.has_bad_spec else self.read_specs)
            require_extents(self.dims, [] if self.has_bad_spec else self.read_specs)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        config, found = self.run.config, get_collection_facts(self.run.config)
        named = self.named_sources | {path.resolve() for path in self.specs}
        found["strays"] = [f for f in found["strays"] if Path(f).resolve() not in named]
        targets = (each for some in self._targets.values() for each in some)
        if kinds := {each.kind for each in targets if not each.backend.takes_any_graph}:
            project = [config.rootpath, *list_spec_folders(config)]
            found["idle_kernels"] = list(describe_unused_kernels(kinds, self.specs, project))

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self.run.exits.close()  # at once after -x or Ctrl-C, not after the summary

    def start_job(self, item: "SpecItem") -> Job:
        """An item's job. The first call starts on all items that are left after -k and --lf."""
        if item not in self._jobs:
            selected = [each for each in item.session.items if isinstance(each, SpecItem)]
            self._plan([item] if self._jobs else selected)
        job = self._jobs[item]
        if job in self._batches:
            # An xdist worker knows only its next item, so it compiles that item's whole batch.
            batch = self._batches[job]
            for each in batch:
                del self._batches[each]
            if self._has_whole_batches:
                self.runner.start(batch)
            else:
                self.runner.prepare(batch)
            self._changes |= dict.fromkeys(batch, SNAPSHOTS.changes)
        if self.run.workers and not self._has_whole_batches:
            self.runner.complete(job)
        return job

    def is_out_of_date(self, job: Job, target: Target) -> bool:
        """Whether a hook or a test has changed its users' code, or a setting, since it began."""
        used = [DEFINITIONS[op] for op in job.ops if op in DEFINITIONS]
        if DEFINITIONS:
            kernel = find_kernel(target.kind, job.case.spec.path)
            own = kernel.definition if kernel else find_compiler_definition(target.kind)
            used += [own] if own else []
        SNAPSHOTS.refresh(used)
        return bool(used) and SNAPSHOTS.changes != self._changes[job]

    @cached_property
    def _has_whole_batches(self) -> bool:
        return bool(getattr(self.run.config, "workerinput", {}).get("opspec_batches"))

    def _plan(self, items: Sequence["SpecItem"]) -> None:
        run = self.run
        ids = [item.nodeid for item in items]
        numbers = assign_batches(ids, run.workers, run.options.batch) if run.workers else {}
        groups: dict[tuple[int, Case], list[SpecItem]] = {}
        for item in items:
            groups.setdefault((numbers.get(item.nodeid, 0), item.case), []).append(item)
        batches: dict[int, list[Job]] = {}
        for (number, case), group in groups.items():
            job = Job(case, [item.target for item in group])
            batches.setdefault(number, []).append(job)
            self._jobs |= dict.fromkeys(group, job)
        if run.workers:
            self._batches |= {job: batch for batch in batches.values() for job in batch}
        else:
            self.runner.start(batches[0])
            self._changes |= dict.fromkeys(batches[0], SNAPSHOTS.changes)

    def wait(self, job: Job) -> None:
        terminal = self.run.config.pluginmanager.get_plugin("terminalreporter")
        live = terminal and sys.stdout.isatty() and not self.run.workers
        waited = 0.0
        while not job.outcomes.done() and not concurrent.futures.wait([job.outcomes], 0.5).done:
            waited += 0.5
            if terminal and live:
                count = self.runner.compiling
                doing = f"compiling {count} case{'s' * (count != 1)}" if count else "running"
                # Drawn after the cursor, which is then put back; wrapping is off meanwhile.
                _draw(terminal, f"\0337\033[?7l [{doing}, {waited:.0f} s]\033[K\033[?7h\0338")
        if waited and live:
            _draw(terminal, "\033[K")


def _draw(terminal: Any, text: str) -> None:
    terminal.flush()
    print(text, end="", flush=True)


def _measure_sweep(spec: Spec) -> Sweep:
    census = spec.census
    return Sweep(
        file=spec.location.file,
        points=census.points,
        invalid=census.invalid,
        invalid_is_exact=census.exact,
    )


class SpecFile(pytest.File):
    opspec_kind = "spec"

    def __init__(self, **pytest_arguments: Any) -> None:
        super().__init__(**pytest_arguments)
        self._shared = SpecRun.of(self.config)
        self._targets = self._shared.resolve_targets(self.path)

    def collect(self) -> Iterator[pytest.Item]:
        shared, run = self._shared, self._shared.run
        self.add_marker("opspec")
        shared.specs.add(self.path)
        try:
            spec = open_spec(self.path, run.option("parameters"), shared.dims)
            shared.read_specs.append(spec)
            of_level = spec.cases(run.option("level"), run.option("seed"))
            cases = filter_by_dtype(of_level, shared.dtypes)
        except OpspecError as error:
            shared.has_bad_spec = True
            yield BadFile.from_parent(self, name=self.path.stem, error=error)
            return
        found = get_collection_facts(self.config)
        if spec.has_cases and not of_level:
            found["unchosen"].append(_measure_sweep(spec))
        found["other_dtypes"] += (len(of_level) - len(cases)) * len(self._targets)
        if source := spec.mlir_path or spec.onnx_path:
            shared.named_sources.add(source.resolve())
        found["notes"] += spec.list_notes([(each.kind, each.flags) for each in self._targets])
        shared.lint_known_failures(spec)
        for tag in spec.tags:
            self.config.addinivalue_line("markers", f"{tag}: a tag of a spec")
            self.add_marker(tag)
        for case in cases:
            for target in self._targets:
                name = case.id_on(target.name)
                yield SpecItem.from_parent(self, name=name, shared=shared, case=case, target=target)


class SpecItem(CaseItem):
    def __init__(self, *, shared: SpecRun, case: Case, **arguments: Any) -> None:
        super().__init__(options=shared.run.rerun_options, case_id=case.id, **arguments)
        self._shared = shared
        self.case = case
        self.line = case.spec.location.line

    def wait(self) -> None:
        self._shared.wait(self._shared.start_job(self))

    def outcome(self) -> Outcome:
        job = self._shared.start_job(self)
        if self._shared.is_out_of_date(job, self.target):
            return self._shared.runner.run(self.case, self.target)
        return job.outcomes.result()[job.targets.index(self.target)]

    def facts(self) -> dict[str, Any]:
        swept, job = self.case.swept, self._shared.start_job(self)
        dtypes = [value.name for value in swept.values() if isinstance(value, DType)]
        return {
            "variables": {name: format_value(value) for name, value in swept.items()},
            "dtype": dtypes[0] if dtypes else job.dtype,
            "dtypes": list(job.dtypes),
            "ops": list(job.ops),
        }

    @property
    def via(self) -> str:
        return self.target.choose_via(bool(self.case.spec.onnx_path))

    @property
    def sweep(self) -> Sweep:
        return _measure_sweep(self.case.spec)

    def evidence(self, outcome: Outcome) -> list[str]:
        if outcome.status not in ("wrong_result", "compile_error", "crash", "timeout"):
            return []
        if self.target.backend.release_option != "iree":  # the files are for IREE's stock tools
            return self._list_suspected_faults(outcome)
        folders = self._shared.get_failure_folders(self.session)
        return [
            *self._list_suspected_faults(outcome),
            f"files: {folders.keep(self.case, self.target, outcome)}",
        ]

    def _list_suspected_faults(self, outcome: Outcome) -> list[str]:
        names = suggest_known_faults(
            self.case.program(), self.target, outcome, self.target.backend.version
        )
        return [f"note: it may be a known fault: {name}" for name in names]
