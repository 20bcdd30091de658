"""Which cases `--dtype` selects."""

import pytest

from opspec.run.selection import filter_by_dtype, list_case_dtypes, parse_dtypes
from support import spec_of

X = "inputs: {x: 'f32[4]'}\n"
BRANCH = """
define:
  rounded(x): {y: 'convert(convert(x, f16), f32)'}
graph: {y: 'cond(reduce_max(x) > 0, rounded, exp, x)'}
"""


@pytest.mark.parametrize(
    ("text", "dtypes"),
    [
        (X + "graph: {y: x + 1}", ["f32"]),
        (X + "graph: {y: 'convert(x, f16)'}", ["f16", "f32"]),
        (X + "graph: {y: 'convert(convert(x, f16), f32)'}", ["f32", "f16"]),
        (X + "constants: {w: 'i8[4]'}\ngraph: {y: 'x * convert(w, f32)'}", ["f32", "i8"]),
        (X + BRANCH, ["f32", "bool", "f16"]),
        (X + "sweep: {T: [f16]}\ngraph: {y: 'convert(x, T)'}", ["f16"]),
        (X + "sweep: {T: [f16], U: [i8]}\ngraph: {y: 'convert(convert(x, T), U)'}", ["f16", "i8"]),
    ],
)
def test_a_case_goes_by_its_swept_dtypes_or_else_by_every_tensor(text, dtypes):
    (case,) = spec_of(text).cases()
    assert list_case_dtypes(case) == list_case_dtypes(case, case.program()) == dtypes
    for name in ("f32", "f16", "bf16", "i8", "bool"):
        assert filter_by_dtype([case], parse_dtypes([name])) == [case] * (name in dtypes)


def test_a_mistake_is_never_filtered_away():
    (case,) = spec_of(X + "graph: {y: 'reshape(x, [3])'}").cases()
    assert list_case_dtypes(case) == []
    assert filter_by_dtype([case], parse_dtypes(["i8"])) == [case]
