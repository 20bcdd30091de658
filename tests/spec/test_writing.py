import dataclasses
import re
from pathlib import Path

import numpy as np
import pytest
import yaml

from opspec.errors import OpspecError, SpecError
from opspec.frontends.yaml.spec import YamlSpec
from opspec.frontends.yaml.writing import format_spec, save_spec, write_spec
from opspec.program.builder import GraphBuilder
from opspec.program.held import hold_array
from opspec.program.program import Program
from opspec.tools.fuzz.graphs import GraphGenerator
from opspec_lowering.emit.linalg.style import Style
from opspec_lowering.graph import Location
from opspec_lowering.graph.subgraphs import runs
from opspec_lowering.ops import OPS
from support import program_of


def assert_round_trips(program, folder=Path()):
    text = format_spec(program, folder)
    again = YamlSpec(folder / "again.yaml", text).cases()[0].program()
    assert again.mlir(Style(locations=False)) == program.mlir(Style(locations=False)), text
    assert list(again.graph.outputs) == list(program.graph.outputs)
    steps = ([node.step for node, _ in runs(each.graph.nodes)] for each in (program, again))
    assert next(steps) == next(steps), text
    for name, array in program.inputs.items():
        assert again.inputs[name].tobytes() == array.tobytes(), text
    assert format_spec(again, folder) == text
    return text


def test_fuzzed_graphs_keep_their_mlir_and_data():
    generator = GraphGenerator(7)
    for program in filter(None, map(generator.generate, range(1, 2 * len(OPS), 2))):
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
    assert "grad(y, " in assert_round_trips(program)
    written_out = dataclasses.replace(program, graph=dataclasses.replace(program.graph, calls=()))
    assert "gradient_step(" in assert_round_trips(written_out)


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
    (tmp_path / "moved").mkdir()
    write_spec(program, tmp_path / "moved/s.yaml")
    (tmp_path / "x.npy").unlink()
    moved = YamlSpec(tmp_path / "moved/s.yaml").cases()[0].program()
    assert "s.npz" in assert_round_trips(moved, tmp_path)
    assert moved.inputs["x"].tolist() == [1.5, -2, 3]


def graph_of(text):
    return yaml.safe_load(assert_round_trips(program_of(text)))["graph"]


@pytest.mark.parametrize(
    "expression",
    [
        "(x + 1.5) * (x - exp(x)) / -x",
        "x - (x - x * x)",
        "rsqrt(x + 1e-06) * 3.4028235e+38",
        "(-2.0) ** x ** (-x)",
        "(x @ transpose(x))[0, 1:]",
        "where((x > 0.0) == (x < 0.5), x, full(f32, 2))",
        "concat([sin(x), x, cos(x)], axis=1)",
    ],
)
def test_an_expression_is_printed_as_it_was_written(expression):
    assert graph_of(f"inputs:\n  x: f32[4, 3]\ngraph:\n  y: {expression}") == {"y": expression}


def test_a_long_expression_is_cut_into_lines_and_no_name_of_the_users_is_taken():
    steps = f"  a: {'tanh(' * 30}x{')' * 30}\n  tanh_1: a + x"
    graph = graph_of(f"inputs:\n  x: f32[4]\ngraph:\n{steps}")
    assert list(graph) == ["tanh_2", "tanh_3", "a", "tanh_1"]
    assert max(map(len, graph.values())) <= 80


def test_fuzzed_graphs_with_made_up_names_keep_their_order():
    generator = GraphGenerator(11)
    for program in filter(None, map(generator.generate, range(2, 2 * len(OPS), 6))):
        text = format_spec(program, Path())
        inner = {y.name for node in program.graph.nodes for y in node.results}
        inner -= program.graph.outputs.keys()
        for number, name in enumerate(sorted(inner)):
            text = re.sub(rf"(?<![\w.']){re.escape(name)}(?![\w.(='])", f"v__{number}", text)
        assert_round_trips(program_of(text))


def test_saving_replaces_only_what_was_saved(tmp_path):
    np.savez(tmp_path / "s.npz", x=np.arange(3.0))
    text = "inputs:\n  x: load('s.npz')\ngraph:\n  y: -x"
    (tmp_path / "own.yaml").write_text(text)
    program = YamlSpec(tmp_path / "own.yaml").cases()[0].program()
    for name, taken in (("s.yaml", "s.npz"), ("own.yaml", "own.yaml")):
        with pytest.raises(OpspecError, match=f"{taken} is not"):
            save_spec(program, tmp_path / name)
    assert {path.name for path in tmp_path.iterdir()} == {"s.npz", "own.yaml"}
    for _ in range(2):
        save_spec(program, tmp_path / "new/t.yaml")
    assert YamlSpec(tmp_path / "new/t.yaml").cases()[0].program().inputs["x"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("dtype", ["float16", "float32", "bfloat16", "uint64", "bool"])
@pytest.mark.parametrize(("size", "is_listed"), [(0, True), (5, True), (200, False)])
def test_held_tensors_are_listed_or_saved_to_the_bit(tmp_path, dtype, size, is_listed):
    x = np.abs(np.random.default_rng(0).normal(0, 9, size)).astype(dtype)
    builder, at = GraphBuilder(), Location("")
    y = builder.apply(OPS["flip"], [builder.input("layers.0.x", hold_array(x)), 0], {}, at)
    program = Program(builder.graph({"y": y}, at), builder.sources)
    write_spec(program, tmp_path / "s.yaml")
    again = YamlSpec(tmp_path / "s.yaml").cases()[0].program().inputs["layers_0.x"]
    assert (again.dtype, again.tobytes()) == (x.dtype, x.tobytes())
    assert (tmp_path / "s.npz").exists() != (is_listed or dtype == "bool")
