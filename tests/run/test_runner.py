"""The runner's ways in, and the making of its options."""

import threading
import time

import pytest

from faulty import cpu_with
from opspec.errors import OpspecError
from opspec.run.conftests import find_project
from opspec.run.options import Options, make_options
from opspec.run.runner import Runner
from opspec.run.settings import Settings
from support import spec_of

CASES = spec_of("sweep: {n: [1, 2, 3, 4]}\ninputs: {x: 'i32[n]'}\ngraph: {y: x + x}").cases()


def size_of(program):
    return program.graph.inputs[0].type.size


@pytest.fixture
def runner():
    with Runner(Options(jobs=1, data="given")) as opened:
        yield opened


def test_a_search_compiles_nothing_after_the_outcome_that_is_enough(runner):
    target = cpu_with(lambda program, _: size_of(program) == 2)
    outcomes = runner.run_until(CASES, target, lambda outcome: outcome.failed)
    assert [each.status for each in outcomes] == ["passed", "wrong_result"]
    assert runner.run_until(CASES[:1], target)[0].status == "passed"
    assert list(map(size_of, target.backend.programs)) == [1, 2, 1]


def test_in_a_search_an_exception_is_its_cases_crash(runner):
    outcomes = runner.run_until(CASES, cpu_with(lambda program, _: 0 / (size_of(program) - 3)))
    assert [each.status for each in outcomes] == ["passed", "passed", "crash", "passed"]
    assert "ZeroDivisionError" in outcomes[2].message


def test_a_search_does_not_wait_past_its_deadline(runner):
    released = threading.Event()
    with pytest.raises(TimeoutError):
        runner.run_until(CASES, cpu_with(lambda *_: released.wait()), deadline=time.monotonic())
    released.set()


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"jobs": 0}, "--jobs must be above 0"),
        ({"timeout": float("nan")}, "--timeout must be above 0"),
        ({"fusion": "all"}, "fusion must be one of auto, split, merged"),
        ({"via": "jax"}, "via must be one of linalg, onnx, torch"),
        ({"max_memory": "much"}, "--max-memory must be a size"),
    ],
)
def test_a_bad_value_is_refused_whoever_gives_it(given, words):
    with pytest.raises(OpspecError, match=words):
        make_options(Settings(), **given)


def test_the_project_is_pytests_root_whatever_plugins_it_needs(tmp_path):
    (specs := tmp_path / "inner/specs").mkdir(parents=True)
    settings = "[tool:pytest]\nrequired_plugins = absent\naddopts = --absent -p absent\n"
    (tmp_path / "inner/setup.cfg").write_text(settings)
    assert find_project([specs]) == tmp_path / "inner"
