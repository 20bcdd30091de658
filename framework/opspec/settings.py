"""A project's settings: `[tool.opspec]` in its pyproject.toml."""

import re
import tomllib
from pathlib import Path
from typing import Any, Literal

from opspec.errors import SpecError
from opspec.spec.document import Entry, Model, validated
from opspec.spec.schema import Allowed, Tolerances
from opspec_lowering.graph import Location


class TargetSettings(Model):
    base: str | None = None  # a built-in target to start from
    flags: list[str] = []  # noqa: RUF012 (pydantic copies defaults)
    device: str | None = None
    fusions: list[Literal["none", "upsample", "pool"]] | None = None
    allow: Allowed = []  # noqa: RUF012


class Settings(Model):
    targets: dict[str, TargetSettings] = {}  # noqa: RUF012
    tolerance: Tolerances = {}  # noqa: RUF012


def find_settings(*starts: Path) -> Settings:
    """From the nearest pyproject.toml that has any, at or above each start in turn."""
    for folder in (f for start in starts for f in (start.absolute(), *start.absolute().parents)):
        path = folder / "pyproject.toml"
        if path.is_file() and b"opspec" in path.read_bytes() and (table := _table(path)):
            return validated(Settings, table)
    return Settings()


def _table(path: Path) -> Entry | None:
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
