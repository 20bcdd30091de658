"""No op ships without a reference, a spec, literal expected values and a line in the manual."""

import contextlib
from functools import cache

import pytest

from opspec.cli.commands.ops import page
from opspec.errors import SpecError
from opspec.reference.evaluation import REFERENCES
from opspec.run.selection import spec_files
from opspec.spec.loading import ParsedSpec
from opspec_lowering.linalg.ops import OPS
from support import ROOT

BUILT_IN = {
    name: op for name, op in OPS.items() if op.build.__module__.startswith("opspec_lowering")
}


@cache
def coverage():
    """The ops that default cases use on generated data, and those that literal values pin."""
    swept, pinned = set(), set()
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
                    swept.add(node.op)
    return swept, pinned


@pytest.mark.parametrize("name", BUILT_IN)
def test_op_is_complete(name):
    swept, pinned = coverage()
    assert BUILT_IN[name].doc
    assert name in REFERENCES
    assert name in swept, "no spec in specs/ uses it"
    assert name in pinned, "no spec in specs/ has `expect: values(...)` for its result"


def test_the_manual_lists_the_ops_as_they_are():
    written = (ROOT / "docs/ops.md").read_text(encoding="utf-8")
    current = page(sorted(BUILT_IN.values(), key=lambda op: op.family))
    assert written == current, "run: opspec ops --markdown > docs/ops.md"
