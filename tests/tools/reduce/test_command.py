"""`opspec reduce` with the real compiler, behind a wrapper that plants a fault."""

import os
import signal
import subprocess
import sys

import pytest
from click.testing import CliRunner

from faulty import SWAPS_MAXIMUM, toolchain
from opspec.cli import main
from support import code_blocks

SPEC = """
inputs:
  x: f32[2]
graph:
  active: relu(x)
  y: active + 1
"""


@pytest.mark.slow
def test_the_report_reproduces_the_fault_with_stock_tools(project):
    iree = toolchain(project.path / "iree", SWAPS_MAXIMUM)
    project.write("s.yaml", SPEC)
    result = project.opspec("reduce", "s.yaml", "--iree", iree, "--jobs", 1)
    assert result.ret == 0, result.stderr.str()
    result.stdout.fnmatch_lines(
        ["2 nodes, 2 elements -> 1 node, 1 element *", "*goes wrong is `active: relu(x)`."]
    )
    assert "x: values(f32, [1])" in (project.path / "s.reduced.yaml").read_text()
    text = (project.path / "s.reduced.md").read_text()
    mlir, script = (code_blocks(text, kind)[0] for kind in ("mlir", "sh"))
    project.write("model.mlir", mlir)
    path = os.pathsep.join([str(iree), os.environ["PATH"]])
    ran = subprocess.run(
        ["sh", "-ec", script], env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    # The wrapper leaves files alone, so this is the right result, and the one the report expects.
    assert ran.stdout.splitlines()[-1] == "f32=1"
    assert "Expected:\n\n```\nf32=1\n```" in text


def test_ctrl_c_keeps_the_best_so_far(project):
    iree = toolchain(project.path / "iree", SWAPS_MAXIMUM)
    project.write("s.yaml", SPEC.replace("f32[2]", "f32[90, 70]"))
    command = [sys.executable, "-m", "opspec", "reduce", "s.yaml", "--iree", iree, "--jobs", "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        assert b"1 node, 6,300 elements" in child.stderr.readline()
        child.send_signal(signal.SIGTERM)  # taken as Ctrl-C, which a shell's background job ignores
        output, errors = child.communicate(timeout=120)
    assert child.returncode == 130
    assert b"best so far" in output
    assert b"Traceback" not in errors
    assert "active + 1" not in (project.path / "s.reduced.yaml").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "s.yaml"], "s.yaml is one of the command's inputs"),
        (["-o", "notes.yaml"], "notes.md is not a reduction's report"),
        (["-o", "notes.md"], "ends in .yaml"),
        (["-o", "notes.md/x.yaml"], "is not a folder"),
        (["--time", "soon"], "a duration such as"),
        (["--target", "cpu,vmvx"], "one target"),
        ([], "does not fail"),
    ],
)
def test_refusals_write_nothing(project, arguments, message):
    files = [project.write("s.yaml", SPEC), project.write("notes.md", "mine")]
    before = [file.read_text() for file in files]
    result = CliRunner().invoke(main, ["reduce", "s.yaml", "--jobs", "1", *arguments])
    assert result.exit_code == 1
    assert message in result.output
    assert [file.read_text() for file in files] == before
    assert not list(project.path.glob("*reduced*"))
