from pathlib import Path

import numpy as np
import pytest

from opspec.errors import SpecError
from opspec.frontends.yaml.spec import YamlSpec
from opspec.frontends.yaml.writing import self_contained, spec_text
from opspec.tools.fuzz.graphs import Generator
from opspec_lowering.graph.subgraphs import runs
from opspec_lowering.linalg.module import Style
from opspec_lowering.linalg.ops import OPS
from support import program_of


def assert_round_trips(program, folder=Path()):
    text = spec_text(program, folder)
    again = YamlSpec(folder / "again.yaml", text).cases()[0].program()
    assert again.mlir(Style(locations=False)) == program.mlir(Style(locations=False)), text
    assert list(again.graph.outputs) == list(program.graph.outputs)
    steps = ([node.step for node, _ in runs(each.graph.nodes)] for each in (program, again))
    assert next(steps) == next(steps), text
    for name, array in program.inputs.items():
        assert again.inputs[name].tobytes() == array.tobytes(), text
    assert spec_text(again, folder) == text
    return text


def test_fuzzed_graphs_keep_their_mlir_and_data():
    generator = Generator(7)
    for program in filter(None, map(generator.program, range(1, 2 * len(OPS), 2))):
        assert_round_trips(program)


@pytest.mark.parametrize(
    "expression",
    [
        "where(x > 0, 1, -2.5)",
        "add(1, 2) * x",
        "x - -0.0 + inf",
        "pad(x, 1, value=-0.0)",
        "x[..., None, ::-1]",
        "x + [1, 2, 3]",
        "iota(f32[shape(x)[0] + 1])",
        "reshape(x[1:], [3, shape(x[1:])[0]])",
        "gelu(x, 'none')",
        "einsum([x], 'NC')",
        "split(x, 1)[0]",
    ],
)
def test_awkward_nodes(expression):
    assert_round_trips(program_of(f"inputs:\n  x: f32[dynamic(4), 3]\ngraph:\n  y: {expression}"))


def test_attributes_are_as_short_as_people_write_them():
    call = "conv(x, w, padding=1, stride=2, dilation=[1, 2], layout=NHWC)"
    inputs = "inputs: {x: 'f32[1, 8, 8, 2]', w: 'f32[4, 3, 3, 2]'}"
    assert call in assert_round_trips(program_of(f"{inputs}\ngraph:\n  y: {call}"))


@pytest.mark.parametrize("forward", ["layer_norm(x)", "scan(step, x[0], x)"])
def test_the_steps_of_a_gradient_keep_their_allowances(forward):
    head = "define:\n  step(h, x): {y: tanh(h * x)}\ninputs: {x: 'f16[2, 8]'}"
    program = program_of(f"{head}\ngraph:\n  y: {forward}\n  dx: grad(y, x, y)")
    assert "gradient_step(" in assert_round_trips(program)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("", "takes an expression"), ("-x, 'abs'", "dtype"), ("-x, 'abs', i8", "must be a float")],
)
def test_a_wrong_mark_of_a_gradients_step(arguments, message):
    with pytest.raises(SpecError, match=message):
        program_of(f"inputs: {{x: f16}}\ngraph:\n  y: gradient_step({arguments})")


def test_loaded_data_moves_with_the_spec(tmp_path):
    np.save(tmp_path / "x.npy", np.array([1.5, -2, 3], np.float32))
    text = "inputs:\n  x: load('x.npy', dtype=bf16)\ngraph:\n  y: -x"
    program = YamlSpec(tmp_path / "s.yaml", text).cases()[0].program()
    moved = self_contained(program, tmp_path / "data.npz")
    (tmp_path / "x.npy").unlink()
    assert "data.npz" in assert_round_trips(moved, tmp_path)
    assert moved.inputs["x"].tolist() == [1.5, -2, 3]
