"""opspec lower"""

import sys
from pathlib import Path

import click
import numpy as np

from opspec.backends.failure import Failure
from opspec.backends.protocol import CompileTask
from opspec.backends.weights import list_parameters
from opspec.base.sizes import format_size
from opspec.cli.commands.common import EXISTING, keyword_option, options, select_cases
from opspec.errors import OpspecError
from opspec.program.case import Case
from opspec.program.mlir import inline_parameters
from opspec.program.program import Program
from opspec.run.settings import find_settings
from opspec.run.targets import resolve_targets
from opspec_lowering.emit.linalg.style import Fusion, Style

_COPIES = 6  # of a constant's bytes: the array, MLIR's attribute, and its hex in C++ and in Python
_OTHER_FORM = "// `opspec run` compiles a form with output arguments; --output-arguments prints it."


@click.command("lower")
@click.argument("spec", type=EXISTING)
@keyword_option
@options("level", "seed", "fusion", "target", "via", "parameters", "dim")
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
    via: str | None,
    parameters: tuple[str, ...],
    dim: tuple[str, ...],
    no_locations: bool,
    output_arguments: bool,
) -> None:
    """Print the MLIR of a spec's cases, or what another compiler's target is given.

    Each function only returns its results. `opspec run` compiles another form, which writes them
    into output arguments, so that an element that no kernel writes is found.
    """
    cases = select_cases([spec], keyword, level, seed, parameters=parameters, dim=dim)
    settings = find_settings(spec, Path.cwd())
    chosen, *more = resolve_targets(target, settings, via=via, fusion=fusion)
    if more:
        raise OpspecError(f"lower takes one target, got {', '.join(target)}")
    style = Style(
        fusion, chosen.stage_fusions, not no_locations, output_arguments, output_arguments
    )
    is_iree = chosen.backend.release_option == "iree"
    is_ours = is_iree and chosen.choose_via(bool(cases[0].spec.onnx_path)) == "linalg"
    comment = "//" if is_iree else "#"
    cases = [case for case in cases if not case.spec.expect_error] or cases
    for position, case in enumerate(cases):
        task = CompileTask(program := case.program(), chosen)
        if is_iree and not output_arguments:
            _require_memory(case.id, program)
        text = program.mlir(style) if is_ours else _emit_source(case, task)
        if is_iree and not (is_ours or output_arguments):
            text = inline_parameters(text, list_parameters(task))
        # The marker is the one that --split-input-file cuts at.
        click.echo(
            (f"{comment} -----\n" if position else "") + f"{comment} {case.id}\n{text}", nl=False
        )
    if cases and is_ours and not output_arguments:
        click.echo(_OTHER_FORM)


def _emit_source(case: Case, task: CompileTask) -> str:
    try:
        return task.target.backend.source(task)
    except Failure as failure:
        raise OpspecError(f"{case.id}: {failure}") from None


def _require_memory(case_id: str, program: Program) -> None:
    """Asks first, because MLIR aborts the process when it gets none."""
    size = sum(ref.type.nbytes for ref in program.graph.constants)
    try:
        np.empty(min(_COPIES * size, sys.maxsize), np.uint8)
    except MemoryError:
        raise OpspecError(
            f"{case_id}: there is not enough memory to print {format_size(size)} of constants, "
            f"which takes over {format_size(_COPIES * size)}; --output-arguments only names them"
        ) from None
