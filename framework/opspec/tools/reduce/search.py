"""Applies the passes until none of them helps."""

import dataclasses
import itertools
import math
import time
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from opspec.backends.protocol import Target
from opspec.frontends.yaml.writing import format_spec
from opspec.program.case import Case
from opspec.program.program import Program
from opspec.result.outcome import Outcome
from opspec.tools.reduce import bodies, passes, shapes
from opspec.tools.reduce.examiner import Examiner, OutOfTime, case_of, source_of, symptom_of
from opspec.tools.reduce.faults import pitfalls

_PASSES: tuple[passes.Pass, ...] = (
    passes.drop_extras,
    passes.drop_outputs,
    passes.end_much_earlier,
    passes.cut_nodes,
    passes.cut_nodes_keeping_data,
    passes.end_earlier,
    passes.bypass_nodes,
    bodies.open_bodies,
    bodies.bypass_inner_nodes,
    passes.simplify_ops,
    passes.simplify_dtypes,
    passes.simplify_attributes,
    shapes.shrink_extents,
    shapes.drop_axes,
    shapes.crop_data,
    passes.count_data,
    passes.simplify_data,
)
_ABOUT_DATA = (passes.cut_nodes_keeping_data, shapes.crop_data, passes.count_data)
_KEEPING_THE_GRAPH = (
    shapes.shrink_extents,
    shapes.crop_data,
    passes.count_data,
    passes.simplify_data,
)
_LARGEST_BATCH = 16
REPEATS = 3


@dataclass(frozen=True)
class _Candidate:
    move: Hashable
    text: str
    case: Case
    program: Program


@dataclass
class Reduction:
    """The search and its state. Whenever it stops, `best` is a program that failed."""

    examiner: Examiner
    target: Target
    best: Program
    outcome: Outcome  # of `best`
    folder: Path  # for data files
    deadline: float = math.inf
    on_progress: Callable[["Reduction", str], None] = lambda *_: None
    attempts: int = 0
    is_minimal: bool = False
    is_flaky: bool = False
    by_fusion: dict[str, Outcome] = field(default_factory=dict)
    _tried: set[str] = field(default_factory=set)

    def run(self) -> None:
        """Until no move helps or the time is up."""
        chosen = [
            each for each in _PASSES if self.outcome.stage != "compile" or each not in _ABOUT_DATA
        ]
        if not self.target.backend.takes_any_graph:
            chosen = [each for each in chosen if each in _KEEPING_THE_GRAPH]
        try:
            while sum(map(self._exhaust, chosen)):
                pass
            self.is_minimal = True
        except OutOfTime:
            pass

    def examine(self) -> None:
        """Whether the result fails every time, and in which fusion styles."""
        if self.outcome.status != "timeout":
            repeats = [self._again(self.target) for _ in range(REPEATS)]
            self.is_flaky |= not all(map(self.is_same, repeats))
        for fusion in self.target.backend.fusions(self.target):
            target = dataclasses.replace(self.target, fusion=fusion)
            same = self.outcome.stage == "spec" or (
                source_of(self.best, target) == source_of(self.best, self.target)
            )
            self.by_fusion[fusion] = self.outcome if same else self._again(target)
        if self.is_same(self.by_fusion["auto"]):
            self.target = dataclasses.replace(self.target, fusion="auto")

    def is_same(self, outcome: Outcome) -> bool:
        return symptom_of(outcome) == symptom_of(self.outcome)

    def _again(self, target: Target) -> Outcome:
        case = case_of(format_spec(self.best, self.folder), self.folder)
        return self.examiner.outcomes([case], target)[0]

    def _exhaust(self, moves: passes.Pass) -> bool:
        """Whether the pass helped."""
        refused: set[Hashable] = set()
        start = self.best
        while self._improve(moves, refused):
            pass
        return self.best is not start

    def _improve(self, moves: passes.Pass, refused: set[Hashable]) -> bool:
        """Takes the first candidate that fails. The longer none does, the more share a compile."""
        candidates, size = self._candidates(moves, refused), 1
        while batch := list(itertools.islice(candidates, size * self.examiner.options.jobs)):
            self.on_progress(self, moves.__name__.replace("_", " "))
            while batch:
                cases = [each.case for each in batch]
                for outcome in self.examiner.outcomes(
                    cases, self.target, self.deadline, self.is_same
                ):
                    candidate = batch.pop(0)
                    self.attempts += 1
                    self._tried.add(candidate.text)
                    if self.is_same(outcome) and not self._slips(candidate.program):
                        self.best, self.outcome = candidate.program, outcome
                        return True
                    refused.add(candidate.move)
            # A batch that does not compile is compiled again in parts, which saves nothing.
            size = 1 if self.outcome.stage == "compile" else min(size * 2, _LARGEST_BATCH)
        return False

    def _candidates(self, moves: passes.Pass, refused: set[Hashable]) -> Iterator[_Candidate]:
        bar, offered = passes.complexity(self.best), set()
        for move, program in moves(self.best, self.folder):
            if time.monotonic() > self.deadline:
                raise OutOfTime
            if move in refused or not program or not program.graph.nodes:
                continue
            if passes.complexity(program) >= bar:
                continue
            text = format_spec(program, self.folder)
            if text in self._tried or text in offered:
                continue
            offered.add(text)
            try:  # what counts is the spec as it will be written
                case = case_of(text, self.folder)
                traced = case.program()
            except Exception:
                continue
            if passes.complexity(traced) < bar:
                yield _Candidate(move, text, case, traced)

    def _slips(self, program: Program) -> bool:
        """Whether it may fail for a known reason that the program so far does not have."""
        kind = self.target, self.outcome
        faults = pitfalls(program, *kind)
        return bool(faults and faults - pitfalls(self.best, *kind))
