"""Judges large outputs block by block as the reference computes them, and keeps no block.

That settles a plain pass: one with every element checked, and nothing to warn of. Anything else
is left to the whole criteria, which a report needs anyway.
"""

import dataclasses
import math
from collections.abc import Mapping

import numpy as np

from opspec.program.liberties import Liberties
from opspec.program.program import Program
from opspec.reference.blocks import Region
from opspec.reference.bounded import Bounded, Error
from opspec.reference.walks import Output
from opspec.result.outcome import Verdict
from opspec.verdict.checks import list_checked_outputs
from opspec.verdict.comparison import Expectation, compare
from opspec.verdict.deriving import build_criteria, expect_output
from opspec.verdict.semantics import find_semantics
from opspec.verdict.strength import SAMPLE, is_within_typical_size, measure_widest_doubt
from opspec_lowering.graph import Array


class _NotPlain(Exception):
    pass


def judge_in_blocks(
    program: Program, allow: Liberties, outputs: Mapping[str, Array]
) -> tuple[Verdict, Liberties] | None:
    """Gives the verdict on a plain pass, with the liberties that bear on it. Else None."""
    has_rms = any(rule.rms is not None for rule in program.tolerance.values())
    if has_rms or program.expect or list_checked_outputs(program):
        return None
    tallies = {name: _Tally(program, name, outputs[name]) for name in program.graph.outputs}

    def take(result: str, region: Region, piece: Output) -> None:
        for name, ref in program.graph.outputs.items():
            if ref.name == result:
                tallies[name].take(region, piece)

    try:
        evaluation = find_semantics(program).stream(allow, take)
    except _NotPlain:
        return None
    if not evaluation or not all(each.is_complete for each in tallies.values()):
        return None
    # Each element has passed. What goes by their statistics goes by a sample.
    samples = {name: each.join_samples() for name, each in tallies.items()}
    references = {name: Output(y) for name, (y, _) in samples.items()}
    criteria = build_criteria(program, dataclasses.replace(evaluation, outputs=references))
    verdict = criteria.judge({name: got for name, (_, got) in samples.items()})
    if verdict.status != "passed" or verdict.warnings or criteria.gaps:
        return None
    if not all(is_within_typical_size(tallies[y.name].doubt, y) for y in criteria.expectations):
        return None
    used = max(each.used for each in tallies.values())
    return dataclasses.replace(verdict, used=used), evaluation.bearing


@dataclasses.dataclass(frozen=True)
class _Piece:
    size: int
    used: float
    doubt: float
    sample: list[Array]  # of what was got, the value, and the three parts of its error


class _Tally:
    """What is kept of one output's blocks."""

    def __init__(self, program: Program, name: str, got: Array) -> None:
        self._program, self._name, self._got = program, name, got
        self._pieces: dict[tuple[int, ...], _Piece] = {}  # by their first elements

    @property
    def is_complete(self) -> bool:
        return sum(piece.size for piece in self._pieces.values()) == self._got.size

    @property
    def used(self) -> float:
        return max(piece.used for piece in self._pieces.values())

    @property
    def doubt(self) -> float:
        return max(piece.doubt for piece in self._pieces.values())

    def take(self, region: Region, piece: Output) -> None:
        y, got = piece.bounded, np.asarray(self._got[region])
        expectation = expect_output(self._program, self._name, piece)
        if not _is_ordinary(expectation) or not (comparison := compare(expectation, got)).ok:
            raise _NotPlain
        first = tuple(int(each.start) for each in region)
        count = math.ceil(SAMPLE * got.size / self._got.size)
        random = np.random.default_rng([0, *first])
        places = random.integers(got.size, size=count) if count < got.size else np.arange(got.size)
        picked = np.unravel_index(places, got.shape or (1,))
        parts = (y.error.radius, y.error.scatter, y.error.drift) if y.error else (0.0,) * 3
        sample = [np.broadcast_to(a, got.shape or (1,))[picked] for a in (got, y.value, *parts)]
        doubt = measure_widest_doubt(expectation)
        self._pieces[first] = _Piece(got.size, comparison.used, doubt, sample)

    def join_samples(self) -> tuple[Bounded, Array]:
        samples = (self._pieces[first].sample for first in sorted(self._pieces))
        got, value, radius, scatter, drift = map(np.concatenate, zip(*samples, strict=True))
        dtype = self._program.graph.outputs[self._name].type.dtype
        return Bounded(value, dtype, Error(radius, scatter, drift)), got


def _is_ordinary(expectation: Expectation) -> bool:
    """Whether the values are all in range, and none is a choice that is in doubt."""
    if not expectation.value.size or expectation.admits or not expectation.is_in_range:
        return False
    return expectation.dtype.kind != "bool" or not expectation.allowed.any()
