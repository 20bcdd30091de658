"""`bench --fail-over`: each kernel is held to its earlier time, and none may go missing."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from opspec.program.case import Case
from opspec.result.account import Account, Gap, count_tests
from opspec.tools.bench import Timing, Timings
from opspec_lowering.graph.errors import abridged

_MORE_TRIES = 3
_MOST_NAMED = 8


class Gate:
    """Times kernels, and compares each with its earlier time."""

    def __init__(self, earlier: Timings, timings: list[Timing], limit: float | None) -> None:
        """It adds to `timings`. With no limit it only finds the earlier times."""
        self._earlier, self._timings, self._limit = earlier, timings, limit
        self._pairs: list[tuple[str, Timing, Timing]] = []  # a test's name, time and earlier time

    def time(
        self, case: Case, target: str, measure: Callable[[], Timing]
    ) -> tuple[Timing, Timing | None]:
        """Times a kernel, and gives its earlier time too. Raises Failure."""
        before = self._earlier.find(case.spec.location.file, case.id, target)
        if before and self._limit is not None:
            timing = _take_best(measure, before.seconds * (1 + self._limit))
            self._pairs.append((case.id_on(target), timing, before))
        else:
            timing = measure()
        self._timings.append(timing)
        return timing, before

    def retract(self, timing: Timing) -> None:
        """Drops the time of a kernel that then turned out wrong."""
        self._timings.remove(timing)
        self._pairs = [pair for pair in self._pairs if pair[1] is not timing]

    def find_expected(
        self, paths: Sequence[Path], targets: Collection[str], only: Sequence[Case] | None
    ) -> list[Timing]:
        """The earlier times under these paths and on these targets, or those of `only`."""
        if only is not None:
            found = (
                self._earlier.find(c.spec.location.file, c.id, t) for c in only for t in targets
            )
            return list(filter(None, found))
        folders = [path.resolve() for path in paths]
        return [
            each
            for each in self._earlier.results
            if each.target in targets
            and any(map(Path(each.spec).resolve().is_relative_to, folders))
        ]

    def close(self, account: Account, expected: Sequence[Timing], allow_vanished: bool) -> None:
        """Tells the account what was slower, and what was not compared."""
        if (limit := self._limit) is None:
            return
        if not (pairs := self._pairs):
            why = "the earlier times are of other cases or targets" if self._timings else ""
            account.gaps.append(Gap("nothing was compared", why))
            return
        allowed = f"{100 * limit:g}%"
        if slower := [name for name, now, then in pairs if now.is_slower(then, limit)]:
            count = f"{len(slower):,} of {len(pairs):,}"
            account.faults.append(f"{count} slower by more than {allowed}: {_list(slower)}")
        over = (name for name, now, then in pairs if now.seconds > then.seconds * (1 + limit))
        if noisy := [name for name in over if name not in slower]:
            advice = "try more --seconds"
            account.waivers.append(f"over {allowed} but within the noise; {advice}: {_list(noisy)}")
        if new := len(self._timings) - len(pairs):
            account.waivers.append(f"{new:,} of {len(self._timings):,} have no earlier time")
        compared = {id(then) for _, _, then in pairs}
        if gone := [f"{e.case} on {e.target}" for e in expected if id(e) not in compared]:
            said = f"{count_tests(len(gone))} with an earlier time got no new one: {_list(gone)}"
            if allow_vanished:
                account.waivers.append(said)
            else:
                account.gaps.append(
                    Gap("not judged", f"{said}; if that is meant, add --allow-vanished")
                )
        if left := len(self._earlier.results) - len(compared) - len(gone):
            account.waivers.append(f"{left:,} of the earlier times were not asked for")


def _take_best(measure: Callable[[], Timing], most_seconds: float) -> Timing:
    """Other work only ever adds to a time, so one that looks too slow is taken again."""
    timings = [measure()]
    while len(timings) <= _MORE_TRIES and timings[-1].seconds > most_seconds:
        timings.append(measure())
    fastest = min(timings, key=lambda each: each.seconds)
    return fastest.model_copy(update={"spread": min(each.spread for each in timings)})


def _list(names: Sequence[str]) -> str:
    return abridged(names, _MOST_NAMED)
