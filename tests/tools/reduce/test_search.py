import dataclasses
import itertools

import numpy as np
import pytest

from faulty import WRONG, cpu_with, make_runner, nodes, outcome_saying
from opspec.frontends.opening import open_spec
from opspec.frontends.yaml.spec import YamlSpec
from opspec.frontends.yaml.writing import format_node, write_spec
from opspec.program.fingerprint import digest_program
from opspec.program.held import hold_array
from opspec.result.findings import ChangedInput, Died
from opspec.result.outcome import Outcome
from opspec.result.symptom import classify_failure
from opspec.tools.fuzz.graphs import GraphGenerator
from opspec.tools.reduce import report
from opspec.tools.reduce.editing import compute_values
from opspec.tools.reduce.graph_kind import GraphKind
from opspec.tools.reduce.search import Reduction
from opspec_lowering.emit.linalg.style import Style
from opspec_lowering.graph.extents import is_dynamic
from opspec_lowering.graph.subgraphs import runs
from support import ROOT, program_of

BURIED = (ROOT / "specs/regressions/reversed_slice_buried.yaml").read_text()


@pytest.fixture
def started():
    def start(text, fault, fusion="auto"):
        program, target = program_of(text), dataclasses.replace(cpu_with(fault), fusion=fusion)
        outcome = make_runner().run_program(program, target)
        assert outcome.failed
        return Reduction(make_runner(), target, program, outcome)

    return start


@pytest.fixture
def reduced(started):
    def reduce(*arguments):
        reduction = started(*arguments)
        reduction.shrink()
        reduction.check_flakiness()
        reduction.try_fusions()
        assert reduction.is_minimal
        return reduction

    return reduce


def lines(reduction):
    program = reduction.best
    types = [str(source.type) for source in program.sources.values()]
    return types + [format_node(node) for node in program.graph.nodes]


def reverses_a_slice(program, fusion):
    sliced = {
        node.results[0]
        for node in nodes(program, "getitem")
        if node.results[0].type.size < node.arguments["x"].type.size
    }
    return fusion != "split" and any(
        node.arguments["x"] in sliced
        and node.results[0].type.size > 1
        and slice(None, None, -1) in node.arguments["index"]
        for node in nodes(program, "getitem")
    )


def test_a_fault_buried_in_twenty_nodes(reduced):
    reduction = reduced(BURIED, reverses_a_slice)
    assert reduction.format_size() == "2 nodes, 3 elements"
    assert reduction.attempts < 100
    first, fusion = report.list_conclusions(reduction)
    assert first.startswith("The first node that goes wrong is `mirrored: kept[")
    assert fusion.startswith("It needs fusion: it fails with --fusion auto and merged")


def test_extents_shrink_together_across_operands(reduced):
    reduction = reduced(
        "{inputs: {a: 'bf16[5, 64, 300]', b: 'bf16[5, 300, 48]'}, graph: {y: 'relu(a @ b)'}}",
        lambda p, _: any(n.arguments["a"].type.shape[-1] >= 37 for n in nodes(p, "matmul")),
    )
    assert lines(reduction) == ["f32[37]", "f32[37]", "a @ b"]
    assert "does not need fusion" in report.list_conclusions(reduction)[1]


def test_extents_shrink_together_with_attributes(reduced):
    reduction = reduced(
        """
        inputs:
          x: f16[2, 20, 24, 32]
          w: f16[64, 3, 3, 4]
          bias: f16[64]
        graph:
          y: conv(x, w, bias, padding=1, stride=2, groups=8, layout=NHWC)
        """,
        lambda p, _: any(node.arguments["groups"] > 1 for node in nodes(p, "conv")),
    )
    assert lines(reduction) == ["f32[1, 2, 1]", "f32[2, 1, 1]", "conv(x, w, groups=2)"]


def test_a_reshape_keeps_fitting(reduced):
    reduction = reduced(
        "{inputs: {x: 'f32[12, 35]'}, graph: {y: 'reshape(x, [20, 21])'}}",
        lambda p, _: any(n.results[0].type.shape[0] % 5 == 0 for n in nodes(p, "reshape")),
    )
    assert reduction.format_size() == "1 node, 5 elements"


def test_the_one_value_that_matters_is_kept(reduced):
    text = "{inputs: {x: 'f32[40, 50]'}, graph: {t: x * 3, y: floor(t)}}"
    rare = np.float32(compute_values(program_of(text))["t"][23, 31])

    def fault(program, _):
        values = compute_values(program)
        operands = (values[node.arguments["x"].name] for node in nodes(program, "floor"))
        return any((np.float32(each) == rare).any() for each in operands)

    reduction = reduced(text, fault)
    assert reduction.format_size() == "1 node, 1 element"
    assert reduction.best.inputs["t"] == rare


def test_only_what_the_fault_needs_stays_dynamic_or_narrow(reduced):
    reduction = reduced(
        """
        inputs:
          a: f16[dynamic(6), 4]
        constants:
          b: i8[4]
        graph:
          y: tanh(a) * convert(b, f16)
          z: b + 1
        outputs: [z, y]
        """,
        lambda p, _: any(
            ref.type.dtype.name == "f16" and any(map(is_dynamic, ref.type.shape))
            for ref in p.graph.inputs
        ),
    )
    assert lines(reduction) == ["f16[dynamic(1)]", "abs(y__1)"]


def test_another_kind_of_failure_is_not_followed(reduced):
    def fault(program, _):
        size = program.graph.inputs[0].type.size
        what = "'vector.step' op is odd" if size >= 6 else "'arith.addf' op is even"
        return outcome_saying("compile_error", "compile", f"s.yaml:{size}:1: error: {what}: {size}")

    assert lines(reduced("{inputs: {x: 'f32[99]'}, graph: {y: -x}}", fault))[0] == "f32[6]"


def test_it_does_not_slip_into_a_fault_that_iree_is_known_for(reduced):
    def fault(program, _):
        values = compute_values(program)
        negative = any((values[n.arguments["a"].name] < 0).any() for n in nodes(program, "pow"))
        return negative or (nodes(program, "pow") and nodes(program, "exp"))

    reduction = reduced("{inputs: {x: 'f32[64]'}, graph: {t: exp(x), y: t ** 5}}", fault)
    assert [node.op for node in reduction.best.graph.nodes] == ["exp", "pow"]


def test_no_attempt_is_made_twice(started):
    reduction = started(BURIED, reverses_a_slice)
    reduction.shrink()
    tried = [digest_program(program) for program in reduction.target.backend.programs]
    assert len(set(tried)) == len(tried) == reduction.attempts + 1  # and the original


def test_a_failure_that_comes_and_goes_is_called_flaky(reduced):
    turns = itertools.cycle([True, False])
    reduction = reduced("{inputs: {x: 'f32[9]'}, graph: {y: -x}}", lambda *_: next(turns))
    assert any("flaky" in line for line in report.list_conclusions(reduction))


def test_the_best_so_far_is_written_when_the_time_is_up(started, tmp_path):
    reduction = started(BURIED, reverses_a_slice)

    def expire(state, _):
        if len(state.best.graph.nodes) < 20:
            state.deadline = 0

    reduction.on_progress = expire
    reduction.shrink()
    report.save_reduction(reduction, tmp_path / "out" / "best.yaml", "", [], verify=False)
    written = YamlSpec(tmp_path / "out" / "best.yaml").cases()[0].program()
    assert not reduction.is_minimal
    assert 2 < len(written.graph.nodes) < 20
    assert reverses_a_slice(written, "auto")


def test_a_fault_that_needs_no_special_style_is_reported_without_it(reduced):
    text = "{inputs: {x: 'f32[9]'}, graph: {y: -x}}"
    assert reduced(text, lambda *_: True, "split").target.fusion == "auto"
    assert reduced(text, lambda _, fusion: fusion == "split", "split").target.fusion == "split"


def test_a_symptom_ignores_places_types_and_numbers():
    def rejected(message):
        return classify_failure(outcome_saying("compile_error", "compile", message))

    one = rejected("a.yaml:3:9: error: 'tensor.pad' op size 12 of 'tensor<3x?xbf16>' is odd\nmore")
    assert one == rejected("<stdin>:1:1: error: 'tensor.pad' op size -1 of 'tensor<f32>' is odd")
    assert one != rejected("a.yaml:3:9: error: 'tensor.cast' op size 12 of 'tensor<f32>' is odd")
    assert one != classify_failure(WRONG)


def test_a_symptom_tells_signals_and_kinds_of_wrong_call_apart():
    def classify(status, finding):
        return classify_failure(Outcome(status, "run", (finding,)))

    aborted = classify("crash", Died("the kernel", -6, "at 0x7f00 in f\nframe 1"))
    assert aborted == classify("crash", Died("the kernel", -6, "at 0x55aa in f\nframe 2"))
    assert aborted != classify("crash", Died("the kernel", -11, "at 0x7f00 in f\nframe 1"))
    overwritten = classify("wrong_result", ChangedInput("x", 9, 9))
    assert overwritten == classify("wrong_result", ChangedInput("w", 2, 1))
    assert overwritten != classify_failure(dataclasses.replace(WRONG, stage="run"))


def save_and_load(reduction, folder):
    saved = report.save_reduction(reduction, folder / "small.yaml", "", [], verify=False)
    return saved, open_spec(saved.paths[0]).cases()[0].program()


def test_a_backward_graph_keeps_its_allowances(reduced, tmp_path):
    def fault(program, _):
        if not any(x.type.dtype.name == "f16" for x in program.graph.inputs):
            return False
        # The kernel rounds each step to f16, which is wrong only where nothing allows that.
        arithmetic = nodes(program, "multiply") + nodes(program, "subtract")
        return any(node.step is None for node in arithmetic) or nodes(program, "reduce_sum")

    inputs = "inputs: {x: 'f16[4, 8]', dy: 'f16[4, 8]'}"
    reduction = reduced(f"{inputs}\ngraph:\n  dx: grad(softmax(x), x, dy)", fault)
    saved, program = save_and_load(reduction, tmp_path)
    last = program.graph.nodes[-1]
    assert (last.op, last.step.op, last.step.dtype.name) == ("reduce_sum", "softmax", "f16")
    assert not saved.doubt


def test_a_graph_that_must_stay_whole_keeps_what_no_output_reads(started, monkeypatch):
    graph = "{y: exp(x) + unread, z: -x}"
    text = f"{{inputs: {{x: 'f32[50]', unread: 'f32[50]'}}, graph: {graph}}}"
    reduction = started(text, lambda *_: True)
    monkeypatch.setattr(type(reduction.target.backend), "takes_any_graph", False)
    reduction.shrink()
    assert reduction.format_size() == "3 nodes, 2 elements"


def test_a_spec_that_does_not_fail_when_read_back_is_reported(started, tmp_path):
    def fault(program, _):  # the printer nests this node into the next, which numbers it anew
        return any(node.results[0].name == "y__7" for node in program.graph.nodes)

    reduction = started("{inputs: {x: 'f32[9]'}, graph: {y__7: -x, y: exp(y__7)}}", fault)
    saved, _ = save_and_load(reduction, tmp_path)
    assert saved.doubt == "When the spec was read back, it did not fail in the same way (passed)."
    assert saved.doubt in saved.paths[1].read_text()


def test_tensors_held_in_memory_are_cropped_and_converted(started, tmp_path):
    def fault(program, _):
        return any((x == 777).any() for x in program.inputs.values())

    x = np.arange(1200, dtype=np.float16).reshape(30, 40)
    reduction = started("{inputs: {x: 'full(f16[30, 40], 777)'}, graph: {y: -x}}", fault)
    reduction.best = dataclasses.replace(reduction.best, sources={"x": hold_array(x)})
    reduction.shrink()
    (x,) = save_and_load(reduction, tmp_path)[1].inputs.values()
    assert (x.dtype, x.tolist()) == (np.float32, 777)


def test_any_candidate_reads_back_from_its_spec(tmp_path):
    def compile_and_draw(program):
        return program.mlir(Style(locations=False)), [x.tobytes() for x in program.inputs.values()]

    programs = [*filter(None, map(GraphGenerator(1).generate, range(6)))]
    programs.append(program_of("{inputs: {x: 'integers(i64[3], 0, 2**40)'}, graph: {y: 3 - x}}"))
    programs.append(program_of("{inputs: {x: 'bool[3]'}, graph: {y: 'where(x, 1, 2)'}}"))
    for program, list_moves in itertools.product(programs, GraphKind.passes):
        for _, candidate in itertools.islice(list_moves(program), 3):
            if candidate := candidate() if callable(candidate) else candidate:
                text = write_spec(candidate, tmp_path / "s.yaml")
                again = open_spec(tmp_path / "s.yaml").cases()[0].program()
                assert compile_and_draw(again) == compile_and_draw(candidate), text


LOOPED = """
define:
  step(h, x, w):
    next: tanh(flip(h @ w) + x)
    both: "[next, next * 2]"
inputs: {h: 'f32[3, 8]', x: 'f32[6, 3, 8]', w: 'f32[8, 8]'}
graph:
  last, every: scan(step, h, x, args=w)
"""


def test_a_fault_inside_a_body_is_reduced_to_its_node(reduced):
    reduction = reduced(LOOPED, lambda p, _: any(n.op == "flip" for n, _ in runs(p.graph.nodes)))
    assert [node.op for node in reduction.best.graph.nodes] == ["flip"]


def test_a_fault_of_the_loop_itself_keeps_a_loop_with_nothing_in_it(reduced):
    (loop,) = reduced(LOOPED, lambda program, _: nodes(program, "scan")).best.graph.nodes
    assert loop.arguments["body"].nodes == ()
    assert all(x.type.size == 1 for x in loop.operands)
