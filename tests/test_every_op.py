"""No op ships without a reference, a spec, literal expected values and a line in the manual."""

import contextlib
import fnmatch
import re
from functools import cache

import pytest

from opspec.cli.commands.ops import page
from opspec.errors import SpecError
from opspec.reference.evaluation import REFERENCES
from opspec.run.selection import spec_files
from opspec.spec.loading import ParsedSpec
from opspec_lowering.graph import Graph, Ref
from opspec_lowering.graph.extents import is_dynamic
from opspec_lowering.linalg.forms import forms_of, native_form_of
from opspec_lowering.linalg.module import Style, lower
from opspec_lowering.linalg.ops import OPS
from support import ROOT

BUILT_IN = {
    name: op for name, op in OPS.items() if op.build.__module__.startswith("opspec_lowering")
}


def is_plain(node):
    shapes = (each.type.shape for each in (*node.operands, *node.results))
    return all(n and not is_dynamic(n) for shape in shapes for n in shape)


@cache
def coverage():
    """The ops that default cases use on generated data, with a node for each `lowering`, and those
    that literal values pin."""
    swept, pinned = {}, set()
    for case in (
        case for path in spec_files([ROOT / "specs"]) for case in ParsedSpec(path).cases()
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
    return swept, pinned


@pytest.mark.parametrize("name", BUILT_IN)
def test_op_is_complete(name):
    swept, pinned = coverage()
    assert BUILT_IN[name].doc
    assert name in REFERENCES
    assert name in swept, "no spec in specs/ uses it"
    assert name in pinned, "no spec in specs/ has `expect: values(...)` for its result"


@pytest.mark.parametrize("name", BUILT_IN)
def test_op_is_lowered_to_what_the_manual_says(name):
    nodes = coverage()[0][name]
    assert ("native" in nodes) == bool(native_form_of(name))
    for lowering, node in nodes.items():
        inputs = tuple(dict.fromkeys(x for x in node.operands if isinstance(x, Ref)))
        graph = Graph(inputs, (), (node,), {y.name: y for y in node.results}, node.location)
        found = set(re.findall(r"= ((?:linalg|iree_\w+)\.\w+)", lower(graph, {}, Style())))
        if lowering == "native":
            assert native_form_of(name) in found
            continue
        for each in found - {"linalg.generic", "linalg.fill", "linalg.index"}:
            assert any(fnmatch.fnmatch(each, form) for form in forms_of(name)), "see forms.py"


def test_the_manual_lists_the_ops_as_they_are():
    written = (ROOT / "docs/ops.md").read_text(encoding="utf-8")
    current = page(sorted(BUILT_IN.values(), key=lambda op: op.family))
    assert written == current, "run: opspec ops --markdown > docs/ops.md"
