"""Groups failures by their likely cause, so that one fault is one line."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

from opspec.result.format import Result, Results
from opspec.result.gist import gist
from opspec.result.status import name_status
from opspec_lowering.graph.errors import abridged

Key = TypeVar("Key", bound=Hashable)
_WITH_MESSAGE = ("compile_error", "crash", "bad_spec", "failed")
_MOST_NAMED = 3


@dataclass(frozen=True)
class Group:
    """Results that seem to have one cause."""

    title: str
    results: Sequence[Result]
    where: str  # their targets, dtypes and specs, and the values that they share

    def __str__(self) -> str:
        return f"{self.title} ({self.where})" if self.where else self.title


class _Trait(NamedTuple):
    """What some tests share. With no field set, all of a target's tests do."""

    spec: str = ""
    op: str = ""
    dtype: str = ""


def group_results(
    results: Iterable[Result], key: Callable[[Result], Key]
) -> dict[Key, list[Result]]:
    groups: dict[Key, list[Result]] = {}
    for each in results:
        groups.setdefault(key(each), []).append(each)
    return groups


class Grouper:
    """Groups some of a run's results. The others show what sets them apart."""

    def __init__(self, run: Results) -> None:
        self._run = run

    def by_cause(self, failures: Sequence[Result]) -> list[Group]:
        """The largest first."""
        wrong = [each for each in failures if each.status == "wrong_result"]
        blamed = {
            each.id: title
            for target, own in group_results(wrong, lambda each: each.target).items()
            for title, members in _blame(own, self._judged.get(target, own))
            for each in members
        }
        causes = group_results(
            failures, lambda each: blamed.get(each.id) or _classify_failure(each)
        )
        return self._make_groups(
            (blamed.get(members[0].id) or _make_shared_title(members), members)
            for members in causes.values()
        )

    def by_title(self, results: Sequence[Result], title: Callable[[Result], str]) -> list[Group]:
        return self._make_groups(group_results(results, title).items())

    def _make_groups(self, titled: Iterable[tuple[str, list[Result]]]) -> list[Group]:
        groups = [
            Group(title, part, self._describe_members(part, title, flags))
            for title, members in titled
            for flags, part in self._split_by_swept_flags(members).items()
        ]
        return sorted(groups, key=lambda group: (-len(group.results), group.title, group.where))

    @cached_property
    def _judged(self) -> dict[str, list[Result]]:
        judged = (each for each in self._run.results if each.status in ("passed", "wrong_result"))
        return group_results(judged, lambda each: each.target)

    @cached_property
    def _by_spec(self) -> dict[str, list[Result]]:
        return group_results(self._run.results, lambda each: each.spec)

    @cached_property
    def _families(self) -> dict[str, dict[str, dict[str, str]]]:
        """Of each target with a sweep, the combinations that ran, by name."""
        families: dict[str, dict[str, dict[str, str]]] = {}
        for name, target in (item for run in self._run.runs for item in run.targets.items()):
            if target.family:
                families.setdefault(target.family, {})[name] = target.sweep
        return families

    def _family(self, result: Result) -> str:
        target = self._run.target_of(result)
        return target.family if target else ""

    def _split_by_swept_flags(self, members: Sequence[Result]) -> dict[str, list[Result]]:
        """Cases that fail with other flags most likely meet other faults."""
        parts: dict[str, list[Result]] = {}
        cases = group_results(members, lambda each: (self._family(each), each.spec, each.case))
        for (family, *_), own in cases.items():
            text = (
                _describe_shared_flags({r.target for r in own}, self._families[family])
                if family
                else ""
            )
            parts.setdefault(text, []).extend(own)
        return parts

    def _describe_members(self, members: Sequence[Result], title: str, flags: str) -> str:
        targets = _abridge_names((self._family(each) or each.target for each in members), "targets")
        parts = [targets and " ".join(filter(None, ["on", targets, flags]))]
        parts.append(_abridge_names((each.dtype for each in members), "dtypes"))
        specs = sorted({each.spec for each in members})
        if len(specs) == 1:
            parts += ([specs[0]] if specs[0] not in title else []) + [
                self._describe_shared_values(members)
            ]
        else:
            parts.append(f"{specs[0]} and {len(specs) - 1:,} more")
        return "; ".join(filter(None, parts))

    def _describe_shared_values(self, members: Sequence[Result]) -> str:
        """Those that some other case of their spec lacks."""
        first, others = members[0], self._by_spec[members[0].spec]
        shared = [
            f"{name} = {value}"
            for name, value in first.variables.items()
            if value != first.dtype
            and all(each.variables.get(name) == value for each in members)
            and any(each.variables.get(name) != value for each in others)
        ]
        return abridged(shared, _MOST_NAMED)


def _abridge_names(names: Iterable[str], noun: str) -> str:
    distinct = sorted(set(names) - {""})
    return ", ".join(distinct) if len(distinct) <= _MOST_NAMED else f"{len(distinct)} {noun}"


def _describe_shared_flags(failing: set[str], combinations: dict[str, dict[str, str]]) -> str:
    if len(failing) == len(combinations):
        return "in every combination" if len(failing) > 1 else ""
    shared: dict[str, list[str]] = {}
    for flag in next(iter(combinations.values())):
        values = [sweep.get(flag, "") for name, sweep in combinations.items() if name in failing]
        if set(values) != {sweep.get(flag, "") for sweep in combinations.values()}:
            shared[flag] = list(dict.fromkeys(values))
    if not shared:
        return f"in {len(failing)} of {len(combinations)} combinations, which share no value"
    text = " and ".join(
        " or ".join(f"{flag}={value}" if value else f"no {flag}" for value in values)
        for flag, values in shared.items()
    )
    such = sum(all(s.get(f, "") in v for f, v in shared.items()) for s in combinations.values())
    some = f", in {len(failing)} of those {such} combinations" if such > len(failing) else ""
    return f"only with {text}{some}"


def _classify_failure(result: Result) -> tuple[str, ...]:
    if result.status in _WITH_MESSAGE and result.target:
        return result.status, result.stage, gist(result.headline)
    return (_make_title(result),)


def _make_shared_title(members: Sequence[Result]) -> str:
    title = _make_title(members[0])
    return title + ", and the like" * any(_make_title(each) != title for each in members)


def _make_title(result: Result) -> str:
    status = name_status(result.status)
    if result.status == "known_failure":
        return f"{name_status(result.found)}, known: {result.reason}"
    if result.status == "unexpected_pass":
        return f"{status}: listed at {', '.join(result.entries[:1])}"
    if result.status == "timeout":
        return f"{status} in the {result.stage} stage"
    if result.status in _WITH_MESSAGE and (result.target or result.status == "bad_spec"):
        lines = result.headline
        return f"{status}: {lines[:200]}{'...' if len(lines) > 200 else ''}"
    return status


def _blame(wrong: Sequence[Result], judged: Sequence[Result]) -> Iterator[tuple[str, list[Result]]]:
    """A wrong result has no message to go by, so it goes by what the passes lack.

    The trait with the best Ochiai score takes its failures, and so on until none is left.
    """
    totals = Counter(trait for each in judged for trait in _list_traits(each))
    left: dict[_Trait, dict[str, Result]] = {}
    for each in wrong:
        for trait in _list_traits(each):
            left.setdefault(trait, {})[each.id] = each
    while left:
        # Of those that score alike, a spec claims least, and then a trait with no dtype.
        best = max(left, key=lambda t: (len(left[t]) ** 2 / totals[t], bool(t.spec), not t.dtype))
        members = list(left[best].values())
        yield f"wrong result {_describe_trait(best, members, left, totals)}", members
        for each in members:
            for trait in _list_traits(each):
                left[trait].pop(each.id, None)
        left = {trait: own for trait, own in left.items() if own}


def _list_traits(result: Result) -> list[_Trait]:
    ops = [_Trait(op=op, dtype=dtype) for op in result.ops for dtype in ("", result.dtype)]
    return [*dict.fromkeys([_Trait(result.spec), *ops, _Trait(dtype=result.dtype), _Trait()])]


def _describe_trait(
    trait: _Trait,
    members: Sequence[Result],
    left: dict[_Trait, dict[str, Result]],
    totals: Counter[_Trait],
) -> str:
    if len({each.spec for each in members}) == 1:
        return f"in {members[0].spec}"
    if not trait.op:
        return f"in {trait.dtype}, whatever the op" if trait.dtype else "whatever the op"
    # Ops that always come together cannot be told apart.
    twins = [trait._replace(op=op) for op in members[0].ops]
    twins = [t for t in twins if left[t].keys() == left[trait].keys()]
    ops = ", ".join([t.op for t in twins if totals[t] == totals[trait]][:_MOST_NAMED])
    return f"in graphs with {ops}" + (f", in {trait.dtype}" if trait.dtype else "")
