"""The data sets' names, and how a failure gives its own."""

import dataclasses

from opspec.result.findings import FurtherData
from opspec.result.outcome import GIVEN, Verdict

REDRAWN = "redrawn"
# The further ones, in the order in which they run.
DATA_SETS = {
    "random": "generated values in place of those that an MLIR file's comments give",
    "indices": "indices that are in range, and repeat",
    "whole": "small whole numbers, whose sums are exact",
    "sparse": "mostly zeros, so that one term shows in a long sum",
    "wide": "values from small to large",
    "negative": "values that are all far below zero",
    "positive": "values that are all far above zero",
    "offset": "a mean that is far larger than the spread",
    "tiny": "a variance about as small as epsilon",
    "ties": "few distinct values",
    "halves": "values halfway between two results",
    REDRAWN: "the spec's own kind of values, drawn again for a second call",
}


def named(verdict: Verdict, data_set: str) -> Verdict:
    if verdict.ok or data_set == GIVEN:
        return verdict
    context = FurtherData(data_set, DATA_SETS.get(data_set, ""))
    return dataclasses.replace(verdict, findings=(context, *verdict.findings))
