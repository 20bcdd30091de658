"""Joins the results of shards and of other machines, and says what is missing from them."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from opspec.errors import OpspecError
from opspec.result.account import Account, Gap
from opspec.result.format import Result, Results, RunRecord, read_results
from opspec.result.status import is_judged
from opspec_lowering.graph.errors import abridged


def merge_files(paths: Sequence[Path]) -> Results:
    """Merges results files. If they cannot be merged, it gives results that say why."""
    try:
        whole = merge_results([(path, read_results(path)) for path in paths])
    except OpspecError as error:
        whole = Results.from_gap(Gap("not merged", str(error), status=2))
    return whole.model_copy(update={"account": make_joint_account(whole)})


def merge_results(parts: Sequence[tuple[Path, Results]]) -> Results:
    """Joins runs' results. Raises OpspecError if they cannot be parts of one whole."""
    _require_alike(parts)
    runs: list[RunRecord] = []
    results: list[Result] = []
    sources: dict[str, int] = {}
    for place, (path, part) in enumerate(parts):
        counts = [0] * len(part.runs)
        for each in part.results:
            if (first := sources.setdefault(each.id, place)) == place:
                counts[each.run] += 1
                results.append(each.model_copy(update={"run": len(runs) + each.run}))
            elif each.target:  # what is not a case is not sharded either
                raise OpspecError(
                    f"{parts[first][0]} and {path} both have {each.id}, so they are not parts of "
                    "one run; `opspec compare` takes two runs of the same tests"
                )
        runs += (r.model_copy(update={"count": n}) for r, n in zip(part.runs, counts, strict=True))
    return Results.of(runs, results)


def make_account(results: Results) -> Account:
    """The account of the command that wrote these results. A shard's is of its own part."""
    if results.account or len(results.runs) > 1:
        return make_joint_account(results)
    return results.runs[0].account


def make_joint_account(results: Results) -> Account:
    """The account of some runs, taken to be all that there are."""
    account = Account.join(map(_name_shard, results.runs))
    account.gaps += _find_missing_shards(results.runs)
    if not account.gaps:  # else the cases that a target supports may be among the missing
        unjudged = (each for each in results.results if not is_judged(each.status))
        account.require_each_target({each.target: each.headline for each in unjudged})
    return account


def _name_shard(run: RunRecord) -> Account:
    if not run.shard:
        return run.account
    shard = f"(shard {run.shard[0]}/{run.shard[1]})"
    gaps = [dataclasses.replace(gap, why=f"{gap.why} {shard}") for gap in run.account.gaps]
    return dataclasses.replace(run.account, gaps=gaps)


def _find_missing_shards(runs: Sequence[RunRecord]) -> Iterator[Gap]:
    shards: dict[tuple[str, int], set[int]] = {}
    for run in runs:
        if run.shard:
            shards.setdefault((_format_asked_targets(run), run.shard[1]), set()).add(run.shard[0])
    for (targets, count), present in shards.items():
        # No more numbers are tried than can be shown.
        tried = range(1, min(count, len(present) + 9) + 1)
        if missing := [f"{n}/{count}" for n in tried if n not in present]:
            are = "shard {} is" if len(missing) == 1 else "shards {} are"
            why = f"{are.format(abridged(missing, 8))} missing"
            yield Gap("not complete", why + (f" for {targets}" if targets else ""))


def _format_asked_targets(run: RunRecord) -> str:
    return " ".join(word for word in run.options if word.startswith("--target="))


def _require_alike(parts: Sequence[tuple[Path, Results]]) -> None:
    """A shard that is left over from another night must not fill a gap."""
    seen: dict[tuple[str, str], tuple[Path, str]] = {}
    for path, run in ((path, run) for path, part in parts for run in part.runs):
        facts = {("compiler", name): target.compiler for name, target in run.targets.items()}
        if run.shard:
            family = f"{_format_asked_targets(run)} {run.shard[1]}"
            facts["options", family] = " ".join(sorted(run.options)) or "no options"
            if run.dealt:  # a run that was refused has none
                facts["dealt", family] = run.dealt
        for key, fact in facts.items():
            other, theirs = seen.setdefault(key, (path, fact))
            if theirs == fact:
                continue
            why = f"{other} was run with {theirs} and {path} with {fact}"
            if key[0] == "dealt":
                why = f"{other} and {path} were dealt from other specs or another selection of them"
            raise OpspecError(f"{why}, so they are not parts of one run")
