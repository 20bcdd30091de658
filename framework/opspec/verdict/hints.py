"""The least liberties under which a case that failed would pass."""

from collections.abc import Iterable, Mapping
from typing import Protocol

import numpy as np

from opspec.program.liberties import LIBERTIES, SPLIT_SUMS, Liberties
from opspec.program.program import Program
from opspec.reference.bounded import abs_or_zero
from opspec.result.findings import WouldPass
from opspec.result.outcome import GIVEN, Verdict
from opspec.verdict.comparison import Expectation
from opspec.verdict.criteria import PassCriteria
from opspec_lowering.graph import Array

# Of liberties that loosen about alike, the first in their table is the likelier cause.
_ALIKE = 2  # times the least slack
# A case with more output elements has no room to keep the criteria that are tried.
_KEPT = 1 << 18


class Judging(Protocol):
    """What a hint needs of an `Oracle`, which itself asks for hints."""

    program: Program

    @property
    def bearing(self) -> Liberties: ...
    def get_criteria(self, allow: Liberties) -> PassCriteria: ...
    def judge_values(self, outputs: Mapping[str, Array], allow: Liberties) -> Verdict: ...
    def copy_without_criteria(self) -> "Judging": ...


class Hint:
    """Takes each data set's wrong result, and finds the liberties that excuse them all."""

    def __init__(self) -> None:
        self._failures: list[_Failure] = []
        self._is_hopeless = False
        self._overwrites = False

    def add(self, oracle: Judging, outputs: Mapping[str, Array], allow: Liberties) -> None:
        """`allow` are the liberties that the outputs are wrong under."""
        if self._is_hopeless:
            return
        checks = oracle.get_criteria(allow).expectations
        failure = _Failure(oracle, outputs, allow)
        # Most failures end here, and so cost one more evaluation at most.
        if (
            not failure.bearing
            or any(_has_stray_nan(each, outputs[each.name]) for each in checks)
            or failure.is_wrong(failure.bearing)
        ):
            self.give_up()
        else:
            self._failures.append(failure)

    def add_changed_input(self) -> None:
        self._overwrites = True

    def give_up(self) -> None:
        """Takes note of a failure that no liberty excuses, after which there is no hint."""
        self._is_hopeless, self._failures = True, []

    def find_note(self) -> list[WouldPass]:
        """The note that names the liberties, in a list that is empty if none would do."""
        names = self.find_least_liberties()
        if self._is_hopeless or (self._failures and not names):
            return []
        names += ["overwrite"] * self._overwrites
        return [WouldPass({name: LIBERTIES[name] for name in names})] if names else []

    def find_least_liberties(self) -> list[str]:
        """The liberty that excuses the values and loosens least, or as few as do together."""
        if not self._failures:
            return []
        bearing = frozenset().union(*(failure.bearing for failure in self._failures))
        names = [name for name in LIBERTIES if name in bearing]
        by_slack = sorted(names, key=self._measure_slack)
        if least := next((name for name in by_slack if self._passes([name])), None):
            unbounded, total = self._measure_slack(least)
            alike = (
                name for name in names if self._measure_slack(name) <= (unbounded, _ALIKE * total)
            )
            name = next(name for name in alike if self._passes([name]))
            return ["narrow_sums" if name == "winograd" and self._is_split_sum() else name]
        for name in reversed(by_slack):
            rest = [each for each in names if each != name]
            if not any(failure.is_wrong(rest) for failure in self._failures):
                names = rest
        return names if self._passes(names) else []

    def _measure_slack(self, name: str) -> tuple[int, float]:
        return self._failures[0].measure_slack([name])

    def _is_split_sum(self) -> bool:
        """Whether a convolution that `winograd` would excuse only rounds between chunks."""
        is_less = self._measure_slack(SPLIT_SUMS) < self._measure_slack("winograd")
        return is_less and self._passes([SPLIT_SUMS]) and self._passes(["narrow_sums"])

    def _passes(self, names: Iterable[str]) -> bool:
        """A run leaves out a further data set that proves nothing. But a liberty that only blinds
        the verdict explains nothing."""
        return all(
            failure.is_right(names) if failure.is_given else not failure.is_wrong(names)
            for failure in self._failures
        ) and any(failure.is_right(names) for failure in self._failures)


class _Failure:
    """One data set's wrong result."""

    def __init__(self, oracle: Judging, outputs: Mapping[str, Array], allow: Liberties) -> None:
        self._is_large = sum(each.size for each in outputs.values()) > _KEPT
        self._oracle = oracle.copy_without_criteria() if self._is_large else oracle
        self._outputs = outputs
        self._allow = allow | oracle.program.allow
        self.bearing = oracle.bearing - self._allow
        self.is_given = oracle.program.data_set == GIVEN
        self._tried: dict[Liberties, tuple[str, tuple[int, float]]] = {}

    def is_right(self, names: Iterable[str]) -> bool:
        return self._try(names)[0] == "passed"

    def is_wrong(self, names: Iterable[str]) -> bool:
        return self._try(names)[0] == "wrong_result"

    def measure_slack(self, names: Iterable[str]) -> tuple[int, float]:
        """How many elements have no tolerance to speak of, and the sum of the others'."""
        return self._try(names)[1]

    def _try(self, names: Iterable[str]) -> tuple[str, tuple[int, float]]:
        allow = self._allow.union(names)
        if allow not in self._tried:
            oracle = self._oracle.copy_without_criteria() if self._is_large else self._oracle
            criteria = oracle.get_criteria(allow)
            verdict = oracle.judge_values(self._outputs, allow)
            radii = [each.allowed for each in criteria.expectations]
            unbounded = sum(int(np.isinf(each).sum()) for each in radii)
            total = sum(float(abs_or_zero(each).sum(dtype=np.float64)) for each in radii)
            self._tried[allow] = verdict.status, (unbounded, total)
        return self._tried[allow]


def _has_stray_nan(expectation: Expectation, got: Array) -> bool:
    """No liberty explains one, so none need be tried."""
    bounded = np.isfinite(expectation.value) & np.isfinite(expectation.allowed)
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return bool((np.isnan(got) & bounded).any())
