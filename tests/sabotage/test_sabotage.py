"""However a compiler or a kernel is broken, and however it is reached, the command ends red.

The faults are planted below opspec, in the runtime that its worker loads or in the user's kernel.
"""

import importlib
import inspect
import json
import pkgutil
import re
import shutil
import sys
import xml.etree.ElementTree as xml
from pathlib import Path
from typing import NamedTuple

import click
import onnx.parser
import pytest
from click.testing import CliRunner

import opspec
from opspec.backends import registry
from opspec.backends.iree.toolchain import find_toolchain
from opspec.backends.protocol import Backend
from opspec.base.suffixes import MLIR_SUFFIXES
from opspec.cli import main
from opspec.run.discovery import is_nameable
from support import needs_device, needs_extra

# Each sabotage, and how the test may end. A compiler that runs what it compiled fails sooner.
SABOTAGES = {
    "nothing": {"passed"},
    "zeros": {"wrong_result"},
    "nan": {"wrong_result"},
    "last": {"wrong_result"},
    "write": {"wrong_result"},
    "exception": {"crash", "compile_error"},
    "exit": {"crash", "wrong_result"},
    "no_device": {"no_device", "refused"},
    "unsupported": {"unsupported"},
}
NOT_JUDGED = ("no_device", "unsupported")


class Route(NamedTuple):
    """A way in, and a target."""

    way_in: str
    backend: str
    target: str
    system: str  # that which the saboteur breaks
    options: tuple = ()
    marks: tuple = (pytest.mark.slow,)
    without_device: str = "absent"


WITH_TORCH = (pytest.mark.slow, needs_extra("torch"))
ROUTES = {
    "cpu": Route(".yaml", "Iree", "cpu", "iree", marks=()),
    "mlir": Route(".mlir", "Iree", "cpu", "iree"),
    "model": Route(
        ".onnx", "OnnxRuntime", "onnxruntime", "onnxruntime", without_device="onnxruntime:qnn"
    ),
    "export": Route("export", "Iree", "cpu", "iree"),
    "vmvx": Route(".yaml", "Iree", "vmvx", "iree"),
    **{
        kind: Route(".yaml", "Iree", kind, "iree", marks=(pytest.mark.slow, needs_device(kind)))
        for kind in ("vulkan", "cuda", "rocm")
    },
    "own_build": Route(".yaml", "Iree", "cpu", "stock", ("--iree=build",)),
    "via": Route(".yaml", "IreeFrontEnd", "cpu", "iree", ("--via=onnx",)),
    "onnxruntime": Route(
        ".yaml", "OnnxRuntime", "onnxruntime", "onnxruntime", without_device="onnxruntime:qnn"
    ),
    **{
        kind: Route(".yaml", "PyTorch", kind, kind, (), WITH_TORCH, f"{kind}:cuda:99")
        for kind in ("torch", "inductor")
    },
    "kernel": Route(".yaml", "OwnKernels", "mine", "kernel", (), (), "mine_absent"),
    "compiler": Route(".yaml", "OwnCompiler", "own", "kernel", without_device="own:gpu"),
}
# `run` takes every route, and `merge` and `compare` read what it wrote.
COMMANDS = {
    "pytest": ("cpu", "mlir", "export", "kernel"),
    "bench": ("cpu", "mlir", "onnxruntime", "kernel"),
    "fuzz": ("cpu", "onnxruntime"),
    "case.run": ("cpu", "mlir", "onnxruntime", "kernel"),
    "assert_matches": ("kernel",),  # which is `opspec.check` and an assertion
}
# Their status says whether they could do their own job, and nothing of a compiler.
NOT_JUDGING = {"bisect", "cache", "check", "explain", "export", "import", "known-failures", "lower"}
NOT_JUDGING |= {"ops", "reduce", "schema", "targets", "tolerances"}
# These run no compiler and no kernel, or define one that a route above has.
NOT_RUNNING = {"load", "define_op", "define_kernel", "datasets", "mlir", "check", "trace", "save"}
NOT_RUNNING |= {"define_compiler"}

SPEC = "inputs:\n  x: f32[8]\ngraph:\n  y: x + x\n"
MLIR = """
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = arith.addf %x, %x : tensor<8xf32>
  return %y : tensor<8xf32>
}
"""
MODEL = '<ir_version: 8, opset_import: ["": 17]> a (float[8] x) => (float[8] y) { y = Add(x, x) }'
ABSENT = "[tool.opspec.targets.absent]\nbase = 'rocm:gfx90a'\ndevice = 'hip://99'\n"
CONFTEST = """
import os, pathlib, sys

here = pathlib.Path(__file__).parent
os.environ["SABOTAGE"] = "{system} {how}"
paths = [str(here / "site"), *os.environ.get("PYTHONPATH", "").split(":")]
os.environ["PYTHONPATH"] = ":".join(dict.fromkeys(filter(None, paths)))
"""
KERNEL = """
import opspec, runpy

saboteur = runpy.run_path(str(here / "site/sitecustomize.py"))

def kernel(x):
    y = x + x
    saboteur["strike"](saboteur["bytes_of"](x), saboteur["bytes_of"](y))
    return y

def compiler(model):
    from onnx.reference import ReferenceEvaluator

    def run(inputs):
        outputs = [y.copy() for y in ReferenceEvaluator(model).run(None, inputs)]
        saboteur["strike"](*(saboteur["bytes_of"](x) for x in ([*inputs.values()][0], outputs[0])))
        return outputs

    return run

opspec.define_compiler("own", compiler)
opspec.define_kernel("mine", "a", kernel)
opspec.define_kernel("mine_absent", "a", kernel, arrays="torch", device="cuda:99")
"""
MATCHING = """
import os, runpy, opspec, torch

green = []
for how in {faults}:
    os.environ["SABOTAGE"] = f"kernel {{how}}"
    saboteur = runpy.run_path("saboteur.py")

    def kernel(x):
        y = x + x
        saboteur["strike"](saboteur["bytes_of"](x.numpy()), saboteur["bytes_of"](y.numpy()))
        return y

    try:
        opspec.assert_matches(kernel, lambda x: x + x, (torch.randn(8),))
        green.append(how)
    except AssertionError:
        pass
print("green:", *green)
"""
SUPPORTS_NOTHING = """
from opspec.backends.failure import Unsupported
from opspec.backends.protocol import Session
from opspec.run.sessions import Sessions

class Declining(Session):
    def compile(self, task):
        raise Unsupported("sabotaged")

Sessions.of = lambda *_: Declining()
"""


def rows(names, quick=()):
    return [
        pytest.param(ROUTES[name], how, id=f"{name}-{how}", marks=marks)
        for name in names
        for how in SABOTAGES
        for marks in [ROUTES[name].marks + (() if name in quick else (pytest.mark.slow,))]
    ]


def set_up(project, route, how):
    """Gives the path to run, and the target."""
    target = route.without_device if how == "no_device" else route.target
    project.write("pyproject.toml", ABSENT)
    name = "a.yaml" if route.way_in == "export" else f"a{route.way_in}"
    project.write(name, MLIR if route.way_in == ".mlir" else SPEC)
    if route.way_in == ".onnx":
        onnx.save(onnx.parser.parse_model(MODEL), project.path / name)
    if route.way_in == "export":
        assert project.opspec("export", name, "--target", target, "-o", "out").status == 0
        name = "out/a"
    saboteur = project.write("site/sitecustomize.py", "")
    shutil.copy(Path(__file__).with_name("saboteur.py"), saboteur)
    parts = [CONFTEST.format(system=route.system, how=how)]
    parts += [KERNEL] * (route.system == "kernel") + [SUPPORTS_NOTHING] * (how == "unsupported")
    project.write("conftest.py", "".join(parts))
    if route.system == "stock":
        real = find_toolchain()
        script = f'#!/bin/sh\nexec "{sys.executable}" "{saboteur}" "{real.runner}" "$@"\n'
        project.write("build/iree-run-module", script).chmod(0o755)
        (project.path / "build/iree-compile").symlink_to(real.compiler)
    return name, target


def is_page_red(path):
    return re.search(r"<h1>(Red|Green)", path.read_text())[1] == "Red"


def assert_reports_agree(project, status, how):
    results = json.loads((project.path / "r.json").read_text())
    (run,) = results["runs"]
    ended = [each["status"] for each in results["results"]] or [run["ending"].partition(":")[0]]
    assert len(ended) == 1 and ended[0] in SABOTAGES[how], results
    suite = xml.parse(project.path / "r.xml").find("testsuite")
    assert run["exit_status"] == status
    assert bool(status) == (how != "nothing") == is_page_red(project.path / "r.html")
    assert int(suite.get("failures")) == len(list(suite.iter("failure"))) == (how != "nothing")


def invoke(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments))).exit_code


@pytest.mark.parametrize(("route", "how"), rows(ROUTES, quick=("cpu", "kernel")))
def test_run_merge_and_compare(quick, route, how):
    path, target = set_up(quick, route, how)
    reports = ("--json=r.json", "--html=r.html", "--junitxml=r.xml")
    ended = quick.opspec("run", path, f"--target={target}", *route.options, "--jobs=1", *reports)
    assert "Traceback" not in ended.output
    assert_reports_agree(quick, ended.status, how)

    tonight, merged, page = (quick.path / name for name in ("r.json", "m.json", "m.html"))
    # A failed test is not for `merge` to fail on, but its page is red.
    assert invoke("merge", tonight, "--json", merged, "--html", page) == 2 * (how in NOT_JUDGED)
    assert is_page_red(page) == (how != "nothing")

    before = json.loads(tonight.read_text())
    before["runs"][0]["account"]["gaps"] = []
    for each in before["results"]:
        each.update(status="passed", found="passed")
    earlier = quick.write("before.json", json.dumps(before))
    assert bool(invoke("compare", earlier, merged)) == (how != "nothing")


@pytest.mark.parametrize(("route", "how"), rows(COMMANDS["pytest"]))
def test_pytest(quick, route, how):
    path, target = set_up(quick, route, how)
    reports = ("--opspec-json=r.json", "--opspec-html=r.html", "--junitxml=r.xml")
    ended = quick.pytest(path, f"--opspec-target={target}", "--opspec-jobs=1", *reports)
    assert_reports_agree(quick, ended.status, how)


@pytest.mark.parametrize(("route", "how"), rows(COMMANDS["bench"]))
def test_bench(quick, route, how):
    """Beside a target that works, so that something is timed."""
    path, target = set_up(quick, route, how)
    other = [] if how == "unsupported" or route.system == "iree" else ["--target=cpu"]
    ended = quick.opspec("bench", path, f"--target={target}", *other, "--seconds=0.01", "--jobs=1")
    assert ended.status == (how != "nothing") and "Traceback" not in ended.output, ended.output


@pytest.mark.parametrize(("route", "how"), rows(COMMANDS["fuzz"]))
def test_fuzz(quick, route, how):
    _, target = set_up(quick, route, how)
    few = ("--op=add,multiply", "--dtype=f32", "--graphs=3", "--fusion=auto", "--jobs=1")
    limit = "60" if how in ("nothing", *NOT_JUDGED) else "3"  # or it would reduce its findings
    ended = quick.opspec("fuzz", f"--target={target}", *few, f"--time={limit}s")
    assert ended.status == (how != "nothing") and "Traceback" not in ended.output, ended.output


@pytest.mark.parametrize(("route", "how"), rows(COMMANDS["case.run"]))
def test_case_run(quick, route, how):
    path, target = set_up(quick, route, how)
    code = f"import opspec; assert opspec.load({path!r}).cases()[0].run({target!r}); print('green')"
    assert ("green" in quick.python(code).output.splitlines()) == (how == "nothing")


@pytest.mark.slow
@needs_extra("torch")
def test_assert_matches(quick):
    """In one process, since loading PyTorch takes the time. So the kernel does not exit."""
    faults = [how for how in SABOTAGES if how not in ("exit", *NOT_JUDGED)]
    shutil.copy(Path(__file__).with_name("saboteur.py"), quick.path)
    ended = quick.python(MATCHING.format(faults=faults))
    assert ended.output.splitlines()[-1] == "green: nothing", ended.output


def test_the_table_has_every_way_in_back_end_and_command():
    modules = pkgutil.walk_packages(opspec.__path__, "opspec.")
    names = [each.name for each in modules if re.search(r"\.(plugin\.|\w*backend$)", each.name)]
    classes = {
        each
        for name in names
        for each in vars(importlib.import_module(name)).values()
        if inspect.isclass(each) and each.__module__.startswith("opspec.")
    }
    routes = ROUTES.values()
    backends = {each.__name__ for each in classes if issubclass(each, Backend)} - {"Backend"}
    assert backends == {route.backend for route in routes}
    assert set(registry._find_entry_points()) <= {route.target for route in routes}

    collected = {each.opspec_kind for each in classes if issubclass(each, pytest.File)}
    endings = (".yaml", *MLIR_SUFFIXES, ".onnx", ".py", ".pt2", ".json", ".vmfb", ".safetensors")
    named = {each.removesuffix("bc") for each in endings if is_nameable(Path(f"a{each}"))}
    assert (collected - {"spec"}) | named == {route.way_in for route in routes}

    commands = set(main.list_commands(click.Context(main))) - NOT_JUDGING
    functions = {name for name in opspec.__all__ if inspect.isfunction(getattr(opspec, name))}
    methods = {name for name, each in vars(opspec.Case).items() if inspect.isfunction(each)}
    running = {f"case.{name}" for name in methods - NOT_RUNNING if not name.startswith("_")}
    tried = {*COMMANDS, "run", "merge", "compare"} - {"pytest"}
    assert commands | running | (functions - NOT_RUNNING) == tried
