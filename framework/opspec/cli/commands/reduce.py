"""opspec reduce"""

import contextlib
import dataclasses
import shlex
import signal
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from opspec.backends.protocol import Target
from opspec.base.outputs import require_free
from opspec.base.suffixes import SPEC_SUFFIXES
from opspec.cli.commands.common import EXISTING, keyword_option, options, select_case
from opspec.cli.commands.running import open_runner
from opspec.errors import OpspecError
from opspec.program.case import Case
from opspec.result.outcome import GIVEN, Outcome
from opspec.result.symptom import classify_failure
from opspec.run.prepared import build_program
from opspec.run.runner import Runner, report_exception
from opspec.tools.reduce import report
from opspec.tools.reduce.budget import parse_duration
from opspec.tools.reduce.editing import pin_data_set
from opspec.tools.reduce.first_layer import LoneLayer, find_first_layer
from opspec.tools.reduce.outputs import open_outputs
from opspec.tools.reduce.runner import ProgramRunner
from opspec.tools.reduce.search import Reduction

_INTERRUPTED = 130


@click.command("reduce")
@click.argument("spec", type=EXISTING)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="the spec to write (default: NAME.reduced.yaml); the report goes beside it, as .md",
)
@keyword_option
@options("target", "level", "seed", "fusion", "flag", "iree", "jobs", "timeout")
@options("parameters", "dim", "data", "allow", "via", "layers")
@click.option("--time", "budget", default="10m", metavar="T", help="stop after T (default: 10m)")
@click.option("--force", is_flag=True, help="replace an earlier reduction's files")
def command(
    spec: Path,
    output: Path | None,
    keyword: str | None,
    level: str | None,
    seed: int,
    budget: str,
    force: bool,
    **rest: Any,
) -> None:
    """Find the smallest spec that fails in the same way, and write a bug report."""
    start = time.monotonic()
    deadline = start + parse_duration(budget)
    # First, since a conftest.py may add targets.
    case = select_case(spec, keyword, level, seed, rest.pop("parameters"), rest.pop("dim"))
    runner, targets = open_runner(spec, known_failures=False, **rest)
    output = output or Path(f"{case.spec.name}.reduced.yaml")
    if output.suffix.lower() not in SPEC_SUFFIXES:
        raise OpspecError(f"-o takes a name that ends in .yaml, got {output}")
    inputs = case.find_input_files()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with runner, contextlib.ExitStack() as stack:
        if len(targets) > 1:
            raise OpspecError(f"reduce takes one target, got {', '.join(t.name for t in targets)}")
        backend = targets[0].backend.for_smaller_forms(case)
        target = dataclasses.replace(targets[0], backend=backend)
        program, data = build_program(case, runner.options), ""
        if not target.takes_models:  # it gets our graph, so that is what to reduce
            program = dataclasses.replace(program, onnx_file=None)
        require_free(open_outputs(output, program, inputs), force)
        outcome, layer = _run_case(runner, case, target)
        programs = ProgramRunner(runner.options, layers=outcome.is_in_layers and not layer)
        stack.enter_context(programs)
        if outcome.data_set != GIVEN:
            data = f" with the data set '{outcome.data_set}'"
            program = pin_data_set(program, outcome.data_set)
            outcome = outcome if layer else programs.run_program(program, target)
        reduction = Reduction(programs, target, program, outcome, deadline)
        first_size = reduction.format_size()
        if layer:
            data += f", in its first wrong layer, {layer.name}"
            reduction = Reduction(programs, target, layer.program, layer.outcome, deadline)
        if outcome.stage in ("run", "compare"):
            reduction.check_flakiness()
        name = case.id_on(target.name) + data
        _require_failure(case, name, reduction.outcome)
        click.echo(f"{name}: {classify_failure(reduction.outcome)}")
        finished = _search_with_progress(reduction)
        origin = f"Reduced from {case.id}{data}."
        saved = report.save_reduction(reduction, output, origin, rest["flag"], finished, inputs)
        spent = f"{reduction.attempts} attempts, {time.monotonic() - start:.0f} s"
        click.echo(f"{first_size} -> {reduction.format_size()} ({spent})")
        _print_conclusions(reduction, saved, rest["flag"], finished)
    if not finished:
        raise SystemExit(_INTERRUPTED)


def _run_case(runner: Runner, case: Case, target: Target) -> tuple[Outcome, LoneLayer | None]:
    try:
        return find_first_layer(runner, case, target)
    except Exception as error:
        return report_exception(error), None


def _require_failure(case: Case, name: str, outcome: Outcome) -> None:
    if outcome.status == "inconclusive":
        raise OpspecError(
            f"{name} is inconclusive, which is no fault to reduce:\n{outcome.message}"
        )
    if classify_failure(outcome) is None:
        how = outcome.message or outcome.status
        raise OpspecError(f"{name} does not fail, so there is nothing to reduce: {how}")
    is_the_specs = outcome.verdict is not None or case.spec.expect_error or case.spec.mlir_path
    is_the_specs = is_the_specs or case.spec.onnx_path
    if outcome.status == "bad_spec" and is_the_specs:
        raise OpspecError(f"{name} fails by a mistake in the spec:\n{outcome.message}")


def _search_with_progress(reduction: Reduction) -> bool:
    """False if it was interrupted."""
    shown = reduction.format_size()
    with tqdm(bar_format="{desc} [{elapsed}]", leave=False, disable=None) as bar:

        def show(state: Reduction, doing: str) -> None:
            nonlocal shown
            size = state.format_size()
            bar.set_description_str(f"{size}; attempt {state.attempts + 1}: {doing}")
            if bar.disable and size != shown:  # a log gets a line a step
                click.echo(f"  {size}", err=True)
            shown = size

        reduction.on_progress = show
        try:
            reduction.shrink()
            reduction.check_flakiness()
            reduction.try_fusions()
        except KeyboardInterrupt:
            return False
    return True


def _print_conclusions(
    reduction: Reduction, saved: report.Saved, flags: Sequence[str], finished: bool
) -> None:
    if not reduction.is_minimal:
        why = "The time ran out (--time)" if finished else "Interrupted"
        click.echo(f"{why}, so this is the best so far; reduce it again to go on.")
    for line in report.list_conclusions(reduction):
        click.echo(line)
    if node := reduction.kind.get_last_node(reduction.best):
        scope = f", in {node.scope}" if node.scope else ""
        click.echo(f"{node.results[0].name} is at {node.location}{scope}.")
    wrote = f"Wrote {', '.join(map(str, saved.paths))}."
    if saved.doubt:
        raise OpspecError(f"{wrote} {saved.doubt}")
    click.echo(f"{wrote} To see it fail:")
    spec = shlex.quote(str(saved.paths[0]))
    click.echo(f"  opspec run {spec} {report.format_options(reduction, flags)}")
