"""opspec reduce"""

import dataclasses
import shlex
import signal
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from opspec.backends.protocol import Target
from opspec.base.outputs import require_free
from opspec.cli.commands.common import EXISTING, keyword_option, options, select_case
from opspec.cli.commands.running import open_runner
from opspec.errors import OpspecError
from opspec.frontends.yaml.writing import format_spec, self_contained
from opspec.program.case import Case
from opspec.result.outcome import GIVEN, Outcome
from opspec.run.pool import Runner, report_exception
from opspec.run.trial import program_of
from opspec.tools.reduce import report
from opspec.tools.reduce.budget import parse_duration
from opspec.tools.reduce.editing import with_data_of
from opspec.tools.reduce.examiner import Examiner, case_of, symptom_of
from opspec.tools.reduce.mlir_search import MlirReduction
from opspec.tools.reduce.outputs import open_outputs
from opspec.tools.reduce.search import REPEATS, Reduction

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
@options("data", "allow", "via")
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
    case = select_case(spec, keyword, level, seed)  # first, since a conftest.py may add targets
    runner, targets = open_runner(spec, known_failures=False, **rest)
    output = output or Path(f"{case.spec.name}.reduced.yaml")
    if output.suffix.lower() not in (".yaml", ".yml"):
        raise OpspecError(f"-o takes a name that ends in .yaml, got {output}")
    inputs = case.find_input_files()
    require_free(open_outputs(output, bool(case.spec.mlir_path), inputs), force)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        runner,
        tempfile.TemporaryDirectory(prefix="opspec-") as scratch,
        Examiner(runner.options) as examiner,
    ):
        if len(targets) > 1:
            raise OpspecError(f"reduce takes one target, got {', '.join(t.name for t in targets)}")
        backend = targets[0].backend.for_smaller_forms(case)
        target = dataclasses.replace(targets[0], backend=backend)
        program = program_of(case, runner.options)
        name, start_case = case.id_on(target.name), case
        first = _first_outcome(runner, case, target)
        data = "" if first.data_set == GIVEN else f" with the data set '{first.data_set}'"
        if data:
            name += data
            program = with_data_of(program, first.data_set, Path(scratch))
        if program.mlir_file:
            program = self_contained(program, Path(scratch, "start.npz"))
        if data:
            start_case = case_of(format_spec(program, Path(scratch)), Path(scratch))
        outcome, is_flaky = _failure(examiner, start_case, name, target, first)
        click.echo(f"{name}: {symptom_of(outcome)}")
        kind = MlirReduction if program.mlir_file else Reduction
        reduction = kind(examiner, target, program, outcome, Path(scratch), deadline)
        reduction.is_flaky = is_flaky
        finished = _search(reduction)
        origin = f"Reduced from {case.id}{data}."
        written = report.save(reduction, output, origin, rest["flag"], finished, inputs)
        spent = f"{reduction.attempts} attempts, {time.monotonic() - start:.0f} s"
        click.echo(f"{report.size_text(program)} -> {report.size_text(reduction.best)} ({spent})")
        _conclude(reduction, case, written, rest["flag"], finished)
    if not finished:
        raise SystemExit(_INTERRUPTED)


def _first_outcome(runner: Runner, case: Case, target: Target) -> Outcome:
    try:
        return runner.run(case, target)
    except Exception as error:  # a fault of ours or of a user's op can be reduced too
        return report_exception(error)


def _failure(
    examiner: Examiner, case: Case, name: str, target: Target, first: Outcome
) -> tuple[Outcome, bool]:
    """How the case fails, and whether it does so only at times."""
    outcomes = [first] if first.data_set == GIVEN else examiner.outcomes([case], target)
    if outcomes[0].stage in ("run", "compare") and outcomes[0].status != "timeout":
        outcomes += [examiner.outcomes([case], target)[0] for _ in range(REPEATS - 1)]
    outcome = next((each for each in outcomes if each.failed), outcomes[0])
    if outcome.status == "inconclusive":
        raise OpspecError(
            f"{name} is inconclusive, which is no fault to reduce:\n{outcome.message}"
        )
    if symptom_of(outcome) is None:
        how = outcome.message or outcome.status
        raise OpspecError(f"{name} does not fail, so there is nothing to reduce: {how}")
    is_the_specs = outcome.verdict is not None or case.spec.expect_error or case.spec.mlir_path
    if outcome.status == "bad_spec" and is_the_specs:
        raise OpspecError(f"{name} fails by a mistake in the spec:\n{outcome.message}")
    return outcome, len(set(map(symptom_of, outcomes))) > 1


def _search(reduction: Reduction) -> bool:
    """False if it was interrupted."""
    shown = reduction.best
    with tqdm(bar_format="{desc} [{elapsed}]", leave=False, disable=None) as bar:

        def show(state: Reduction, doing: str) -> None:
            nonlocal shown
            size = report.size_text(state.best)
            bar.set_description_str(f"{size}; attempt {state.attempts + 1}: {doing}")
            if bar.disable and size != report.size_text(shown):  # a log gets a line a step
                click.echo(f"  {size}", err=True)
            shown = state.best

        reduction.on_progress = show
        try:
            reduction.run()
            reduction.examine()
        except KeyboardInterrupt:
            return False
    return True


def _conclude(
    reduction: Reduction,
    case: Case,
    written: Sequence[Path],
    flags: Sequence[str],
    finished: bool,
) -> None:
    if not reduction.is_minimal:
        why = "The time ran out (--time)" if finished else "Interrupted"
        click.echo(f"{why}, so this is the best so far; reduce it again to go on.")
    for line in report.conclusions(reduction):
        click.echo(line)
    places = {node.results[0].name: node.location for node in case.program().graph.nodes}
    name = "" if reduction.best.mlir_file else reduction.best.graph.nodes[-1].results[0].name
    if name in places:
        click.echo(f"{name} is at {places[name]}.")
    click.echo(f"Wrote {', '.join(map(str, written))}. To see it fail:")
    click.echo(
        f"  opspec run {shlex.quote(str(written[0]))} {report.options_text(reduction, flags)}"
    )
