"""opspec check"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from opspec.cli.commands.common import keyword_option, options, paths_argument
from opspec.errors import OpspecError, SpecError
from opspec.frontends.onnx.options import parse_dims
from opspec.frontends.opening import open_spec
from opspec.program.case import Case, Spec
from opspec.run.conftests import load_conftests
from opspec.run.discovery import KNOWN_FAILURES
from opspec.run.known.entries import read_entries
from opspec.run.rejection import judge_rejection
from opspec.run.selection import (
    filter_by_dtype,
    filter_by_keyword,
    find_spec_files,
    parse_dtypes,
    require_extents,
    require_level,
)
from opspec.run.settings import make_settings_finder
from opspec.tools.known_failures.mistakes import EntryLinter
from opspec_lowering.graph.errors import counted


@click.command("check")
@paths_argument
@keyword_option
@options("level", "dtype", "parameters", "dim")
def command(
    paths: Sequence[Path],
    keyword: str | None,
    level: str | None,
    dtype: Sequence[str],
    parameters: Sequence[str],
    dim: Sequence[str],
) -> None:
    """Validate specs and list their cases, compiling nothing."""
    load_conftests(paths)
    files = [path for path in find_spec_files(paths) if path.name != KNOWN_FAILURES]
    lists = {folder / KNOWN_FAILURES for path in files for folder in path.resolve().parents}
    lists |= {path.resolve() for path in paths if path.name == KNOWN_FAILURES}
    if not lists:
        raise OpspecError(f"no spec in {', '.join(map(str, paths))}")
    specs, problems, chosen = [], [], 0
    dims, dtypes, settings_in = parse_dims(dim), parse_dtypes(dtype), make_settings_finder()
    for path in files:
        try:
            settings_in(path.parent)
            specs.append(spec := open_spec(path, parameters, dims))
            cases = filter_by_keyword(filter_by_dtype(spec.cases(level), dtypes), keyword)
            chosen += len(cases)
            problems += _list_cases(spec, cases)
        except SpecError as error:
            problems.append(str(error))
    if found := sorted(filter(Path.is_file, lists)):
        problems += _lint_known_failures(found)
    if problems:
        raise OpspecError("\n".join(dict.fromkeys(problems)))
    require_level(level, specs)
    require_extents(dims, specs)
    narrowing = {"-k": keyword, "--level": level, "--dtype": dtype}
    if not chosen and (given := [name for name, value in narrowing.items() if value]):
        raise OpspecError(f"nothing was checked: no case is left by {' and '.join(given)}")


def _lint_known_failures(lists: Sequence[Path]) -> Iterator[str]:
    linter = EntryLinter()
    for path in lists:
        try:
            yield from map(str, linter.lint_file(read_entries(path)))
        except SpecError as error:
            yield str(error)


def _list_cases(spec: Spec, cases: Sequence[Case]) -> list[str]:
    """Prints the cases, and gives each distinct problem once."""
    problems: dict[str, list[str]] = {}
    for case in cases:
        try:
            case.program()
            outcome = judge_rejection(case, None)
        except SpecError as error:
            outcome = judge_rejection(case, error)
        is_bad = outcome is not None and outcome.failed
        if outcome is not None and is_bad:
            problems.setdefault(outcome.message, []).append(case.id)
        click.echo(f"{case.id}  bad spec" if is_bad else case.id)
    census = spec.census
    if spec.has_cases:
        click.echo(
            f"{spec.location.file}: {counted(census.points, 'point')}, "
            f"{'' if census.exact else 'about '}{census.invalid:,} invalid, {len(cases):,} chosen"
        )
    return [
        message if ids == [spec.name] else f"{message}\n  in {_abridge_ids(ids)}"
        for message, ids in problems.items()
    ]


def _abridge_ids(ids: Sequence[str]) -> str:
    return f"{ids[0]} and {len(ids) - 1} more" if ids[1:] else ids[0]
