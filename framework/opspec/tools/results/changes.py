"""What broke, was mended or changed between two runs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from opspec.errors import OpspecError
from opspec.result.account import Account, Gap, count_tests
from opspec.result.format import Result, Results, read_results
from opspec.result.gist import gist
from opspec.result.status import name_status
from opspec.tools.results.causes import Group, Grouper
from opspec.tools.results.merging import make_joint_account

# A pass uses much more of its tolerance if the share has grown by this factor, and by this much.
_MORE_TIMES, _MORE_BY = 2.0, 0.25
_HOW_FAR = {"passed": 2, "compiled": 1}

_Key = tuple[str, str, str]


@dataclass(frozen=True)
class Section:
    """The tests that changed in one way."""

    name: str  # as in "3 broke"
    groups: Sequence[Group]

    @property
    def count(self) -> int:
        return sum(len(group.results) for group in self.groups)


@dataclass(frozen=True)
class ComparedFile:
    path: Path
    results: Results | None  # None if it cannot be read


@dataclass(frozen=True)
class RunChanges:
    """The comparison of two runs."""

    sections: Sequence[Section] = ()  # those that have anything, the worst first
    account: Account = field(default_factory=Account)  # of the old run's tests, in the new
    notes: Sequence[str] = ()  # how the runs differ
    unchanged: int = 0
    still_red: int = 0  # of those
    remarks: dict[str, str] = field(default_factory=dict)  # by a result's id
    files: Sequence[ComparedFile] = ()  # the old one, and the new

    @property
    def broke(self) -> int:
        return self._count("broke")

    def _count(self, name: str) -> int:
        return sum(section.count for section in self.sections if section.name == name)

    @property
    def fails_on_vanished(self) -> bool:
        return len(self.account.faults) > bool(self.broke)

    @property
    def exit_status(self) -> int:
        return self.account.exit_status("compare")

    @property
    def doubts(self) -> list[str]:
        """Why more may have broken than is shown."""
        return list(map(str, self.account.gaps))

    @property
    def verdict(self) -> str:
        if self.broke:
            return f"{'At least ' if self.doubts else ''}{self.broke:,} broke"
        gone = self._count("vanished")
        if gone and self.account.faults:
            return f"{gone:,} vanished"
        if self.doubts:
            return "Cannot tell what broke"
        return "Nothing broke" + (f", but {gone:,} vanished" if gone else "")

    @property
    def totals(self) -> str:
        counts = [f"{section.count:,} {section.name}" for section in self.sections]
        red = f", of which {self.still_red:,} still fail" if self.still_red else ""
        return ", ".join(
            counts + ([f"{self.unchanged:,} as before{red}"] if self.unchanged else [])
        )


def compare_files(old: Path, new: Path, allow_vanished: bool = False) -> RunChanges:
    """A file that cannot be read is a gap, so that every report of the comparison says so."""
    gaps, files = [], []
    for path, is_baseline in ((old, True), (new, False)):
        try:
            results = read_results(path)
        except OpspecError as error:
            gaps.append(Gap("", str(error)))
            files.append(ComparedFile(path, None))
            continue
        files.append(ComparedFile(path, results))
        # What the baseline could not judge on one target is in its results, test by test.
        own = (gap for gap in make_joint_account(results).gaps if not (is_baseline and gap.target))
        gaps += (Gap(str(path), str(gap)) for gap in own)
    runs = [each.results for each in files if each.results and each.results.results]
    if len(runs) < 2:
        return RunChanges(
            account=Account(gaps=gaps or [Gap("", "a run has no results")]), files=files
        )
    return replace(compare(runs[0], runs[1], gaps, allow_vanished), files=files)


def compare(
    old: Results, new: Results, gaps: Sequence[Gap] = (), allow_vanished: bool = False
) -> RunChanges:
    partners = _pair_results(old, new)
    before, after = _index_results(old, partners), _index_results(new, {})
    if not gaps and all(key not in before for key, each in after.items() if each.target):
        gaps = [Gap("", "the runs have no case in common; run the same specs from the same folder")]
    fresh, stale = Grouper(new), Grouper(old)
    kinds: dict[str, list[Result]] = {}
    remarks: dict[str, str] = {}
    for key, now in after.items():
        kind, remarks[now.id] = _classify_change(before.get(key), now)
        kinds.setdefault(kind, []).append(before[key] if kind == "mended" else now)
    readable = {each.spec for each in new.results if each.target}
    for then in (each for key, each in before.items() if key not in after):
        # A run lists what is no case only while it fails.
        is_mended = not then.target and (then.status == "failed" or then.spec in readable)
        kinds.setdefault("mended" if is_mended else "vanished", []).append(then)

    def of(kind: str) -> list[Result]:
        return kinds.get(kind, [])

    def by_remark(kind: str) -> list[Group]:
        return fresh.by_title(of(kind), lambda each: remarks[each.id])

    sections = [
        Section("broke", [*fresh.by_cause(of("broke")), *by_remark("stopped")]),
        Section("mended", stale.by_cause(of("mended"))),
        Section("changed", by_remark("changed")),
        Section("use much more of their tolerance", fresh.by_title(of("closer"), _spec)),
        Section("appeared", fresh.by_title(of("appeared"), _spec)),
        Section("vanished", stale.by_title(of("vanished"), _spec)),
    ]
    account = _make_account(before, after, new, gaps)
    if broke := sections[0].count:
        account.faults.append(f"{broke:,} broke")
    if (gone := len(of("vanished"))) and not gaps:  # else they may only be missing
        said = f"{count_tests(gone)} vanished"
        if allow_vanished:
            account.waivers.append(f"{said}, as --allow-vanished lets them")
        else:
            account.faults.append(f"{said}; if that is meant, add --allow-vanished")
    return RunChanges(
        [section for section in sections if section.groups],
        account,
        list(dict.fromkeys(_list_differences(old, new, partners))),
        len(of("same")),
        sum(each.is_red for each in of("same")),
        {each.id: remarks[each.id] for each in (*of("broke"), *of("closer"))},
    )


def _make_account(
    before: dict[_Key, Result], after: dict[_Key, Result], new: Results, gaps: Sequence[Gap]
) -> Account:
    """What is asked for are the old run's tests."""
    account = Account(gaps=list(gaps), waivers=make_joint_account(new).waivers)
    for key in (key for key, then in before.items() if then.target):
        account.ask(target := key[2])
        if now := after.get(key):
            account.record(target, now.status)
    return account


def _spec(result: Result) -> str:
    return result.spec


def _classify_change(then: Result | None, now: Result) -> tuple[str, str]:
    """Its kind, and a remark. A known failure is a failure here, whoever listed it."""
    if then is None:
        return ("broke", "a new test") if now.fails and now.is_red else ("appeared", "")
    was, became = (
        f"was {name_status(then.status)}",
        f"{name_status(then.status)}, now {name_status(now.status)}",
    )
    if (then.intermittent and now.found == "passed") or (now.intermittent and not then.fails):
        return "changed", f"{became}; it is listed as intermittent"
    if now.fails and then.fails:
        return _compare_failures(then, now)
    if now.fails:
        reached = _HOW_FAR.get(then.found, 0) > (now.stage != "compile")
        return ("broke", was) if reached or now.is_red else ("changed", became)
    if then.fails and now.found == "passed" and _fails_only_in_layers(then) and not now.layers:
        return "stopped", "was wrong in a layer, and is no longer judged by layers"
    if then.fails:
        reaches = _HOW_FAR.get(now.found, 0) > (then.stage not in ("spec", "compile"))
        return ("mended", "") if reaches else ("stopped", _explain_not_run(became, now))
    if _HOW_FAR.get(now.found, 0) < _HOW_FAR.get(then.found, 0):
        return "stopped", _explain_not_run(became, now)
    return _compare_passes(then, now) if then.status == now.status else ("changed", became)


def _fails_only_in_layers(result: Result) -> bool:
    failures = [each for each in result.attempts if each.failed]
    return bool(failures) and all(each.is_in_layers and each.wrong for each in failures)


def _explain_not_run(became: str, now: Result) -> str:
    """A device that is gone, or an op that is no longer taken, hides every failure."""
    return f"no longer runs: {became}: {gist(now.headline)}".removesuffix(": ")


def _compare_failures(then: Result, now: Result) -> tuple[str, str]:
    is_alike = _fail_alike(then, now)
    # An entry that still covers it has seen a second fault. One for another release has not.
    if now.is_red and not then.is_red and (now.entries or not is_alike):
        return "broke", f"was a known failure ({then.reason})"
    if now.is_red != then.is_red:
        return "changed", f"still fails, and is {'no longer' if now.is_red else 'now'} listed"
    if is_alike or (now.intermittent and then.intermittent):
        return "same", ""
    if then.found == now.found:
        return "changed", f"another {name_status(now.found)} than before"
    return "changed", f"{name_status(then.found)}, now {name_status(now.found)}"


def _fail_alike(then: Result, now: Result) -> bool:
    if (then.found, then.stage) != (now.found, now.stage):
        return False
    if now.found != "wrong_result":
        return gist(then.headline) == gist(now.headline)
    one, other = ({(w.output, w.data_set): w.count for w in each.wrong} for each in (then, now))
    return one.keys() == other.keys() and all(
        max(one[key], other[key]) <= 2 * min(one[key], other[key]) + 2 for key in one
    )


def _compare_passes(then: Result, now: Result) -> tuple[str, str]:
    if now.warnings and not then.warnings:
        return "changed", "the pass has become weak"
    if bool(then.layers) != bool(now.layers):  # their shares of the tolerance do not compare
        return ("changed", "it is no longer judged by layers") if then.layers else ("same", "")
    before, after = then.used or 0, now.used or 0
    if after >= max(before * _MORE_TIMES, before + _MORE_BY):
        return "closer", f"{before:.0%}, now {after:.0%}"
    return "same", ""


def _pair_results(old: Results, new: Results) -> dict[str, str]:
    """The new name of each old target that has another: `onnxruntime@1.20`, or the only one."""
    olds, news = ({name for run in each.runs for name in run.targets} for each in (old, new))
    if len(olds) == len(news) == 1:
        return {min(olds): min(news)}
    gone, come = ([n.partition("@")[0] for n in names] for names in (olds - news, news - olds))
    single = {stem for stem, count in Counter(gone).items() if count == come.count(stem) == 1}
    named = {name.partition("@")[0]: name for name in news - olds}
    return {n: named[stem] for n in olds - news if (stem := n.partition("@")[0]) in single}


def _index_results(results: Results, renamed: dict[str, str]) -> dict[_Key, Result]:
    """Of a test that ran twice, the failure."""
    return {
        (each.spec, each.case or each.name, renamed.get(each.target, each.target)): each
        for each in sorted(results.results, key=lambda each: each.is_red)
    }


def _list_differences(old: Results, new: Results, partners: dict[str, str]) -> Iterator[str]:
    before, after = ({n: t for run in r.runs for n, t in run.targets.items()} for r in (old, new))
    for name, then in before.items():
        if not (now := after.get(partner := partners.get(name, name))):
            continue
        if partner != name:
            yield f"the target was {name}, and is {partner}"
        yield ", now ".join(dict.fromkeys([then.compiler, now.compiler]))
        name = now.family or partner
        for key in ("device", "via", "liberties"):
            if (one := getattr(then, key)) != (other := getattr(now, key)):
                yield f"{name}: {key} was {one or 'none'}, and is {other or 'none'}"
        if then.compiler == now.compiler:  # releases spell opspec's own flags differently
            yield from _format_list(f"{name}: the flags", then.flags, now.flags)
    options = (
        [w for run in each.runs for w in run.options if not w.startswith(("--iree=", "--target="))]
        for each in (old, new)
    )
    yield from _format_list("the options", *options)
    if old.runs == new.runs:
        yield "both files hold the very same run"
    if old.runs[0].opspec != new.runs[0].opspec:
        yield f"opspec {old.runs[0].opspec}, now {new.runs[0].opspec}"


def _format_list(subject: str, then: Sequence[str], now: Sequence[str]) -> Iterator[str]:
    for verb, one, other in (("gained", now, then), ("lost", then, now)):
        if extra := sorted(set(one) - set(other)):
            yield f"{subject} {verb} {' '.join(extra)}"
