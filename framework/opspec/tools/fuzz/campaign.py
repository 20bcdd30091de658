"""Runs random graphs, and turns those that fail into one reduced spec for each cause."""

import contextlib
import dataclasses
import hashlib
import itertools
import os
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from opspec.backends.protocol import Target
from opspec.base import files
from opspec.errors import OpspecError
from opspec.frontends.opening import open_spec
from opspec.program.fingerprint import digest_program
from opspec.program.program import Program
from opspec.result.account import Account
from opspec.result.outcome import Outcome
from opspec.result.status import Status
from opspec.result.symptom import Symptom, classify_failure
from opspec.run.selection import find_spec_files
from opspec.tools.fuzz.causes import Cause, abstract_node, cut_suspects, make_suspect_finder
from opspec.tools.fuzz.graphs import GraphGenerator
from opspec.tools.reduce import report
from opspec.tools.reduce.faults import list_known_faults
from opspec.tools.reduce.outputs import ReductionFiles
from opspec.tools.reduce.runner import ProgramRunner, require_time
from opspec.tools.reduce.search import Reduction
from opspec.tools.reduce.suspects import ProgramFacts
from opspec_lowering.emit.linalg.style import Fusion

_GRAPHS_A_BATCH = 12
_SECONDS_A_REDUCTION = 90
# Past the deadline, for the failures in hand: each takes one run to put down to a cause.
_SECONDS_TO_FINISH = 30


@dataclass
class Campaign:
    """One run of the fuzzer, and the causes of failure that it knows so far."""

    runner: ProgramRunner
    generator: GraphGenerator
    targets: Sequence[Target]
    fusions: Sequence[Fusion]
    output: Path
    deadline: float
    flags: Sequence[str] = ()  # the user's own, for the specs' descriptions
    on_progress: Callable[[str], None] = lambda _: None
    on_finding: Callable[[Cause], None] = lambda _: None
    causes: list[Cause] = field(default_factory=list)
    statuses: Counter[Status] = field(default_factory=Counter)
    account: Account = field(default_factory=Account)
    unexamined: int = 0  # failures that the time ran out on

    def run(self, graphs: int | None = None) -> None:
        """Until so many graphs have run on every target, or the time is up."""
        files.remove_abandoned(self.output)
        for target in self.targets:
            self.account.ask(target.name, 0)
            known = (f for f in list_known_faults(target, target.backend.version) if f.is_telling)
            self.causes += (Cause(f.name, target.name, f.find_suspects, fault=f) for f in known)
        numbers = iter(itertools.count() if graphs is None else range(graphs))
        size = _GRAPHS_A_BATCH * self.runner.options.jobs * len(self.fusions)
        with contextlib.suppress(TimeoutError):
            self._recall_findings()
            while chunk := list(itertools.islice(numbers, size)):
                for turn, fusion in enumerate(self.fusions):
                    own = (number for number in chunk if number % len(self.fusions) == turn)
                    programs = list(filter(None, map(self._generate, own)))
                    for target in self.targets:
                        self._run_batch(programs, self._with_fusion(target, fusion))

    def _with_fusion(self, target: Target, fusion: Fusion) -> Target:
        """Other compilers keep to their defaults, unless one style was asked for."""
        has_all = set(self.fusions) <= set(target.backend.fusions(target))
        chosen = fusion if has_all or len(self.fusions) == 1 else "auto"
        return dataclasses.replace(target, fusion=chosen)

    def _generate(self, number: int) -> Program | None:
        require_time(self.deadline)
        return self.generator.generate(number)

    def _recall_findings(self) -> None:
        """Each spec in the output folder that still fails is a cause that need not be found."""
        for path in find_spec_files([self.output]) if self.output.is_dir() else ():
            self.on_progress(f"running {path.name}")
            try:
                (case,) = open_spec(path).cases()
                program = case.program()
            except Exception:  # not a finding that can stand for a cause
                continue
            for target in self.targets if program.graph.nodes else ():
                styles = dict.fromkeys(self._with_fusion(target, fusion) for fusion in self.fusions)
                outcomes = (self.runner.run_program(program, s, self.deadline) for s in styles)
                if symptom := next(filter(None, map(classify_failure, outcomes)), None):
                    self._add_cause(program, target, symptom, path)

    def _run_batch(self, generated: Sequence[Program], target: Target) -> None:
        self.on_progress(f"running on {target.name}")
        programs = list(filter(None, (self._avoid_causes(each, target) for each in generated)))
        outcomes = self.runner.run_programs(programs, target, deadline=self.deadline)
        self.statuses.update(outcome.status for outcome in outcomes)
        self.account.ask(target.name, len(outcomes))
        for status in (outcome.status for outcome in outcomes):
            # Nobody asked for this very graph, but it must not count as one that was judged.
            is_open = status in ("inconclusive", "too_large")
            self.account.record(target.name, "skipped" if is_open else status)
        pairs = zip(programs, outcomes, strict=True)
        failures = [(program, outcome) for program, outcome in pairs if classify_failure(outcome)]
        failures.sort(key=lambda pair: pair[1].status != "wrong_result")  # the worst kind first
        self.unexamined += len(failures)
        for program, outcome in failures:
            self._blame_failure(program, outcome, target)
            self.unexamined -= 1

    def _avoid_causes(self, program: Program, target: Target) -> Program | None:
        """Without the nodes that are all but sure to fail for a cause that has been seen."""
        facts = ProgramFacts(program)
        for cause in (each for each in self.causes if each.target == target.name):
            if not (suspects := cause.find_suspects(facts)):
                continue
            if not cause.is_predictable:
                cause.exposed += 1
                continue
            cause.avoided += 1
            if not (rest := cut_suspects(facts, suspects)):
                return None
            facts = ProgramFacts(rest)
        return facts.program

    def _blame_failure(self, program: Program, outcome: Outcome, target: Target) -> None:
        """Blames a cause if the failure goes with its suspects. What is left over is new."""
        while symptom := classify_failure(outcome):
            if cause := self._find_by_symptom(symptom, target):
                cause.failures += 1
                return
            facts = ProgramFacts(program)
            fitting = (c for c in self.causes if c.target == target.name and c.fits(outcome))
            cause = next((each for each in fitting if each.find_suspects(facts)), None)
            if cause is None:
                return self._reduce_failure(program, outcome, target)
            rest = cut_suspects(facts, cause.find_suspects(facts))
            if rest is None:
                outcome = Outcome("passed", "compare")
            else:
                outcome = self.runner.run_program(rest, target, self.deadline + _SECONDS_TO_FINISH)
            cause.failures += classify_failure(outcome) != symptom
            program = rest or program
        return None

    def _find_by_symptom(self, symptom: Symptom, target: Target) -> Cause | None:
        """A diagnostic names its cause; a wrong result or a signal does not."""
        for cause in self.causes:
            says_why = symptom.status == "compile_error" and cause.target == target.name
            if cause.symptom == symptom and (says_why or symptom.stage == "spec"):
                return cause
        return None

    def _reduce_failure(self, program: Program, outcome: Outcome, target: Target) -> None:
        deadline = min(self.deadline, time.monotonic() + _SECONDS_A_REDUCTION)
        reduction = Reduction(self.runner, target, program, outcome, deadline)
        reduction.on_progress = lambda r, _: self.on_progress(f"reducing {r.format_size()}")
        try:
            if time.monotonic() < self.deadline:
                reduction.shrink()
            if time.monotonic() < self.deadline:
                reduction.check_flakiness()
                reduction.try_fusions()
        except KeyboardInterrupt:
            self._save_finding(reduction, verify=False)
            self.unexamined -= 1
            raise
        self._save_finding(reduction, verify=time.monotonic() < self.deadline)

    def _save_finding(self, reduction: Reduction, verify: bool) -> None:
        program, target = reduction.best, reduction.target
        symptom = classify_failure(reduction.outcome)
        assert symptom
        same = symptom, target.name, list(map(abstract_node, program.graph.nodes))
        for seen in (c for c in self.causes if (c.symptom, c.target, c.patterns) == same):
            seen.failures += 1
            return
        words = [symptom.status, *list(dict.fromkeys(n.op for n in program.graph.nodes))[-3:]]
        identity = f"{target.name} {symptom} {digest_program(program)}"
        digest = hashlib.sha256(identity.encode()).hexdigest()
        paths = (self.output / f"{'-'.join(words)}-{digest[:n]}.yaml" for n in range(4, 64))
        state = "" if reduction.is_minimal else " It is not fully reduced."
        with files.lock_folder(self.output):
            free = (p for p in paths if not any(map(os.path.lexists, ReductionFiles.beside(p))))
            if (path := next(free, None)) is None:
                raise OpspecError(f"{self.output} has too many copies of one finding")
            origin = f"Found by opspec fuzz.{state}"
            saved = report.save_reduction(reduction, path, origin, self.flags, verify)
        cause = self._add_cause(program, target, symptom, path)
        cause.title = f"{cause.title}. {saved.doubt}" if saved.doubt else cause.title
        cause.is_new, cause.failures, cause.exposed = True, 1, 1
        self.on_finding(cause)

    def _add_cause(self, program: Program, target: Target, symptom: Symptom, path: Path) -> Cause:
        suspects = make_suspect_finder(program)
        patterns = list(map(abstract_node, program.graph.nodes))
        self.causes.append(Cause(str(symptom), target.name, suspects, symptom, path, patterns))
        return self.causes[-1]
