"""Each piece of a graph is judged from the device's own inputs to it."""

import dataclasses
import json
from collections import Counter

import numpy as np
import pytest

from emulation import Device
from faulty import SWAPS_MAXIMUM, Pretended, toolchain
from opspec.backends.failure import Failure
from opspec.backends.protocol import CallResult, Executable, TargetRequest
from opspec.program.case import make_case
from opspec.program.rounding import nearest
from opspec.reference.evaluation import evaluate_values
from opspec.result import findings
from opspec.run.options import Options
from opspec.run.runner import Runner
from opspec.verdict.layers.cutting import cut_graph
from support import case_of, needs_extra, outcomes_of, program_of

DEEP = """
define:
  dense(x): x @ normal({T}[48, 48], 0, 0.2)
  block(x): tanh(dense(x)) + x * 0.5
  four(x): block(block(block(block(x))))
inputs:
  x: normal({T}[16, 48], 0, 1)
graph:
  y: four(four(four(x)))
"""
# Its gain makes the roundings of the first layers as large as the result.
CHAOTIC = DEEP.format(T="bf16").replace("0, 0.2", "0, 1")
SEVENTH = "y.four_2.block_3.dense"


class Simulated(Pretended):
    """A device that rounds each result to nearest, unless `fused`, and then applies `spoil`."""

    def __init__(self, spoil=lambda node, y, is_layered: y, fused=False):
        super().__init__()
        self.spoil, self.fused = spoil, fused

    def compile(self, task):
        self.programs.append(task.program)
        return Steps(task.program, self.spoil, self.fused)


@dataclasses.dataclass
class Steps(Executable):
    program: object
    spoil: object
    fused: bool

    def call(self, inputs, fresh=False):
        graph, held = self.program.graph, {**inputs, **self.program.constants}
        for node in graph.nodes:
            alone = dataclasses.replace(graph, nodes=(node,), outputs={"y": node.results[0]})
            y = self.spoil(node, evaluate_values(alone, held)["y"].value, len(graph.outputs) > 1)
            dtype = node.results[0].type.dtype
            held[node.results[0].name] = nearest(y, dtype.working if self.fused else dtype)
        return CallResult(
            [nearest(held[y.name], y.type.dtype) for y in graph.outputs.values()], inputs
        )


def run(text, backend=None, **options):
    target = (backend or Simulated()).target(TargetRequest("cpu", "cpu"))
    with Runner(Options(jobs=1, data="given", cache=False, **options)) as runner:
        return runner.run(make_case(program_of(text)), target)


def scaling(scope, factor, where=(False, True)):
    def spoil(node, y, is_layered):
        return (
            y * factor if (node.scope, node.op) == (scope, "matmul") and is_layered in where else y
        )

    return spoil


def find(outcome, kind):
    (found,) = (each for each in outcome.findings if isinstance(each, kind))
    return found


def list_layers(text):
    graph = program_of(text).graph
    return [layer.ops for layer in cut_graph(graph, lambda _: True, graph.outputs).layers]


def test_a_layer_is_one_product_with_what_is_fused_into_it():
    text = """
    inputs: {x: "f32[4, 8]", w: "f32[8, 8]"}
    graph:
      h: x + transpose(transpose(relu(x @ w)))
      n: h * rsqrt(reduce_mean(h * h, -1, keepdims=true) + 1e-5)
      y: (swish(n @ w) * (n @ (w * 2))) @ w + h
    """
    assert list_layers(text) == [
        ("matmul", "relu", "add"),
        ("multiply", "reduce_mean", "add", "rsqrt"),
        ("matmul", "swish"),
        ("multiply", "matmul"),
        ("matmul", "add"),
    ]


def test_a_result_that_several_layers_read_is_computed_by_one():
    text = "inputs: {x: 'f32[8, 8]'}\ngraph: {h: x @ x, y: 'sin(h[:4]) @ transpose(cos(h[4:]))'}"
    assert list_layers(text) == [("matmul",), ("sin",), ("cos",), ("matmul",)]


def test_a_cut_is_behind_the_moves_where_only_their_result_can_be_an_output():
    graph = program_of("inputs: {x: 'f32[8, 8]'}\ngraph: {h: transpose(x @ x), y: h @ x}").graph
    assert list(cut_graph(graph, lambda x: x.name == "h", graph.outputs).cuts) == ["h"]
    assert list(cut_graph(graph, lambda _: True, graph.outputs).cuts) == ["h__1"]


def test_a_long_chain_with_no_product_is_cut_too():
    text = "define: {f(x): sin(sin(sin(sin(x))))}\ninputs: {x: 'f32[4]'}\ngraph: {y: "
    assert len(list_layers(text + "f(" * 12 + "x" + ")" * 12 + "}")) == 2


def test_the_scores_of_a_long_attention_are_no_output():
    text = "inputs: {q: 'f32[N, 16]'}\ngraph: {y: 'softmax(q @ transpose(q)) @ q'}"
    assert [len(list_layers(text.replace("N", n))) for n in ("64", "4096")] == [3, 1]


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
@pytest.mark.parametrize("fused", [False, True])
def test_a_right_device_passes_though_it_keeps_values_wider_than_it_stores_them(dtype, fused):
    outcome = run(DEEP.format(T=dtype), Simulated(fused=fused))
    assert outcome, outcome
    assert "judged by layers" in str(outcome)
    assert [each.status for each in outcome.layers] == ["passed"] * 12


@pytest.mark.parametrize("order", ["sequential", "pairwise", "lanes"])
def test_so_does_one_that_fuses_a_product_into_the_next_layers_sum(order):
    @dataclasses.dataclass
    class Call(Executable):
        program: object

        def call(self, inputs, fresh=False):
            return CallResult(list(Device(order, fma=True).run(self.program).values()), inputs)

    class Emulated(Pretended):
        def compile(self, task):
            return Call(task.program)

    text = "inputs: {x: 'f32[8, 32]', w: 'f32[32, 32]'}\ngraph: {y: (x @ w) * x + (x * 0.5) @ w}"
    outcome = run(text, Emulated(), layers=True)
    assert outcome, outcome
    assert len(outcome.layers) == 2


@pytest.mark.parametrize("fused", [False, True])
def test_a_fault_that_the_whole_graph_hides_is_found_and_placed(fused):
    backend = Simulated(scaling(SEVENTH, 1.03), fused)
    assert run(DEEP.format(T="bf16"), backend, layers=False)
    outcome = run(DEEP.format(T="bf16"), backend)
    assert outcome.status == "wrong_result"
    first = find(outcome, findings.WrongLayer)
    assert (first.name, first.number, first.count, first.others) == (SEVENTH, 7, 12, ())


def test_an_undefined_cast_excuses_only_the_elements_that_it_reaches():
    text = """
    inputs: {x: "f32[4, 16]", w: "f32[16, 16]"}
    define:
      dense(x, w): x @ w
    graph:
      c: convert((x @ w) / convert(iota(i32[16]), f32), i32)
      y: dense(tanh(x @ (w * 2)), w) + convert(c, f32)
    outputs: [c, y]
    """
    case = make_case(dataclasses.replace(program_of(text), casts_saturate=False))

    def run_with(spoil):
        with Runner(Options(jobs=1, data="given", cache=False, layers=True)) as runner:
            return runner.run(case, Simulated(spoil).target(TargetRequest("cpu", "cpu")))

    def wrap(node, y, is_layered, columns=1):
        is_cast = node.results[0].name == "c"
        return np.where(np.arange(16) < columns, 77, y) if is_cast else y

    assert run_with(wrap)
    assert find(run_with(lambda *given: wrap(*given, columns=2)), findings.WrongLayer).name == "c"
    outcome = run_with(lambda node, y, _: scaling("y", 1.02)(node, wrap(node, y, True), True))
    assert find(outcome, findings.WrongLayer).name == "y"


def test_the_ops_of_a_layer_can_be_watched_when_its_inputs_may_be_wider():
    text = """
    inputs: {x: "f32[4, 16]", w: "f32[16, 16]"}
    define:
      dense(x, w): x @ w
    graph:
      y: undefined_where(iota(i32[16]) == 0, dense(x @ w, w))
    """
    outcome = run(text, Simulated(scaling("y", 1.02)))
    assert find(outcome, findings.WrongLayer).name == "y"


def test_a_failure_of_the_whole_graph_keeps_its_report_and_costs_one_more_compile():
    backend = Simulated(scaling(SEVENTH, 2))
    alone, outcome = (run(DEEP.format(T="f32"), backend, layers=each) for each in (False, None))
    assert outcome.wrong == alone.wrong
    assert find(outcome, findings.WrongLayer).name == SEVENTH
    assert len(backend.programs) == 1 + 2


def test_a_fault_that_further_outputs_hide_still_fails():
    outcome = run(DEEP.format(T="f32"), Simulated(scaling(SEVENTH, 2, where=[False])))
    assert outcome.status == "wrong_result"
    assert find(outcome, findings.NoWrongLayer).count == 12


def test_a_fault_from_the_second_call_on_is_placed():
    calls = Counter()

    def spoil(node, y, is_layered):
        calls[node.results[0].name, is_layered] += 1
        is_later = calls[node.results[0].name, is_layered] > 1
        return scaling(SEVENTH, 1.03)(node, y, is_layered) if is_later else y

    outcome = run(DEEP.format(T="bf16"), Simulated(spoil))
    assert find(outcome, findings.SecondCall)
    assert find(outcome, findings.WrongLayer).name == SEVENTH


def test_layers_settle_a_case_that_is_inconclusive_as_a_whole():
    assert run(CHAOTIC, layers=False).status == "inconclusive"
    outcome = run(CHAOTIC)
    assert outcome, outcome
    assert not find(outcome, findings.JudgedByLayers).is_conclusive


def test_but_not_if_the_graph_as_written_gives_something_else():
    outcome = run(CHAOTIC, Simulated(scaling(SEVENTH, 1.5, where=[False])))
    assert outcome.status == "inconclusive"
    assert find(outcome, findings.Strays).output == "y"


def test_nor_if_a_layer_is_inconclusive():
    text = "inputs: {x: 'f32[8, 8]'}\ngraph: {h: x @ x @ x, y: 1 / (h / 3 * 3 - h)}"
    outcome = run(text)
    assert outcome.status == "inconclusive"
    assert "divide" in find(outcome, findings.UncheckedLayer).ops


def test_so_is_one_in_the_queries_of_a_single_block_in_f16():
    text = """
    define:
      dense(x): x @ normal(f16[48, 48], 0, 0.03)
    inputs: {x: "normal(f16[16, 48], 0, 1)"}
    graph:
      q: dense(x)
      y: x + dense(softmax(q @ transpose(dense(x)) / 7) @ dense(x))
    """
    assert run(text)
    assert run(text, Simulated(scaling("q", 1.02)), layers=False)
    outcome = run(text, Simulated(scaling("q", 1.02)))
    assert find(outcome, findings.WrongLayer).name == "q"


def test_a_shallow_graph_with_a_fine_tolerance_is_compiled_once():
    backend, text = Simulated(), "inputs: {x: 'f32[8, 8]'}\ngraph: {y: x @ x @ x}"
    assert not run(text, backend).layers
    assert len(backend.programs) == 1
    assert len(run(text, backend, layers=True).layers) == 2


def test_a_pass_rule_of_the_specs_own_holds_for_its_layers():
    text = DEEP.format(T="f32") + "tolerance: {f32: {atol: 0.01}}"
    backend = Simulated(scaling(SEVENTH, 1.0001))
    assert not run(text, backend).layers
    outcome = run(text, backend, layers=True)
    assert outcome
    assert len(outcome.layers) == 12


def test_layers_that_do_not_compile_fail_only_a_run_that_asked_for_them():
    class Refusing(Simulated):
        def compile(self, task):
            if len(task.program.graph.outputs) > 1:
                raise Failure("compile_error", "compile", "too many results")
            return super().compile(task)

    text = DEEP.format(T="f32")
    assert run(text, Refusing(), layers=True).status == "compile_error"
    assert any("too many results" in each for each in run(text, Refusing()).verdict.warnings)


def test_a_kernel_cannot_be_asked_for_its_layers():
    class Kernel(Simulated):
        takes_any_graph = False

    assert run(DEEP.format(T="f32"), Kernel())
    assert run(DEEP.format(T="f32"), Kernel(), layers=True).status == "unsupported"


def test_a_hint_is_true_of_the_layers():
    def blur(node, y, is_layered):
        return y * (1 + 2.0**-14 * np.sin(np.arange(48))) if node.op == "matmul" else y

    outcome = run(DEEP.format(T="f32"), Simulated(blur))
    allow = frozenset(find(outcome, findings.WouldPass).liberties)
    assert run(DEEP.format(T="f32"), Simulated(blur), allow=allow)


BACKWARD = """
inputs: {x: 'f32[4, 8]', w: 'f32[8, 8]'}
graph:
  y: softmax(tanh(x @ w) @ w)
  dw: grad(y, w, x)
outputs: [y, dw]
"""


def test_irees_backward_pass_has_layers_of_its_own():
    (outcome,) = outcomes_of(BACKWARD, target="vmvx", layers=True, data="given").values()
    assert outcome, outcome
    assert any(each.name.endswith("(backward)") for each in outcome.layers)


@pytest.mark.slow
@needs_extra("torch")
def test_autograd_stays_in_one_piece():
    outcome = case_of(BACKWARD).run("torch", layers=True)
    assert outcome, outcome
    assert [each.ops for each in outcome.layers] == [("matmul", "tanh"), ("matmul",), ("softmax",)]
    assert not outcome.replaced


MODEL = """
define:
  dense(x): x @ normal(f32[6, 6], 0, 0.5)
inputs:
  x: f32[4, 6]
graph:
  stem: tanh(dense(x))
  middle: maximum(dense(stem), 0.25)
  head: dense(middle)
"""


def test_the_commands_name_the_first_wrong_layer_and_reduce_starts_there(quick):
    iree = f"--iree={toolchain(quick.path / 'bin', SWAPS_MAXIMUM)}", "--target=vmvx"
    quick.write("model.yaml", MODEL)
    output = quick.opspec("run", "model.yaml", *iree, "--json=r.json", "--data=given").output
    assert "the first wrong layer is middle (matmul, maximum), number 2 of 3" in output
    (result,) = json.loads((quick.path / "r.json").read_text())["results"]
    assert [each["status"] for each in result["layers"]] == ["passed", "wrong_result", "passed"]
    output = quick.opspec("run", "model.yaml", *iree, "--no-layers", "--data=given").output
    assert "wrong layer" not in output
    assert "--no-layers" in output.partition("rerun:")[2]
    output = quick.opspec("reduce", "model.yaml", *iree, "--time=0.1s", "--data=given").output
    assert "in its first wrong layer, middle: wrong result\n" in output
    assert "tanh" not in (quick.path / "model.reduced.yaml").read_text()


# The later layers forget what the earlier ones got wrong.
FORGETFUL = """
inputs: {x: 'f32[4, 6]', w: 'f32[6, 6]'}
graph:
  first: maximum(x @ w, 0.25) @ w
  second: (first @ w) - first
  y: sign(abs(second @ w) + 1)
"""
SWAPS_BOTH = SWAPS_MAXIMUM + ";s/arith.subf/arith.addf/"


def test_a_known_failure_in_one_layer_hides_no_other_and_outlives_a_run_without_layers(quick):
    one, two = toolchain(quick.path / "1", SWAPS_MAXIMUM), toolchain(quick.path / "2", SWAPS_BOTH)

    def run_with(iree, *more):
        return quick.opspec(
            "run", "m.yaml", f"--iree={iree}", "--target=vmvx", "--data=given", *more
        )

    quick.write("m.yaml", FORGETFUL)
    assert run_with(one, "--layers", "--json=old.json").status == 1
    assert "layers: first" in quick.opspec("known-failures", "update", "--reason=r").output
    assert "1 known failure" in run_with(one, "--layers").output
    assert quick.opspec("check", "m.yaml").status == 0
    export = "export", "m.yaml", "--target=vmvx", "--data=given", "--layers", f"--iree={one}"
    quick.opspec(*export, "-o", "out")
    assert "1 known failure" in quick.opspec("run", "out", "-p", "no:cacheprovider").output
    both = run_with(two, "--layers")
    assert both.status == 1
    assert "layers: second: wrong; the entry has it right" in both.output
    assert run_with(one, "--no-layers", "--json=new.json").status == 0
    compared = quick.opspec("compare", "old.json", "new.json")
    assert compared.status == 1
    assert "no longer judged by layers" in compared.output


def test_an_export_is_judged_by_its_layers_with_each_data_set(quick):
    faulty = toolchain(quick.path / "bin", SWAPS_MAXIMUM)
    quick.write("m.yaml", FORGETFUL)
    quick.opspec("export", "m.yaml", "--target=vmvx", "--layers", f"--iree={faulty}", "-o", "out")
    result = quick.opspec("run", "out")
    assert result.status == 1
    assert "the first wrong layer is first (matmul, maximum)" in result.output
    assert "it also fails with the data" in result.output


def test_an_export_has_layers_where_a_run_has_them(quick):
    quick.write("m.yaml", CHAOTIC)
    quick.opspec("export", "m.yaml", "--target=cpu", "--data=given", "-o", "out")
    result = quick.opspec("run", "out")
    assert result.status == 0
    assert "judged by layers, since the whole graph is inconclusive" in result.output


def test_the_summary_says_that_a_pass_was_judged_by_layers(quick):
    quick.write("model.yaml", MODEL)
    output = quick.opspec("run", "model.yaml", "--layers", "--data=given", "--target=vmvx").output
    assert "model[vmvx]: also judged by layers: none of 3 is wrong" in output


LOOP = """
define:
  step(h, w): tanh(h @ w)
inputs:
  x: f32[4, 4]
  w: f32[4, 4]
graph:
  h: {first}
  y: scan(step, h, length=3, args=w)
"""


def test_layers_that_are_asked_for_inside_a_loop_are_unsupported():
    case = case_of(LOOP.format(first="x * 2"))
    assert case.run("vmvx").status == "passed"
    outcome = case.run("vmvx", layers=True)
    assert outcome.status == "unsupported"
    assert "cannot give the values inside it" in outcome.message


def test_a_pass_by_layers_names_the_loop_that_was_one_layer():
    outcome = run(LOOP.format(first="x @ w"), Pretended(lambda *_: False), layers=True)
    assert (outcome.status, len(outcome.layers)) == ("passed", 2)
    assert any("judged as one layer: the scan at" in each for each in outcome.verdict.warnings)
