import dataclasses
import importlib.util
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner
from packaging.requirements import Requirement

from faulty import toolchain
from opspec.backends import releases
from opspec.backends.iree import toolchain as toolchains
from opspec.backends.iree.backend import Iree
from opspec.backends.iree.toolchain import find_toolchain
from opspec.backends.protocol import TargetRequest
from opspec.cli import main
from opspec.errors import OpspecError
from opspec.tools import bisect
from support import ROOT


@pytest.fixture
def pip(monkeypatch, tmp_path):
    """Stands in for pip, which knows only 3.9.0. Gives the commands that it was called with."""
    calls = []

    def run(command, *_):
        calls.append(command)
        folder = Path(next(w for w in command if w.startswith("--target=")).partition("=")[2])
        toolchain(folder / "bin")
        missing = "iree-base-compiler==3.9.0" not in command
        return subprocess.CompletedProcess(
            command, missing, b"", b"ERROR: No matching distribution"
        )

    monkeypatch.setenv("OPSPEC_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(releases, "run_tool", run)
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


@pytest.mark.parametrize(
    ("choice", "release"),
    [
        ("3.15rc20261201", "3.15.0rc20261201"),
        ("3.15.0.dev0", "3.15.0.dev0"),
        ("4.0.0a1", "4.0.0a1"),
    ],
)
def test_a_nightly_is_asked_of_pip_which_may_need_to_be_told_where(pip, choice, release):
    with pytest.raises(OpspecError, match="PIP_FIND_LINKS="):
        find_toolchain(choice)
    assert f"iree-base-runtime=={release}" in pip[0]


def packaged(folder, release):
    """The installed programs, laid out as a package of that version."""
    real = find_toolchain()
    for program in (real.compiler, real.runner):
        link = folder / program.relative_to(real.runner.parents[2])
        link.parent.mkdir(parents=True)
        link.symlink_to(program)
    for part in ("compiler", "runtime"):
        (info := folder / f"iree_base_{part}-{release}.dist-info").mkdir()
        fields = f"Metadata-Version: 2.1\nName: iree-base-{part}\nVersion: {release}\n"
        (info / "METADATA").write_text(fields)
    return str(folder)


def iree_requirements():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    return [line for line in declared if line.startswith("iree")]


@pytest.mark.skipif(not importlib.util.find_spec("pip"), reason="no pip")
def test_pip_leaves_a_newer_iree_in_place(tmp_path):
    environment = os.environ | {"PYTHONPATH": packaged(tmp_path, "3.15.0rc20261201")}
    command = [sys.executable, "-m", "pip", "--isolated", "install", "--dry-run", "--no-index"]
    said = subprocess.check_output([*command, *iree_requirements()], env=environment, text=True)
    assert said.count(f" in {tmp_path} (3.15.0rc20261201)") == 2 and "Would install" not in said


def test_a_newer_iree_that_lacks_a_flag_of_ours(tmp_path):
    real, newer = find_toolchain().compiler, find_toolchain(packaged(tmp_path, "3.99.0"))
    newer.compiler.unlink()
    newer.compiler.write_text(
        f'#!/bin/sh\n{real} $(echo "$@" | sed s/const-eval/const-gone/) | grep -av small-float\n'
    )
    newer.compiler.chmod(0o755)
    installed = dataclasses.replace(newer, choice=None)
    assert installed.has_flag("--iree-rocm-target")
    assert not installed.has_flag("--iree-llvmgpu-enable-small-float-emulation")
    with pytest.raises(OpspecError, match="refuses the flags of cpu: Unknown command line"):
        Iree(installed).target(TargetRequest("cpu", "cpu"))


def test_a_runs_summary_says_that_its_iree_is_untested(project):
    project.write("s.yaml", "{inputs: {x: 'i32[2]'}, graph: {y: x + x}}")
    nightly = packaged(project.path / "site", "3.15.0rc20261201")
    result = project.opspec("run", "s.yaml", "--iree", nightly)
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*- opspec, IREE *", "IREE 3.15.0rc20261201 is untested: *"])


@pytest.mark.parametrize(
    "release", ["3.14.0rc20261001", "3.15.0rc20261201", "3.99.0", "4.0.dev0+a1"]
)
def test_nightlies_and_newer_releases_are_accepted_and_said_to_be_untested(tmp_path, release):
    ranges = [Requirement(line).specifier for line in iree_requirements()]
    assert [each.contains(release, prereleases=True) for each in ranges] == [True, True]
    listed = CliRunner().invoke(main, ["targets", "cpu", "--iree", packaged(tmp_path, release)])
    assert listed.stdout.startswith(f"IREE {toolchains.parse_version(release)} is untested")


def test_a_tested_release_has_no_warning_and_a_build_has(tmp_path):
    assert not find_toolchain(packaged(tmp_path / "old", "3.10.0")).untested
    build = find_toolchain(str(toolchain(tmp_path / "build")))
    assert build.untested.startswith("this build of IREE is untested")


@pytest.mark.parametrize(
    ("release", "last"),
    [
        ("3.14.0", ["3.13", "3.14"]),
        ("3.16.0rc20270101", ["3.15", "3.16.0rc20270101"]),
        ("3.15.0.dev0+a1b", ["3.14", "3.15.0.dev0+a1b"]),
        ("4.1.0", ["3.14", "4.1.0"]),
        ("local", ["3.14", "installed"]),
    ],
)
def test_bisect_ends_at_the_installed_iree_and_does_not_fetch_it(
    pip, monkeypatch, tmp_path, release, last
):
    installed = find_toolchain(packaged(tmp_path / "site", release))
    monkeypatch.setattr(toolchains, "_find_installed", lambda: installed)
    releases = bisect.list_default_releases()
    assert (releases[0], releases[-2:]) == ("3.0", last)
    assert bisect._choose_iree(releases[-1]) is None and not pip


def test_a_build_folder_is_asked_for_its_version_and_flags(tmp_path):
    toolchain(tmp_path / "one" / "tools")
    one = find_toolchain(str(tmp_path / "one"))
    assert one.version == find_toolchain().version
    assert one.has_flag("--iree-hal-target-device")
    assert not one.has_flag("--iree-hal-target")
