"""Imports that are killed, meet a full disk, or run at the same time."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from click.testing import CliRunner

from disasters import Disasters, contents
from onnx_models import model_of, run_import, save
from opspec.cli import main
from opspec.frontends.onnx.spec import OnnxOptions
from opspec.tools.importers.onnx.importing import import_models

PRELOAD = ["opspec.tools.importers.miopen", "opspec.tools.importers.onnx.importing"]
PRELOAD += ["filelock"]


def model_with(op, first):
    graph = f"(float[99] x) => (float[99] y) {{ y = {op}(x, w) }}"
    return model_of(graph, w=first + np.arange(99, dtype=np.float32))


def miopen(folder):
    # A spec quotes its line, so these make specs too long for any full disk.
    lines = (f"conv -n {n} -H 4 -W 4 -F 1" + " -t 1" * 200 for n in (1, 2))
    (folder / "log").write_text("\n".join(lines))
    return ["miopen", "log"], ["conv_f32_n1_c3_4x4_k32_3x3_fwd.yaml"]


def onnx(folder):
    save(folder / "m.onnx", model_with("Add", 0))
    return ["onnx", "m.onnx"], ["m.yaml", "m.npz"]


@pytest.mark.parametrize("force", [False, True], ids=["new", "forced"])
@pytest.mark.parametrize("importer", [miopen, onnx])
@pytest.mark.slow
def test_each_file_is_old_or_new_and_the_retry_works(tmp_path, importer, force):
    arguments, replaced = importer(tmp_path)
    (tmp_path / "out").mkdir()
    for name in ["mine.yaml", ".opspec-notes"]:
        (tmp_path / "out" / name).write_text("mine")
    arguments += ["-o", "out"]
    if force:
        with contextlib.chdir(tmp_path):
            assert CliRunner().invoke(main, ["import", *arguments]).exit_code == 0
        for path in (tmp_path / "out" / name for name in replaced):
            path.write_bytes(path.read_bytes() + b"\n")
        arguments.append("--force")
    old, kinds = contents(tmp_path), set()
    with Disasters(tmp_path, "import", *arguments, preload=PRELOAD) as disasters:
        assert disasters.run().status == 0
        new = contents(tmp_path)
        assert new["out/mine.yaml"] == new["out/.opspec-notes"] == b"mine"
        for struck in disasters.each(count=6):
            found = contents(tmp_path)
            assert all(found.get(name) in (old.get(name), new[name]) for name in new)
            if struck.status == 1:
                assert struck.blames_the_disk and "cannot write out" in struck.output
                assert found.keys() <= new.keys()
                assert found == old or importer is miopen  # a model's files come together
            if struck.status:
                kinds.add(struck.disaster.kind)
            assert disasters.run().status == 0
            assert contents(tmp_path) == new
    assert kinds == {"kill", "full"}


def test_force_spares_arrays_that_no_import_wrote(tmp_path):
    file = save(tmp_path / "m.onnx", model_with("Add", 0))
    np.savez(tmp_path / "m.npz", weights=[1, 2])
    before = contents(tmp_path)
    result = run_import(file, "-o", tmp_path, "--force")
    assert (result.exit_code, contents(tmp_path)) == (1, before)
    assert "m.npz is not a spec's data, so it is left alone" in result.stderr


def test_every_file_that_force_would_overwrite_is_named(tmp_path):
    run_import(save(tmp_path / "m.onnx", model_with("Add", 0)), "-o", tmp_path)
    result = run_import(save(tmp_path / "m.onnx", model_with("Sub", 1)), "-o", tmp_path)
    assert all(f"m.{ending} exists and differs" in result.stderr for ending in ("yaml", "npz"))


def test_of_imports_at_once_under_one_name_one_wins_whole(tmp_path):
    models = [save(tmp_path / f"{n}/m.onnx", model_with("Add", n)) for n in range(6)]

    def written(file):
        (imported,) = import_models([file], tmp_path / "out", OnnxOptions())
        return bool(imported.specs)

    with ThreadPoolExecutor(6) as pool:
        winners = [n for n, won in enumerate(pool.map(written, models)) if won]
    with np.load(tmp_path / "out/m.npz") as arrays:
        assert winners == [arrays["data.w"][0]]
    assert set(contents(tmp_path / "out")) == {"m.yaml", "m.npz"}
