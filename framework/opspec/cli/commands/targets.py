"""opspec targets"""

from collections.abc import Sequence
from pathlib import Path

import click

from opspec.backends.iree.targets import BACKENDS, resolve_targets, target_names
from opspec.backends.iree.toolchain import find_toolchain
from opspec.errors import OpspecError
from opspec.run.flags import FLAGS
from opspec.run.settings import find_settings


@click.command("targets")
@click.argument("names", nargs=-1)
@click.option("--iree", metavar="VERSION|DIR", help=FLAGS["iree"]["help"])
def command(names: Sequence[str], iree: str | None) -> None:
    """Show each target's device and flags, or what to install."""
    toolchain, settings = find_toolchain(iree), find_settings(Path.cwd())
    chosen = target_names(names or [*BACKENDS, *settings.targets], settings)
    click.echo(toolchain.untested or f"IREE {toolchain.version}")
    unusable = []
    for name in chosen:
        try:
            (target,) = resolve_targets([name], toolchain, settings)
        except OpspecError as error:
            unusable.append(f"\n{name}: {error}")
            continue
        state = "runs on" if target.device.uri else "compiles only;"
        click.echo(f"\n{target.name}: {state} {target.device.description}")
        for flag in target.flags:
            click.echo(f"  {flag}")
    if unusable:
        raise OpspecError("\n".join(unusable))
