"""What broke, was mended or changed between two runs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from opspec.errors import OpspecError
from opspec.run.gist import gist
from opspec.tools.results.causes import Group, Grouper, words
from opspec.tools.results.format import Result, Results, read_results
from opspec.tools.results.merging import gaps

# A pass uses much more of its tolerance if the share has grown by this factor, and by this much.
_MORE_TIMES, _MORE_BY = 2.0, 0.25
_HOW_FAR = {"passed": 2, "compiled": 1}

_Key = tuple[str, str, str]


@dataclass(frozen=True)
class Section:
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
    sections: Sequence[Section] = ()  # those that have anything, the worst first
    doubts: Sequence[str] = ()  # why more may have broken than is shown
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
    def exit_status(self) -> int:
        return 1 if self.broke else 2 if self.doubts else 0

    @property
    def verdict(self) -> str:
        if self.broke:
            return f"{'At least ' if self.doubts else ''}{self.broke:,} broke"
        if self.doubts:
            return "Cannot tell what broke"
        gone = self._count("vanished")
        return "Nothing broke" + (f", but {gone:,} vanished" if gone else "")

    @property
    def totals(self) -> str:
        counts = [f"{section.count:,} {section.name}" for section in self.sections]
        red = f", of which {self.still_red:,} still fail" if self.still_red else ""
        return ", ".join(
            counts + ([f"{self.unchanged:,} as before{red}"] if self.unchanged else [])
        )


def compare_files(old: Path, new: Path) -> RunChanges:
    """A file that cannot be read is a doubt, so that every report of the comparison says so."""
    runs, doubts, files = [], [], []
    for path in (old, new):
        try:
            runs.append(read_results(path))
            doubts += [f"{path}: {gap}" for gap in gaps(runs[-1])]
            files.append(ComparedFile(path, runs[-1]))
        except OpspecError as error:
            doubts.append(str(error))
            files.append(ComparedFile(path, None))
    if len(runs) < 2 or not all(each.results for each in runs):
        return RunChanges(doubts=doubts or ["a run has no results"], files=files)
    return replace(compare(runs[0], runs[1], doubts), files=files)


def compare(old: Results, new: Results, doubts: Sequence[str] = ()) -> RunChanges:
    partners = _partners(old, new)
    before, after = _by_key(old, partners), _by_key(new, {})
    if not doubts and all(key not in before for key, each in after.items() if each.target):
        doubts = ["the runs have no case in common; run the same specs from the same folder"]
    fresh, stale = Grouper(new), Grouper(old)
    kinds: dict[str, list[Result]] = {}
    remarks: dict[str, str] = {}
    for key, now in after.items():
        kind, remarks[now.id] = _change(before.get(key), now)
        kinds.setdefault(kind, []).append(before[key] if kind == "mended" else now)
    readable = {each.spec for each in new.results if each.target}
    for then in (each for key, each in before.items() if key not in after):
        is_mended = then.status == "bad_spec" and not then.target and then.spec in readable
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
    return RunChanges(
        [section for section in sections if section.groups],
        doubts,
        list(dict.fromkeys(_differences(old, new, partners))),
        len(of("same")),
        sum(each.is_red for each in of("same")),
        {each.id: remarks[each.id] for each in (*of("broke"), *of("closer"))},
    )


def _spec(result: Result) -> str:
    return result.spec


def _change(then: Result | None, now: Result) -> tuple[str, str]:
    """Its kind, and a remark. A known failure is a failure here, whoever listed it."""
    if then is None:
        return ("broke", "a new test") if now.fails and now.is_red else ("appeared", "")
    was, became = f"was {words(then.status)}", f"{words(then.status)}, now {words(now.status)}"
    if (then.intermittent and now.found == "passed") or (now.intermittent and not then.fails):
        return "changed", f"{became}; it is listed as intermittent"
    if now.fails and then.fails:
        return _between_failures(then, now)
    if now.fails:
        reached = _HOW_FAR.get(then.found, 0) > (now.stage != "compile")
        return ("broke", was) if reached or now.is_red else ("changed", became)
    if then.fails:
        reaches = _HOW_FAR.get(now.found, 0) > (then.stage not in ("spec", "compile"))
        return ("mended", "") if reaches else ("stopped", _why_not_run(became, now))
    if _HOW_FAR.get(now.found, 0) < _HOW_FAR.get(then.found, 0):
        return "stopped", _why_not_run(became, now)
    return _between_passes(then, now) if then.status == now.status else ("changed", became)


def _why_not_run(became: str, now: Result) -> str:
    """A device that is gone, or an op that is no longer taken, hides every failure."""
    return f"no longer runs: {became}: {gist(now.status, now.message)}".removesuffix(": ")


def _between_failures(then: Result, now: Result) -> tuple[str, str]:
    is_alike = _fail_alike(then, now)
    # An entry that still covers it has seen a second fault. One for another release has not.
    if now.is_red and not then.is_red and (now.entries or not is_alike):
        return "broke", f"was a known failure ({then.reason})"
    if now.is_red != then.is_red:
        return "changed", f"still fails, and is {'no longer' if now.is_red else 'now'} listed"
    if is_alike or (now.intermittent and then.intermittent):
        return "same", ""
    if then.found == now.found:
        return "changed", f"another {words(now.found)} than before"
    return "changed", f"{words(then.found)}, now {words(now.found)}"


def _fail_alike(then: Result, now: Result) -> bool:
    if (then.found, then.stage) != (now.found, now.stage):
        return False
    if now.found != "wrong_result":
        return gist(then.found, then.message) == gist(now.found, now.message)
    one, other = ({(w.output, w.data_set): w.count for w in each.wrong} for each in (then, now))
    return one.keys() == other.keys() and all(
        max(one[key], other[key]) <= 2 * min(one[key], other[key]) + 2 for key in one
    )


def _between_passes(then: Result, now: Result) -> tuple[str, str]:
    if now.warnings and not then.warnings:
        return "changed", "the pass has become weak"
    before, after = then.used or 0, now.used or 0
    if after >= max(before * _MORE_TIMES, before + _MORE_BY):
        return "closer", f"{before:.0%}, now {after:.0%}"
    return "same", ""


def _partners(old: Results, new: Results) -> dict[str, str]:
    """The new name of each old target that has another: `onnxruntime@1.20`, or the only one."""
    olds, news = ({name for run in each.runs for name in run.targets} for each in (old, new))
    if len(olds) == len(news) == 1:
        return {min(olds): min(news)}
    gone, come = ([n.partition("@")[0] for n in names] for names in (olds - news, news - olds))
    single = {stem for stem, count in Counter(gone).items() if count == come.count(stem) == 1}
    named = {name.partition("@")[0]: name for name in news - olds}
    return {n: named[stem] for n in olds - news if (stem := n.partition("@")[0]) in single}


def _by_key(results: Results, renamed: dict[str, str]) -> dict[_Key, Result]:
    """Of a test that ran twice, the failure."""
    return {
        (each.spec, each.case or each.name, renamed.get(each.target, each.target)): each
        for each in sorted(results.results, key=lambda each: each.is_red)
    }


def _differences(old: Results, new: Results, partners: dict[str, str]) -> Iterator[str]:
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
            yield from _listed(f"{name}: the flags", then.flags, now.flags)
    options = (
        [w for run in each.runs for w in run.options if not w.startswith(("--iree=", "--target="))]
        for each in (old, new)
    )
    yield from _listed("the options", *options)
    if old.runs[0].opspec != new.runs[0].opspec:
        yield f"opspec {old.runs[0].opspec}, now {new.runs[0].opspec}"


def _listed(subject: str, then: Sequence[str], now: Sequence[str]) -> Iterator[str]:
    for verb, one, other in (("gained", now, then), ("lost", then, now)):
        if extra := sorted(set(one) - set(other)):
            yield f"{subject} {verb} {' '.join(extra)}"
