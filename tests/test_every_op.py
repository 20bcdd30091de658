"""Names each part that an op lacks, and shows that its lowering means what its reference says."""

import contextlib
import fnmatch
import re
from functools import cache

import pytest

from meanings import meaning_of_text
from opspec.cli.commands.ops import page
from opspec.errors import SpecError
from opspec.frontends.yaml.spec import YamlSpec
from opspec.program.rounding import nearest
from opspec.reference.registry import REFERENCES
from opspec.run.selection import find_spec_files
from opspec.tools.fuzz.graphs import GraphGenerator
from opspec.verdict.deriving import derive_criteria
from opspec.verdict.gaps import is_too_large, pool_gaps
from opspec.verdict.oracle import Oracle
from opspec_lowering.emit.linalg.forms import forms_of, native_form_of
from opspec_lowering.emit.linalg.module import lower
from opspec_lowering.emit.linalg.style import Style
from opspec_lowering.emit.linalg.walker import entry_on_tensors, on_values
from opspec_lowering.emit.onnx.model import Onnx
from opspec_lowering.emit.torch.source import Torch
from opspec_lowering.graph import Graph, Ref
from opspec_lowering.graph.extents import is_dynamic
from opspec_lowering.graph.packing import carrier, from_carrier, to_carrier
from opspec_lowering.ops import OPS
from support import ROOT

BUILT_IN = {name: op for name, op in OPS.items() if op.is_built_in and not op.is_expanded}

TABLES = {"linalg": {*on_values, *entry_on_tensors}, "onnx": Onnx.table, "torch": Torch.table}
# Each is refused by name there.
WITHOUT = {
    "linalg": (),
    "onnx": ("lgamma", "scaled_matmul"),
    "torch": ("scaled_matmul", "roi_align"),
    "gradient": ("bitcast", "scaled_matmul", "roi_align"),
}


def is_plain(node):
    shapes = (each.type.shape for each in (*node.operands, *node.results))
    return all(n and not is_dynamic(n) for shape in shapes for n in shape)


def work_in(program):
    """One with few elements could not show a wrong index."""
    sizes = [x.type.size for node in program.graph.nodes for x in (*node.operands, *node.results)]
    return max(sizes) < 64, sum(sizes) + 1000 * len(sizes)


@cache
def coverage():
    """The ops that default cases use on generated data, with a node for each `lowering`, and those
    that literal values pin. Also the smallest such case for each op and `lowering`."""
    swept, pinned, smallest = {}, set(), {}
    for case in (
        case for path in find_spec_files([ROOT / "specs"]) for case in YamlSpec(path).cases()
    ):
        with contextlib.suppress(SpecError):
            program = case.program()
            literal = (n for n, source in program.expect.items() if source.generator == "values")
            wanted = {program.graph.outputs[name] for name in literal}
            for node in program.graph.nodes:
                if wanted & set(node.results):
                    pinned.add(node.op)
                elif not program.expect:
                    forms = swept.setdefault(node.op, {})
                    if is_plain(node):
                        forms.setdefault(node.arguments.get("lowering"), node)
                        own, key = smallest.setdefault(node.op, {}), node.arguments.get("lowering")
                        own[key] = min(own.get(key, program), program, key=work_in)
    return swept, pinned, smallest


def is_of_floats(name):
    """Whether the specs show it giving a float from a float, or do not show it at all."""
    return name not in coverage()[0] or any(
        any(x.type.dtype.is_float for x in node.operands) and node.results[0].type.dtype.is_float
        for node in coverage()[0].get(name, {}).values()
    )


def is_drawn(name):
    """The fuzzer needs the reference, whose lack is named by itself."""
    return name not in REFERENCES or not GraphGenerator(0, [name]).list_never_built()


@pytest.mark.parametrize("name", BUILT_IN)
def test_op_is_complete(name):
    op, (swept, pinned, _) = BUILT_IN[name], coverage()
    has = {
        "a docstring": op.doc,
        "a reference": name in REFERENCES,
        **{
            f"a formula or a form in {target}": op.formula or name in {*table, *WITHOUT[target]}
            for target, table in TABLES.items()
        },
        "a gradient": op.is_differentiable or name in WITHOUT["gradient"] or not is_of_floats(name),
        "arguments that the fuzzer can draw (see tools/fuzz/recipes.py)": is_drawn(name),
        "a spec in specs/ that uses it": name in swept,
        "a spec with `expect: values(...)` for its result": name in pinned,
    }
    lacking = [what for what, is_there in has.items() if not is_there]
    assert not lacking, f"{name} lacks {'; '.join(lacking)}"


@pytest.mark.parametrize("name", BUILT_IN)
def test_op_is_lowered_to_what_the_manual_says(name):
    assert name in coverage()[0], "see test_op_is_complete"
    nodes = coverage()[0][name]
    assert ("native" in nodes) == bool(native_form_of(name))
    for lowering, node in nodes.items():
        inputs = tuple(dict.fromkeys(x for x in node.operands if isinstance(x, Ref)))
        graph = Graph(inputs, (), (node,), {y.name: y for y in node.results}, node.location)
        found = set(re.findall(r"= ((?:linalg|iree_linalg_ext)\.\w+)", lower(graph, {}, Style())))
        if lowering == "native":
            assert native_form_of(name) in found
            continue
        for each in found - {"linalg.generic", "linalg.fill", "linalg.index"}:
            assert any(fnmatch.fnmatch(each, form) for form in forms_of(name)), "see forms.py"


def verdict_on_the_lowering(program):
    """What the MLIR means, judged as if a device had computed it."""
    meaning = meaning_of_text(program.mlir(Style()))
    outputs = program.graph.outputs
    inputs = {name: to_carrier(array) for name, array in program.inputs.items()}
    evaluation = meaning.evaluate(inputs, {n: carrier(ref.type) for n, ref in outputs.items()}, {})
    assert not evaluation.causes, "the lowering must be defined for every input"
    results = {
        name: from_carrier(nearest(y.bounded.value, y.bounded.dtype), outputs[name].type)
        for name, y in evaluation.outputs.items()
    }
    return derive_criteria(program).judge(results)


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_lowering_means_what_the_reference_says(name):
    assert name in coverage()[2], "see test_op_is_complete"
    for program in coverage()[2][name].values():
        verdicts = [verdict_on_the_lowering(program)]
        if verdicts[0].status == "inconclusive":  # as in a run, further data must fill the gaps
            verdicts += [verdict_on_the_lowering(j.program) for j in Oracle(program).vary_data()]
        assert {each.status for each in verdicts} <= {"passed", "inconclusive"}, verdicts
        assert not any(map(is_too_large, pool_gaps([each._gaps for each in verdicts])))


def test_the_manual_lists_the_ops_as_they_are():
    written = (ROOT / "docs/ops.md").read_text(encoding="utf-8")
    current = page(sorted((op for op in OPS.values() if op.is_built_in), key=lambda op: op.family))
    assert written == current, "run: opspec ops --markdown > docs/ops.md"
