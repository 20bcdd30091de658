"""What the release 6745ed7 wrote still opens whole.

Its folder holds the output of its own commands. Never edit them.
"""

import json
import shutil
from pathlib import Path

import pytest

from opspec.result.format import read_results
from released.test_de62eaf import its_iree

RELEASE = Path(__file__).parent / "6745ed7"


@pytest.fixture
def old(quick):
    shutil.copytree(RELEASE, quick.path, dirs_exist_ok=True)
    return quick


def test_every_key_of_its_results_keeps_its_value():
    def holds(now, then):
        if isinstance(then, dict):
            return all(holds(now[key], value) for key, value in then.items())
        if isinstance(then, list):
            return len(now) == len(then) and all(map(holds, now, then))
        return now == then

    path = RELEASE / "merged.json"
    assert holds(json.loads(read_results(path).text()), json.loads(path.read_text()))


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
