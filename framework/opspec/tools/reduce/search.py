"""The reducer's loop: it applies the passes of a program's kind until none of them helps."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from opspec.backends.protocol import CompileTask, Target
from opspec.program.fingerprint import digest_program
from opspec.program.program import Program
from opspec.result.outcome import Outcome
from opspec.result.symptom import classify_failure
from opspec.tools.reduce.graph_kind import GraphKind
from opspec.tools.reduce.kind import Moves, Pass, ProgramKind
from opspec.tools.reduce.mlir_kind import MlirKind
from opspec.tools.reduce.runner import ProgramRunner, require_time

_LARGEST_BATCH = 16
_RUNS = 3  # of one program, to see whether its failure is flaky


class _Attempt(NamedTuple):
    move: Hashable
    digest: str
    program: Program


@dataclass
class Reduction:
    """The search and its state. Whenever it stops, `best` is a program that failed."""

    runner: ProgramRunner
    target: Target
    best: Program
    outcome: Outcome  # of `best`
    deadline: float = math.inf
    # It is told the name of the pass before each batch of attempts.
    on_progress: Callable[["Reduction", str], None] = lambda *_: None
    attempts: int = 0
    is_minimal: bool = False
    is_flaky: bool = False
    by_fusion: dict[str, Outcome] = field(default_factory=dict)
    _tried: set[str] = field(default_factory=set)

    @cached_property
    def kind(self) -> ProgramKind:
        if self.best.onnx_file:
            from opspec.tools.reduce.onnx_kind import OnnxKind  # it needs an extra

            return OnnxKind()
        return MlirKind() if self.best.mlir_file else GraphKind()

    def format_size(self) -> str:
        return self.kind.format_size(self.best)

    def shrink(self) -> None:
        """Improves `best` until no move helps or the time is up."""
        kind = self.kind
        passes = kind.passes if self.target.backend.takes_any_graph else kind.shape_passes
        if self.outcome.stage == "compile":
            passes = [each for each in passes if each not in kind.data_passes]
        with contextlib.suppress(TimeoutError):
            while sum(map(self._exhaust_pass, passes)):
                pass
            self.is_minimal = True

    def check_flakiness(self) -> None:
        """Runs `best` again. If it has not failed so far, a run that fails becomes `outcome`."""
        repeats = 0 if self.outcome.status == "timeout" else _RUNS - 1
        outcomes = [
            self.outcome,
            *(self.runner.run_program(self.best, self.target) for _ in range(repeats)),
        ]
        self.outcome = next((each for each in outcomes if each.failed), self.outcome)
        self.is_flaky |= not all(map(self.is_same_failure, outcomes))

    def try_fusions(self) -> None:
        """Runs `best` in each fusion style, and goes over to the default if it fails there too."""
        target = self.target
        if self.outcome.stage == "spec" or not self.kind.is_lowered:
            return
        source = _emit_source(self.best, target)
        for fusion in target.backend.fusions(target):
            other = dataclasses.replace(target, fusion=fusion)
            is_new = _emit_source(self.best, other) != source
            self.by_fusion[fusion] = (
                self.runner.run_program(self.best, other) if is_new else self.outcome
            )
        if self.is_same_failure(self.by_fusion["auto"]):
            self.target = dataclasses.replace(self.target, fusion="auto")

    def is_same_failure(self, outcome: Outcome) -> bool:
        return classify_failure(outcome) == classify_failure(self.outcome)

    def _exhaust_pass(self, list_moves: Pass) -> bool:
        """Whether the pass helped."""
        refused: set[Hashable] = set()
        start = self.best
        while self._take_move(list_moves, refused):
            pass
        return self.best is not start

    def _take_move(self, list_moves: Pass, refused: set[Hashable]) -> bool:
        """Takes the first candidate that fails. The longer none does, the more share a compile."""
        attempts, size = self._list_attempts(list_moves, refused), 1
        while batch := list(itertools.islice(attempts, size * self.runner.options.jobs)):
            self.on_progress(self, list_moves.__name__.replace("_", " "))
            programs = [each.program for each in batch]
            outcomes = self.runner.run_programs(
                programs, self.target, self.is_same_failure, self.deadline
            )
            for attempt, outcome in zip(batch, outcomes, strict=False):
                self.attempts += 1
                self._tried.add(attempt.digest)
                if self.is_same_failure(outcome):
                    self.best, self.outcome = attempt.program, outcome
                    return True
                refused.add(attempt.move)
            # A batch that does not compile is compiled again in parts, which saves nothing.
            if self.kind.is_lowered and self.outcome.stage != "compile":
                size = min(size * 2, _LARGEST_BATCH)
        return False

    def _list_attempts(self, list_moves: Pass, refused: set[Hashable]) -> Iterator[_Attempt]:
        """The candidates that are valid, simpler than `best`, and new."""
        bar, offered = self.kind.measure(self.best), set()
        for move, candidate in self._list_moves(list_moves):
            require_time(self.deadline)
            if move in refused:
                continue
            program = candidate() if callable(candidate) else candidate
            if not program or self.kind.measure(program) >= bar:
                continue
            if (digest := digest_program(program)) in self._tried or digest in offered:
                continue
            offered.add(digest)
            if self._has_new_pitfall(program):
                refused.add(move)
            else:
                yield _Attempt(move, digest, program)

    def _list_moves(self, list_moves: Pass) -> Moves:
        """Those that leave a `grad` whole come first, since a target may have its own for that."""
        if self.best.graph.calls and self.target.backend.takes_any_graph:
            yield from ((("folded", move), new) for move, new in list_moves(self.best.fold_calls()))
        yield from list_moves(self.best)

    def _has_new_pitfall(self, program: Program) -> bool:
        """Whether it may fail for a known reason that `best` does not have."""
        failure = self.target, self.outcome
        pitfalls = self.kind.find_pitfalls(program, *failure)
        return bool(pitfalls and pitfalls - self.kind.find_pitfalls(self.best, *failure))


def _emit_source(program: Program, target: Target) -> str:
    return target.backend.source(CompileTask(program, target, output_buffers=False))
