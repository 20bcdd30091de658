"""opspec bench"""

import contextlib
from collections.abc import Sequence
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
from opspec.tools.bench import Timing, Timings, measure, read_timings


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
def command(
    paths: Sequence[Path],
    keyword: str | None,
    level: str | None,
    dtype: Sequence[str],
    seed: int,
    seconds: float,
    output: Path | None,
    compare: Path | None,
    **rest: Any,
) -> None:
    """Time each case's kernel, once its result has passed."""
    earlier = {each.key: each for each in read_timings(compare).results} if compare else {}
    if output and output.is_file() and output.stat().st_size:
        read_timings(output)  # only earlier times are replaced
    cases = [c for c in select_cases(paths, keyword, level, seed, dtype) if not c.spec.expect_error]
    runner, targets = open_runner(paths[0], **rest)
    timings, failed = Timings(iree=targets[0].backend.version, results=[]), 0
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
                    timings.results.append(timing := measure(case, target, runner, seconds))
                    click.echo(f"{name}  {_columns(timing, earlier.get(timing.key))}")
                    continue
                except Failure as failure:
                    outcome = Outcome.of(failure)
            failed += outcome.failed
            click.echo(f"{name}  not timed: " + ": ".join(str(outcome).splitlines()[:2]))
    if failed or not timings.results:
        raise OpspecError(
            f"{failed} failed; `opspec run` says more" if failed else "nothing was timed"
        )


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
