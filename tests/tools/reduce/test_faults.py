"""The faults that opspec knows: where each is suspected, and that `run` and `reduce` name it."""

import ast
import dataclasses

import pytest
from click.testing import CliRunner

from faulty import CPU, WRONG, outcome_saying
from opspec.backends.protocol import Device, Target
from opspec.cli import main
from opspec.result.outcome import LayerShare, Verdict
from opspec.run.known.coverage import is_on_device
from opspec.run.known.entries import FILE_NAME, read_entries
from opspec.run.known.matching import is_on_target, meets_conditions, names_spec
from opspec.tools.known_failures.results import LastRun
from opspec.tools.reduce.faults import load_known_faults, suggest_known_faults
from opspec.tools.reduce.suspects import TESTS, ProgramFacts
from opspec_lowering.graph.dtypes import DTYPES
from opspec_lowering.ops import OPS
from runs import run_of
from support import ROOT, program_of

LAVAPIPE = Target(
    "vulkan", "vulkan", "default", (), Device("vulkan", "llvmpipe (Mesa 22.3.6)"), CPU.backend
)
NVIDIA = Target("vulkan", "vulkan", "pascal", (), Device("vulkan", "NVIDIA H100"), CPU.backend)
CUDA = Target("cuda", "cuda", "sm_90", (), Device("cuda", "NVIDIA H100"), CPU.backend)
OTHERS = [
    dataclasses.replace(CPU, architecture="generic"),
    Target("vmvx", "vmvx", "", (), Device(None, ""), CPU.backend),
    Target("rocm", "rocm", "gfx942", (), Device(None, ""), CPU.backend),
]
UNLINKED = outcome_saying("compile_error", "compile", "iree-lld: error: undefined symbol: tanh")
ODD = outcome_saying("compile_error", "compile", "'vector.step' op is odd")


@pytest.mark.parametrize(
    ("graph", "target", "outcome", "iree", "named"),
    [
        ("x ** x", CPU, WRONG, "3.14.0", "negative base"),
        ("x ** x", CPU, WRONG, "3.14.0rc20260901", "negative base"),
        ("x ** x", CPU, WRONG, "3.15.0", ""),
        ("x ** x", CPU, WRONG, "3.10.0", ""),
        ("x ** x", CPU, WRONG, "unknown", ""),
        ("exp(x) ** x", CPU, WRONG, "3.14.0", ""),
        ("x[:, 1:3][:, ::-1]", CPU, WRONG, "3.10.0", "mended in 3.11"),
        ("x[:, 1:3][:, ::-1]", CPU, WRONG, "3.14.0", ""),
        ("x[:, 1:3][:, ::-1]", CUDA, WRONG, "3.14.0", "reversed slice"),
        ("x[:, 1:-1]", CUDA, WRONG, "3.14.0", ""),
        ("convert(convert(x, bf16), f32)", CPU, WRONG, "3.14.0", "round trip"),
        ("convert(convert(x, f16), f32)", CPU, WRONG, "3.14.0", ""),
        ("convert(x, f16) @ h", CPU, WRONG, "3.14.0", ""),
        ("convert(x, f16) @ h", NVIDIA, WRONG, "3.14.0", ""),
        ("convert(x, bf16) @ convert(x, bf16)", CPU, WRONG, "3.14.0", ""),
        ("tanh(convert(x, f64))", CPU, UNLINKED, "3.14.0", "f64 math"),
        ("tanh(convert(x, f64))", CPU, ODD, "3.14.0", ""),
        ("tanh(convert(x, f64))", CPU, WRONG, "3.14.0", ""),
        ("tanh(x)", CPU, UNLINKED, "3.14.0", ""),
        ("x @ x", LAVAPIPE, WRONG, "3.14.0", ""),
        ("reduce_sum(long)", LAVAPIPE, WRONG, "3.15.0", "65,535 turns"),
        ("reduce_sum(long)", NVIDIA, WRONG, "3.14.0", ""),
        ("-long", LAVAPIPE, WRONG, "3.14.0", ""),
    ],
)
def test_a_fault_is_suspected_only_where_it_was_seen(graph, target, outcome, iree, named):
    inputs = "{x: 'f32[4, 4]', h: 'f16[4, 4]', long: 'f32[70000]'}"
    program = program_of(f"inputs: {inputs}\ngraph:\n  y: {graph}")
    names = suggest_known_faults(program, target, outcome, iree)
    assert [named in name for name in names] == [True] * bool(named)


@pytest.mark.parametrize(("op", "count"), [("pow", 1), ("tanh", 0)])
def test_a_fault_is_suspected_only_in_the_layers_that_are_wrong(op, count):
    program = program_of("inputs: {x: 'f32[4, 4]'}\ngraph:\n  y: tanh(x ** x @ x)")
    layers = (LayerShare("y", (op,), "wrong_result", 2), LayerShare("h", ("pow",), "passed", 0))
    outcome = dataclasses.replace(WRONG, verdict=Verdict("wrong_result", 2, layers=layers))
    assert len(suggest_known_faults(program, CPU, outcome, "3.14.0")) == count


def test_the_patterns_name_only_what_exists():
    words = {*TESTS, "read_by", *OPS, *(op.family for op in OPS.values()), *DTYPES, "fp8"}
    words |= {name for op in OPS.values() for name in op.parameters}
    words |= {"im2col", "native", "powf", "remf", "same_upper", "same_lower"}
    parts = (part for f in load_known_faults() for each in f.patterns for part in ast.walk(each))
    assert {part.id for part in parts if isinstance(part, ast.Name)} <= words


def test_each_shipped_entry_has_a_fault_that_users_are_told_of():
    run, unnamed = LastRun(run_of(), ROOT), []
    for entry in (e for path in (ROOT / "specs").rglob(FILE_NAME) for e in read_entries(path)):
        if entry.vias or (entry.release and not entry.is_only_for_iree):
            continue  # the faults are those that our lowering meets in IREE
        target = next(
            each
            for each in (CPU, LAVAPIPE, NVIDIA, CUDA, *OTHERS)
            if is_on_target(entry, each) and is_on_device(entry, each.device.description)
        )
        specs = (path for path in run.specs_under(entry.folder) if names_spec(entry, path))
        cases = (case for spec in specs for case in run.every_case(spec))
        case = next((each for each in cases if meets_conditions(entry, each, target.name)), None)
        if case and not entry.intermittent:
            facts = ProgramFacts(case.program())
            faults = (
                f for f in load_known_faults() if f.is_on(target) and f.entry.stage == entry.stage
            )
            if not any(fault.find_suspects(facts) for fault in faults):
                unnamed.append(f"{entry.location}: {case.id}")
    assert not unnamed


@pytest.mark.slow
def test_run_and_reduce_name_the_fault(project):
    project.write("a.yaml", "inputs: {x: 'values(f32[1], [-2])'}\ngraph: {y: x ** x}")
    said = "*may be a known fault: pow of a negative base*"
    project.opspec("run", "a.yaml").stdout.fnmatch_lines([said])
    reduced = CliRunner().invoke(main, ["reduce", "a.yaml", "--time=1s", "--jobs=1"])
    pytest.LineMatcher(reduced.output.splitlines()).fnmatch_lines([said])
