import math
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from faulty import SWAPS_MAXIMUM, cpu_with, make_runner, nodes, toolchain
from opspec.cli import main
from opspec.frontends.yaml.spec import YamlSpec
from opspec.frontends.yaml.writing import format_spec
from opspec.reference.registry import REFERENCES
from opspec.tools.fuzz.campaign import Campaign
from opspec.tools.fuzz.graphs import GraphGenerator
from opspec.tools.reduce.suspects import ProgramFacts
from opspec_lowering.emit.linalg.style import FUSIONS
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import F32, I8, I16
from opspec_lowering.graph.errors import require
from opspec_lowering.ops import OPS
from opspec_lowering.ops.record import Op
from opspec_lowering.ops.tensor import Tensor


@pytest.fixture
def fuzzed(tmp_path):
    def fuzz(fault, ops, graphs=72, seed=0, dtypes=(F32,)):
        generator, output = GraphGenerator(seed, ops, dtypes), tmp_path / "findings"
        campaign = Campaign(make_runner(), generator, [cpu_with(fault)], FUSIONS, output, math.inf)
        campaign.run(graphs)
        return campaign

    return fuzz


def findings(campaign):
    programs = (YamlSpec(c.path).cases()[0].program() for c in campaign.causes if c.is_new)
    return sorted([node.op for node in program.graph.nodes] for program in programs)


def test_a_graph_depends_on_the_seed_and_its_number_only():
    def texts(seed, numbers):
        generator = GraphGenerator(seed)
        return [format_spec(generator.generate(number), Path()) for number in numbers]

    assert texts(3, [0, 2, 4]) == texts(3, [4, 2, 0])[::-1]
    assert texts(3, [0, 2, 4]) != texts(4, [0, 2, 4])


def test_every_op_and_every_conv_lowering_is_built():
    generator = GraphGenerator(0)
    for number in range(4 * len(OPS)):
        generator.generate(number)
        if len(+generator.built) >= len(OPS):
            break
    assert set(+generator.built) == set(OPS)
    unseen = set(OPS["conv"].parameters["lowering"].kind.choices)
    for program in filter(None, map(GraphGenerator(0, ["conv"]).generate, range(200))):
        unseen -= {node.arguments["lowering"] for node in nodes(program, "conv")}
        if not unseen:
            break
    assert not unseen


def test_two_faults_give_two_specs_and_are_not_found_again(fuzzed):
    def fault(program, _):
        sums = nodes(program, "reduce_sum")
        return nodes(program, "flip") or any(node.arguments["keepdims"] for node in sums)

    ops = ["flip", "reduce_sum", "add", "tanh", "transpose"]
    first = fuzzed(fault, ops)
    assert findings(first) == [["flip"], ["reduce_sum"]]
    assert sum(cause.failures for cause in first.causes) > 4
    assert sum(cause.avoided for cause in first.causes) > 0
    second = fuzzed(fault, ops, 24, seed=1)
    assert findings(second) == []
    assert any(cause.failures for cause in second.causes)


def test_graphs_that_reduce_to_the_same_are_one_finding(fuzzed):
    # Each is reduced to i32, which none of them has.
    campaign = fuzzed(lambda program, _: nodes(program, "invert"), ["invert"], 6, dtypes=[I8, I16])
    assert findings(campaign) == [["invert"]]


def test_a_known_fault_is_counted_and_hides_no_other(fuzzed):
    def fault(program, _):
        bases = (
            ProgramFacts(program).get_value(node.arguments["a"]) for node in nodes(program, "pow")
        )
        negative = any((base < 0).any() for base in bases)
        return negative or (nodes(program, "pow") and nodes(program, "erf"))

    campaign = fuzzed(fault, ["pow", "erf", "negative"])
    assert {frozenset(ops) for ops in findings(campaign)} == {frozenset(["erf", "pow"])}
    assert next(cause for cause in campaign.causes if "negative base" in cause.title).failures


def test_the_failures_in_hand_are_examined_when_the_time_is_up(tmp_path):
    def run_out(_):
        campaign.deadline = time.monotonic() - 1

    target = cpu_with(lambda program, _: nodes(program, "flip") or nodes(program, "tanh"))
    generator = GraphGenerator(0, ["flip", "tanh", "add"], [F32])
    setup = make_runner(), generator, [target], ["auto"], tmp_path / "findings"
    (campaign := Campaign(*setup, math.inf, on_finding=run_out)).run(100)
    assert campaign.statuses.total() == 12 and not campaign.unexamined
    assert sum(cause.failures for cause in campaign.causes) >= campaign.statuses["wrong_result"] > 4
    assert len(findings(campaign)) > 1


def _picky(ops, x: Tensor) -> Tensor:
    require(x.rank > 9, "needs a huge rank")
    return x


def _raises(ops, x: Tensor, times: int) -> Tensor:
    return [x][times]


def _same(ops, x: Tensor) -> Tensor:
    return x


def test_a_users_ops_are_picked_up_and_their_faults_found(fuzzed, monkeypatch):
    references = {"picky": lambda x: x, "raises": lambda x, times: x}
    references["misshapen"] = lambda x: REFERENCES["unsqueeze"](x, (0,))
    for (name, reference), lower in zip(references.items(), [_picky, _raises, _same], strict=True):
        monkeypatch.setitem(OPS, name, Op(name, "mine", lower, is_composite=True))
        monkeypatch.setitem(REFERENCES, name, reference)
    campaign = fuzzed(lambda *_: False, list(references), 18)
    reports = [c.path.with_suffix(".md").read_text() for c in campaign.causes if c.is_new]
    assert len(reports) == 2
    assert any("IndexError in _raises" in text for text in reports)
    assert any("its shape rule gives" in text for text in reports)
    assert "picky" in campaign.generator.list_never_built()


def _pick(ops, scores: Tensor, classes: Tensor, axis: int = -1) -> Tensor:
    require(scores.dtype.is_float and -scores.rank <= axis < scores.rank, "needs that axis")
    rows = tuple(n for at, n in enumerate(scores.shape) if at != axis % scores.rank)
    require(classes.dtype.is_integer and classes.shape == rows, "needs a class for each row")
    return ops.squeeze(ops.gather_elements(scores, ops.unsqueeze(classes, axis), axis), axis)


def _embed(ids: Tensor, table: Tensor) -> TensorType:
    require(ids.dtype.is_integer and table.dtype.is_float, "needs ids and a table of floats")
    require(table.rank == 2 and table.type.size, "needs a matrix")
    return TensorType(table.dtype, (*ids.shape, table.shape[1]))


@pytest.mark.parametrize(
    ("op", "indices"),
    [
        (Op("pick", "mine", _pick, is_composite=True), "classes"),
        (Op("embed", "mine", _embed), "ids"),
    ],
)
def test_a_new_op_with_an_index_operand_needs_no_recipe(op, indices, monkeypatch):
    def gather_rows(ids, table):
        return REFERENCES["gather"](table, ids, 0)

    def pick(scores, classes, axis):
        places = REFERENCES["unsqueeze"](classes, (axis,))
        picked = REFERENCES["gather_elements"](scores, places, axis)
        return REFERENCES["squeeze"](picked, (axis,))

    monkeypatch.setitem(OPS, op.name, op)
    monkeypatch.setitem(REFERENCES, op.name, pick if op.is_composite else gather_rows)
    generator = GraphGenerator(0, [op.name], [F32])
    programs = list(map(generator.generate, range(10)))
    drawn = [p.sources[n.arguments[indices].name] for p in programs for n in nodes(p, op.name)]
    assert generator.built[op.name] >= 10  # a call whose reference raises is not counted
    assert all(source.generator == "integers" for source in drawn)
    assert any(source.arguments[1] > 1 for source in drawn)


def test_a_new_op_that_is_expanded_is_drawn_as_its_formula(monkeypatch):
    def cube(ops, x: Tensor) -> Tensor:
        return x * ops.square(x)

    monkeypatch.setitem(OPS, "cube", Op("cube", "mine", cube, is_composite=True, is_expanded=True))
    monkeypatch.setattr(Op, "is_built_in", True)
    program = GraphGenerator(0, ["cube"], [F32]).generate(1)
    assert {node.op for node in program.graph.nodes} == {"square", "multiply"}


def test_the_command_finds_a_planted_miscompile(project):
    iree = toolchain(project.path / "iree", SWAPS_MAXIMUM)
    arguments = ["fuzz", "--op", "relu", "--dtype", "f32", "--graphs", "2", "--time", "1h"]
    result = CliRunner().invoke(main, [*arguments, "--iree", str(iree), "--jobs", "1"])
    assert result.exit_code == 1, result.output
    (spec,) = (project.path / "findings").glob("wrong_result-relu-*.yaml")
    assert "values(f32, [1])" in spec.read_text()
    assert spec.with_suffix(".md").is_file()


def test_a_misspelt_op(project):
    result = CliRunner().invoke(main, ["fuzz", "--op", "matmull"])
    assert "did you mean 'matmul'" in result.output
    assert not (project.path / "findings").exists()
