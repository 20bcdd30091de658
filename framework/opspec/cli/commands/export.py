"""opspec export"""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import click

from opspec.base import files
from opspec.base.interrupts import treat_signals_as_ctrl_c
from opspec.base.sizes import format_size
from opspec.cli.commands.common import keyword_option, options, paths_argument, select_cases
from opspec.cli.commands.running import open_runner
from opspec.errors import OpspecError
from opspec.program.case import Case
from opspec.run.memory import estimate_memory
from opspec.run.prepared import build_program
from opspec.tools.export.folders import require_replaceable
from opspec.tools.export.manifest import FILE_NAME
from opspec.tools.export.writing import export_case, find_same_export, name_folder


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
@options("parameters", "dim", "data", "allow", "via", "layers")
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
        for case in select_cases(
            paths, keyword, level, seed, dtype, rest.pop("parameters"), rest.pop("dim")
        )
        if not case.spec.expect_error
    ]
    if not cases:
        raise OpspecError("these cases expect an error, so there is nothing to export")
    taken = _find_existing_exports(cases, output, force)
    runner, _ = open_runner(cases[0].spec.path, **rest)
    limit = runner.options.max_memory
    needs = {case: estimate_memory(build_program(case, runner.options)) for case in cases}
    specs = dict.fromkeys(case.spec for case in cases)
    targets = {spec: runner.options.resolve_targets(spec.path) for spec in specs}

    def export(case: Case) -> list[str]:
        folder = output / name_folder(case)
        if needs[case] > limit:
            return [f"{case.id} needs about {format_size(needs[case])} of memory; not exported"]
        try:
            manifest = kept.get(case) or export_case(
                case, targets[case.spec], runner, folder, force
            )
        except OpspecError as error:
            return [str(error)]
        click.echo(folder)
        errors = {t.name: t.error for t in manifest.targets} | {
            f"its layers on {t.name}": t.layers.error
            for t in manifest.targets
            if t.layers and t.layers.is_asked
        }
        return [f"{folder} has no module for {name}: {why}" for name, why in errors.items() if why]

    pool = ThreadPoolExecutor(max(min(runner.options.jobs, limit // max(*needs.values(), 1)), 1))
    with treat_signals_as_ctrl_c(), pool, runner:
        try:
            kept = {}
            for case, folder in taken.items():
                kept[case] = find_same_export(case, targets[case.spec], runner, folder)
                if not kept[case]:
                    raise _make_exists_error(folder)
            problems = [problem for each in pool.map(export, cases) for problem in each]
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
    if problems:
        raise OpspecError("\n".join(problems))


def _find_existing_exports(cases: Sequence[Case], output: Path, force: bool) -> dict[Case, Path]:
    """Refuses what it can before any work. What it gives may be from an export that was stopped."""
    for name, count in Counter(name_folder(case).lower() for case in cases).items():
        if count > 1:
            raise OpspecError(
                f"{count} cases would share the folder {name}; export their specs apart"
            )
    files.remove_abandoned(output)
    folders = {case: output / name_folder(case) for case in cases}
    inputs = {path.resolve() for case in cases for path in case.find_input_files()}
    for folder in folders.values():
        require_replaceable(folder, inputs)
    taken = {case: folder for case, folder in folders.items() if (folder / FILE_NAME).exists()}
    if not force and len(taken) == len(cases):
        raise _make_exists_error(folders[cases[0]])
    return {} if force else taken


def _make_exists_error(folder: Path) -> OpspecError:
    return OpspecError(f"{folder} exists; --force replaces it")
