"""Commands with too little disk or memory, and with file names that are not UTF-8."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import opspec
from disasters import Disasters, contents
from onnx_models import model_of, save
from opspec.cli import main
from opspec.cli.commands import schema

SPEC = "inputs:\n  x: i32[3]\ngraph:\n  y: x + x\n"
LATIN_1 = os.fsdecode(b"caf\xe9")


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("s.yaml").write_text(SPEC)


def invoke(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def test_a_latin_1_name_works_as_any_other():
    Path(LATIN_1).mkdir()
    Path(spec := f"{LATIN_1}/{LATIN_1}.yaml").write_text(SPEC)
    Path(f"{LATIN_1}.log").write_text("conv -n 1 -F 1")
    save(Path(f"{LATIN_1}.onnx"), model_of("(float[3] x) => (float[3] y) { y = Relu(x) }"))
    for arguments in (
        ["lower", spec],
        ["import", "miopen", f"{LATIN_1}.log", "-o", LATIN_1],
        ["import", "onnx", f"{LATIN_1}.onnx", "-o", LATIN_1],
        ["check", LATIN_1],
    ):
        result = invoke(*arguments)
        assert result.exit_code == 0, result.output
    assert result.stdout.count("1 chosen") == 3
    assert opspec.load(spec).cases()[0].run("vmvx").status == "passed"


def test_lower_names_and_prints_the_form_that_run_compiles():
    plain = invoke("lower", "s.yaml").stdout
    assert "iree.abi.output" not in plain
    assert plain.splitlines()[-1].startswith("// `opspec run` compiles a form with output")
    other = invoke("lower", "s.yaml", "--output-arguments").stdout
    assert "iree.abi.output" in other and "`opspec run`" not in other


def test_lower_refuses_constants_that_mlir_would_abort_on(tmp_path):
    Path("s.yaml").write_text("constants:\n  c: f32[50000000]\ngraph:\n  y: c + c\n")
    # Room for the array, but not for MLIR's copies.
    code = """
import psutil, resource
resource.setrlimit(resource.RLIMIT_AS, [psutil.Process().memory_info().vms + (500 << 20)] * 2)
from opspec.cli import main
main(["lower", "s.yaml"])
"""
    with Disasters(tmp_path, code=code, preload=["opspec.cli.commands.lower"]) as disasters:
        ended = disasters.run()
    assert ended.status == 1
    assert ended.output.startswith("s: there is not enough memory to print 190.7 MiB of constants")


def test_any_command_says_when_memory_runs_out(monkeypatch):
    monkeypatch.setattr(schema.command, "callback", lambda **_: bytearray(1 << 60))
    result = invoke("schema")
    assert (result.exit_code, result.stderr) == (1, "opspec ran out of memory\n")


def test_output_to_a_full_disk_is_one_line_of_error():
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "opspec", "schema"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (1, "opspec cannot go on: No space left on device\n")


def test_earlier_times_outlive_a_bench_that_cannot_save(tmp_path):
    arguments = ["bench", "s.yaml", "--target", "vmvx", "--seconds", "0.01", "--json", "t.json"]
    assert invoke(*arguments).exit_code == 0
    old = contents(tmp_path)
    with Disasters(tmp_path, *arguments, preload=["opspec.cli.commands.bench"]) as disasters:
        for struck in disasters.each(count=1, seed=1):
            assert struck.status < 0 or "cannot write t.json" in struck.output
            kept = json.loads(Path("t.json").read_text())["results"]
            assert kept == json.loads(old["t.json"])["results"]
            assert disasters.run().status == 0
            assert contents(tmp_path).keys() == old.keys()
            assert json.loads(Path("t.json").read_text())["results"]
