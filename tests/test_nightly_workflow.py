"""The manual's workflow, night after night. Only `opspec run` is replaced, by prepared results."""

import itertools

import pytest

from github_actions import Repository
from runs import result, run_of
from support import ROOT, code_blocks

pytestmark = pytest.mark.slow

PRELUDE = """
opspec() { if [ "$1" = run ]; then cp "$PREPARED/${@: -1}" .; else command opspec "$@"; fi; }
"""


@pytest.fixture
def repository(tmp_path):
    workflow = code_blocks((ROOT / "docs/nightly.md").read_text(encoding="utf-8"), "yaml")[0]
    return Repository(workflow, tmp_path, prelude=PRELUDE)


@pytest.fixture
def check(repository, tmp_path):
    days = itertools.count(1)

    def check_attempt(run, statuses, status, text, shards=(1, 2), spec="a.yaml"):
        """`statuses` are those of tonight's tests."""
        (prepared := tmp_path / f"day-{(day := next(days))}").mkdir()
        results = [result(each, spec, n=n) for n, each in enumerate(statuses)]
        for n in shards:
            part = run_of(*results[n - 1 :: 2], shard=(n, 2), started=f"2026-01-{day:02}T03:00:00Z")
            (prepared / f"shard-{n}.json").write_text(part.text())
        ended = repository.attempt(run, PREPARED=str(prepared))["compare"]
        assert ended.returncode == status and text in ended.stdout, ended.stdout

    return check_attempt


RIGHT, BROKEN = ["passed"] * 3, ["passed", "passed", "wrong_result"]


def test_a_rerun_compares_with_the_night_that_its_first_attempt_did(repository, check):
    check(first := repository.start(first_night=True), RIGHT, 0, "nothing was compared")
    check(second := repository.start(), BROKEN, 1, "## 1 broke")
    assert second.artifacts["reports"].keys() == {"report.html", "changes.html"}
    check(second, BROKEN, 1, "## 1 broke")
    check(repository.start(), BROKEN, 0, "## Nothing broke")
    check(second, BROKEN, 1, "## 1 broke")
    del repository.cache[f"run-{second.id}-baseline", "last.json"]
    check(second, BROKEN, 2, "No baseline")
    del repository.cache[f"results-{first.id}", "last.json"]
    check(first, RIGHT, 0, "nothing was compared")
    check(repository.start(), BROKEN, 0, "## Nothing broke")


def test_with_no_baseline_it_is_red_until_someone_says_so(repository, check):
    check(run := repository.start(), RIGHT, 2, "No baseline")
    check(run, RIGHT, 2, "No baseline")
    check(repository.start(allow_vanished=True), RIGHT, 2, "No baseline")


def test_a_night_that_was_not_compared_is_no_baseline(repository, check):
    check(repository.start(first_night=True), RIGHT, 0, "nothing was compared")
    check(repository.start(), BROKEN, 2, "shard 2/2 is missing", shards=[1])
    check(repository.start(allow_vanished=False), RIGHT, 2, "no case in common", spec="b.yaml")
    check(repository.start(), BROKEN, 1, "## 1 broke")


def test_a_vanished_test_is_red_unless_someone_allows_it(repository, check):
    check(repository.start(first_night=True), ["passed"] * 4, 0, "nothing was compared")
    check(repository.start(allow_vanished=True), RIGHT, 0, "1 vanished")
    check(repository.start(), RIGHT[:2], 1, "vanished")
