import pytest
from click.testing import CliRunner

from faulty import SWAPS_MAXIMUM, toolchain
from opspec.cli import main
from opspec.errors import OpspecError
from opspec.result.symptom import Symptom
from opspec.tools.bisect import ReleaseResult, describe_changes, group_releases, parse_releases

STATES = {
    "p": ("passed", "", None),
    "c": ("compiled", "", None),
    "?": ("untested", "", None),
    "W": ("failed", "", Symptom("wrong_result", "compare")),
    "E": ("failed", "", Symptom("compile_error", "compile")),
}


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ("pWWpW", "broke in 3.1, mended in 3.3, broke in 3.4"),
        ("EWp", "failed differently in 3.1, mended in 3.2"),
        ("p?W", "broke between 3.0 and 3.2"),
        ("WcW", "fails on every release tested"),
        ("Wcp", "mended between 3.0 and 3.2"),
        ("cEc", "broke in 3.1, compiles again in 3.2"),
        ("cc", "compiles on every release"),
        ("pp", "passes on every release"),
        ("??", "no release could be tested"),
    ],
)
def test_every_change_is_named(row, said):
    results = [ReleaseResult(f"3.{minor}", *STATES[letter]) for minor, letter in enumerate(row)]
    assert ", ".join(describe_changes(results)) == said


@pytest.mark.parametrize(
    ("releases", "row", "said", "named"),
    [
        ("3.0,3.10,3.14", "ppW", "broke between 3.10 and 3.14", ["3.0, 3.10", "3.14"]),
        ("3.0,3.10,3.14", "ppp", "passes on every release tested", ["3.0, 3.10, 3.14"]),
        ("3.1..3.3,3.7,3.7.1,3.8", "pppppW", "broke in 3.8", ["3.1 to 3.3, 3.7 to 3.7.1", "3.8"]),
        ("3.6,3.7.1", "pW", "broke between 3.6 and 3.7.1", ["3.6", "3.7.1"]),
        ("3.14,3.15rc9", "pW", "broke between 3.14 and 3.15rc9", ["3.14", "3.15rc9"]),
        ("3.0,old,new", "WWp", "mended in new", ["3.0, old", "new"]),
    ],
)
def test_nothing_is_said_of_releases_that_did_not_run(releases, row, said, named):
    pairs = zip(parse_releases(releases), row, strict=True)
    results = [ReleaseResult(release, *STATES[letter]) for release, letter in pairs]
    assert describe_changes(results) == [said]
    assert [span for span, _ in group_releases(results)] == named


def test_ranges_count_in_minor_versions():
    assert parse_releases("3.8..3.11, ../build") == ["3.8", "3.9", "3.10", "3.11", "../build"]
    assert parse_releases("3.7.1 .. 3.9.0,3.8") == ["3.7.1", "3.8", "3.9.0"]
    assert parse_releases("3.13..3.15.0rc20261201") == ["3.13", "3.14", "3.15.0rc20261201"]


@pytest.mark.parametrize("text", ["3.10..3.9", "3.0..4.1", "3.0..", "..3.4", " , "])
def test_bad_ranges(text):
    with pytest.raises(OpspecError, match=r"3\.0\.\.3\.14"):
        parse_releases(text)


def test_builds_are_run_in_order_whatever_is_listed_as_known(project):
    toolchain(project.path / "good")
    toolchain(project.path / "bad", SWAPS_MAXIMUM)
    toolchain(project.path / "mended")
    project.write("s.yaml", "{inputs: {x: 'f32[2]'}, graph: {y: relu(x)}}")
    project.write("known-failures.yaml", "failures: [{spec: s, reason: listed}]")
    arguments = ["bisect", "s.yaml", "--releases", "good,bad,missing,mended", "--jobs", "1"]
    result = CliRunner().invoke(main, arguments)
    head, *rows = result.stdout.splitlines()
    assert head == "s[cpu]: broke in bad, mended between bad and mended"
    assert [row.split()[1] for row in rows] == ["passed", "wrong", "not", "passed"]
    assert result.exit_code == 0


def test_each_release_judges_a_flag_for_itself(project):
    toolchain(project.path / "new")
    old = toolchain(project.path / "old") / "iree-compile"
    drops_it = 'for w; do shift; [ "$w" = --retired ] || set -- "$@" "$w"; done'
    old.write_text(old.read_text().replace("\n", f"\n{drops_it}\n", 1))
    project.write("s.yaml", "{inputs: {x: 'f32[2]'}, graph: {y: relu(x)}}")
    arguments = ["bisect", "s.yaml", "--releases=old,new", "--flag=--retired", "--target=vmvx"]
    head, _, last = CliRunner().invoke(main, arguments).stdout.splitlines()
    assert head == "s[vmvx]: passes on every release tested"
    assert "not tested" in last and "Unknown command line argument '--retired'" in last
