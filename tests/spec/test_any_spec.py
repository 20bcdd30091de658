"""Whatever is written, the end is a verdict or an error at a place in the file."""

import re

from hypothesis import given, settings
from hypothesis import strategies as st

import opspec
from opspec.language.helpers import HELPERS
from opspec.program.data import GENERATORS
from opspec.run.settings import Settings
from opspec_lowering.graph.dtypes import DTYPES
from opspec_lowering.ops import OPS
from opspec_lowering.ops.record import REQUIRED
from support import spec_of

VALID = """\
version: 1
tags: [a]
sweep:
  T: [f32, i8]
  N, f: [[1, relu], [2, abs]]
let:
  s: '[N, 2, 3]'
where: N > 0
levels:
  default: {pick: first(2), where: [N < 3]}
define:
  twice(a, k=2): a * k
inputs:
  x: T[*s]
constants:
  w: integers(T[2, 2, 1], -1, 1)
graph:
  c: conv(x, w, padding=[[0, 1]])
  y: f(twice(c))[:, ::-1]
outputs: [y]
tolerance:
  f32: {scale: 2}
seed: 3
"""
PIECES = ["", ":", "-", "[", "]", "{", ",", "*", "'", "\n", "\t", " ", "0", "-1", "1e9", "nan", "x"]
PIECES += ["~", "true", "[]", "{}", "(", ".", "&a", "é", "f32", "None", "[[1]]", "lambda"]

tensors = st.sampled_from(["x", "x", "x", "z", "image", "indices"])
atoms = st.sampled_from(
    [
        "0",
        "1",
        "2",
        "-1",
        "0.5",
        "inf",
        "nan",
        "true",
        "[]",
        "[0]",
        "[1, 0]",
        "[2, 2]",
        "'ij'",
        "f16",
        "i8",
        "f32[2]",
        "NWC",
        "None",
        "same_upper",
        "[x, x]",
        "[[1, 2], [0]]",
        "2**70",
    ]
)
shapes = st.sampled_from(["", "[0]", "[1]", "[3]", "[2, 2]", "[2, 0]", "[1, 2, 3]", "[2, 2, 2, 2]"])
types = st.builds(str.__add__, st.sampled_from([*DTYPES, *["f32"] * 10]), shapes)


@st.composite
def calls(draw):
    name = draw(st.sampled_from(sorted([*OPS, *HELPERS, *GENERATORS])))
    if name not in OPS:
        return f"{name}({', '.join(draw(st.lists(tensors | atoms, max_size=4)))})"
    arguments = []
    for parameter in OPS[name].parameters.values():
        if parameter.default is REQUIRED or draw(st.integers(0, 3)) == 0:
            words = getattr(parameter.kind, "choices", ())
            fitting = (
                st.sampled_from(words).map(repr) if words else atoms if parameter.kind else tensors
            )
            value = draw(st.one_of(fitting, fitting, fitting, atoms))
            arguments.append(f"{parameter.name}={f'[{value}]' if parameter.several else value}")
    return f"{name}({', '.join(arguments)})"


def ends_well(text):
    try:
        for case in spec_of(text).cases()[:2]:
            if any(r.type.size > 1e5 for n in case.program().graph.nodes for r in n.results):
                continue
            public = opspec.Case(case, Settings())
            assert "func.func @main" in public.mlir()
            verdict = public.check(public.expected)
            # Some graphs leave nothing to judge, as `x // x` does: each element is at a jump.
            is_accepted = verdict.status in ("passed", "inconclusive")
            assert is_accepted, f"the reference fails its own verdict:\n{text}\n{verdict}"
    except opspec.SpecError as error:
        assert re.match(r"spec\.yaml:\d+:\d+: \S", str(error))
        assert "fault in the op" not in str(error), text


def test_the_spec_that_is_damaged_below_is_valid():
    assert len([case.program() for case in spec_of(VALID).cases()]) == 4


@settings(max_examples=600)
@given(st.lists(st.tuples(st.integers(0, 999), st.sampled_from(PIECES)), min_size=1, max_size=3))
def test_damaged_text(edits):
    tokens = re.findall(r"\w+|\W", VALID)
    for position, piece in edits:
        tokens[position % len(tokens)] = piece
    ends_well("".join(tokens))


@settings(max_examples=1500)
@given(types, types, calls())
def test_any_call(first, second, call):
    inputs = f"  x: {first}\n  z: {second}\n  image: f32[1, 2, 4]\n  indices: i32[2]\n"
    ends_well(f'inputs:\n{inputs}graph:\n  y: "{call}"\n')
