"""Convolution's shape rules, and the forms that it reaches IREE in."""

from pathlib import Path

import pytest

import opspec
from opspec.frontends.yaml.writing import format_spec
from opspec_lowering.emit.linalg.module import Style
from random_convolutions import problem
from support import ROOT, assert_passes, case_of, error_of, program_of

FORMS = ["named", "generic", "im2col"]


def spec(call, **inputs):
    listed = "".join(f"  {name}: {type_}\n" for name, type_ in inputs.items())
    return f"inputs:\n{listed}graph:\n  y: {call}\n"


X, W, DY = "f32[2, 4, 7, 7]", "f32[6, 4, 3, 3]", "f32[2, 6, 5, 5]"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("conv(x, w, groups=2)", "4 input channels, so w needs 4/groups of them with groups=2"),
        ("conv(x, w, groups=0)", "groups must be at least 1, got 0"),
        ("conv(x, w[:, :1], groups=4)", "groups=4 must divide the 6 output channels"),
        ("conv(x, w[0])", "w in NCHW must have rank 4, got [4, 3, 3]"),
        ("conv(x[0, 0], w)", "needs rank 3 to 5"),
        ("conv(x, w, x[0, 0, 0])", "one value for each of 6 channels, got f32[7]"),
        ("conv(x, w, dilation=4)", "the window spans [9, 9] and the padded input is [7, 7]"),
        ("conv(x, w, lowering=winograd)", "one of named, generic, im2col"),
        ("conv(x, w, layout=NCHW8c)", "layout NCHW8c has 5 axes, the tensor has 4"),
        ("conv(x, w, layout='NCHWc')", "then any blocks, as in NCHW8c, got 'NCHWc'"),
        ("conv(x, w, out_layout=NCHW2n)", "only a filter may have blocks of N"),
        ("conv(x, w, out_layout=NCW8c)", "NCW8c has 1 spatial axes, the tensor has 2"),
        ("conv(x, w, filter_layout=NCHW8c)", "w in NCHW8c must have rank 5 and end in [8]"),
        ("conv(x, w, in_channels=3)", "there are 3 input channels, so x needs that many"),
        ("conv_transpose(x, w)", "there are 4 input channels, so w needs that many"),
        ("conv_transpose(dy, w, output_padding=2, stride=2)", "got [2] with stride [2]"),
        ("conv_transpose(dy, w, padding=4)", "the padding leaves extents of [-1, -1]"),
        ("conv_backward_data(dy, w, [2, 4, 8, 7])", "gives [2, 6, 6, 5], but got dy [2, 6, 5, 5]"),
        ("conv_backward_data(dy, w, [3, 4, 7, 7])", "gives [3, 6, 5, 5], but got dy [2, 6, 5, 5]"),
        ("conv_backward_data(dy, w, [7, 7])", "shape in NCHW must have rank 4, got [7, 7]"),
        ("conv_backward_weights(x, dy, [6, 4, -1, 3])", "shape must not be negative"),
        ("conv_backward_weights(x, dy, [5, 4, 3, 3])", "there are 6 output channels, so shape"),
        ("conv_backward_bias(dy > 0)", "needs a tensor of numbers"),
        ("relayout(x, channels=9)", "there are 9 channels, so x needs that many"),
    ],
)
def test_a_broken_rule_is_named_with_its_values(call, message):
    assert message in error_of(spec(call, x=X, w=W, dy=DY))


def test_blocks_that_hide_the_number_of_channels_ask_for_it():
    blocked = {"x": "f32[1, 1, 5, 8]", "w": "f32[3, 1, 3, 8]"}
    assert "give in_channels" in error_of(spec("conv(x, w, groups=3, layout=NCW8c)", **blocked))
    case = case_of(spec("conv(x, w, groups=3, layout=NCW8c, in_channels=6)", **blocked))
    assert case.expected["y"].shape == (1, 1, 3, 8)


@pytest.mark.parametrize(
    ("call", "w", "fragment"),
    [
        ("conv(x, w)", W, "linalg.conv_2d_nchw_fchw"),
        ("conv(x, w, layout=NWHC)", "f32[6, 3, 3, 7]", "linalg.conv_2d_nhwc_hwcf"),
        ("conv(x, w, groups=2)", "f32[6, 2, 3, 3]", "linalg.conv_2d_ngchw_gfchw"),
        ("conv(x, w, groups=4)", "f32[4, 1, 3, 3]", "linalg.depthwise_conv_2d_nchw_chw"),
        ("conv(x, w, lowering=im2col)", W, "linalg.matmul"),
        ("conv(x, w, groups=2, lowering=im2col)", "f32[6, 2, 3, 3]", "linalg.batch_matmul"),
        ("conv(x, w, lowering=generic)", W, "(d0, d4, d2 + d5, d3 + d6)"),
        ("conv_transpose(x, w, stride=2)", "f32[4, 6, 3, 3]", "tensor.insert_slice"),
        ("conv_backward_weights(x, w, [6, 4, 3, 3])", DY, "linalg.conv_2d_nchw_fchw"),
    ],
)
def test_each_form_is_in_the_ir(call, w, fragment):
    text = case_of(spec(call, x=X, w=w)).mlir()
    assert fragment in text
    assert "lowering=" not in call or "linalg.conv" not in text


def test_unread_input_reaches_iree_only_if_asked():
    trimmed, whole = (
        case_of(spec(f"conv(x, w, stride=3, trim={trim})", x=X, w=W)).mlir() for trim in (1, 0)
    )
    assert "tensor<2x4x6x6xf32>" in trimmed
    assert "extract_slice" not in whole


def random_specs(count):
    for seed in range(count):
        direction, transposed = [("forward", 0), ("data", 0), ("weights", 0), ("forward", 1)][
            seed % 4
        ]
        bias = direction == "forward" and seed % 8 < 4
        yield problem(seed, transposed).spec(
            direction, "f32", bias, f", lowering={FORMS[seed % 3]}"
        )


def test_random_convolutions_lower_and_survive_being_written_out():
    for text in random_specs(96):
        program, style = program_of(text), Style(locations=False)
        again = program_of(format_spec(program, Path()))
        assert again.mlir(style) == program.mlir(style), text


def test_random_convolutions_pass():
    assert_passes(*random_specs(12), jobs=1)


def test_the_shipped_sweeps_hold_miopens_cases():
    cases = opspec.load(ROOT / "specs/conv/miopen_conv_activ.yaml").cases
    assert (len(cases("full")), len(cases("smoke"))) == (264, 96)
