"""The reference in tiny blocks, against the same reference on whole tensors."""

import contextlib
import sys
import tracemalloc
from functools import cache

import numpy as np
import pytest

from opspec.base.threads import use_threads
from opspec.errors import SpecError
from opspec.frontends.yaml.spec import YamlSpec
from opspec.program.rounding import nearest
from opspec.reference import chains
from opspec.reference.axes import RULES, find_axes, find_band_axis
from opspec.reference.bounded import MANY, add_in_quadrature
from opspec.reference.evaluation import evaluate
from opspec.reference.registry import REFERENCES
from opspec.reference.walks import Walk
from opspec.run.selection import find_spec_files
from opspec.verdict import oracle
from opspec_lowering.graph import Graph, Ref
from opspec_lowering.ops import OPS
from support import ROOT, case_of, program_of

# Their ties span the result, places have a say in their elements, or they are rarely large.
WHOLE = """argmax argmin argsort sort top_k hardmax scatter_elements scatter_nd gather_nd iota eye
    tile as_strided relayout roi_align conv_backward_bias scan cond"""


def evaluate_program(program, graph=None):
    data = program.inputs | program.constants
    return evaluate(graph or program.graph, data, program.tolerance, program.allow)


@pytest.fixture
def tiny_blocks(monkeypatch):
    """Gives a function that sets the size of blocks, and the list of chains that were cut."""
    made, make_chain = [], chains._Draft.make_chain

    def record(draft):
        made.append(make_chain(draft))
        return made[-1]

    def shrink(size):
        monkeypatch.setattr(chains, "BLOCK", size)
        monkeypatch.setattr(chains._Draft, "make_chain", record)
        monkeypatch.setattr(oracle, "LEAST_STREAMED", size)
        return made

    return shrink


def assert_agree(whole, cut):
    """A block takes some figures from its own elements, so a radius may differ a little."""
    assert (cut.bearing, cut.may_overflow) == (whole.bearing, whole.may_overflow)
    for name, output in whole.outputs.items():
        a, b = output.bounded, cut.outputs[name].bounded
        with np.errstate(all="ignore"):
            room = np.nan_to_num(a.radius) * (1 if a.dtype.bits == 64 else 1e-4)
            is_same = (a.value == b.value) | ((a.value != a.value) & (b.value != b.value))
            assert (is_same | (np.abs(a.value * 1.0 - b.value) <= room)).all()
            ratios = np.where(a.radius == b.radius, 1, b.radius / a.radius)
        assert 0.4 < np.median(ratios) < 1.5 and ratios.max() < 4


@cache
def list_shipped_nodes():
    """By op, nodes that read only data, and differ in their free axes."""
    found = {}
    for path in find_spec_files([ROOT / "specs"]):
        cases = YamlSpec(path).cases()
        for case in cases[:: len(cases) // 6 + 1]:
            with contextlib.suppress(SpecError):
                program = case.program()
                for node in program.graph.nodes if program.has_graph else ():
                    refs = [x for x in node.operands if isinstance(x, Ref)]
                    is_small = all(0 < x.type.size < 20_000 for x in (*refs, *node.results))
                    if is_small and all(x.name in program.sources for x in refs):
                        axes = [each for each in find_axes(node) if each.units > 1]
                        axes += [b for b in [find_band_axis(node)] if b and b.units > 1]
                        kind = tuple(
                            (a.result, *a.operands.values(), *a.windows.values()) for a in axes
                        )
                        found.setdefault(node.op, {}).setdefault(kind, (program, node))
    return found


def test_each_op_says_whether_it_can_be_cut():
    built_in = {name for name, op in OPS.items() if op.is_built_in and name in REFERENCES}
    assert built_in - RULES.keys() == set(WHOLE.split()), "give it a rule in reference/axes.py"


# No shipped spec applies these to its data, and their rule is that of `add`.
@pytest.mark.parametrize("op", sorted(RULES.keys() - {"sign", "undefined_where", "unround"}))
def test_each_free_axis_gives_what_the_whole_does(op, monkeypatch, tiny_blocks):
    for kind, (program, node) in list_shipped_nodes()[op].items():
        graph = Graph((), (), (node,), {y.name: y for y in node.results}, node.location)
        monkeypatch.undo()
        whole = evaluate_program(program, graph)
        monkeypatch.setattr(chains, "_VIEWS", ())
        for chosen in range(len(kind)):

            def halve(draft, chosen=chosen):
                yield 0, 0, [1 + (n == chosen) for n in range(len(draft._dimensions))]

            monkeypatch.setattr(chains._Draft, "_list_cuts", halve)
            made = tiny_blocks(0.1)
            with use_threads(1):
                assert_agree(whole, evaluate_program(program, graph))
            assert made[-1].dimensions


CHAINS = {
    "written norm": """
        inputs: {x: 'bf16[3, 16, 64]', r: 'bf16[3, 16, 64]', w: 'bf16[64]'}
        graph:
          h: x + r
          wide: convert(h, f32)
          y: convert(wide * rsqrt(reduce_mean(wide * wide, -1, true) + 1e-6), bf16) * w
        outputs: [h, y]""",
    "written attention": """
        inputs: {q: 'f32[2, 32, 8]', k: 'f32[2, 24, 8]', v: 'f32[2, 24, 8]'}
        graph: {y: 'softmax(q @ transpose(k, [0, 2, 1]) * 0.3) @ v'}""",
    "grouped window": """
        inputs: {q: 'f16[4, 40, 8]', k: 'f16[2, 40, 8]', v: 'f16[2, 40, 8]'}
        graph: {y: 'attention(q, k, v, causal=true, window=30)'}""",
    "dequantized": """
        inputs: {x: 'f32[6, 32]', w: 'i8[96, 32]', s: 'uniform(f32[96], 0.5, 1)'}
        graph: {y: 'gelu(x @ transpose(dequantize_linear(w, s, axis=0)))'}""",
    "shared error": """
        inputs: {x: 'f32[64, 48]', a: 'f32[8, 48]'}
        graph: {y: 'reduce_sum(x * reduce_sum(a, 0), 0) + reduce_max(x, 0)'}""",
    "gradient": """
        inputs: {x: 'f16[32, 48]', w: 'f16[48]', dy: 'f16[32, 48]'}
        graph:
          e: exp(x * w)
          y: e / reduce_sum(e, -1, true)
          dx, dw: grad(y, [x, w], dy)
        outputs: [y, dx, dw]""",
    "bands": """
        inputs: {x: 'f32[1, 3, 37, 9]', w: 'f32[2, 3, 3, 3]'}
        graph: {y: 'relu(conv(x, w, padding=2, stride=2, dilation=2))'}""",
    "loss": """
        inputs: {x: 'bf16[24, 100]', t: 'class_labels(i32[24], 100)', w: 'uniform(bf16[100], 1, 2)'}
        graph: {y: 'cross_entropy(x, t, w, label_smoothing=0.1)'}""",
    "overflow": """
        inputs: {x: 'uniform(f16[32, 48], 200, 300)'}
        graph: {y: x * x / 16}""",
}


def dedent(text):
    return text.replace("\n        ", "\n")


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_gives_what_whole_tensors_do_on_any_number_of_threads(name, tiny_blocks):
    program = program_of(dedent(CHAINS[name]))
    whole, made = evaluate_program(program), tiny_blocks(256)
    with use_threads(1):
        alone = evaluate_program(program)
    with use_threads(5):
        together = evaluate_program(program)
    least = 1 if name in ("grouped window", "loss") else 2
    assert any(each.dimensions and len(each.steps) >= least for each in made)
    assert_agree(whole, alone)
    for a, b in zip(alone.outputs.values(), together.outputs.values(), strict=True):
        assert np.array_equal(a.bounded.value, b.bounded.value)
        assert np.array_equal(a.bounded.radius, b.bounded.radius)


def test_samples_go_through_the_blocks_of_a_last_chain(tiny_blocks):
    text = CHAINS["written attention"].replace("f32", "bf16").replace("0.3", "3")
    program = program_of(dedent(text).replace("32", "128").replace("24", "256"))
    whole, made = evaluate_program(program), tiny_blocks(4096)
    with use_threads(1):
        alone = evaluate_program(program)
    assert any(len(each.steps) == 4 and each.dimensions for each in made)
    assert_agree(whole, alone)
    with use_threads(3):
        a, b = alone.outputs["y"], evaluate_program(program).outputs["y"]
    assert a.typical_share == b.typical_share and np.array_equal(a.bounded.radius, b.bounded.radius)
    assert a.typical_share == pytest.approx(whole.outputs["y"].typical_share, rel=0.15)


SHORT_CUTS = {
    "swish(x * w) * x": "bf16",
    "gelu(x * 3.1) + tanh(x * w)": "f32",
    "layer_norm(x, w, w)": "f16",
    "rms_norm(relu(x) * 1e-20, w, epsilon=1e-38)": "f32",
    "softmax(where(x > 0, x * 40, -inf))": "f32",
    "log_softmax(x + where(w > 0, w, -3.4e38))": "f32",
    "round(x * 8) * round(w * 4) / 2": "f16",
    "(x * 1e30) / (w * 1e-6) * 1e-30": "f32",
    "exp(x * w * 12)": "f16",
    "x @ transpose(x)": "bf16",
    "(x * w) @ transpose(x * 0.3)": "f32",
    "attention(x, x * 0.1, x, causal=true)": "bf16",
}


@pytest.mark.parametrize("formula", SHORT_CUTS)
def test_the_short_ways_for_large_tensors_give_the_same_bounds(formula, monkeypatch):
    dtype = SHORT_CUTS[formula]
    inputs = f"inputs: {{x: 'normal({dtype}[160, 512])', w: 'normal({dtype}[512])'}}"
    program = program_of(f"{inputs}\ngraph: {{y: '{formula}'}}")
    monkeypatch.setattr(Walk, "_is_loose", lambda *_: False)
    short = evaluate_program(program).outputs["y"].bounded
    for name, module in [*sys.modules.items()]:
        if name.startswith("opspec.reference") and hasattr(module, "MANY"):
            monkeypatch.setattr(module, "MANY", 1 << 40)
    usual = evaluate_program(program).outputs["y"].bounded
    assert np.array_equal(short.value, usual.value, equal_nan=True)
    with np.errstate(all="ignore"):
        ratios = np.where(short.radius == usual.radius, 1, short.radius / usual.radius)
    assert np.quantile(ratios, [0.01, 0.5, 0.99]) == pytest.approx([1, 1, 1], abs=0.01)
    assert 0.5 <= ratios.min() <= ratios.max() <= 2


def test_an_error_that_blocks_share_does_not_average_away(tiny_blocks):
    text = "inputs: {x: 'uniform(f16[64, 128], 1, 2)', a: 'f16[32, 128]'}\ngraph:\n"
    program = program_of(text + "  y: reduce_sum(x * reduce_sum(a, 0), out=f32)")
    whole, made = evaluate_program(program).outputs["y"].bounded, tiny_blocks(64)
    cut = evaluate_program(program).outputs["y"].bounded
    assert any(each.parts == 64 for chain in made for each in chain.dimensions)
    assert cut.radius == pytest.approx(whole.radius, rel=0.05)


def test_a_hidden_nan_reaches_the_result_in_blocks_too(tiny_blocks):
    program = program_of(dedent(CHAINS["grouped window"]))
    program.inputs["v"][0, -1, 0] = np.nan
    whole, _ = evaluate_program(program), tiny_blocks(64)
    assert_agree(whole, evaluate_program(program))


def test_ten_times_the_rows_take_ten_times_the_blocks(tiny_blocks):
    made = tiny_blocks(64)
    for rows in (512, 5120):
        evaluate_program(program_of(f"inputs:\n  x: f32[{rows}, 8]\ngraph:\n  y: softmax(x)"))
    assert [each.dimensions[0].parts for each in made] == [32, 320]


def test_early_causal_queries_go_in_wider_blocks_of_no_more_scores(tiny_blocks):
    inputs = "inputs: {q: 'f32[256, 4]', k: 'f32[256, 4]', v: 'f32[256, 4]'}"
    program = program_of(inputs + "\ngraph: {y: 'attention(q, k, v, causal=true)'}")
    whole, made = evaluate_program(program), tiny_blocks(2048)
    assert_agree(whole, evaluate_program(program))
    (cuts,) = (np.array(each.cuts) for each in made[-1].dimensions)
    widths = np.diff(cuts)
    assert (cuts[0], cuts[-1], widths[-1], widths.max()) == (0, 256, 16, 32)
    assert (widths * cuts[1:]).max() == 16 * 256


@pytest.mark.parametrize("kind", [np.float32, np.float64])
@pytest.mark.parametrize("size", ["smallest_normal", "eps", "max"])
def test_deviations_add_up_over_the_whole_range(kind, size):
    a, b = np.random.default_rng(0).uniform(0.1, 0.5, (2, 2 * MANY)).astype(kind)
    a[:2], b[:3] = 0, 0
    a[::5] *= getattr(np.finfo(kind), size)
    b[::7] *= getattr(np.finfo(kind), size)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(add_in_quadrature(a, b), np.hypot(a, b), rtol=1e-5)


def test_a_plain_pass_keeps_no_criteria_and_any_wrong_element_fails(tiny_blocks):
    text = "inputs: {x: 'f32[12, 10]', w: 'f32[10]'}\ngraph: {y: 'softmax(x * w)'}"
    right = case_of(text).expected["y"]
    used = case_of(text).check({"y": right}).used
    tiny_blocks(32)
    case = case_of(text)
    assert case.check({"y": right}).used == pytest.approx(used) and not case._oracle._criteria
    for place in [(row, row % 10) for row in range(12)]:
        wrong = right.copy()
        wrong[place] *= 1.001
        verdict = case._oracle.copy_without_criteria().judge({"y": wrong}, diagnose=False)
        assert [each.worst[0].index for each in verdict.findings] == [place]


@pytest.mark.parametrize(
    "formula",
    ["1 / (x / 3 * 3 - x)", "where(x > 0.999, 1 / (x / 3 * 3 - x), x)", "log(x)", "x * 0"],
)
def test_what_is_no_plain_pass_gets_the_verdict_of_the_whole(formula, tiny_blocks):
    text = f"inputs: {{x: 'f32[256, 256]'}}\ngraph: {{y: '{formula}'}}"
    right = case_of(text).expected
    whole = case_of(text)._oracle.judge(right)
    tiny_blocks(4096)
    cut = case_of(text)._oracle.judge(right)
    assert whole.warnings or not whole.ok
    assert (cut.status, cut.warnings, cut.checked) == (whole.status, whole.warnings, whole.checked)


@pytest.mark.parametrize(
    "formula",
    ["gather(w, ids)", "x @ transpose(w)", "convert(x, f32) @ transpose(convert(w, f32))"],
)
def test_a_weight_is_never_widened_whole(formula, tiny_blocks):
    inputs = "inputs: {x: 'bf16[2, 256]', ids: 'integers(i32[4], 0, 8191)', w: 'bf16[8192, 256]'}"
    program = program_of(f"{inputs}\ngraph: {{y: '{formula}'}}")
    x, w, ids = (program.inputs[name] for name in ("x", "w", "ids"))
    tiny_blocks(1 << 15)
    with use_threads(1):
        evaluate_program(program)
        tracemalloc.start()
        y = evaluate_program(program).outputs["y"].bounded
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < w.nbytes
    expected = w[ids] if "gather" in formula else x.astype(float) @ w.astype(float).T
    assert np.array_equal(nearest(y.value, y.dtype), nearest(expected, y.dtype))
