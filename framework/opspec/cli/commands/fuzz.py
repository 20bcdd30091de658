"""opspec fuzz"""

import signal
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from opspec.base import files
from opspec.base.text import split_lists
from opspec.cli.commands.common import options
from opspec.cli.commands.reporting import end_command
from opspec.cli.commands.running import find_lacking_devices, open_runner, require_device_option
from opspec.errors import OpspecError
from opspec.result.account import Account, Gap
from opspec.result.status import name_status
from opspec.run.conftests import load_conftests
from opspec.run.selection import parse_dtypes
from opspec.tools.fuzz.campaign import Campaign
from opspec.tools.fuzz.causes import Cause
from opspec.tools.fuzz.graphs import GraphGenerator
from opspec.tools.reduce.budget import parse_duration
from opspec.tools.reduce.runner import ProgramRunner
from opspec_lowering.emit.linalg.style import FUSIONS, Fusion
from opspec_lowering.graph.errors import counted, suggestion
from opspec_lowering.ops import OPS

_INTERRUPTED = 130


@click.command("fuzz")
@click.option(
    "-o",
    "--output",
    default="findings",
    type=click.Path(file_okay=False, path_type=Path),
    help="the folder for findings (default: findings); those in it are not found again",
)
@click.option("--time", "budget", default="1m", metavar="T", help="stop after T (default: 1m)")
@click.option("--graphs", type=click.IntRange(1), metavar="N", help="stop after N graphs")
@click.option("--seed", default=0, metavar="N", help="other graphs")
@click.option("--op", "ops", multiple=True, metavar="LIST", help="only these ops or families")
@click.option("--dtype", multiple=True, metavar="LIST", help="draw dtypes from these only")
@click.option("--fusion", type=click.Choice(FUSIONS, False), help="only this style (default: all)")
@options("target", "flag", "iree", "via", "jobs", "allow")
@require_device_option
@click.option(
    "--timeout",
    default=60.0,
    type=click.FloatRange(0, min_open=True),
    metavar="S",
    help="seconds for one compile or one kernel (default: 60)",
)
def command(
    output: Path,
    budget: str,
    graphs: int | None,
    seed: int,
    ops: Sequence[str],
    dtype: Sequence[str],
    fusion: Fusion | None,
    require_device: bool,
    **rest: Any,
) -> None:
    """Run random graphs, and write a reduced spec for each cause of failure."""
    seconds = parse_duration(budget)
    files.require_writable(output / "finding.yaml")
    load_conftests([Path.cwd(), output])
    generator = GraphGenerator(seed, _find_ops(ops), sorted(parse_dtypes(dtype), key=str))
    runner, targets = open_runner(Path.cwd(), **rest)
    for target in (each for each in targets if not each.backend.takes_any_graph):
        raise OpspecError(f"{target.name} has kernels for certain specs; vary those with --seed")
    if lacking := find_lacking_devices(targets, require_device):
        (account := Account()).close(lacking_devices=lacking)
        end_command("fuzz", account)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    start, interrupted = time.monotonic(), False
    with (
        runner,
        ProgramRunner(runner.options) as programs,
        tqdm(bar_format="{desc} [{elapsed}]", leave=False, disable=None) as bar,
    ):
        for target in (each for each in targets if each.device.uri is None):
            bar.write(f"{target.name} is only compiled for: {target.device.description}")
        fusions = [fusion] if fusion else FUSIONS
        campaign = Campaign(
            programs, generator, targets, fusions, output, start + seconds, rest["flag"]
        )

        def show(doing: str) -> None:
            new = sum(cause.is_new for cause in campaign.causes)
            bar.set_description_str(f"{campaign.statuses.total()} runs, {new} findings; {doing}")

        def announce(cause: Cause) -> None:
            with bar.external_write_mode():
                click.echo(f"{time.monotonic() - start:4.0f} s  {_format_cause(cause)}")

        campaign.on_progress, campaign.on_finding = show, announce
        try:
            campaign.run(graphs)
        except KeyboardInterrupt:
            interrupted = True
    _print_summary(campaign, time.monotonic() - start)
    end_command("fuzz", _close_account(campaign, interrupted))


def _close_account(campaign: Campaign, interrupted: bool) -> Account:
    account = campaign.account
    if interrupted:
        account.gaps.append(Gap("cut short", "interrupted", status=_INTERRUPTED))
    if new := sum(cause.is_new for cause in campaign.causes):
        account.faults.append(counted(new, "new finding"))
    if campaign.unexamined:
        why = f"it stopped before it had examined {campaign.unexamined} of the failures"
        account.gaps.append(Gap("not judged", why))
    hint = "allow more --time, or more with --op and --dtype"
    account.close(dict.fromkeys(account.asked, hint))
    return account


def _find_ops(lists: Sequence[str]) -> list[str]:
    words = [word.lower() for word in split_lists(lists)]
    known = {*OPS, *(op.family for op in OPS.values())}
    for word in words:
        if word not in known:
            raise OpspecError(f"--op: '{word}' is no op or family{suggestion(word, known)}")
    return [name for name, op in OPS.items() if name in words or op.family in words]


def _format_cause(cause: Cause) -> str:
    return ": ".join(filter(None, [str(cause.path or ""), cause.target, cause.title]))


def _print_summary(campaign: Campaign, seconds: float) -> None:
    groups: dict[str, list[Cause]] = {}
    for cause in sorted(campaign.causes, key=lambda cause: (not cause.is_new, not cause.path)):
        if cause.failures or cause.avoided:
            heading = "New" if cause.is_new else "Found before" if cause.path else "Known faults"
            groups.setdefault(heading, []).append(cause)
    for heading, causes in groups.items():
        click.echo(f"\n{heading}:")
        for cause in causes:
            avoided = f" (then left out of {cause.avoided} graphs)" if cause.avoided else ""
            click.echo(f"{cause.failures:6}  {_format_cause(cause)}{avoided}")
    generator = campaign.generator
    counts = (f"{n:,} {name_status(status)}" for status, n in campaign.statuses.most_common())
    click.echo(
        f"\n{campaign.statuses.total():,} runs of {len(+generator.built)} ops on "
        f"{', '.join(dict.fromkeys(str(each.backend) for each in campaign.targets))} "
        f"in {seconds:.0f} s: {', '.join(counts) or 'none'}"
    )
    if never := generator.list_never_built():
        click.echo(f"Could not build a valid call of: {', '.join(never)}")
