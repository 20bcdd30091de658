"""opspec explain"""

import tempfile
import time
from pathlib import Path
from typing import Any

import click

from opspec.backends.protocol import CompileTask
from opspec.base import files
from opspec.base.interrupts import treat_signals_as_ctrl_c
from opspec.base.outputs import require_free
from opspec.cli.commands.common import EXISTING, keyword_option, options, select_case
from opspec.cli.commands.running import open_runner
from opspec.errors import OpspecError
from opspec.result.outcome import GIVEN
from opspec.result.symptom import classify_failure
from opspec.run.prepared import build_program
from opspec.tools.explain.explanation import can_explain, explain
from opspec.tools.explain.outputs import open_outputs, save
from opspec.tools.reduce.budget import parse_duration
from opspec.tools.reduce.first_layer import find_first_layer
from opspec.verdict.datasets.further import with_data_set


@click.command("explain")
@click.argument("spec", type=EXISTING)
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    help="the folder for the IR or the script (default: a new temporary one)",
)
@keyword_option
@options("target", "level", "seed", "fusion", "flag", "iree", "jobs", "timeout")
@options("parameters", "dim", "data", "allow", "via", "layers")
@click.option("--time", "budget", default="10m", metavar="T", help="search for T (default: 10m)")
@click.option("--force", is_flag=True, help="replace an earlier explanation's files")
def command(
    spec: Path,
    output: Path | None,
    keyword: str | None,
    level: str | None,
    seed: int,
    budget: str,
    force: bool,
    parameters: tuple[str, ...],
    dim: tuple[str, ...],
    **rest: Any,
) -> None:
    """Name the pass, the dispatch, the optimizer or the subsystem behind a failure."""
    deadline = time.monotonic() + parse_duration(budget)
    # First, since a conftest.py may add targets.
    case = select_case(spec, keyword, level, seed, parameters, dim)
    runner, (target, *more) = open_runner(spec, known_failures=False, **rest)
    with treat_signals_as_ctrl_c(), runner:
        outputs = open_outputs(output, case.find_input_files()) if output else []
        require_free(outputs, force)
        if more:
            names = ", ".join(each.name for each in (target, *more))
            raise OpspecError(f"explain takes one target, got {names}")
        if not can_explain(target):
            raise OpspecError(
                f"explain looks into IREE, ONNX Runtime and Inductor, and {target.name} is none of "
                "them; with the same spec and options, `opspec reduce` finds the smallest graph "
                "that fails, and writes a bug report"
            )
        program, name = build_program(case, runner.options), case.id_on(target.name)
        outcome, layer = find_first_layer(runner, case, target)
        if outcome.status == "bad_spec":
            raise OpspecError(outcome.message)
        if classify_failure(outcome) is None:
            how = outcome.message or outcome.status
            raise OpspecError(f"{name} shows no fault, so there is nothing to explain: {how}")
        if (data_set := outcome.data_set) != GIVEN:
            program = with_data_set(program, data_set)
            name += f" with the data set '{data_set}'"
        if layer:
            program, outcome = layer.program, layer.outcome
            name += f", in its first wrong layer, {layer.name}"
        click.echo(headline := f"{name}: {classify_failure(outcome)} on {target.backend}")
        task = CompileTask(program, target, case=case)
        explanation = explain(runner, task, outcome, rest["flag"], deadline)
    text = "\n\n".join(explanation.paragraphs())
    click.echo(f"\n{text}\n")
    if not output:
        with files.report_write_errors(Path("a temporary folder")):
            output = Path(tempfile.mkdtemp("-opspec"))
        outputs = open_outputs(output)
    written = save(outputs, explanation.files, f"# {headline}\n\n{text}\n")
    click.echo(f"Wrote {', '.join(written)} in {output}.")
