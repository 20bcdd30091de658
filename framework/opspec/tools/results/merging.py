"""Joins the results of shards and of other machines, and says what is missing from them."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from opspec.errors import OpspecError
from opspec.tools.results.format import Result, Results, RunRecord
from opspec_lowering.graph.errors import abridged


def merged(parts: Sequence[tuple[Path, Results]]) -> Results:
    """Raises OpspecError if they cannot be parts of one whole."""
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


def unmerged(why: str) -> Results:
    """Stands for results that could not be merged."""
    run = RunRecord(
        opspec=version("opspec"),
        started=datetime.now(UTC).replace(microsecond=0),
        seconds=0,
        options=[],
        exit_status=2,
        ending=f"not merged: {why.encode(errors='backslashreplace').decode()}",
        count=0,
    )
    return Results.of([run], [])


def gaps(results: Results) -> Iterator[str]:
    """Why there may be failures that these results do not show."""
    for run in results.runs:
        if run.ending:
            yield run.ending + (f" (shard {run.shard[0]}/{run.shard[1]})" if run.shard else "")
        elif run.exit_status not in (0, 1):
            yield f"a run ended with status {run.exit_status}"
    shards: dict[tuple[str, int], set[int]] = {}
    for run in results.runs:
        if run.shard:
            shards.setdefault((_targets_asked(run), run.shard[1]), set()).add(run.shard[0])
    for (targets, count), present in shards.items():
        # No more numbers are tried than can be shown.
        tried = range(1, min(count, len(present) + 9) + 1)
        if missing := [f"{n}/{count}" for n in tried if n not in present]:
            are = "shard {} is" if len(missing) == 1 else "shards {} are"
            yield f"{are.format(abridged(missing, 8))} missing" + (
                f" for {targets}" if targets else ""
            )


def _targets_asked(run: RunRecord) -> str:
    return " ".join(word for word in run.options if word.startswith("--target="))


def _require_alike(parts: Sequence[tuple[Path, Results]]) -> None:
    """A shard that is left over from another night must not fill a gap."""
    seen: dict[tuple[str, str], tuple[Path, str]] = {}
    for path, run in ((path, run) for path, part in parts for run in part.runs):
        facts = {("compiler", name): target.compiler for name, target in run.targets.items()}
        if run.shard:
            options = " ".join(sorted(run.options)) or "no options"
            facts["options", f"{_targets_asked(run)} {run.shard[1]}"] = options
        for key, fact in facts.items():
            other, theirs = seen.setdefault(key, (path, fact))
            if theirs != fact:
                raise OpspecError(
                    f"{other} was run with {theirs} and {path} with {fact}, "
                    "so they are not parts of one run"
                )
