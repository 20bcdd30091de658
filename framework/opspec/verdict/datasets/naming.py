"""The data sets' names, and how a failure gives its own."""

import dataclasses

from opspec.result.findings import FurtherData
from opspec.result.outcome import GIVEN, Verdict

# Those that the ops which read an input ask for, in the order in which they run.
BY_READERS = {
    "indices": "indices that are in range, and repeat",
    "whole": "small whole numbers, whose sums are exact",
    "sparse": "mostly zeros, so that one term shows in a long sum",
    "few": "so few terms that their sum is exact in 16 bits",
    "few_2": "only a term or two in each sum, so that a 16-bit accumulator hardly rounds",
    "wide": "values from small to large",
    "negative": "values that are all far below zero",
    "positive": "values that are all far above zero",
    "offset": "a mean that is far larger than the spread",
    "tiny": "a variance about as small as epsilon",
    "ties": "few distinct values",
    "halves": "values halfway between two results",
}
# The ending of one that also replaces inputs with a generator, or is for a spec with a pass rule.
FOR_ALL = "_all"
# Those that are searched for, by what arrives at an op: how many a case may have, and their point.
SEARCHED = {
    "finite": (2, "data that keeps the results finite"),
    "turns": (3, "data with which a loop turns several times, or never"),
    "large": (3, "values that are large where they arrive at an op"),
    "low": (2, "values that are all on one side of zero where they arrive at an op"),
    "small": (2, "values that are small where they arrive at an op"),
    "shifted": (1, "a mean that is far larger than the spread where it arrives at an op"),
    "sides": (8, "the other side of a clamp, a comparison or a branch"),
    "edges": (2, "values that are equal where they are compared"),
    "midway": (2, "values that are exactly between two results where they are rounded"),
    "penalty": (4, "values so large that a finite penalty does not mask them"),
    "varied": (3, "data with which the results differ from each other"),
}


def number_names(name: str, count: int) -> list[str]:
    return [name, *(f"{name}_{number}" for number in range(2, count + 1))]


REDRAWN = "redrawn"  # for the second call of a case that has no other
SIGNED, ALIKE, REPEATS = "signed", "alike", "repeats"  # for a traced function
STRIDED, INTERLEAVED = "strided", "interleaved"  # for its backward pass
RETRIES = number_names("retry", 3)
RESIZED = number_names("extents", 2)
MASKS = number_names("masks", 2)
# A kernel with wide sums gets `whole` for these.
FOR_NARROW_SUMS = {name + ending for name in number_names("few", 2) for ending in ("", FOR_ALL)}
DATA_SETS = {
    "random": "generated values in place of those that an MLIR file's comments give",
    **BY_READERS,
    **{name + FOR_ALL: about for name, about in BY_READERS.items()},
    SIGNED: "new arguments of either sign, and new parameters",
    ALIKE: "new arguments and parameters, each in the range of the given one",
    REPEATS: "the given indices, with a few of them repeated many times",
    STRIDED: "its backward gets gradients that are not contiguous, as after a sum()",
    INTERLEAVED: "another call comes between its forward and its backward",
    "extremes": "integers from their whole range",
    **{name: about for kind, (n, about) in SEARCHED.items() for name in number_names(kind, n)},
    **dict.fromkeys(MASKS, "masks with long runs, as padding has"),
    **dict.fromkeys(RESIZED, "other sizes for the dynamic extents"),
    **dict.fromkeys(RETRIES, "the spec's own kind of values, drawn again for what was unchecked"),
    REDRAWN: "the spec's own kind of values, drawn again for a second call",
}
# These come and go with the graph and the seed, so a known failure need not name them.
SUPPLEMENTARY = DATA_SETS.keys() - {"random", *BY_READERS, REDRAWN} | FOR_NARROW_SUMS


def name_data_set(verdict: Verdict, data_set: str) -> Verdict:
    if verdict.ok or data_set == GIVEN:
        return verdict
    context = FurtherData(data_set, DATA_SETS.get(data_set, ""))
    return dataclasses.replace(verdict, findings=(context, *verdict.findings))
