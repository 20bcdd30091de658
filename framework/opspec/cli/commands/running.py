"""For the commands that run cases."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from opspec.backends.protocol import Target
from opspec.run.options import Options, make_options
from opspec.run.runner import Runner
from opspec.run.settings import find_settings, make_settings_finder

require_device_option = click.option(
    "--require-device/--no-require-device",
    default=True,
    help="whether a target whose device is missing fails the command (by default it does)",
)


def find_lacking_devices(targets: Sequence[Target], is_required: bool) -> dict[str, str]:
    """Why each device that is required is not there, by target."""
    return {t.name: t.device.description for t in targets if is_required and t.device.is_missing}


def read_options(near: Path, **given: Any) -> Options:
    """A command's options, with the settings of the project at `near`. See `make_options`."""
    return make_options(find_settings(near, Path.cwd()), make_settings_finder(), **given)


def open_runner(near: Path, **given: Any) -> tuple[Runner, list[Target]]:
    options = read_options(near, **given)
    targets = options.resolve_targets()
    return Runner(options), targets
