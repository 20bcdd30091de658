"""`--fail-over`, with a back end whose times are given. benchmarks/nightly.py has real ones."""

import pytest
from click.testing import CliRunner

from faulty import Answers, Pretended
from opspec.backends import registry
from opspec.cli import main
from opspec.tools.bench import read_timings
from support import RIGHT

STEADY, SHAKY = [1.0] * 9, [0.5, 0.6, 0.7, 0.9, 1.0, 1.1, 1.4, 1.6, 2.0]
GATE = ("--compare=old.json", "--fail-over=20%")


@pytest.fixture
def bench(project, monkeypatch):
    monkeypatch.setitem(registry._registered, "pretended", Pretended)
    project.write("a.yaml", RIGHT)

    def invoke(factors, *words, samples=STEADY):
        """Each timing takes the next factor."""
        left = iter(factors)

        def time(*_):
            factor = next(left)
            return [factor * each for each in samples]

        monkeypatch.setattr(Answers, "time", time)
        return CliRunner().invoke(main, ["bench", ".", "--target=pretended", *words])

    assert invoke([1], "--json=old.json").exit_code == 0
    return invoke


@pytest.mark.parametrize(
    ("factors", "samples", "status", "said"),
    [
        ([1.19], STEADY, 0, "1.19x slower"),
        ([0.5], STEADY, 0, "2.00x faster"),
        ([3, 2, 1.1], STEADY, 0, "1.10x slower"),
        ([2, 1.3, 2, 2], STEADY, 1, "1 of 1 slower by more than 20%: a[pretended]"),
        ([1.3] * 4, SHAKY, 0, "over 20% but within the noise"),
        ([2] * 4, SHAKY, 1, "1 of 1 slower by more than 20%"),
    ],
)
def test_a_case_fails_only_if_it_is_slow_each_time(bench, factors, samples, status, said):
    ended = bench(factors, *GATE, samples=samples)
    assert ended.exit_code == status and said in ended.output


def test_specs_of_one_name_keep_their_own_times(bench, project):
    project.write("sub/a.yaml", RIGHT)
    bench([1, 10], "--json=old.json")
    assert bench([2] * 4 + [10], *GATE).exit_code == 1


def test_a_shaky_baseline_does_not_open_the_gate(bench):
    bench([1], "--json=old.json", samples=[0.5] * 3 + [1.0] * 3 + [1.5] * 3)
    assert bench([2.1] * 4, *GATE).exit_code == 1


def test_the_baseline_is_never_written_over(bench, project):
    before = (project.path / "old.json").read_text()
    ended = bench([9] * 4, *GATE, "--json=old.json")
    assert ended.exit_code == 1 and "is one of the command's inputs" in ended.output
    assert (project.path / "old.json").read_text() == before


def test_an_earlier_time_that_gets_no_new_one_fails_unless_an_option_says_so(bench, project):
    gone = project.write("b.yaml", RIGHT)
    bench([1, 1], "--json=old.json")
    gone.unlink()
    ended = bench([1], *GATE)
    assert ended.exit_code == 1 and "got no new one: b on pretended" in ended.output
    assert bench([1], *GATE, "--allow-vanished").exit_code == 0
    assert bench([1], *GATE, "-k", "a").exit_code == 0


def test_a_gate_that_compares_nothing_is_refused(bench, project):
    assert "needs --compare" in bench([], GATE[1]).output
    assert "such as 10%" in bench([], GATE[0], "--fail-over=0.2").output
    (project.path / "a.yaml").rename(project.path / "b.yaml")
    ended = bench([1], *GATE)
    assert ended.exit_code == 1 and "nothing was compared" in ended.output


def test_a_run_that_saves_no_times_keeps_the_old_ones_and_marks_them(bench, project):
    assert bench([], "--json=old.json", "--target=unknown").exit_code == 1
    kept = read_timings(project.path / "old.json")
    assert len(kept.results) == 1 and kept.account.exit_status("bench") == 1
