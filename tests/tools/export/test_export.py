import itertools
import json
import os
import re
import subprocess
import sys
import sysconfig

import numpy as np
import pytest

import opspec
from opspec.backends.iree.toolchain import find_toolchain
from opspec.tools.export.running import ExportedCase
from support import ROOT, code_blocks, is_not_wrong

SPEC = """
seed: 4
inputs:
  x: f32[3, 900]
  n: integers(u8[3], 100, 255)
constants:
  w: load('w.npy', dtype=bf16)
graph:
  y: x @ convert(w, f32)
  half: barrier(convert(x[:, :3], bf16)) / 3
  big: n > 200
outputs: [y, half, big]
"""


def export(folder, *options):
    command = [sys.executable, "-m", "opspec", "export", "dot.yaml", "--seed=2", *options]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    root = tmp_path_factory.mktemp("export")
    (root / "dot.yaml").write_text(SPEC)
    np.save(root / "w.npy", np.random.default_rng(0).normal(size=(900, 2)) * 100)
    done = export(root, "-o", "out", "--target", "cpu,rocm:gfx90a")
    assert done.returncode == 0, done.stderr
    return root / "out" / "dot"


def test_stock_tools_pass_it(exported):
    options = ["--module=cpu.vmfb", "--device=local-task", "--flagfile=run_module_io_flags.txt"]
    path = f"{sysconfig.get_path('scripts')}{os.pathsep}{os.environ['PATH']}"
    for command in ([find_toolchain().runner, *options], ["./run.sh"]):
        environment = os.environ | {"PATH": path}
        done = subprocess.run(
            command, cwd=exported, env=environment, capture_output=True, text=True
        )
        assert (done.returncode, "[SUCCESS]" in done.stdout) == (0, True), done.stdout + done.stderr


def test_its_spec_is_the_same_case(exported):
    (original,) = opspec.load(exported.parent.parent / "dot.yaml").cases(seed=2)
    (copy,) = opspec.load(exported / "spec.yaml").cases()
    assert copy.expected["y"].tobytes() == original.expected["y"].tobytes()
    assert (exported / "output_0.bin").read_bytes() == original.expected["y"].tobytes()


def test_it_is_reproducible_and_overwrites_nothing_unasked(exported):
    root, before = exported.parent.parent, contents(exported)
    refused = export(root, "-o", "out")
    assert (refused.returncode, refused.stderr) == (1, "out/dot exists; --force replaces it\n")
    assert export(root, "-o", "other/place", "--target", "cpu,rocm:gfx90a").returncode == 0
    assert contents(root / "other/place/dot") == contents(exported) == before
    assert export(root, "-o", "other/place", "--force", "--target", "vmvx").returncode in (0, 1)
    assert [path.name for path in (root / "other/place").iterdir()] == ["dot"]
    assert not (root / "other/place/dot/cpu.vmfb").exists()


def test_it_runs_without_the_compiler(exported, project, monkeypatch):
    project.write("site/sitecustomize.py", "import sys\nsys.modules['iree.compiler'] = None\n")
    monkeypatch.setenv("PYTHONPATH", str(project.path / "site"))
    result = project.opspec("run", exported.parent, "--no-require-device", "-p", "no:cacheprovider")
    assert result.parseoutcomes() == {"passed": 1, "compiled": 1}
    for command in ("lower", "run"):
        result = project.opspec(command, exported / "spec.yaml")
        assert "pip install iree-base-compiler" in "\n".join(result.outlines + result.errlines)


@pytest.mark.parametrize(
    ("name", "damage", "words"),
    [
        ("input_0.bin", lambda data: data[:-4] + bytes(4), "input_0.bin has changed"),
        ("manifest.json", lambda data: data[:99], "damaged"),
        ("manifest.json", lambda data: data.replace(b'"version": 1', b'"version": 9'), "upgrade"),
    ],
)
def test_a_damaged_export_says_so(exported, quick, name, damage, words):
    for file, data in contents(exported).items():
        (quick.path / file).write_bytes(damage(data) if file == name else data)
    result = quick.opspec("run", ".", "--target", "cpu")
    assert result.status != 0
    assert words in result.output
    assert "Traceback" not in result.output


def test_the_manuals_example_calls_an_exported_module(exported):
    code = code_blocks((ROOT / "docs/iree.md").read_text(), "python")[0]
    scope = {}
    exec(re.sub(r'Path\(".*?"\)', f"Path({str(exported)!r})", code), scope)
    manifest = json.loads((exported / "manifest.json").read_text())
    assert [each["name"] for each in manifest["outputs"]] == ["y", "half", "big"]
    expected = np.fromfile(exported / "output_0.bin", np.float32).reshape(3, 2)
    np.testing.assert_allclose(scope["results"][0].to_host(), expected, atol=0.1)


NEAR_TIES = """
inputs:
  x: values(f16[4], [1, 0.5, 1.001, 0.2])
graph:
  near: x * 0.7 * 1.1
  first: argmax(near, 0)
  last: argmax(near, 0, select_last_index=true)
  best, two: top_k(near, 2)
  hot: hardmax(near)
outputs: [first, last, two, hot]
"""


def test_it_admits_the_same_choices_among_near_ties_as_its_spec(quick):
    quick.write("ties.yaml", NEAR_TIES)
    assert quick.opspec("export", "ties.yaml", "-o", "out").status == 0
    (case,) = opspec.load(quick.path / "ties.yaml").cases()
    exported = ExportedCase(quick.path / "out/ties")
    criteria = exported.read_criteria(exported.manifest)

    def admitted(name, choices):
        results = [case.expected | {name: np.array(c, case.expected[name].dtype)} for c in choices]
        verdicts = [is_not_wrong(criteria.judge(result)) for result in results]
        assert verdicts == [is_not_wrong(case.check(result)) for result in results]
        return list(itertools.compress(choices, verdicts))

    assert admitted("first", range(4)) == admitted("last", range(4)) == [0, 2]
    assert admitted("two", list(itertools.product(range(4), repeat=2))) == [(0, 2), (2, 0)]
    one_hot = admitted("hot", list(itertools.product([0, 1], repeat=4)))
    assert one_hot == [(0, 0, 1, 0), (1, 0, 0, 0)]


@pytest.mark.parametrize(
    ("keys", "outcome"),
    [
        ("stage: compare, message: WRONG RESULT", "xfailed"),
        ("stage: compile", "failed"),
        ("message: another fault", "failed"),
        ("device: another device", "failed"),
        ("target: vulkan", "failed"),
    ],
)
def test_its_known_failures_go_with_it(quick, keys, outcome):
    # With no tolerance, ordinary rounding stands in for a fault.
    spec = "inputs: {x: 'f32[64]'}\ngraph: {y: exp(x) / 3}\ntolerance: {f32: {atol: 0}}\n"
    quick.write("specs/strict.yaml", spec)
    quick.write("specs/known-failures.yaml", f"failures: [{{spec: strict, reason: R, {keys}}}]")
    assert quick.opspec("export", "specs", "-o", "out").status == 0
    assert f"= 1 {outcome} in " in quick.opspec("run", "out").output
