import numpy as np

import opspec
from support import program_of

BLOCKS = """
define:
  mlp(x): {hidden: relu(x), y: hidden * 2}
  block(x):
    inner: mlp(x)
    y: tanh(inner)
inputs:
  x: f32[4]
graph:
  first: block(x)
  y: mlp(first)
  dx: grad(first, x, 1)
outputs: [y, dx]
"""


def test_a_node_has_the_scope_of_the_entries_whose_definitions_it_is_in():
    nodes = program_of(BLOCKS).graph.nodes
    scopes = [(node.op, node.scope) for node in nodes if not node.step]
    inner = [("relu", "first.inner"), ("multiply", "first.inner"), ("tanh", "first")]
    assert scopes[:5] == [*inner, ("relu", "y"), ("multiply", "y")]


def test_a_gradient_has_the_scope_of_its_forward_op():
    steps = {(n.step.op, n.scope) for n in program_of(BLOCKS).graph.nodes if n.step}
    assert steps == {("tanh", "first"), ("multiply", "first.inner"), ("relu", "first.inner")}


def test_the_report_says_where_a_wrong_output_is_computed(tmp_path):
    (tmp_path / "blocks.yaml").write_text(BLOCKS)
    (case,) = opspec.load(tmp_path / "blocks.yaml").cases()
    verdict = case.check(case.expected | {"dx": np.full(4, 9, np.float32)})
    assert "it is computed in first.inner" in str(verdict)
