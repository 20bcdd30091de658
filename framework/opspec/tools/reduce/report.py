"""A reduction's result: a spec, a few lines for the terminal, and a bug report in Markdown."""

import platform
import shlex
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from opspec.backends.protocol import CompileTask
from opspec.base import files
from opspec.base.markdown import format_code_block
from opspec.base.outputs import write_together
from opspec.errors import SpecError
from opspec.frontends.opening import open_spec
from opspec.frontends.yaml.writing import dump_keys, write_spec
from opspec.language.printing import format_value
from opspec.program.case import make_case
from opspec.program.fingerprint import digest_program
from opspec.result.findings import drop_location
from opspec.result.outcome import Outcome
from opspec.result.status import name_status
from opspec.result.symptom import classify_failure
from opspec.result.text import format_findings
from opspec.run.runner import report_exception
from opspec.tools.explain.explanation import Explanation, can_explain, explain
from opspec.tools.reduce.faults import suggest_known_faults
from opspec.tools.reduce.outputs import MLIR_HEADER, ReductionFiles, open_outputs
from opspec.tools.reduce.search import Reduction
from opspec.verdict.deriving import derive_criteria
from opspec_lowering.graph import Array


def format_options(reduction: Reduction, flags: Sequence[str]) -> str:
    """What `opspec run` needs to show the failure."""
    target, backend = reduction.target, reduction.target.backend
    words = ["--target", target.name]
    if backend.release_option and backend.choice:
        words += [f"--{backend.release_option}", backend.choice]
    words += ["--fusion", target.fusion] if target.fusion != "auto" else []
    words += ["--via", target.via] if target.via != "linalg" else []
    words += ["--layers"] * reduction.outcome.is_in_layers
    if allow := reduction.runner.options.allow:
        words += ["--allow", ",".join(sorted(allow))]
    return shlex.join([*words, *(f"--flag={flag}" for flag in flags)])


def list_conclusions(reduction: Reduction) -> list[str]:
    """Sentences on what the reduction has shown."""
    program, outcome = reduction.best, reduction.outcome
    lines = []
    if reduction.target.backend.takes_any_graph:
        lines += reduction.kind.list_conclusions(program, reduction.is_minimal)
    if len(reduction.by_fusion) > 1:
        lines.append(_describe_fusion(reduction))
    if reduction.is_flaky:
        lines.append("It is flaky: the same program did not fail in the same way in every run.")
    version = reduction.target.backend.version
    for name in suggest_known_faults(program, reduction.target, outcome, version):
        lines.append(f"It may be a known fault: {name}.")
    return lines


def _describe_fusion(reduction: Reduction) -> str:
    failing = [
        name for name, outcome in reduction.by_fusion.items() if reduction.is_same_failure(outcome)
    ]
    if "split" in failing:
        return "It does not need fusion between nodes: it fails with --fusion split too."
    other = reduction.by_fusion["split"]
    instead = (
        f"it ends otherwise ({classify_failure(other)})" if other.failed else f"it {other.status}"
    )
    styles = " and ".join(failing)
    return f"It needs fusion: it fails with --fusion {styles}, and with split {instead}."


class Saved(NamedTuple):
    paths: list[Path]  # the spec first
    doubt: str  # if the spec did not fail in the same way when it was read back, what it did


def save_reduction(
    reduction: Reduction,
    path: Path,
    origin: str,
    flags: Sequence[str],
    verify: bool = True,
    inputs: Collection[Path] = (),
) -> Saved:
    """Writes the spec, its data and the report. No file is replaced until all are ready.

    `verify` spends a few compiles to make the report's MLIR plainer, and to explain the failure.
    """
    description = (
        f"{origin} Fails on {reduction.target.backend} with "
        f"{format_options(reduction, flags)} ({classify_failure(reduction.outcome)})."
    )
    outputs = open_outputs(path, reduction.best, inputs)
    with files.open_scratch_folder(path.parent, path) as scratch, files.report_write_errors(path):
        data, mlir, spec, report = ReductionFiles.beside(scratch.absolute() / path.name)
        text = write_spec(reduction.best, spec, description, data)
        if mlir.exists():
            header = MLIR_HEADER.encode()
            mlir.write_bytes(header + mlir.read_bytes().removeprefix(header))
        spec.write_text(text + _format_variables(reduction), encoding="utf-8")
        doubt = _check_spec(reduction, spec)
        explanation = _explain_failure(reduction, flags) if verify else None
        report.write_bytes(
            files.encode(_format_report(reduction, spec, verify, explanation, doubt))
        )
        drafts = {each: spec.parent / each.path.name for each in outputs}
        written = [
            path.with_name(each.name)
            for each in dict.fromkeys([spec, report, *drafts.values()])
            if each.exists()
        ]
        write_together({output: draft for output, draft in drafts.items() if draft.exists()})
    return Saved(written, doubt)


def _check_spec(reduction: Reduction, spec: Path) -> str:
    """Reads the spec back, and runs it unless it gives the very program that was seen to fail.

    Gives a sentence if it does not fail in the same way.
    """
    try:
        (case,) = open_spec(spec).cases()
        program = case.program()
    except SpecError as error:
        outcome = Outcome.from_error(error)
    except Exception as error:  # that is the failure itself, where a shape rule raises
        outcome = report_exception(error)
    else:
        if digest_program(program) == digest_program(reduction.best):
            return ""
        outcome = reduction.runner.run_program(program, reduction.target)
    if reduction.is_same_failure(outcome):
        return ""
    instead = classify_failure(outcome) or name_status(outcome.status)
    return f"When the spec was read back, it did not fail in the same way ({instead})."


def _format_variables(reduction: Reduction) -> str:
    """The variables that a user's kernel takes."""
    target = reduction.target
    variables = target.backend.variables(CompileTask(reduction.best, target))
    return (
        dump_keys({"let": {k: format_value(v) for k, v in variables.items()}}) if variables else ""
    )


def _explain_failure(reduction: Reduction, flags: Sequence[str]) -> Explanation | None:
    target, outcome = reduction.target, reduction.outcome
    # These searches take a dozen slow tries or more, so they wait to be asked for.
    is_slow = target.kind == "inductor" or outcome.status == "timeout"
    if not can_explain(target) or (is_slow and not target.backend.compiles_mlir):
        return None
    if outcome.stage == "spec" or reduction.is_flaky:
        return None
    if not reduction.is_minimal:  # the time is up, and what is left may be a whole model
        return None
    task = CompileTask(reduction.best, target)
    try:
        return explain(reduction.runner, task, outcome, flags)
    except KeyboardInterrupt:  # what the search found is still worth writing
        return None


def _format_report(
    reduction: Reduction, spec: Path, verify: bool, explanation: Explanation | None, doubt: str
) -> str:
    program, outcome, target = reduction.best, reduction.outcome, reduction.target
    ops = ", ".join(dict.fromkeys(reduction.kind.list_op_names(program)))
    message = format_findings(map(drop_location, outcome.findings))
    parts = [f"# [{target.name}] {name_status(outcome.status).capitalize()} in {ops}"]
    parts += ["## What happened", format_code_block(message), " ".join(list_conclusions(reduction))]
    if outcome.stage != "spec" and (steps := _list_steps(reduction, spec, verify)):
        parts += ["## Steps to reproduce", *steps]
    parts += ["## Where it arises", *explanation.paragraphs()] if explanation else []
    parts += [
        "## As an opspec spec",
        format_code_block(spec.read_text(encoding="utf-8"), "yaml"),
        doubt,
    ]
    device = target.device.description
    versions = [str(target.backend), device, platform.platform()]
    parts += ["## Versions", "\n".join(f"- {each}" for each in versions)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _list_steps(reduction: Reduction, spec: Path, verify: bool) -> list[str]:
    program, target = reduction.best, reduction.target
    has_buffers = target.backend.release_option == "iree" and target.via == "linalg"
    verify = verify and has_buffers and reduction.kind.is_lowered
    plain = verify and reduction.outcome.status != "timeout"
    plain = plain and reduction.is_same_failure(
        reduction.runner.run(make_case(program), target, output_buffers=False)
    )

    def compute_expected() -> dict[str, Array]:
        derived = derive_criteria(program).expectations[: len(program.graph.outputs)]
        return {each.name: each.rounded for each in derived}

    task = CompileTask(program, target, output_buffers=not plain)
    steps = target.backend.reproducer(task, reduction.outcome.stage, compute_expected, spec.name)
    if steps and verify and not plain:
        steps.append("The results' buffers are passed in; a run without them did not fail so.")
    return steps
