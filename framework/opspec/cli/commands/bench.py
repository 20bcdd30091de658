"""opspec bench"""

import contextlib
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from opspec.backends.failure import Failure
from opspec.base.files import write_file
from opspec.cli.commands.common import (
    EXISTING,
    keyword_option,
    options,
    paths_argument,
    select_cases,
)
from opspec.cli.commands.running import open_runner
from opspec.errors import OpspecError
from opspec.run.outcome import Outcome
from opspec.tools.bench import Timing, Timings, best_of, measure, read_timings
from opspec_lowering.graph.errors import abridged


@click.command("bench")
@paths_argument
@keyword_option
@options("target", "level", "dtype", "seed", "fusion", "flag", "iree", "jobs", "timeout")
@options("via")
@click.option(
    "--seconds",
    type=click.FloatRange(0.01, 3600),
    default=0.5,
    show_default=True,
    help="how long to time each kernel",
)
@click.option(
    "--json", "output", type=click.Path(dir_okay=False, path_type=Path), help="save the times"
)
@click.option("--compare", type=EXISTING, metavar="FILE", help="an earlier run's --json file")
@click.option(
    "--fail-over",
    metavar="N%",
    callback=lambda _, __, text: None if text is None else _share(text),
    help="with --compare, fail if a case is slower by more than this and than the noise",
)
def command(
    paths: Sequence[Path],
    keyword: str | None,
    level: str | None,
    dtype: Sequence[str],
    seed: int,
    seconds: float,
    output: Path | None,
    compare: Path | None,
    fail_over: float | None,
    **rest: Any,
) -> None:
    """Time each case's kernel, once its result has passed."""
    if fail_over is not None and not compare:
        raise click.UsageError("--fail-over needs --compare, with the times to hold to")
    earlier = read_timings(compare) if compare else Timings(iree="", results=[])
    if output and output.is_file() and output.stat().st_size:
        read_timings(output)  # only earlier times are replaced
    cases = [c for c in select_cases(paths, keyword, level, seed, dtype) if not c.spec.expect_error]
    runner, targets = open_runner(paths[0], **rest)
    timings, failed = Timings(iree=targets[0].backend.version, results=[]), 0
    pairs: list[tuple[str, Timing, Timing]] = []
    width = max((len(case.id_on(target.name)) for case in cases for target in targets), default=0)
    with runner, contextlib.ExitStack() as finally_:
        # All the checking first, so that nothing else is running while a kernel is timed.
        checking = tqdm(runner.run_all(cases, targets), "checking", len(cases), False, disable=None)
        checked = [
            (c, *pair)
            for c, each in zip(cases, checking, strict=True)
            for pair in zip(targets, each, strict=True)
        ]
        runner.sessions.resources.threads = runner.options.jobs
        if output:
            finally_.callback(_save, timings, output)
        for case, target, outcome in checked:
            name = case.id_on(target.name).ljust(width)
            if outcome.status == "passed":
                try:
                    measured = partial(measure, case, target, runner, seconds)
                    before = earlier.find(case.spec.location.file, case.id, target.name)
                    if before and fail_over is not None:
                        timing = best_of(measured, before, fail_over)
                        pairs.append((name.rstrip(), timing, before))
                    else:
                        timing = measured()
                    timings.results.append(timing)
                    click.echo(f"{name}  {_columns(timing, before)}")
                    continue
                except Failure as failure:
                    outcome = Outcome.of(failure)
            failed += outcome.failed
            click.echo(f"{name}  not timed: " + ": ".join(str(outcome).splitlines()[:2]))
    if failed or not timings.results:
        raise OpspecError(
            f"{failed} failed; `opspec run` says more" if failed else "nothing was timed"
        )
    if fail_over is not None:
        _hold_to(fail_over, pairs, len(timings.results))


def _share(text: str) -> float:
    if not (found := re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*%\s*", text)):
        raise click.BadParameter(f"expected a percentage such as 10%, got '{text}'")
    return float(found[1]) / 100


def _hold_to(limit: float, pairs: Sequence[tuple[str, Timing, Timing]], timed: int) -> None:
    """`pairs` have each test's name, time and earlier time."""
    if not pairs:
        raise OpspecError("nothing was compared: the earlier times are of other cases or targets")
    allowed = f"{100 * limit:g}%"
    over = [name for name, now, then in pairs if now.seconds > then.seconds * (1 + limit)]
    slower = [name for name, now, then in pairs if now.is_slower(then, limit)]
    if noisy := [name for name in over if name not in slower]:
        click.echo(f"over {allowed} but within the noise; try more --seconds: {abridged(noisy, 8)}")
    if timed > len(pairs):
        click.echo(f"{timed - len(pairs):,} of {timed:,} have no earlier time")
    if slower:
        count = f"{len(slower):,} of {len(pairs):,}"
        raise OpspecError(f"{count} slower by more than {allowed}: {abridged(slower, 8)}")


def _columns(timing: Timing, earlier: Timing | None) -> str:
    text = f"{timing.seconds * 1e3:10,.3f} ms  ±{timing.spread:<4.0%}  {timing.rate:>17}"
    if earlier is None:
        return text
    ratio, beyond_noise = timing.change_from(earlier)
    change = f"{ratio:.2f}x slower" if ratio > 1 else f"{1 / ratio:.2f}x faster"
    elsewhere = f" than {earlier.device}" if earlier.device != timing.device else ""
    return f"{text}  {change}{elsewhere}{'' if beyond_noise else ', within the noise'}"


def _save(timings: Timings, path: Path) -> None:
    if timings.results:
        write_file(path, timings.model_dump_json(indent=2) + "\n")
