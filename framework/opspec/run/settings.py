"""A project's settings: `[tool.opspec]` in its pyproject.toml."""

import re
import tomllib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator

from opspec.backends.registry import list_kinds
from opspec.base.models import Model
from opspec.errors import SpecError
from opspec.language.document import Entry, validate_keys
from opspec.language.keys import Allowed, Tolerances
from opspec.run.discovery import make_absolute
from opspec.run.flag_sweeps import Value, check_sweep
from opspec.run.flags import Via
from opspec_lowering.graph import Location
from opspec_lowering.graph.errors import suggestion
from opspec_lowering.ops import list_stage_fusions


def _check_stage_fusion(name: str) -> str:
    if name not in (known := list_stage_fusions()):
        raise ValueError(f"'{name}' is not one of {', '.join(known)}{suggestion(name, known)}")
    return name


class TargetSettings(Model):
    """A target of the user's own: `[tool.opspec.targets.NAME]`."""

    base: str | None = None  # a built-in target to start from
    flags: list[str] = []
    sweep: Annotated[dict[str, list[Value]], AfterValidator(check_sweep)] = {}
    device: str | None = None
    fusions: list[Annotated[str, AfterValidator(_check_stage_fusion)]] | None = None
    allow: Allowed = []
    via: Via | None = None


class Settings(Model):
    targets: dict[str, TargetSettings] = {}
    tolerance: Tolerances = {}


def find_settings(*starts: Path) -> Settings:
    """The settings of the nearest pyproject.toml that has any, at or above each start in turn.

    The others on the way only lend it targets under new names, which loosen nothing unasked.
    """
    folders = (f for start in map(make_absolute, starts) for f in (start, *start.parents))
    paths = filter(Path.is_file, (folder / "pyproject.toml" for folder in dict.fromkeys(folders)))
    tables = (_read_table(path) for path in paths if b"opspec" in path.read_bytes())
    nearest, *outer = [validate_keys(Settings, table) for table in tables if table] or [Settings()]
    targets = dict(nearest.targets)
    for name, target in (item for each in outer for item in each.targets.items()):
        if name.lower() not in (*list_kinds(), *map(str.lower, targets)):
            targets[name] = target
    return nearest.model_copy(update={"targets": targets})


def make_settings_finder() -> Callable[[Path], Settings]:
    """A function from a folder to the settings of its specs, which reads each folder's once."""
    return cache(lambda folder: find_settings(folder, Path.cwd()))


def _read_table(path: Path) -> Entry | None:
    try:
        text = path.read_text(encoding="utf-8-sig")
        table = tomllib.loads(text).get("tool", {}).get("opspec")
    except ValueError as error:
        line = re.search(r"line (\d+)", str(error))
        raise SpecError(Location(str(path), int(line[1]) if line else 1), str(error)) from None

    # tomllib keeps no positions, so a key's is where its name next appears.
    def located(value: Any, offset: int) -> Entry:
        at = Location(
            str(path), text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset)
        )
        if isinstance(value, dict):
            value = {k: located(v, max(text.find(k, offset), offset)) for k, v in value.items()}
        elif isinstance(value, list):
            value = [located(item, offset) for item in value]
        return Entry(value, at)

    return None if table is None else located(table, max(text.find("tool.opspec"), 0))
