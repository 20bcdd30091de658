"""A suggestion is for a slip in typing, never for another thing with a like name."""

import pytest

from opspec_lowering.graph.errors import suggestion
from support import error_of

KNOWN = ["sqrt", "gemm", "i64", "f16", "tags", "sin", "log2", "reduce_sum", "layer_norm", "relu"]


@pytest.mark.parametrize(
    "word", ["sort", "lgamma", "i4", "f4", "f17", "flags", "sinc", "log3", "reduce_std", "silu", ""]
)
def test_another_word_gets_none(word):
    assert suggestion(word, KNOWN) == ""


@pytest.mark.parametrize(
    ("word", "meant"),
    {
        **{"sqtr": "sqrt", "sqr": "sqrt", "gemmm": "gemm", "f61": "f16", "fp16": "f16"},
        **{"LayerNorm": "layer_norm", "reduce_sun": "reduce_sum", "erlu": "relu"},
    }.items(),
)
def test_a_slip_gets_its_word(word, meant):
    assert suggestion(word, KNOWN) == f"; did you mean '{meant}'?"


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("flags: [-O3]\ngraph:\n  y: 1", "pass --flag, or put `flags` under [tool.opspec.targets."),
        ("target: cpu\ngraph:\n  y: 1", "choose them with --target"),
        ("inputs:\n  x: i5[2]\ngraph:\n  y: x", "unknown name 'i5'; the dtypes are "),
        ("inputs:\n  x: f32(2, 3)\ngraph:\n  y: x", "square brackets, as in f32[2, 3]"),
        ("graph:\n  y: sum(1)", "did you mean 'reduce_sum'?"),
        ("graph:\n  y: zeta(1)", "'zeta'; `opspec ops` lists the ops"),
    ],
)
def test_what_is_no_slip_is_told_where_to_look(text, hint):
    assert hint in error_of(text)
