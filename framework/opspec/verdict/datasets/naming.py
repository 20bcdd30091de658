"""The data sets' names, and how a failure gives its own."""

import dataclasses

from opspec.program.data import GIVEN
from opspec.verdict.judgement import Verdict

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
}


def named(verdict: Verdict, data_set: str) -> Verdict:
    if verdict.ok or data_set == GIVEN:
        return verdict
    about = f" ({DATA_SETS[data_set]})" if data_set in DATA_SETS else ""
    report = f"with the data set '{data_set}'{about}:\n{verdict._report}"
    return dataclasses.replace(verdict, _report=report)
