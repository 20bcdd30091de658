"""A reduction's result: a spec, a few lines for the terminal, and a bug report in Markdown."""

import platform
import shlex
from collections.abc import Collection, Sequence
from pathlib import Path

from opspec.backends.protocol import Task
from opspec.base import files
from opspec.base.markdown import fenced
from opspec.base.outputs import write_together
from opspec.frontends.yaml.writing import dump_keys, format_node, format_spec, self_contained
from opspec.language.printing import format_value
from opspec.program.program import Program
from opspec.result.findings import drop_location
from opspec.result.status import name_status
from opspec.result.text import format_findings
from opspec.tools.explain.explanation import Explanation, explain
from opspec.tools.reduce.examiner import symptom_of
from opspec.tools.reduce.faults import suspected
from opspec.tools.reduce.mlir_search import MlirReduction, op_count, op_names
from opspec.tools.reduce.outputs import MLIR_HEADER, ReductionFiles, open_outputs
from opspec.tools.reduce.search import Reduction
from opspec.verdict.standards import standard_for
from opspec_lowering.graph import Array
from opspec_lowering.graph.errors import counted

_NEEDS_GRAPH = (
    "The device does what the MLIR file means after IREE's input conversion, so the file is left "
    "whole: either that conversion is at fault, or the file does not mean what the graph says."
)


def size_text(program: Program) -> str:
    elements = counted(sum(s.type.size for s in program.sources.values()), "element")
    if program.mlir_file:
        return f"{counted(op_count(program), 'op')}, {elements}"
    return f"{counted(len(program.graph.nodes), 'node')}, {elements}"


def options_text(reduction: Reduction, flags: Sequence[str]) -> str:
    """What `opspec run` needs to show the failure."""
    target, backend = reduction.target, reduction.target.backend
    words = ["--target", target.name]
    if backend.release_option and backend.choice:
        words += [f"--{backend.release_option}", backend.choice]
    words += ["--fusion", target.fusion] if target.fusion != "auto" else []
    words += ["--via", target.via] if target.via != "linalg" else []
    if allow := reduction.examiner.options.allow:
        words += ["--allow", ",".join(sorted(allow))]
    return shlex.join([*words, *(f"--flag={flag}" for flag in flags)])


def conclusions(reduction: Reduction) -> list[str]:
    program, outcome = reduction.best, reduction.outcome
    lines = []
    if isinstance(reduction, MlirReduction):
        lines += [_NEEDS_GRAPH] if reduction.needs_graph else []
    elif len(program.graph.outputs) == 1 and reduction.target.backend.takes_any_graph:
        last = program.graph.nodes[-1]
        which = "The first node that goes wrong" if reduction.is_minimal else "The last node left"
        lines.append(f"{which} is `{last.results[0].name}: {format_node(last)}`.")
    if len(reduction.by_fusion) > 1 and outcome.stage != "spec":
        lines.append(_fusion_text(reduction))
    if reduction.is_flaky:
        lines.append("It is flaky: the same program did not fail in the same way in every run.")
    version = reduction.target.backend.version
    for name in suspected(program, reduction.target, outcome, version):
        lines.append(f"It may be a known fault: {name}.")
    return lines


def _fusion_text(reduction: Reduction) -> str:
    failing = [name for name, outcome in reduction.by_fusion.items() if reduction.is_same(outcome)]
    if "split" in failing:
        return "It does not need fusion between nodes: it fails with --fusion split too."
    other = reduction.by_fusion["split"]
    instead = f"it ends otherwise ({symptom_of(other)})" if other.failed else f"it {other.status}"
    styles = " and ".join(failing)
    return f"It needs fusion: it fails with --fusion {styles}, and with split {instead}."


def save(
    reduction: Reduction,
    path: Path,
    origin: str,
    flags: Sequence[str],
    verify: bool = True,
    inputs: Collection[Path] = (),
) -> list[Path]:
    """Gives the files that it wrote, the spec first. None is replaced until all are ready.

    `verify` spends a few compiles to make the report's MLIR plainer, and to explain the failure.
    """
    description = (
        f"{origin} Fails on {reduction.target.backend} with "
        f"{options_text(reduction, flags)} ({symptom_of(reduction.outcome)})."
    )
    outputs = open_outputs(path, bool(reduction.best.mlir_file), inputs)
    with files.scratch_in(path.parent, path) as scratch, files.naming_errors(path):
        data, mlir, spec, report = ReductionFiles.beside(scratch.absolute() / path.name)
        text = format_spec(self_contained(reduction.best, data), spec.parent, description)
        if mlir.exists():
            header = MLIR_HEADER.encode()
            mlir.write_bytes(header + mlir.read_bytes().removeprefix(header))
        spec.write_text(text + _let(reduction), encoding="utf-8")
        explanation = _explanation(reduction, flags) if verify else None
        report.write_bytes(files.encode(_report(reduction, spec, verify, explanation)))
        drafts = {each: scratch / each.path.name for each in outputs}
        written = [
            path.with_name(each.name) for each in (spec, report, data, mlir) if each.exists()
        ]
        write_together({output: draft for output, draft in drafts.items() if draft.exists()})
    return written


def _let(reduction: Reduction) -> str:
    """The variables that a user's kernel takes."""
    target = reduction.target
    variables = target.backend.variables(Task(reduction.best, target))
    return (
        dump_keys({"let": {k: format_value(v) for k, v in variables.items()}}) if variables else ""
    )


def _explanation(reduction: Reduction, flags: Sequence[str]) -> Explanation | None:
    target, outcome = reduction.target, reduction.outcome
    if not target.backend.compiles_mlir or outcome.stage == "spec" or reduction.is_flaky:
        return None
    task = Task(reduction.best, target)
    try:
        return explain(reduction.examiner, task, outcome, flags)
    except KeyboardInterrupt:  # what the search found is still worth writing
        return None


def _report(reduction: Reduction, spec: Path, verify: bool, explanation: Explanation | None) -> str:
    program, outcome, target = reduction.best, reduction.outcome, reduction.target
    names = op_names(program) if program.mlir_file else [node.op for node in program.graph.nodes]
    ops = ", ".join(dict.fromkeys(names))
    message = format_findings(map(drop_location, outcome.findings))
    parts = [f"# [{target.name}] {name_status(outcome.status).capitalize()} in {ops}"]
    parts += ["## What happened", fenced(message), " ".join(conclusions(reduction))]
    if outcome.stage != "spec" and (steps := _steps(reduction, spec, verify)):
        parts += ["## Steps to reproduce", *steps]
    parts += ["## Where it arises", *explanation.paragraphs()] if explanation else []
    parts += ["## As an opspec spec", fenced(spec.read_text(encoding="utf-8"), "yaml")]
    device = target.device.description
    versions = [str(target.backend), device, platform.platform()]
    parts += ["## Versions", "\n".join(f"- {each}" for each in versions)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _steps(reduction: Reduction, spec: Path, verify: bool) -> list[str]:
    program, target = reduction.best, reduction.target
    has_buffers = target.backend.release_option == "iree" and target.via == "linalg"
    verify = verify and has_buffers and not program.mlir_file
    plain = verify and reduction.outcome.status != "timeout"
    plain = plain and reduction.is_same(
        reduction.examiner.without_buffers(program, target, reduction.folder)
    )

    def expected() -> dict[str, Array]:
        derived = standard_for(program).expectations[: len(program.graph.outputs)]
        return {each.name: each.rounded for each in derived}

    task = Task(program, target, output_buffers=not plain)
    steps = target.backend.reproducer(task, reduction.outcome.stage, expected, spec.name)
    if steps and verify and not plain:
        steps.append("The results' buffers are passed in; a run without them did not fail so.")
    return steps
