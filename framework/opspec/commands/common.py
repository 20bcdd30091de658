"""Options and steps that several commands share."""

import importlib.util
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from opspec.errors import OpspecError
from opspec.flags import FLAGS
from opspec.spec.loading import Case, Spec
from opspec.spec.selection import dtypes_named, matching, spec_files, with_dtype
from opspec_lowering.errors import suggestion

Command = TypeVar("Command", bound=Callable[..., Any])
EXISTING = click.Path(exists=True, path_type=Path)
paths_argument = click.argument("paths", nargs=-1, required=True, type=EXISTING)
keyword_option = click.option(
    "-k", "keyword", metavar="ID", help="only the cases that match, as in pytest"
)


def options(*names: str) -> Callable[[Command], Command]:
    """Some of `opspec run`'s options, for another command."""

    def decorate(command: Command) -> Command:
        for name in reversed(names):
            flag = FLAGS[name]
            kind = click.Choice(flag["choices"], False) if "choices" in flag else flag.get("type")
            if name in ("jobs", "timeout"):
                kind = (click.IntRange if name == "jobs" else click.FloatRange)(0, min_open=True)
            command = click.option(
                f"--{name}",
                type=kind,
                default=flag.get("default"),
                multiple=flag.get("action") == "append",
                metavar=flag.get("metavar"),
                help=flag["help"],
            )(command)
        return command

    return decorate


def load_conftests(paths: Sequence[Path]) -> None:
    """Runs the conftest.py files that pytest would and that define ops."""
    folders = (f for p in paths for f in (*reversed(p.resolve().parents), p.resolve()))
    below = (
        file.parent
        for path in paths
        if path.is_dir()
        for file in sorted(path.resolve().rglob("conftest.py"))
    )
    for file in (folder / "conftest.py" for folder in dict.fromkeys([*folders, *below])):
        name = f"opspec_conftest:{file}"
        if name not in sys.modules and file.is_file() and b"opspec" in file.read_bytes():
            found = importlib.util.spec_from_file_location(name, file)
            assert found and found.loader
            sys.path.insert(0, str(file.parent))
            sys.modules[name] = importlib.util.module_from_spec(found)
            found.loader.exec_module(sys.modules[name])


def require_level(level: str | None, specs: Sequence[Spec]) -> None:
    levels = sorted({"default", "all"}.union(*(spec.levels for spec in specs)))
    if level and specs and level not in levels:
        hint = suggestion(level, levels) or f"; they have {', '.join(levels)}"
        raise OpspecError(f"none of these specs has the level '{level}'{hint}")


def select_cases(
    paths: Sequence[Path],
    keyword: str | None = None,
    level: str | None = None,
    seed: int = 0,
    dtype: Sequence[str] = (),
) -> list[Case]:
    """At least one case, or an error that says why not."""
    load_conftests(paths)
    specs = [Spec(path) for path in spec_files(paths)]
    require_level(level, specs)
    cases = [case for spec in specs for case in spec.cases(level, seed)]
    chosen = matching(with_dtype(cases, dtypes_named(dtype)), keyword)
    if not chosen:
        listed = f"; the cases are {_some(cases)}" if cases else ""
        raise OpspecError(
            f"no case{' matches' * bool(cases)} in {', '.join(map(str, paths))}{listed}"
        )
    return chosen


def select_case(path: Path, keyword: str | None, level: str | None, seed: int) -> Case:
    first, *more = cases = select_cases([path], keyword, level, seed)
    if more:
        raise OpspecError(f"choose one of the {len(cases)} cases with -k: {_some(cases)}")
    return first


def _some(cases: Sequence[Case]) -> str:
    return ", ".join([case.id for case in cases[:8]] + ["..."] * (len(cases) > 8))
