"""opspec bisect"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from opspec.cli.commands.common import keyword_option, options, paths_argument, select_cases
from opspec.cli.commands.running import read_options
from opspec.errors import OpspecError
from opspec.run.targets import expand_target_names
from opspec.tools.bisect import (
    describe_changes,
    find_compiler,
    group_releases,
    list_default_releases,
    parse_releases,
    run_on_release,
)


@click.command("bisect")
@paths_argument
@keyword_option
@click.option(
    "--releases",
    metavar="LIST",
    help="releases, ranges and folders, oldest first (default: all up to the installed one)",
)
@options("target", "level", "seed", "fusion", "flag", "via", "jobs", "timeout", "parameters", "dim")
@options("layers")
def command(
    paths: Sequence[Path],
    keyword: str | None,
    releases: str | None,
    level: str | None,
    seed: int,
    **rest: Any,
) -> None:
    """Show in which releases of IREE or ONNX Runtime a case broke and in which it was mended."""
    cases = select_cases(
        paths, keyword, level, seed, parameters=rest.pop("parameters"), dim=rest.pop("dim")
    )
    given = read_options(paths[0], known_failures=False, **rest)
    # Each release judges the flags for itself: the installed one may have dropped some.
    names, columns = expand_target_names(given.targets.names or ["cpu"], given.settings), []
    compiler = find_compiler(names, given.settings)
    chosen = list_default_releases(compiler) if releases is None else parse_releases(releases)
    for release in (bar := tqdm(chosen, unit="release", leave=False, disable=None)):
        bar.set_description(f"{compiler.title} {release}")
        columns.append(run_on_release(release, cases, names, given))
    ids = (case.id_on(name) for case in cases for name in names)
    for name, results in zip(ids, zip(*columns, strict=True), strict=True):
        click.echo(f"{name}: {', '.join(describe_changes(results))}")
        rows = group_releases(results)
        width = max(len(span) for span, _ in rows)
        for span, text in rows:
            click.echo(f"  {span:{width}}  {text}")
    if all(result.state == "untested" for column in columns for result in column):
        raise OpspecError("no release could be tested")
