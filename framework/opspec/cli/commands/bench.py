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
from opspec.backends.protocol import Target
from opspec.base.outputs import Output
from opspec.cli.commands.common import (
    EXISTING,
    keyword_option,
    options,
    paths_argument,
    select_cases,
)
from opspec.cli.commands.reporting import REPORT, end_command
from opspec.cli.commands.running import find_lacking_devices, open_runner, require_device_option
from opspec.extension.kernels.unused import describe_unused_kernels
from opspec.program.case import Case
from opspec.result import kinds
from opspec.result.account import Account, Gap
from opspec.result.outcome import Outcome
from opspec.result.status import name_status
from opspec.run.conftests import find_project
from opspec.run.discovery import describe_voids
from opspec.run.runner import Runner
from opspec.tools.bench import Timing, Timings, read_timings, time_kernel
from opspec.tools.bench_gate import Gate


@click.command("bench")
@paths_argument
@keyword_option
@options("target", "level", "dtype", "seed", "fusion", "flag", "iree", "jobs", "timeout")
@options("via", "parameters", "dim", "data", "allow")
@require_device_option
@click.option(
    "--seconds",
    type=click.FloatRange(0.01, 3600),
    default=0.5,
    show_default=True,
    help="how long to time each kernel",
)
@click.option("--json", "output", type=REPORT, help="save the times")
@click.option("--compare", type=EXISTING, metavar="FILE", help="an earlier run's --json file")
@click.option(
    "--fail-over",
    metavar="N%",
    callback=lambda _, __, text: None if text is None else _parse_percent(text),
    help="with --compare, fail if a case is slower by more than this and than the noise",
)
@click.option(
    "--allow-vanished", is_flag=True, help="with --fail-over, an earlier time may have no new one"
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
    allow_vanished: bool,
    **rest: Any,
) -> None:
    """Time each case's kernel, once its result has passed."""
    if fail_over is not None and not compare:
        raise click.UsageError("--fail-over needs --compare, with the times to hold to")
    inputs = [*paths, *filter(None, [compare])]
    saved = output and Output(output, kinds.TIMINGS, "--json", inputs)
    if saved:
        _mark_outdated(saved)
    earlier = read_timings(compare) if compare else Timings(iree="", results=[])
    selected = select_cases(
        paths, keyword, level, seed, dtype, rest.pop("parameters"), rest.pop("dim")
    )
    cases = [case for case in selected if not case.spec.expect_error]
    runner, targets = open_runner(paths[0], **rest)
    account = Account({target.name: len(cases) for target in targets})
    own = {each.kind for each in targets if not each.backend.takes_any_graph}
    specs, project = {case.spec.path for case in selected}, [find_project(paths)] if own else []
    idle = describe_unused_kernels(own, specs, project)
    account.gaps += (Gap("not judged", why) for why in (*idle, *describe_voids(paths)))
    timings = Timings(iree=targets[0].backend.version, account=account, results=[])
    gate, reasons = Gate(earlier, timings.results, fail_over), {}
    width = max((len(case.id_on(target.name)) for case in cases for target in targets), default=0)
    with runner, contextlib.ExitStack() as finally_:
        checked = _check_all(runner, cases, targets)
        if saved:
            finally_.callback(_save, timings, saved)
        for case, target, outcome in checked:
            line, outcome = _time_case(runner, case, target, outcome, seconds, gate)
            click.echo(f"{case.id_on(target.name):{width}}  {line}")
            account.record(target.name, outcome.status)
            reasons[target.name] = outcome.headline
        account.close(reasons, find_lacking_devices(targets, runner.options.require_device))
        if not timings.results and not account.exit_status("bench"):
            account.gaps.append(Gap("", "nothing was timed"))
        is_narrowed = bool(keyword or dtype)
        expected = gate.find_expected(paths, account.asked, cases if is_narrowed else None)
        gate.close(account, expected, allow_vanished)
    end_command("bench", account)


def _check_all(
    runner: Runner, cases: Sequence[Case], targets: Sequence[Target]
) -> list[tuple[Case, Target, Outcome]]:
    """All the checking comes first, so that nothing else is running while a kernel is timed."""
    checking = tqdm(runner.run_all(cases, targets), "checking", len(cases), False, disable=None)
    checked = [
        (case, *pair)
        for case, outcomes in zip(cases, checking, strict=True)
        for pair in zip(targets, outcomes, strict=True)
    ]
    runner.sessions.resources.threads = runner.options.jobs
    return checked


def _time_case(
    runner: Runner, case: Case, target: Target, outcome: Outcome, seconds: float, gate: Gate
) -> tuple[str, Outcome]:
    """The test's line, and how it has ended now."""
    if outcome.status == "passed":
        try:
            timed = gate.time(
                case, target.name, partial(time_kernel, case, target, runner, seconds)
            )
            # What the timed calls gave is not kept, so the next call stands for them.
            if outcome := runner.run(case, target, data="given"):
                return _format_timing(*timed), outcome
            gate.retract(timed[0])
        except Failure as failure:
            outcome = failure.outcome
    why = ": ".join(filter(None, [name_status(outcome.status), outcome.headline]))
    return f"not timed: {why}", outcome


def _parse_percent(text: str) -> float:
    if not (found := re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*%\s*", text)):
        raise click.BadParameter(f"expected a percentage such as 10%, got '{text}'")
    return float(found[1]) / 100


def _format_timing(timing: Timing, earlier: Timing | None) -> str:
    text = f"{timing.seconds * 1e3:10,.3f} ms  ±{timing.spread:<4.0%}  {timing.rate:>17}"
    if earlier is None:
        return text
    ratio, beyond_noise = timing.change_from(earlier)
    change = f"{ratio:.2f}x slower" if ratio > 1 else f"{1 / ratio:.2f}x faster"
    elsewhere = f" than {earlier.device}" if earlier.device != timing.device else ""
    return f"{text}  {change}{elsewhere}{'' if beyond_noise else ', within the noise'}"


def _mark_outdated(output: Output) -> None:
    """If this run dies or times nothing, the earlier times stay, and say that they are not its."""
    if not output.is_stream and output.path.exists() and output.path.stat().st_size:
        gap = Gap("cut short", "the last run saved no times, and these are an earlier run's")
        earlier = read_timings(output.path).model_copy(update={"account": Account(gaps=[gap])})
        _save(earlier, output)


def _save(timings: Timings, output: Output) -> None:
    if timings.results:
        output.write(timings.model_dump_json(indent=2) + "\n")
