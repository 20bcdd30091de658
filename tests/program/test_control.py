import numpy as np
import pytest

import opspec
from opspec.frontends.yaml.writing import format_spec
from opspec.run.selection import find_spec_files
from support import ROOT, assert_passes, case_of, program_of

DEFINITIONS = """\
define:
  step(h, x):
    next: h * 0.9 + x
    both: "[next, next]"
  grown(h, x): concat([h, x])
  narrowed(h, x): convert(h + x, f16)
  word(h, x): relu
  broken(h, x): h @ [1, 2]
inputs:
  h: f32[3]
  x: f32[40, 3]
graph:
"""


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("scan(grown, h, x)", r"13:6: scan 'y': .*state\[0\] is f32\[3\] before .* f32\[6\] after"),
        ("scan(narrowed, h, x)", r"13:6: .*is f32\[3\] before a step and f16\[3\] after it"),
        ("scan(add, [h, h], length=2)", "must give the 2 tensors of the next state first"),
        ("scan(negative, h)", "needs xs or a length"),
        ("scan(negative, h, length=-1)", "length must not be negative"),
        ("scan(step, h, x, length=3)", "must agree on the steps, got 40 and 3"),
        ("scan(step, h, h[0])", "each of xs needs an axis"),
        ("scan(h, h, x)", "body must be the name of a definition, got a tensor"),
        ("scan(stepp, h, x)", "did you mean 'step'"),
        ("scan(step, h, x, args=1)", r"takes \(h, x\), got 3 arguments"),
        ("scan(word, h, x)", "each result of the body must be a tensor, got 'relu'"),
        ("scan(broken, h, x)", r"(?s)8:17: matmul .*in broken, called at spec.yaml:13:6"),
        ("scan(negative, h, length=10**9)", "over the limit of 100,000"),
        ("cond(h > 0, exp, abs, h)", "must be one bool, got bool.3.; `where` chooses by element"),
        ("cond(true, grown, add, [h, h])", r"same types, got \[f32\[6\]\] and \[f32\[3\]\]"),
        ("lstm(x, x, x)", "x and r must be floats of rank 3"),
        ("gru(x[None], x[None], x[None])", r"r must have the shape \[1, 9, 3\]"),
        ("rnn(x[None], x[None, :3], x[None, :3], activations=[relu, relu])", "must list 1"),
    ],
)
def test_a_mistake_is_refused_at_its_place(call, message):
    with pytest.raises(opspec.SpecError, match=message):
        program_of(f"{DEFINITIONS}  y: {call}")


def recurrence(case, skipped=None):
    h, steps = case.inputs["h"], []
    for number, x in enumerate(case.inputs["x"]):
        steps.append(h := h if number == skipped else h * np.float32(0.9) + x)
    return {"last": h, "every": np.stack(steps)}


def test_a_loop_is_judged_at_every_step():
    case = case_of(f"{DEFINITIONS}  last, every: scan(step, h, x)")
    assert "scf.for" in case.mlir()
    assert case.check(recurrence(case)).ok
    assert not case.check(recurrence(case, skipped=0)).ok
    right = recurrence(case)
    right["every"][35, 1] += 1e-4
    assert not case.check(right).ok


def test_an_error_that_every_step_shares_is_not_averaged_away():
    case = case_of("""
        define: {'step(total, x)': total + x}
        inputs: {x: 'uniform(f16[8], 0.5, 1)'}
        graph: {total: 'scan(step, 0 * x, args=x / 3, length=200)'}
        """)
    total, third = np.zeros(8, np.float16), case.inputs["x"] / np.float16(3)
    for _ in range(200):
        total += third
    assert case.check({"total": total}).ok


def test_the_side_not_taken_has_no_say():
    case = case_of(
        "inputs: {x: 'uniform(f32[4], -2, -1)'}\ngraph:\n  y: cond(x[0] > 0, log, abs, x)"
    )
    assert "scf.if" in case.mlir()
    assert case.check({"y": -case.inputs["x"]}).ok
    assert not case.check({"y": case.inputs["x"]}).ok


def test_indices_that_a_body_reads_are_also_tried_in_range():
    case = case_of("""
        define: {'row(i, table)': 'gather(table, i)'}
        inputs: {table: 'f32[5, 2]', i: 'i32[4, 3]'}
        graph: {y: 'scan(row, xs=i, args=table)'}
        """)
    assert "indices" in [each.data_set for each in case.datasets()]


ODD = """
define:
  step(h, x, like): "[reshape(h + x + normal(f32[2]), shape(like)) / shape(like)[0], 1, h]"
inputs: {h: 'f32[dynamic(3), 2]', x: 'f32[STEPS, 2]'}
graph:
  last, ones, before: scan(step, h, x, args=h)
"""


def test_a_body_may_hold_constants_and_dynamic_extents_and_may_never_run():
    assert_passes(ODD.replace("STEPS", "2"), ODD.replace("STEPS", "0"))


@pytest.mark.parametrize(
    "text",
    [
        ODD.replace("STEPS", "2"),
        *(path.read_text() for path in find_spec_files([ROOT / "specs/control"])),
    ],
    ids=lambda _: "",
)
def test_bodies_are_written_out_as_definitions(text, tmp_path):
    written = format_spec(program_of(text), tmp_path)
    assert format_spec(program_of(written), tmp_path) == written
    first, again = case_of(text).expected, case_of(written).expected
    assert all(np.array_equal(first[name], again[name]) for name in first)


@pytest.mark.parametrize("name", ["scan", "cond", "grad", "lstm"])
def test_a_definition_may_take_the_name(name):
    text = f"define:\n  {name}(a): -a\ninputs:\n  x: f32[2]\ngraph:\n  y: {name}(x)"
    assert [node.op for node in program_of(text).graph.nodes] == ["negative"]


def test_a_users_op_may_take_the_name(quick):
    ended = quick.python("""
        import opspec
        for name in ("scan", "cond", "grad"):
            opspec.define_op(name, lambda ops, x: x + x, lambda x: x + x)
        inputs = "inputs:\\n  x: f32[1, 2, 2]\\ngraph:\\n  y: "
        open("a.yaml", "w").write(inputs + "grad(cond(scan(x)))")
        (case,) = opspec.load("a.yaml").cases()
        print("eightfold", case.check({"y": 8 * case.inputs["x"]}).ok, "scf." in case.mlir())
        open("b.yaml", "w").write(inputs + "rnn(x, x, x)[0]")
        opspec.load("b.yaml").cases()[0].inputs
        """)
    assert "eightfold True False" in ended.output
    assert "it needs the built-in op 'scan', whose name an op of yours has taken" in ended.output
