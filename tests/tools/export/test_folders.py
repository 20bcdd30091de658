"""An export replaces only what an export wrote, and passes only as it was written."""

import json
import shutil

import pytest

from disasters import contents
from support import RIGHT

EXPORT = ("export", "a.yaml", "-o", "out")


@pytest.fixture(scope="module")
def original(forks, tmp_path_factory):
    root = tmp_path_factory.mktemp("original")
    (root / "a.yaml").write_text(RIGHT)
    assert forks.other(root, *EXPORT).status == 0
    return root


@pytest.fixture
def folder(original, quick):
    shutil.copytree(original, quick.path, dirs_exist_ok=True)
    return quick.path / "out/a"


def own_files(folder):
    shutil.rmtree(folder)
    folder.mkdir()
    (folder / "manifest.json").write_text('{"sha256": {}}')
    (folder / "weights.bin").write_text("mine")


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (own_files, "it is not an export"),
        (lambda folder: (folder / "notes.txt").write_text("mine"), "did not write notes.txt"),
        (lambda folder: (folder / "dumps").mkdir(), "did not write dumps"),
        (lambda folder: (folder / "model.mlir").write_text("mine"), "model.mlir changed"),
    ],
)
def test_force_spares_a_users_files(quick, folder, change, why):
    change(folder)
    before = contents(quick.path)
    ended = quick.opspec(*EXPORT, "--force")
    assert ended.status == 1 and why in ended.output
    assert contents(quick.path) == before


@pytest.mark.parametrize("name", ["model.mlir", "run.sh", "run_module_io_flags.txt"])
def test_a_changed_or_missing_file_fails_though_the_run_would_not_read_it(quick, folder, name):
    (folder / name).write_text("garbage")
    ended = quick.opspec("run", "out")
    assert ended.status == 1 and f"{name} has changed" in ended.output
    (folder / name).unlink()
    ended = quick.opspec("run", "out")
    assert ended.status == 1 and f"{name} is missing" in ended.output


def test_damaged_manifests_stop_no_other_export_and_line_ends_are_no_damage(quick, folder):
    for name in ("b", "c", "d"):
        shutil.copytree(folder, folder.with_name(name))
    (folder / "manifest.json").write_text("{")
    (folder.with_name("b") / "manifest.json").unlink()
    (folder.with_name("c") / "manifest.json").write_text(json.dumps([]))
    model = folder.with_name("d") / "model.mlir"
    model.write_bytes(model.read_bytes().replace(b"\n", b"\r\n"))
    assert " 3 failed, 1 passed in " in quick.opspec("run", "out").output


@pytest.mark.parametrize(
    "option", ["--flag=--iree-opt-level=O3", "--seed=1", "--level=smok", "--allow=tf32"]
)
def test_an_option_that_cannot_change_an_export_is_refused(quick, folder, option):
    ended = quick.opspec("run", "out", option)
    assert ended.status == 4
    assert f"{option.partition('=')[0]} has no effect on an export" in ended.output


def test_a_manifest_with_only_the_first_releases_keys_runs_and_is_replaced(quick, folder):
    written = json.loads((folder / "manifest.json").read_text())
    later = {"data_set", "allow", "further", "longest_loop", "infinities", "typical_share"}
    for each in (written, *written["checks"], *written["targets"]):
        for key in later | {"data_size"}:
            each.pop(key, None)
    (folder / "manifest.json").write_text(json.dumps(written))
    assert " 1 passed in " in quick.opspec("run", "out").output
    assert quick.opspec(*EXPORT, "--force").status == 0
