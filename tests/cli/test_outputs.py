"""No output option costs an input, a spec or a stranger's file, with or without --force."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
import onnx
import pytest

from disasters import Disasters, contents
from onnx_models import model_of, save
from opspec.cli import main
from opspec.run.flags import FLAGS
from support import REJECTED, RIGHT, RUN_MODULES, WRONG, QuickProject

EXP = """
func.func @f(%x: tensor<7xf32>) -> tensor<7xf32> {
  %y = math.exp %x : tensor<7xf32>
  return %y : tensor<7xf32>
}
"""
# It fails, and reads every kind of file that a reduction writes.
OF_MLIR = "mlir: f.mlir\ninputs:\n  x: load('x.npz', 'x')\ntolerance:\n  f32: {scale: 0}\n"
HASTE = "--time=0.01s --jobs=1"
IR = ("model.mlir", "before.mlir", "after.mlir", "dispatch.mlir")


@dataclass(frozen=True)
class Row:
    command: str
    option: str
    arguments: str  # the first is an input
    value: str = "out"
    writes: tuple[str, ...] = ("out",)  # all that it may write, when the option has that value

    def __str__(self):
        return f"{self.command} {self.option}"

    @property
    def input(self):
        return self.arguments.split()[0].rpartition("=")[2]


def report_row(command, option, arguments, name):
    return Row(command, option, arguments, name, (name,))


TABLE = [
    report_row("run", "--json", "rejected.yaml", "out.json"),
    report_row("run", "--html", "rejected.yaml", "out.html"),
    report_row("run", "--junitxml", "rejected.yaml", "out.xml"),
    report_row("pytest", "--opspec-json", "specs/rejected.yaml", "out.json"),
    report_row("pytest", "--opspec-html", "specs/rejected.yaml", "out.html"),
    report_row("pytest", "--junitxml", "specs/rejected.yaml", "out.xml"),
    report_row("merge", "--json", "run.json", "out.json"),
    report_row("merge", "--html", "run.json", "out.html"),
    report_row("compare", "--markdown", "run.json run.json", "out.md"),
    report_row("compare", "--html", "run.json run.json", "out.html"),
    report_row("bench", "--json", "right.yaml --target=vmvx --seconds=0.01", "out.json"),
    Row(
        "reduce",
        "--output",
        f"of_mlir.yaml {HASTE}",
        "out.yaml",
        ("out.yaml", "out.md", "out.npz", "out.mlir"),
    ),
    Row(
        "explain",
        "--output",
        f"wrong.yaml {HASTE}",
        writes=tuple(f"out/{name}" for name in ("explanation.md", *IR)),
    ),
    Row("export", "--output", "right.yaml --target=vmvx", writes=("out/right/spec.yaml",)),
    Row("import miopen", "--output", "log", writes=("out/conv_f32_n1_c3_4x4_k32_3x3_fwd.yaml",)),
    Row("import onnx", "--output", "m.onnx", writes=("out/m.yaml", "out/m.npz")),
    # A finding gets a name that is free.
    Row("fuzz", "--output", "--graphs=1 --op=add --target=vmvx --jobs=1", writes=()),
]
ROWS = {str(row): row for row in TABLE}
# The other options that take a path.
ONLY_READ = (
    "--iree",
    "--opspec-iree",
    "--compare",
    "--cache-dir",
    "--parameters",
    "--opspec-parameters",
)
each_row = pytest.mark.parametrize("row", TABLE, ids=str)


def find_commands(group=main, prefix=""):
    for name in group.list_commands(click.Context(group)):
        command = group.get_command(click.Context(group), name)
        if isinstance(command, click.Group):
            yield from find_commands(command, f"{prefix}{name} ")
        else:
            yield prefix + name, command


def find_path_options():
    def names_a_path(*words):
        return re.search(r"(?i)\b(file|dir|folder|path|output)$", " ".join(filter(None, words)))

    for name, command in find_commands():
        for option in (p for p in command.params if isinstance(p, click.Option) and not p.is_flag):
            long = max(option.opts, key=len)
            has_type = isinstance(option.type, click.Path | click.File)
            if has_type or names_a_path(long) or names_a_path(option.metavar):
                yield name, long
    for name, flag in FLAGS.items():
        if flag.get("type") is Path or names_a_path(name) or names_a_path(flag.get("metavar")):
            yield from [("run", f"--{name}"), ("pytest", f"--opspec-{name}")]
    yield from [("run", "--junitxml"), ("pytest", "--junitxml")]


def takes_force(row):
    command = dict(find_commands()).get(row.command)
    return bool(command) and any("--force" in each.opts for each in command.params)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Its folder has the inputs of every row."""
    names = ("bench", "compare", "explain", "fuzz", "merge")
    modules = [*RUN_MODULES, *(f"opspec.cli.commands.{name}" for name in names)]
    modules += ["opspec.tools.importers.onnx.importing", "opspec.frontends.mlir.programs"]
    with Disasters(folder := tmp_path_factory.mktemp("inputs"), preload=modules) as started:
        project = QuickProject(started, folder)
        texts = {"right.yaml": RIGHT, "wrong.yaml": WRONG, "of_mlir.yaml": OF_MLIR, "f.mlir": EXP}
        texts |= dict.fromkeys(("rejected.yaml", "specs/rejected.yaml"), REJECTED)
        for name, text in (texts | {"log": "conv -n 1 -H 4 -W 4 -F 1\n"}).items():
            project.write(name, text)
        np.savez(folder / "x.npz", x=np.linspace(0.1, 0.9, 7, dtype=np.float32))
        graph = "(float[99] x) => (float[99] y) { y = Add(x, w) }"
        save(folder / "m.onnx", model_of(graph, w=np.arange(99, dtype=np.float32)))
        assert project.opspec("run", "rejected.yaml", "--json=run.json").status == 0
        yield started


@pytest.fixture
def project(server, tmp_path):
    shutil.copytree(server.folder, tmp_path, dirs_exist_ok=True)
    return QuickProject(server, tmp_path)


def users_files(project):
    found = contents(project.path).items()
    return {name: held for name, held in found if held is not None and "_cache" not in name}


def run_row(project, row, *more, value=None):
    words = [*row.arguments.split(), f"{row.option}={value or row.value}", *more]
    if row.command == "pytest":
        return project.pytest(*words)
    return project.opspec(*row.command.split(), *words)


def assert_refused(project, run, name, why="left alone"):
    before = users_files(project)
    ended = run()
    assert users_files(project) == before, ended.output
    assert ended.status and "Traceback" not in ended.output, ended.output
    assert name in ended.output and why in ended.output, ended.output


def test_the_table_has_every_option_that_names_an_output():
    found = {f"{name} {option}" for name, option in find_path_options() if option not in ONLY_READ}
    assert found == ROWS.keys()


@each_row
@pytest.mark.parametrize("victim", ["input", "spec", "stranger"])
def test_no_option_changes_an_input_a_spec_or_a_strangers_file(project, row, victim):
    project.write("mine.yaml", f"description: Reduced from a customer's model.\n{RIGHT}")
    project.write("mine.txt", "<title>Notes</title>\nmine\n")
    its_input = row.input if row.writes else "right.yaml"
    name = {"input": its_input, "spec": "mine.yaml", "stranger": "mine.txt"}[victim]
    for more in [[], ["--force"]] if takes_force(row) else [[]]:
        assert_refused(
            project, lambda more=more: run_row(project, row, *more, value=name), name, ""
        )
        # The same file, where the command would write one.
        for place in (project.path / each for each in row.writes):
            place.parent.mkdir(parents=True, exist_ok=True)
            (os.symlink if victim == "input" else shutil.copy)(project.path / name, place)
            shown = place.parent.name if row.command == "export" else place.name
            assert_refused(project, lambda more=more: run_row(project, row, *more), shown)
            place.unlink()


@pytest.mark.parametrize("row", [row for row in TABLE if row.writes], ids=str)
def test_each_option_writes_where_the_table_says_and_replaces_its_own(project, row):
    before = users_files(project)
    for more in ([], ["--force"] if takes_force(row) else []):
        ended = run_row(project, row, *more)
        assert ended.status == 0, ended.output
    after = users_files(project)
    made = after.keys() - before.keys()
    assert before.items() <= after.items() and row.writes[0] in made
    assert row.command == "export" or made <= set(row.writes)


# An input of the output's own kind: only its being an input protects it.
@pytest.mark.parametrize(
    ("first", "then", "name"),
    [
        ("merge --json", "merge out.json run.json --json=./out.json", "out.json"),
        ("bench --json", "bench right.yaml --compare=out.json --json=out.json", "out.json"),
        ("reduce --output", "reduce out.yaml -o out.yaml --force", "out.npz"),
        ("reduce --output", "reduce out.mlir -o out.yaml --force", "out.mlir"),
        ("reduce --output", "reduce loads.yaml -o out.yaml --force", "out.npz"),
        ("explain --output", "explain out/model.mlir -o out --force", "model.mlir"),
        ("export --output", "export again/right.yaml -o out --force", "reads model.mlir"),
        ("import miopen --output", "import miopen {0} -o out --force --max-macs=999", "conv_f32"),
    ],
)
def test_what_a_command_wrote_is_kept_when_it_is_the_input(project, first, then, name):
    row = ROWS[first]
    assert run_row(project, row).status == 0
    project.write("loads.yaml", WRONG.replace("f32[7]", "load('out.npz', 'data.x')"))
    project.write("again/right.yaml", "mlir: ../out/right/model.mlir\n")
    words = then.format(*row.writes).split()
    assert_refused(project, lambda: project.opspec(*words), name)


def test_a_models_external_data_is_kept_even_if_an_import_wrote_it(project):
    assert project.opspec("import", "onnx", "m.onnx", "-o", ".").status == 0
    model = onnx.load(project.path / "m.onnx")
    (weights,) = model.graph.initializer
    onnx.external_data_helper.set_external_data(weights, "m.npz", 0, len(weights.raw_data))
    weights.ClearField("raw_data")
    (project.path / "m.onnx").write_bytes(model.SerializeToString())
    words = ["import", "onnx", "m.onnx", "-o", ".", "--force"]
    assert_refused(project, lambda: project.opspec(*words), "m.npz", "one of the command's inputs")


def test_a_failures_folder_is_kept_when_its_spec_is_run(project):
    spec = ".pytest_cache/d/opspec-failures/spec-cpu/spec.yaml"
    project.write("spec.yaml", WRONG)
    project.write("pytest.ini", "")
    assert project.opspec("run", "spec.yaml").status == 1
    before = contents((project.path / spec).parent)
    assert "opspec-failures/spec-cpu.2" in project.opspec("run", spec, "--seed=1").output
    assert contents((project.path / spec).parent) == before


@pytest.mark.parametrize(
    ("name", "mlir", "companion"),
    [
        ("reduce --output", "out.mlir", "out.yaml"),
        ("explain --output", "out/model.mlir", "out/explanation.md"),
    ],
)
@pytest.mark.slow
def test_mlir_with_no_header_is_ours_only_if_it_was_written_with_the_rest(
    project, name, mlir, companion
):
    """Release 0.1 wrote it so."""
    row, path = ROWS[name], project.path / mlir
    assert run_row(project, row).status == 0
    path.write_text(EXP)
    written = (project.path / companion).stat().st_mtime
    for seconds in (1, -3600):
        os.utime(path, (written + seconds,) * 2)
        assert_refused(project, lambda: run_row(project, row, "--force"), mlir)
    os.utime(path, (written - 0.01,) * 2)
    assert run_row(project, row, "--force").status == 0
    assert path.read_text().startswith("// Written by opspec")


def test_an_explanation_leaves_none_of_an_earlier_ones_ir(project):
    row = ROWS["explain --output"]
    for name in IR:
        project.write(f"out/{name}", "// Written by opspec explain.\nearlier")
    assert run_row(project, row, "--force").status == 0
    assert all(b"earlier" not in held for held in contents(project.path / "out").values())
