"""opspec lower"""

import sys
from pathlib import Path

import click
import numpy as np

from opspec.base.sizes import format_size
from opspec.cli.commands.common import EXISTING, keyword_option, options, select_cases
from opspec.errors import OpspecError
from opspec.program.record import Program
from opspec.run.settings import find_settings
from opspec.run.targets import resolve_targets
from opspec_lowering.linalg.module import Fusion, Style

_COPIES = 6  # of a constant's bytes: the array, MLIR's attribute, and its hex in C++ and in Python
_OTHER_FORM = "// `opspec run` compiles a form with output arguments; --output-arguments prints it."


@click.command("lower")
@click.argument("spec", type=EXISTING)
@keyword_option
@options("level", "seed", "fusion", "target")
@click.option("--no-locations", is_flag=True, help="leave out each op's place in the spec")
@click.option(
    "--output-arguments",
    is_flag=True,
    help="print the form that `opspec run` compiles, with a buffer argument for each result",
)
def command(
    spec: Path,
    keyword: str | None,
    level: str | None,
    seed: int,
    fusion: Fusion,
    target: tuple[str, ...],
    no_locations: bool,
    output_arguments: bool,
) -> None:
    """Print the MLIR of a spec's cases.

    Each function only returns its results. `opspec run` compiles another form, which writes them
    into output arguments, so that an element that no kernel writes is found.
    """
    settings = find_settings(spec, Path.cwd())
    chosen, *more = resolve_targets(target, settings)
    if more:
        raise OpspecError(f"lower takes one target, got {', '.join(target)}")
    style = Style(fusion, chosen.fusions, not no_locations, output_arguments)
    cases = select_cases([spec], keyword, level, seed)
    cases = [case for case in cases if not case.spec.expect_error] or cases
    for position, case in enumerate(cases):
        _require_memory(case.id, program := case.program())
        text = program.mlir(style)
        # The marker is the one that --split-input-file cuts at.
        click.echo(("// -----\n" if position else "") + f"// {case.id}\n{text}", nl=False)
    if cases and not output_arguments:
        click.echo(_OTHER_FORM)


def _require_memory(case_id: str, program: Program) -> None:
    """Asks first, because MLIR aborts the process when it gets none."""
    size = sum(ref.type.nbytes for ref in program.graph.constants)
    try:
        np.empty(min(_COPIES * size, sys.maxsize), np.uint8)
    except MemoryError:
        raise OpspecError(
            f"{case_id}: there is not enough memory to print {format_size(size)} of constants, "
            f"which takes over {format_size(_COPIES * size)}; move the large ones to `inputs`"
        ) from None
