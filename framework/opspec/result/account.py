"""What a command was asked for against what it judged. This alone gives an exit status.

A command tells its account how many tests it was asked for, how each ended, and what else it
knows to be missing. Status 0 then means that all was judged, or that the user let less do.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self

from opspec.base.text import clean_text
from opspec.result.status import Status, is_failure, is_judged, name_status

Command = Literal["run", "fuzz", "bench", "merge", "compare"]


class _Statuses(NamedTuple):
    """What each thing makes of a command's exit status."""

    failed_test: int
    fault: int
    gap: int
    reads_runs: bool = False  # then it does not end as they did


# For `fuzz` and `compare`, a failed test counts only if it is news, which is then a fault.
_STATUSES: dict[Command, _Statuses] = {
    "run": _Statuses(1, 1, 1),
    "bench": _Statuses(1, 1, 1),
    "fuzz": _Statuses(0, 1, 1),
    "merge": _Statuses(0, 0, 2, reads_runs=True),
    "compare": _Statuses(0, 1, 2, reads_runs=True),
}
_CURES: dict[Status, str] = {
    "no_device": "had no device; with --no-require-device they are only compiled",
    "too_large": "did not fit; raise --max-memory, or leave them out",
}


@dataclass(frozen=True)
class Gap:
    """Something that was asked for and not judged."""

    label: str  # such as `cut short`
    why: str
    target: str = ""  # if it is that of one target
    status: int = 0  # the exit status, where the cause has one of its own, as Ctrl-C does

    def __post_init__(self) -> None:
        object.__setattr__(self, "why", clean_text(self.why))

    def __str__(self) -> str:
        return ": ".join(filter(None, [self.label, self.why]))


@dataclass
class Account:
    """What was asked for, and what became of it."""

    asked: dict[str, int] = field(default_factory=dict)
    """How many tests, by target."""
    ended: dict[str, dict[Status, int]] = field(default_factory=dict)
    """How they ended, by target. Under no target are unreadable specs and other failing tests."""
    faults: list[str] = field(default_factory=list)
    """What failed besides tests, such as a kernel that has become slower."""
    gaps: list[Gap] = field(default_factory=list)
    """What was asked for and not judged. Any of these makes the command fail."""
    waivers: list[str] = field(default_factory=list)
    """Where less was judged because the user said that it will do."""

    def ask(self, target: str, count: int = 1) -> None:
        self.asked[target] = self.asked.get(target, 0) + count

    def record(self, target: str, status: Status, count: int = 1) -> None:
        counts = self.ended.setdefault(target, {})
        counts[status] = counts.get(status, 0) + count

    def close(
        self,
        reasons: Mapping[str, str] = {},
        lacking_devices: Mapping[str, str] = {},
        is_shard: bool = False,
    ) -> None:
        """Finds what the counts show to be missing. Call it once, after the last test.

        By target, `reasons` says why a case was not run, and `lacking_devices` why a device that is
        required is not there. A shard may have nothing that its target supports.
        """
        is_cut_short = any(gap.status for gap in self.gaps)
        for target in dict.fromkeys([*self.asked, *lacking_devices]):
            counts = self.ended.get(target, {})
            if target in lacking_devices:
                cure = "with --no-require-device it is only compiled"
                self._add_gap(f"{target} has {lacking_devices[target]}; {cure}", target)
            for status, cure in _CURES.items():
                if status in counts and not (status == "no_device" and target in lacking_devices):
                    self._add_gap(f"{count_tests(counts[status])} on {target} {cure}", target)
            lost = self.asked.get(target, 0) - sum(counts.values())
            if lost > 0 and not is_cut_short:
                self._add_gap(f"{count_tests(lost)} on {target} gave no result", target)
        if not is_shard and not is_cut_short:
            self.require_each_target(reasons)

    def require_each_target(self, reasons: Mapping[str, str]) -> None:
        """Single cases may be unsupported or skipped. A whole target may not."""
        explained = {gap.target for gap in self.gaps}
        for target in (each for each in self.asked if each not in explained):
            counts = self.ended.get(target, {})
            if not any(is_judged(status) or status == "compiled" for status in counts):
                how = " or ".join(map(name_status, counts))
                why = f"every case on {target} was {how}" if how else f"no case ran on {target}"
                reason = f": {reasons[target]}" if reasons.get(target) else ""
                self.gaps.append(Gap("nothing tested", why + reason, target))

    def _add_gap(self, why: str, target: str) -> None:
        self.gaps.append(Gap("not judged", why, target))

    @classmethod
    def join(cls, parts: Iterable["Account"]) -> Self:
        whole = cls()
        for part in parts:
            for target, count in part.asked.items():
                whole.ask(target, count)
            for target, counts in part.ended.items():
                for status, count in counts.items():
                    whole.record(target, status, count)
            whole.faults += part.faults
            whole.gaps += (gap for gap in part.gaps if gap not in whole.gaps)
            whole.waivers += (each for each in part.waivers if each not in whole.waivers)
        return whole

    @property
    def has_failure(self) -> bool:
        return any(map(is_failure, self._count_statuses(self.ended)))

    def exit_status(self, command: Command) -> int:
        statuses = _STATUSES[command]
        own = (gap.status for gap in self.gaps if gap.status and not statuses.reads_runs)
        return (
            next(own, 0)
            or statuses.failed_test * self.has_failure
            or statuses.fault * bool(self.faults)
            or statuses.gap * bool(self.gaps)
        )

    @property
    def totals(self) -> str:
        """How much was judged, such as "judged 6 of 8 tests; 2 unsupported"."""
        counts = self._count_statuses(self.asked)
        judged = sum(count for status, count in counts.items() if is_judged(status))
        rest = [
            f"{count:,} {'only ' * (status == 'compiled')}{name_status(status)}"
            for status, count in counts.most_common()
            if not is_judged(status)
        ]
        head = f"judged {judged:,} of {count_tests(sum(self.asked.values()))}"
        return "; ".join(filter(None, [head, ", ".join(rest)]))

    @property
    def reservations(self) -> list[str]:
        """All that the user let go with less: the waivers, and each target that only compiled."""
        compiled = [target for target, counts in self.ended.items() if "compiled" in counts]
        return [f"only compiled, and not run: {', '.join(compiled)}"] * bool(
            compiled
        ) + self.waivers

    def format_lines(self) -> list[str]:
        """The account as every report shows it, with the worst last."""
        totals = [self.totals] if self.asked else []
        return [*totals, *self.reservations, *self.faults, *map(str, self.gaps)]

    def _count_statuses(self, targets: Collection[str]) -> Counter[Status]:
        return sum((Counter(self.ended.get(target, {})) for target in targets), Counter())


def count_tests(count: int) -> str:
    return f"{count:,} test{'s' * (count != 1)}"
