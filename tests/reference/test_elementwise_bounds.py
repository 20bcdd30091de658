"""Each bound holds wherever a device may be, and not much further."""

import math

import numpy as np
import pytest

from opspec.reference.bounded import Bounded, make_error
from opspec.reference.ops import activations, arithmetic, conversion, functions
from opspec_lowering.graph.dtypes import F32, F64, I8, I32, U8
from support import case_of, is_not_wrong

UNARY = {
    **{
        name: getattr(functions, name)
        for name in ("sin", "cos", "tan", "cosh", "rsqrt", "arccos", "arccosh", "arctanh", "log1p")
    },
    **{name: getattr(arithmetic, name) for name in ("square", "reciprocal", "sign")},
    **{name: getattr(activations, name) for name in ("mish", "hard_swish", "softsign")},
    "gelu": lambda x: activations.gelu(x, "none"),
    "gelu_tanh": lambda x: activations.gelu(x, "tanh"),
    "swish": lambda x: activations.swish(x, 1.0),
    "shrink": lambda x: activations.shrink(x, 0.5, 2.0),
    "angle_by_y": lambda y: functions.arctan2(y, Bounded(np.array(-1.0), F32)),
    "angle_by_x": lambda x: functions.arctan2(Bounded(np.array(0.0), F32), x),
}


@pytest.mark.parametrize("name", UNARY)
@pytest.mark.parametrize("radius", [0.01, 0.5, 3.2])
def test_the_bound_covers_the_whole_interval_across_turns_and_poles(name, radius):
    centres = np.linspace(-7, 7, 281)
    with np.errstate(all="ignore"):
        y = UNARY[name](Bounded(centres, F32, make_error(np.full(centres.shape, radius))))
        inside = UNARY[name](Bounded(centres + np.linspace(-1, 1, 41)[:, None] * radius, F32)).value
        same = (inside == y.value) | (np.isnan(inside) & np.isnan(y.value))
        covered = same | (np.abs(inside - y.value) <= y.radius * 1.00001) | np.isinf(y.radius)
    assert covered.all(), centres[~covered.all(0)]


@pytest.mark.parametrize(
    "name", ["exp", "exp2", "expm1", "log", "sqrt", "sin", "cos", "tan", "arcsin", "arctan", "sinh"]
)
def test_a_function_that_is_right_to_only_five_digits_fails(name):
    case = case_of(f"inputs:\n  x: uniform(f32[99], 0.1, 0.9)\ngraph:\n  y: {name}(x)")
    right = getattr(np, name)(case.inputs["x"])
    assert case.check({"y": right}).ok
    assert not case.check({"y": right * np.float32(1.00002)}).ok


def test_the_two_gelus_are_told_apart():
    exact, approximate = (
        case_of(f"inputs:\n  x: uniform(f32[99], -3, 3)\ngraph:\n  y: gelu(x, {form})")
        for form in ("'none'", "tanh")
    )
    assert not exact.check(approximate.expected).ok


def test_quantization_by_a_power_of_two_must_round_ties_to_even():
    case = case_of("inputs:\n  x: values(f32[3], [1, 3, 5])\ngraph:\n  y: quantize_linear(x, 2, 7)")
    assert case.check({"y": np.int32([7, 9, 9])}).ok
    assert not case.check({"y": np.int32([8, 9, 10])}).ok


@pytest.mark.parametrize("dtype", ["f64", "f32", "f16", "bf16"])
@pytest.mark.parametrize(
    ("scaled", "inputs"),
    [
        ("x * 4", [0.125, 0.625, -25.125]),
        ("x * 10", [0.25, 1.25, -6.25]),
        ("x / 8", [4, 20, -804]),
        ("clip(x * 0.5 + 2, -127, 127)", [1, 5, -205]),
    ],
)
def test_a_tie_behind_exact_arithmetic_must_go_to_even(dtype, scaled, inputs):
    case = case_of(f"""
        inputs: {{x: 'values({dtype}[3], {inputs})'}}
        graph: {{y: 'convert(round({scaled}), i8)'}}
        """)
    even = case.expected["y"]
    assert not (even % 2).any()
    assert case.check({"y": even}).ok
    for away in np.diag(np.sign(inputs)).astype(np.int8):
        assert case.check({"y": even + away}).status == "wrong_result"


def test_a_tie_of_a_cast_behind_a_product_must_go_to_even():
    case = case_of("""
        inputs: {x: 'values(f32[1], [0.06640625])'}
        graph: {y: 'convert(convert(x * 4, f8e4m3fn), f32)'}
        """)
    assert case.check({"y": np.float32([0.25])}).ok
    assert not case.check({"y": np.float32([0.28125])}).ok


@pytest.mark.parametrize(("dtype", "scaled"), [("f32", "x * 5 / 10"), ("f64", "x * 0.1 * 5")])
def test_a_tie_stays_open_behind_a_reciprocal_or_a_product_that_rounds(dtype, scaled):
    case = case_of(f"inputs: {{x: 'values({dtype}[1], [5])'}}\ngraph: {{y: 'round({scaled})'}}")
    for side in (2, 3):
        assert is_not_wrong(case.check({"y": np.array([side], case.inputs["x"].dtype)}))


def test_an_integer_in_doubt_may_wrap():
    y = arithmetic.negative(Bounded(np.array([0, 9]), U8, make_error(np.ones(2))))
    assert y.radius.tolist() == [np.inf, 1]


def test_an_integer_in_doubt_cannot_wrap_in_a_wider_dtype():
    x = Bounded(np.array([0, 127, 255]), U8, make_error(np.ones(3)))
    assert conversion.convert(x, I32).radius.tolist() == [1, 1, 1]
    assert conversion.convert(x, I8).radius[1] == np.inf


def test_erf_is_the_math_librarys():
    rng = np.random.default_rng(0)
    x = np.r_[rng.uniform(-7, 7, 5000), 10 ** rng.uniform(-300, 0, 5000), np.inf, -np.inf, np.nan]
    got = functions.erf(Bounded(x, F64)).value
    np.testing.assert_allclose(got, list(map(math.erf, x)), rtol=2**-50, atol=0)


def test_a_negative_base_may_take_the_sign_of_its_rounded_exponent():
    """The square of 7 rounds to 48 in this fp8."""
    inputs = "x: values(f8e4m3fn[3], [-0.9375, 0.9375, 0.5])\n  n: full(f8e4m3fn, 7)"
    case = case_of(f"inputs:\n  {inputs}\ngraph:\n  y: x ** square(n)")
    right = np.float32([0.046875, 0.046875, 0])
    assert is_not_wrong(case.check({"y": right}))
    assert not is_not_wrong(case.check({"y": -right}))
