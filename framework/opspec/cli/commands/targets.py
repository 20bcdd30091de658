"""opspec targets"""

from collections.abc import Sequence
from pathlib import Path

import click

from opspec.backends.emitting import MissingExtra
from opspec.backends.registry import list_kinds
from opspec.errors import OpspecError
from opspec.run.conftests import load_conftests
from opspec.run.flags import FLAGS
from opspec.run.settings import find_settings
from opspec.run.targets import expand_target_names, open_backend, resolve_targets


@click.command("targets")
@click.argument("names", nargs=-1)
@click.option("--iree", metavar="VERSION|DIR", help=FLAGS["iree"]["help"])
def command(names: Sequence[str], iree: str | None) -> None:
    """Show each target's device and flags, or what to install."""
    load_conftests([Path.cwd() / "specs" / "any.yaml"])  # for the user's own kernels
    default, settings = open_backend(iree=iree), find_settings(Path.cwd())
    chosen = expand_target_names(names or [*list_kinds(), *settings.targets], settings)
    click.echo(default.untested or str(default))
    unusable = []
    for name in chosen:
        try:
            (target,) = resolve_targets([name], settings, iree=iree)
        except MissingExtra as error:
            if names:
                raise
            click.echo(f"\n{name}: not installed; {error}")
            continue
        except OpspecError as error:
            unusable.append(f"\n{name}: {error}")
            continue
        state = "runs on" if target.device.uri else "compiles only;"
        click.echo(f"\n{target.name}: {state} {target.device.description}")
        for flag in target.flags:
            click.echo(f"  {flag}")
    if unusable:
        raise OpspecError("\n".join(unusable))
