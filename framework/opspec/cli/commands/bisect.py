"""opspec bisect"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from opspec.backends.protocol import Via
from opspec.cli.commands.common import keyword_option, options, paths_argument, select_cases
from opspec.errors import OpspecError
from opspec.run.options import Options
from opspec.run.settings import find_settings
from opspec.run.targets import target_names
from opspec.tools.bisect import (
    changes,
    compiler_of,
    default_releases,
    releases_named,
    results_on,
    spans,
)


@click.command("bisect")
@paths_argument
@keyword_option
@click.option(
    "--releases",
    metavar="LIST",
    help="releases, ranges and folders, oldest first (default: all up to the installed one)",
)
@options("target", "level", "seed", "fusion", "flag", "via", "jobs", "timeout")
def command(
    paths: Sequence[Path],
    keyword: str | None,
    releases: str | None,
    level: str | None,
    seed: int,
    target: Sequence[str],
    flag: Sequence[str],
    via: Via,
    **rest: Any,
) -> None:
    """Show in which releases of IREE or ONNX Runtime a case broke and in which it was mended."""
    cases = select_cases(paths, keyword, level, seed)
    settings = find_settings(paths[0], Path.cwd())
    given = Options(settings, **{name: value for name, value in rest.items() if value is not None})
    # Each release judges the flags for itself: the installed one may have dropped some.
    names, columns = target_names(target or ["cpu"], settings), []
    compiler = compiler_of(names, settings)
    chosen = default_releases(compiler) if releases is None else releases_named(releases)
    for release in (bar := tqdm(chosen, unit="release", leave=False, disable=None)):
        bar.set_description(f"{compiler.title} {release}")
        columns.append(results_on(release, cases, names, flag, given, via))
    ids = (case.id_on(name) for case in cases for name in names)
    for name, results in zip(ids, zip(*columns, strict=True), strict=True):
        click.echo(f"{name}: {', '.join(changes(results))}")
        rows = spans(results)
        width = max(len(span) for span, _ in rows)
        for span, text in rows:
            click.echo(f"  {span:{width}}  {text}")
    if all(result.state == "untested" for column in columns for result in column):
        raise OpspecError("no release could be tested")
