"""A file in an input dialect has a meaning of our own, and is still an MLIR file in all else."""

import numpy as np
import pytest

import opspec
from opspec.frontends.opening import open_spec
from opspec.frontends.yaml.writing import write_spec

LOOK_UP = """\
func.func @main(%table: tensor<50x4xf32>, %ids: tensor<?x1xi32>) -> tensor<?x4xf32> {
  %rows = "stablehlo.gather"(%table, %ids) {slice_sizes = array<i64: 1, 4>, dimension_numbers =
    #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0],
    index_vector_dim = 1>} : (tensor<50x4xf32>, tensor<?x1xi32>) -> tensor<?x4xf32>
  %y = stablehlo.sqrt %rows : tensor<?x4xf32> loc("jit(f)/jvp(block_1)/mlp/sqrt"("model.py":7:2))
  return %y : tensor<?x4xf32>
}
"""
STORED = """\
func.func @main() -> tensor<2xf32> {
  %x = stablehlo.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %stored = call @expected() : () -> tensor<2xf32>
  %y = stablehlo.exponential %x : tensor<2xf32>
  stablehlo.custom_call @check.expect_eq(%y, %stored) : (tensor<2xf32>, tensor<2xf32>) -> ()
  return %y : tensor<2xf32>
}
func.func private @expected() -> tensor<2xf32> {
  %c = stablehlo.constant dense<[2.7182821, 7.389056]> : tensor<2xf32>
  return %c : tensor<2xf32>
}
"""
DOUBLING = """\
func.func @main(%n: tensor<i32>, %x: tensor<3xf32>) -> tensor<3xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %r:2 = stablehlo.while(%i = %zero, %y = %x) : tensor<i32>, tensor<3xf32>
  cond {
    %going = stablehlo.compare LT, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %going : tensor<i1>
  } do {
    %j = stablehlo.add %i, %one : tensor<i32>
    %z = stablehlo.add %y, %y : tensor<3xf32>
    stablehlo.return %j, %z : tensor<i32>, tensor<3xf32>
  }
  return %r#1 : tensor<3xf32>
}
"""
TOSA = """\
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = tosa.abs %x : (tensor<8xf32>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}
"""


@pytest.fixture
def path_of(tmp_path):
    def write(text):
        (tmp_path / "f.mlir").write_text(text)
        return tmp_path / "f.mlir"

    return write


@pytest.fixture
def load(path_of):
    return lambda text: opspec.load(path_of(text)).cases()[0]


def test_the_graph_has_the_files_places_and_scopes(path_of):
    program = open_spec(path_of(LOOK_UP)).cases()[0].program()
    last = program.graph.nodes[-1]
    assert (last.op, str(last.location), last.scope) == ("sqrt", "model.py:7:2", "block_1.mlp")
    assert program.mlir_file.converted is None


def test_inputs_suit_their_readers_and_extents_vary(load):
    case = load(LOOK_UP)
    table, ids = case.inputs.values()
    assert table.min() > 0
    assert 0 <= ids.min() < 10 < ids.max() < 50
    np.testing.assert_allclose(case.expected["result0"], np.sqrt(table[ids[:, 0]]), 1e-6)
    sizes = {each.expected["result0"].shape for each in case.datasets()}
    assert sizes == {(12, 4), (7, 4), (37, 4)}


def test_each_size_runs_through_one_executable(load):
    outcome = load(TOSA.replace("tosa", "stablehlo").replace("8x", "?x")).run()
    assert (outcome.status, outcome.message) == ("passed", "")
    assert {"extents", "extents_2"} <= {each.data_set for each in outcome.attempts}


def test_it_is_saved_as_its_file_and_not_as_its_graph(path_of, tmp_path):
    program = open_spec(path_of(DOUBLING)).cases()[0].program()
    text = write_spec(program, tmp_path / "saved.yaml")
    assert "graph" not in text
    assert "constants" not in text
    assert open_spec(tmp_path / "saved.yaml").cases()[0].program().translate


def test_a_loop_turns_as_often_as_its_data_says(load):
    case = load(DOUBLING)
    turns, x = case.inputs.values()
    assert 1 <= turns <= 8
    assert case.expected["result0"].tolist() == (x * 2**turns).tolist()
    long = load(f"// iree-run-module --input=i32=100 --input=3xf32=1,2,3\n{DOUBLING}")
    assert long.expected["result0"].tolist() == [2.0**100 * n for n in (1, 2, 3)]


def test_stored_values_are_judged_with_our_tolerance_and_not_compiled(load):
    case = load(STORED)
    assert "check." not in case.mlir()
    assert case.run().status == "passed"
    outcome = load(STORED.replace("2.7182821", "2.7183")).run()
    assert outcome.status == "bad_spec"
    assert "not what the function means" in outcome.message


def test_an_outcome_says_so_if_the_front_end_was_not_judged(path_of, quick):
    ended = quick.opspec("run", str(path_of(TOSA)))
    assert ended.status == 0
    assert "f.mlir:2:8: note: IREE's front end was not judged" in ended.output
    assert "tosa.abs" in opspec.load(path_of(TOSA)).cases()[0].run().message
