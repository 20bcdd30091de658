"""Options and steps that several commands share."""

import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from opspec.errors import OpspecError
from opspec.frontends.onnx.options import parse_dims
from opspec.frontends.opening import open_spec
from opspec.program.case import Case
from opspec.run.conftests import load_conftests
from opspec.run.flags import FLAGS
from opspec.run.selection import (
    filter_by_dtype,
    filter_by_keyword,
    find_spec_files,
    parse_dtypes,
    require_extents,
    require_level,
)
from opspec_lowering.graph.errors import abridged


class _Existing(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return super().convert(value, param, ctx)
        except click.BadParameter:
            file, _, case = str(value).partition("::")
            if not (case and ctx and any(each.name == "keyword" for each in ctx.command.params)):
                raise
            self.fail(f"write a test's id here as {shlex.join([file, '-k', case])}", param, ctx)


Command = TypeVar("Command", bound=Callable[..., Any])
EXISTING = _Existing(exists=True, path_type=Path)
paths_argument = click.argument("paths", nargs=-1, required=True, type=EXISTING)
keyword_option = click.option(
    "-k", "keyword", metavar="ID", help="only the cases that match, as in pytest"
)


def options(*names: str) -> Callable[[Command], Command]:
    """Some of `opspec run`'s options, for another command."""

    def decorate(command: Command) -> Command:
        for name in reversed(names):
            flag = FLAGS[name]
            if name == "layers":
                command = click.option("--layers/--no-layers", default=None, help=flag["help"])(
                    command
                )
                continue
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
                callback=_refuse_empty_value,
            )(command)
        return command

    return decorate


def _refuse_empty_value(_: click.Context, __: click.Parameter, value: Any) -> Any:
    """Most likely a shell variable was not set."""
    for each in value if isinstance(value, tuple) else [value]:
        if isinstance(each, str) and not each.strip(", "):
            raise click.BadParameter("it needs a value")
    return value


def select_cases(
    paths: Sequence[Path],
    keyword: str | None = None,
    level: str | None = None,
    seed: int = 0,
    dtype: Sequence[str] = (),
    parameters: Sequence[str] = (),
    dim: Sequence[str] = (),
) -> list[Case]:
    """At least one case, or an error that says why not."""
    load_conftests(paths)
    dims = parse_dims(dim)
    specs = [open_spec(path, parameters, dims) for path in find_spec_files(paths)]
    require_extents(dims, specs)
    require_level(level, specs)
    cases = [case for spec in specs for case in spec.cases(level, seed)]
    chosen = filter_by_keyword(filter_by_dtype(cases, parse_dtypes(dtype)), keyword)
    if not chosen:
        listed = f"; the cases are {_abridge_ids(cases)}" if cases else ""
        raise OpspecError(
            f"no case{' matches' if cases else ''} in {', '.join(map(str, paths))}{listed}"
        )
    return chosen


def select_case(
    path: Path,
    keyword: str | None,
    level: str | None,
    seed: int,
    parameters: Sequence[str] = (),
    dim: Sequence[str] = (),
) -> Case:
    first, *more = cases = select_cases(
        [path], keyword, level, seed, parameters=parameters, dim=dim
    )
    if more:
        raise OpspecError(f"choose one of the {len(cases)} cases with -k: {_abridge_ids(cases)}")
    return first


def _abridge_ids(cases: Sequence[Case]) -> str:
    return abridged([case.id for case in cases], 8)
