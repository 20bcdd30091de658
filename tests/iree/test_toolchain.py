import subprocess
from pathlib import Path

import pytest

from faulty import SWAPS_MAXIMUM, toolchain
from opspec.errors import OpspecError
from opspec.iree.toolchain import find_toolchain


@pytest.fixture
def pip(monkeypatch, tmp_path):
    """Stands in for pip, which knows only 3.9.0. Gives the commands that it was called with."""
    calls = []

    def run(command, **_):
        calls.append(command)
        folder = Path(next(w for w in command if w.startswith("--target=")).partition("=")[2])
        toolchain(folder / "bin")
        missing = "iree-base-compiler==3.9.0" not in command
        return subprocess.CompletedProcess(command, missing, "", "ERROR: No matching distribution")

    monkeypatch.setenv("OPSPEC_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(subprocess, "run", run)
    return calls


def test_a_release_is_installed_once(pip, tmp_path):
    assert find_toolchain("3.9") == find_toolchain("3.9.0")
    assert find_toolchain("3.9").compiler.is_relative_to(tmp_path / "iree" / "3.9.0")
    assert len(pip) == 1


def test_a_failed_install_leaves_nothing(pip, tmp_path):
    with pytest.raises(OpspecError, match=r"cannot install IREE 3\.99\.0:\nERROR: No matching"):
        find_toolchain("3.99")
    assert not [path for path in (tmp_path / "iree").iterdir() if path.is_dir()]


@pytest.mark.parametrize(
    ("choice", "message"), [("2.9", "from 3.0 on"), ("latest", "there is no iree-compile in")]
)
def test_what_is_no_toolchain(pip, choice, message):
    with pytest.raises(OpspecError, match=message):
        find_toolchain(choice)
    assert not pip


def test_a_build_folder_is_known_by_its_compiler(tmp_path):
    toolchain(tmp_path / "one" / "tools")
    toolchain(tmp_path / "two", SWAPS_MAXIMUM)
    one, two = (find_toolchain(str(tmp_path / name)) for name in ("one", "two"))
    assert one.identity != two.identity
    assert one.version == find_toolchain().version
    assert one.has_flag("--iree-hal-target-device")
    assert not one.has_flag("--iree-hal-target")
