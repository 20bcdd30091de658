"""An output that is written into an input's buffer."""

import dataclasses
from pathlib import Path

import pytest

import faulty
from opspec.backends.protocol import CallResult, TargetRequest
from opspec.frontends.yaml.writing import format_spec
from opspec.run.options import Options
from opspec.run.runner import Runner
from support import assert_passes, error_of, program_of, spec_of

SPEC = """inputs:
  cache: f32[6, 4]
  new: f32[1, 4]
constants:
  other: f32[6, 4]
graph:
  y: scatter_nd(cache, [[2]], new, lowering=native)
  z: y * other
  narrow: convert(y, f16)
outputs: [z, y, narrow]
in_place: {}
"""
TIED = SPEC.format("{y: cache}")


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ("{narrow: cache}", "'narrow' is f16[6, 4], so it does not fit the buffer of 'cache', f32"),
        ("{y: new}", "does not fit the buffer of 'new', f32[1, 4]"),
        ("{y: other}", "'other' is not an input"),
        ("{cache: y}", "'cache' is not an output"),
        ("{y: cache, z: cache}", "the buffer of 'cache' holds another output already"),
    ],
)
def test_a_wrong_pair_is_told_at_its_line(pairs, message):
    error = error_of(SPEC.format(pairs))
    assert error.startswith("spec.yaml:11:")
    assert message in error


def test_iree_writes_into_the_buffer_beside_other_outputs():
    assert_passes(TIED)


def test_a_written_spec_keeps_the_tie():
    assert program_of(format_spec(program_of(TIED), Path())).graph.in_place == {"y": "cache"}


@dataclasses.dataclass
class Writes(faulty.Answers):
    after: object

    def call(self, inputs, fresh=False):
        outputs = super().call(inputs).outputs
        return CallResult(outputs, self.after(inputs, outputs[1]))


def outcome_with(after):
    backend = faulty.Pretended()
    backend.compile = lambda task: Writes(task, after)
    with Runner(Options(jobs=1, data="given")) as runner:
        return runner.run(spec_of(TIED).cases()[0], backend.target(TargetRequest("cpu", "cpu")))


@pytest.mark.parametrize(
    ("after", "status", "message"),
    [
        (lambda inputs, y: inputs | {"cache": y}, "passed", ""),
        (lambda inputs, y: inputs, "wrong_result", "not in the buffer of cache: 4 of 24 elements"),
        (
            lambda inputs, y: {"cache": y, "new": -inputs["new"]},
            "wrong_result",
            "wrote to its input new, and changed 4 of 4 elements",
        ),
    ],
)
def test_the_buffers_are_judged(after, status, message):
    outcome = outcome_with(after)
    assert outcome.status == status
    assert message in outcome.message
