"""For the commands that run cases. The others start faster without these imports."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from opspec.backends.protocol import Target, Via
from opspec.program.liberties import liberties_named
from opspec.run.options import Options
from opspec.run.pool import Runner
from opspec.run.settings import find_settings, settings_by_folder
from opspec.run.targets import resolve_targets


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
