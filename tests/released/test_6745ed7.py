"""What the release 6745ed7 wrote still opens whole.

Its folder holds the output of its own commands. Never edit them.
"""

import json
import shutil
from pathlib import Path

import pytest

from opspec.result.format import read_results
from opspec.tools.bench import read_timings
from opspec.tools.export.manifest import read_manifest
from released.test_de62eaf import its_iree

RELEASE = Path(__file__).parent / "6745ed7"


@pytest.fixture
def old(quick):
    shutil.copytree(RELEASE, quick.path, dirs_exist_ok=True)
    return quick


def holds(now, then):
    if isinstance(then, dict):
        return all(holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("merged.json", lambda path: read_results(path).text()),
        ("written.json", lambda path: read_results(path).text()),
        ("timings.json", lambda path: read_timings(path).model_dump_json()),
        ("exports/tied/manifest.json", lambda path: read_manifest(path).model_dump_json()),
    ],
)
def test_every_key_of_its_json_keeps_its_value(name, read):
    assert holds(json.loads(read(RELEASE / name)), json.loads((RELEASE / name).read_text()))


def test_its_shards_merge_into_its_merged_file(old):
    ended = old.opspec("merge", "shard-1.json", "shard-2.json", "--json=merged.json")
    assert ended.status == 0 and "judged 5 of 5 tests" in ended.output
    assert old.opspec("merge", "shard-1.json", "--json=merged.json").status == 2


@its_iree
def test_its_failures_are_known_again_in_a_new_run(old):
    assert old.opspec("run", "specs", "--json=new.json").status == 1
    ended = old.opspec("compare", "merged.json", "new.json")
    assert ended.status == 0 and "5 as before, of which 3 still fail" in ended.output


@its_iree
def test_its_export_may_write_to_the_input_that_its_spec_ties(old):
    ended = old.opspec("run", "exports")
    assert ended.status == 0 and "1 passed" in ended.output


@its_iree
def test_the_known_failures_that_it_wrote_hold_and_need_no_update(old):
    ended = old.opspec("run", "listed")
    assert ended.status == 0 and "1 passed, 2 xfailed" in ended.output
    assert "nothing to change" in old.opspec("known-failures", "update").output


@its_iree
def test_the_specs_that_it_imported_pass_and_those_that_it_reduced_fail(old):
    ended = old.opspec("run", "imported", "reduced", "--json=new.json")
    assert ended.status == 1 and "2 failed, 2 passed" in ended.output
    ended = old.opspec("compare", "written.json", "new.json")
    assert ended.status == 0 and "4 as before, of which 2 still fail" in ended.output


def test_its_times_are_a_baseline(old):
    ended = old.opspec("bench", "specs/tied.yaml", "--seconds=0.01", "--compare=timings.json")
    assert ended.status == 0 and ("x faster" in ended.output or "x slower" in ended.output)
