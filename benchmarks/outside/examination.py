"""Puts each kernel of one problem before opspec's verdict."""

import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import threadpoolctl
import torch
from arithmetic import Arithmetic
from catalogue import PROBLEMS
from libraries import Kernel, RefusedError, right_kernels, to_torch
from library_faults import fault_of
from problem import Problem
from tensors import Array

import opspec
import result
from opspec.program.liberties import STRICT, liberties_named
from opspec.verdict.hints import Hint
from result import Result

MARGIN = 2  # times a right kernel's error, up to which a wrong kernel is no worse


def is_inconclusive(verdict: opspec.Verdict) -> bool:
    return verdict.status == "inconclusive"


def errors(outputs: list[Array], truths: list[Array]) -> Array:
    """The largest and the RMS error of each output. A needless NaN or Inf is an infinite one."""
    figures = []
    with np.errstate(all="ignore"):
        for output, truth in zip(outputs, truths, strict=True):
            got, rounded = output.astype(np.float64), truth.astype(output.dtype).astype(np.float64)
            error = np.nan_to_num(np.abs(got - truth), nan=np.inf, posinf=np.inf)
            error[~np.isfinite(got) & ((got == rounded) | np.isnan(truth))] = 0
            figures.append([error.max(), np.sqrt(np.mean(error**2))])
    return np.array(figures)


def is_close(outputs: list[Array], truths: list[Array]) -> bool:
    """By PyTorch's default tolerances, against the float64 result in the output's dtype."""
    try:
        with np.errstate(all="ignore"):
            for output, truth in zip(outputs, truths, strict=True):
                pair = (
                    to_torch(np.array(each, output.dtype, order="C")) for each in (output, truth)
                )
                torch.testing.assert_close(*pair, equal_nan=True)
    except AssertionError:
        return False
    return True


class Examination:
    def __init__(self, problem: Problem, case: opspec.Case, devices: tuple[str, ...]) -> None:
        self.problem, self.devices = problem, devices
        self.cases = case.datasets()
        self.result = partial(Result, problem.name, problem.is_bare)

    def check(self, case: opspec.Case, outputs: list[Array], allow: str = "") -> opspec.Verdict:
        named = dict(zip(self.problem.outputs, outputs, strict=True))
        verdict = case._oracle.judge(named, liberties_named(allow), diagnose=False)
        if verdict.status == "inconclusive" and case is not self.cases[0]:
            return replace(verdict, status="passed")  # a run does not count this data set
        return verdict

    def right_results(self) -> Iterator[Result]:
        for kernel in right_kernels(self.problem, self.devices):
            made = partial(self.result, True, kernel.library, kernel.way)
            try:
                runs = [(case, kernel.run(case.inputs)) for case in self.cases]
            except RefusedError as error:
                yield made(result.NOT_RUN, detail=str(error).partition("\n")[0])
            else:
                closeness = self.closeness(outputs for _, outputs in runs)
                yield made(**self.judge_right(kernel, runs), **closeness)

    def closeness(self, runs: Iterable[list[Array]]) -> dict[str, bool]:
        """From a kernel's outputs with each data set, the given one first."""
        each = map(is_close, runs, self.truths)
        given = next(each)
        return {"is_close": given, "is_always_close": given and all(each)}

    def judge_right(self, kernel: Kernel, runs: list[tuple[opspec.Case, list[Array]]]) -> dict:
        verdicts = [(case, self.check(case, outputs)) for case, outputs in runs]
        rejected = [(case, verdict) for case, verdict in verdicts if not verdict.ok]
        if not rejected:
            return {"outcome": result.PASSED, "warned": bool(verdicts[0][1].warnings)}
        case, verdict = rejected[0]
        facts = {"data_set": case.data_set, "report": str(verdict)}
        if is_inconclusive(verdict):
            return facts | {"outcome": result.INCONCLUSIVE}
        # A user follows the report's advice, and expects a pass.
        if hint := self.hint_for([run for run in runs if run[0] in dict(rejected)]):
            verdicts = [(case, self.check(case, outputs, hint)) for case, outputs in runs]
            rejected = [(case, verdict) for case, verdict in verdicts if not verdict.ok]
            if not rejected:
                return facts | {"outcome": result.LIBERTY, "detail": hint}
        faults = [
            fault_of(kernel.library, kernel.way, self.problem.name, case.data_set)
            for case, _ in rejected
        ]
        case, verdict = rejected[0 if all(faults) else faults.index(None)]
        facts = {"data_set": case.data_set, "report": str(verdict)}
        if all(faults):
            return facts | {"outcome": result.LIBRARY, "detail": faults[0].title}
        advice = f"even with the advised {hint}, " if hint else ""
        summary = f"{advice}using {verdict.used:.3g} of the tolerance"
        return facts | {"outcome": result.UNEXPLAINED, "detail": summary}

    def hint_for(self, rejected: list[tuple[opspec.Case, list[Array]]]) -> str:
        """The liberties that a run of all data sets would name."""
        hint = Hint()
        for case, outputs in rejected:
            hint.add(case._oracle, dict(zip(self.problem.outputs, outputs, strict=True)), STRICT)
        return ",".join(hint.find_least_liberties())

    def wrong_results(self) -> Iterator[Result]:
        for mistake in self.problem.mistakes:
            kind = mistake.partition(":")[0]
            closeness = self.closeness(self.in_numpy(mistake, case) for case in self.cases)
            yield self.result(False, kind, mistake, **self.judge_wrong(mistake), **closeness)

    def judge_wrong(self, mistake: str) -> dict:
        runs, verdicts = [], []
        for case in self.cases:
            runs.append(self.in_numpy(mistake, case))
            verdicts.append(self.check(case, runs[-1]))
            if not verdicts[-1].ok and not is_inconclusive(verdicts[-1]):
                return {"outcome": result.CAUGHT, "data_set": case.data_set}
        if not all(verdict.ok for verdict in verdicts):
            return {"outcome": result.INCONCLUSIVE}
        warned = bool(verdicts[0].warnings)  # a run shows those of the given data
        plain = [self.in_numpy("plain", case) for case in self.cases]
        if [y.tobytes() for run in runs for y in run] == [
            y.tobytes() for run in plain for y in run
        ]:
            return {"outcome": result.HIDDEN, "warned": warned}
        ratios = [
            (errors(outputs, truths) / np.maximum(worst, 1e-150)).max(0)
            for outputs, truths, worst in zip(runs, self.truths, self.yardsticks, strict=True)
        ]
        at = int(np.argmax(np.max(ratios, axis=1)))
        outcome = result.WARNED if warned else result.MISSED
        return {
            "outcome": result.WITHIN if ratios[at].max() <= MARGIN else outcome,
            "data_set": self.cases[at].data_set,
            "detail": f"largest error {ratios[at][0]:.3g}x and RMS {ratios[at][1]:.3g}x a right "
            f"kernel's, using {verdicts[at].used:.2g} of the tolerance",
            "warned": warned,
        }

    def in_numpy(self, way: str, case: opspec.Case) -> list[Array]:
        return self.problem.in_numpy(Arithmetic(self.problem.dtype, way), case.inputs)

    @cached_property
    def truths(self) -> list[list[Array]]:
        """For each data set, the result in float64."""
        return [self.problem.in_numpy(Arithmetic(None), case.inputs) for case in self.cases]

    @cached_property
    def yardsticks(self) -> list[Array]:
        """For each data set, the right kernels' worst errors."""
        return list(map(self.yardstick, self.cases, self.truths))

    def yardstick(self, case: opspec.Case, truths: list[Array]) -> Array:
        found = []
        for kernel in right_kernels(self.problem, self.devices):
            try:
                outputs = kernel.run(case.inputs)
            except RefusedError:
                continue
            # A kernel that needs a liberty, or has a fault, excuses no other.
            if kernel.way in ("plain", "sequential") or self.check(case, outputs).ok:
                found.append(errors(outputs, truths))
        return np.max(found, axis=0)


def examine(name: str, only: str | None, devices: tuple[str, ...]) -> list[Result]:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder, threadpoolctl.threadpool_limits(1):
        examination = Examination(PROBLEMS[name], PROBLEMS[name].load(Path(folder)), devices)
        right = [] if only == "wrong" else list(examination.right_results())
        return right + ([] if only == "right" else list(examination.wrong_results()))
