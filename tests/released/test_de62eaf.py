"""What the release de62eaf wrote, and what its manual describes, still works.

Its folder holds its manual's examples and the output of its own commands. Never edit them.
"""

import json
import platform
import re
import shutil
from importlib.metadata import version
from pathlib import Path

import pytest

from opspec_lowering.ops import OPS
from released.surface import surface

RELEASE = Path(__file__).parent / "de62eaf"
its_iree = pytest.mark.skipif(
    not version("iree-base-runtime").startswith("3.14.") or platform.machine() != "x86_64",
    reason="the modules and the listed faults are those of IREE 3.14 on x86-64",
)


def released(name):
    return json.loads((RELEASE / name).read_text(encoding="utf-8"))


@pytest.fixture
def old(quick):
    shutil.copytree(RELEASE, quick.path, dirs_exist_ok=True)
    for path in quick.path.rglob("*.*.txt"):  # so named that this project's pytest ignores them
        path.rename(path.with_suffix(""))
    return quick


def test_every_name_option_default_and_seeded_tensor_is_as_it_was():
    then, now = released("surface.json"), surface(RELEASE, OPS)
    assert now["data"] == then["data"]
    for command, options in then["commands"].items():
        assert set(options) <= set(now["commands"][command]), command
    for kind in ("python", "ops"):
        for name, parameters in then[kind].items():
            kept, added = now[kind][name][: len(parameters)], now[kind][name][len(parameters) :]
            assert kept == parameters, name
            assert all("=" in each for each in added), name


def test_every_key_of_a_spec_is_still_in_the_schema(old):
    def keys(schema):
        records = [schema, *schema["$defs"].values()]
        return {key for record in records for key in record["properties"]}

    assert keys(released("schema.json")) <= keys(json.loads(old.opspec("schema").output))


@its_iree
def test_its_specs_pass_or_fail_as_its_known_failures_say(old):
    assert old.opspec("check", "specs", "own_op").status == 0
    ended = old.opspec("run", "specs", "own_op", "-k", "not (NHWC or u32 or i8 or f8)")
    assert ended.status == 0, ended.output
    assert re.search(r"\d passed, \d deselected, 2 xfailed", ended.output)


@its_iree
def test_its_exports_run_with_their_known_failures(old):
    ended = old.opspec("run", "exports")
    assert ended.status == 0, ended.output
    assert "1 passed, 1 xfailed" in ended.output


def test_its_timings_can_be_compared_with_on_any_of_its_targets(old):
    words = ["specs/subgraphs.yaml", "--target", "cpu,cpu-o3", "--compare", "timings.json"]
    ended = old.opspec("bench", *words)
    assert ended.status == 0, ended.output
    assert re.search(r"^subgraphs\[cpu\].*x (faster|slower)", ended.output, re.M)
    assert "subgraphs[cpu-o3]" in ended.output
