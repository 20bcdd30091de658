"""For the commands that run cases. The others start faster without these imports."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from opspec.backends.protocol import Target, Via
from opspec.program.liberties import liberties_named
from opspec.run.options import Options
from opspec.run.pool import Runner
from opspec.run.settings import find_settings, settings_by_folder
from opspec.run.targets import resolve_targets

require_device_option = click.option(
    "--require-device/--no-require-device",
    default=True,
    help="whether a target whose device is missing fails the command (by default it does)",
)


def find_lacking_devices(targets: Sequence[Target], is_required: bool) -> dict[str, str]:
    """By target, why a device that is required is not there."""
    return {t.name: t.device.description for t in targets if is_required and t.device.is_missing}


def open_runner(
    near: Path,
    target: Sequence[str],
    iree: str | None,
    flag: Sequence[str],
    via: Via = "linalg",
    **given: Any,
) -> tuple[Runner, list[Target]]:
    """`given` are fields of Options, where None stands for the default."""
    settings = find_settings(near, Path.cwd())
    targets = resolve_targets(target, settings, flag, iree, via)
    chosen = {name: value for name, value in given.items() if value is not None}
    chosen["allow"] = liberties_named(given.get("allow", ()))
    return Runner(Options(settings, by_folder=settings_by_folder(), **chosen)), targets
