"""opspec export"""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import click

from opspec.commands.common import keyword_option, options, paths_argument, select_cases
from opspec.commands.running import open_runner
from opspec.errors import OpspecError
from opspec.export.writing import export_case, folder_name
from opspec.runner.trial import memory_needed
from opspec.sizes import format_size
from opspec.spec.loading import Case


@click.command("export")
@paths_argument
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="the folder to put each case's folder in",
)
@keyword_option
@options("target", "level", "dtype", "seed", "fusion", "flag", "iree", "timeout")
@options("data", "allow")
@click.option("--force", is_flag=True, help="replace earlier exports of these cases")
def command(
    paths: Sequence[Path],
    output: Path,
    keyword: str | None,
    level: str | None,
    dtype: Sequence[str],
    seed: int,
    force: bool,
    **rest: Any,
) -> None:
    """Write each case as a folder that stock IREE tools can run."""
    cases = [
        case
        for case in select_cases(paths, keyword, level, seed, dtype)
        if not case.spec.expect_error
    ]
    if not cases:
        raise OpspecError("these cases expect an error, so there is nothing to export")
    for name, count in Counter(folder_name(case).lower() for case in cases).items():
        if count > 1:
            raise OpspecError(
                f"{count} cases would share the folder {name}; export their specs apart"
            )
        if not force and (output / name).exists():
            raise OpspecError(f"{output / name} exists; --force replaces it")
    runner, targets = open_runner(paths[0], **rest)
    limit = runner.options.max_memory
    needs = {case: memory_needed(case.program()) for case in cases}

    def export(case: Case) -> list[str]:
        folder = output / folder_name(case)
        if needs[case] > limit:
            return [f"{case.id} needs about {format_size(needs[case])} of memory; not exported"]
        try:
            manifest = export_case(case, targets, runner, folder, force)
        except OpspecError as error:
            return [str(error)]
        click.echo(folder)
        return [
            f"{folder} has no module for {t.name}: {t.error}" for t in manifest.targets if t.error
        ]

    pool = ThreadPoolExecutor(max(min(runner.options.jobs, limit // max(*needs.values(), 1)), 1))
    with runner:
        try:
            problems = [problem for each in pool.map(export, cases) for problem in each]
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
    if problems:
        raise OpspecError("\n".join(problems))
