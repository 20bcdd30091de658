"""Warnings, `expect` and `tolerance`."""

import numpy as np
import pytest
from click.testing import CliRunner

import opspec
from opspec.cli import main
from support import case_of, error_of

# The first result has too many digits to count as exact.
THIRDS = f"inputs:\n  x: values(f32[2], [{3 + 2**-14}, 600])\ngraph:\n  y: x * 0.25 + 0.125\n"
RIGHT = np.array([0.875 + 2**-16, 150.125], np.float32)
FP8_CHAIN = "relu(matmul(" * 4 + "x" + ", x * 0.3))" * 4


def warnings_of(x, y, more=""):
    case = case_of(f"inputs:\n  x: {x}\ngraph:\n  y: {y}\n{more}")
    verdict = case.check(case.expected)
    assert verdict.ok
    return " ".join(verdict.warnings)


@pytest.mark.parametrize(
    ("x", "y", "warning"),
    [
        ("uniform(f32[9], 1, 2)", "relu(-x)", "an all-zero y would pass too"),
        ("uniform(f32[9], 1, 2)", "x < 0", "an all-zero y would pass too"),
        ("f32[0]", "x + x", "y is empty"),
        ("edges(f32[40])", "sqrt(x)", "5% of y is unchecked (2 of 40 elements)"),
        ("bf16[900]", "x + 80 - 80", "of y the tolerance is over a quarter of the value"),
        ("full(f32[9], 2)", "x * x", "the reference for y is 4.0 everywhere"),
        ("values(f32[3], [1, -1, 4])", "sqrt(x)", "not finite in 1 of 3 elements"),
        ("values(f16[3], [1, 300, 4])", "x * x", "not finite in 1 of 3 elements"),
        ("values(bf16[4], [0.5, 1, 1.5, 90])", "x + 512 - 512", "so a zero would pass"),
    ],
)
def test_a_pass_that_proves_little_warns(x, y, warning):
    assert warning in warnings_of(x, y)


@pytest.mark.parametrize(
    ("x", "y", "more"),
    [
        ("f32[9]", "relu(x)", ""),
        ("edges(f32[40])", "abs(x)", ""),
        ("values(f16[3], [1, 300, 400])", "x * x / x", ""),
        ("normal(f16[2, 500], 0, 9)", "softmax(x, axis=1)", ""),
        ("full(f32[9], 2)", "x - x", "expect:\n  y: full(f32[9], 0)"),
    ],
)
def test_other_passes_do_not(x, y, more):
    assert not warnings_of(x, y, more)


@pytest.mark.parametrize(
    ("x", "y", "more", "why"),
    [
        ("bf16[9]", "x + 4096 - 4096", "", "over twice their size"),
        ("f8e5m2[32, 32]", FP8_CHAIN, "", "use a wider dtype"),
        ("f32[9]", "1 / (x * 0.3 - x * 0.3)", "", "too near a pole"),
        ("f32[99]", "x * 0.3 < x * 0.3", "", "near-tie"),
        ("bf16[9, 9]", "argmax(x + 4096, axis=1)", "", "near-tie"),
        ("f32[99]", "x + x", "tolerance: {f32: {atol: 30}}", "100% of y is unchecked"),
        ("f32[9]", "x + x", "tolerance: {f32: {atol: 2}}", "all zeros would pass"),
        ("uniform(f32[9], -2, -1)", "sqrt(x)", "", "NaN throughout"),
    ],
)
def test_an_output_that_could_hold_nearly_anything_is_inconclusive(x, y, more, why):
    case = case_of(f"inputs:\n  x: {x}\ngraph:\n  y: {y}\n{more}")
    verdict = case.check(case.expected)
    assert not verdict.ok
    assert verdict.checked < 0.5
    assert str(verdict).startswith("inconclusive: spec.yaml:4:6: ")
    assert why in str(verdict)


def test_an_output_that_cancels_to_nothing_is_still_judged():
    case = case_of("inputs:\n  x: f32[99]\ngraph:\n  y: x * 0.3 - x * 0.3")
    assert case.check(case.expected).checked == 1
    assert not case.check({"y": np.full(99, 1e-4)}).ok


def test_nothing_passes_when_expect_and_the_reference_disagree():
    case = case_of(THIRDS + f"expect:\n  y: values(f32[2], [{float(RIGHT[0])}, 150])")
    for y in (RIGHT, np.array([0.875, 150], np.float32)):
        verdict = case.check({"y": y})
        assert not verdict.ok
        assert "`expect` (as got) disagrees with the reference" in str(verdict)


def test_expect_settles_the_side_of_a_jump_to_an_integer():
    text = "inputs:\n  x: values(f32[1], [0.1])\ngraph:\n  y: convert(x * 10, i32)\n"
    below, above = ({"y": np.array([n], np.int32)} for n in (0, 1))
    assert case_of(text).check(below).ok
    settled = case_of(text + "expect:\n  y: values(i32[1], [1])")
    assert settled.check(above).ok
    assert "wrong by `expect`" in str(settled.check(below))


def test_expect_and_the_device_may_be_on_opposite_sides_of_the_reference():
    text = "inputs:\n  x: full(f32, 0)\ngraph:\n  y: exp(x)\nexpect:\n  y: full(f32, 1.0000008)"
    assert case_of(text).check({"y": np.float32(1 - 8e-7)}).ok
    assert not case_of(text).check({"y": np.float32(1 + 16e-7)}).ok


def off_by(case, error):
    return case.check({"y": (RIGHT + np.array(error)).astype(np.float32)}).ok


@pytest.mark.parametrize(
    ("tolerance", "inside", "outside"),
    [
        ("{}", [6e-8, 0], [2e-7, 0]),
        ("{f32: {scale: 100}}", [5e-6, 0], [7e-6, 0]),
        ("{float32: {atol: 0.01}}", [0.009, 0.009], [0, 0.011]),
        ("{f32: {rtol: 0.01}}", [0.008, 1.4], [0.009, 0]),
        ("{f32: {atol: 0, rtol: 0}}", [0, 0], [6e-8, 0]),
        ("{f32: {rms: 0.01}}", [2, 0], [2.2, 0]),
        ("{f32: {rms: 0.01}}", [0, 0], [np.nan, 0]),
        ("{f32: {unit_roundoff: 0.001}}", [9e-4, 0], [11e-4, 0]),
        ("{f16: {scale: 100}}", [6e-8, 0], [2e-7, 0]),
    ],
)
def test_each_kind_of_tolerance(tolerance, inside, outside):
    case = case_of(THIRDS + f"tolerance: {tolerance}")
    assert off_by(case, inside)
    assert not off_by(case, outside)


@pytest.mark.parametrize(
    ("row", "x", "y", "got"),
    [
        ("f32: {math_ulps: 100}", "full(f32, 1)", "exp(x)", np.float32(np.e + 2e-5)),
        ("f32: {math_absolute: 1e-3}", "full(f32, 1)", "log(x)", np.float32(4e-4)),
        ("f32: {divide_ulps: 100}", "full(f32, 3)", "1 / x", np.float32(1 / 3 + 2e-6)),
        ("f16: {math_ulps: 3}", "full(f16, 0)", "exp(x)", np.float16(1.002)),
        ("f16: {flushes_subnormals: true}", "values(f16[2], [1e-6, 1])", "x * 1000", [0, 1e3]),
    ],
)
def test_a_spec_can_change_the_table(row, x, y, got):
    text = f"inputs:\n  x: {x}\ngraph:\n  y: {y}\n"
    assert case_of(text + f"tolerance:\n  {row}").check({"y": got}).ok
    assert not case_of(text).check({"y": got}).ok


def test_two_rules_for_one_dtype_are_refused():
    assert "choose one of" in error_of(THIRDS + "tolerance: {f32: {scale: 2, atol: 1}}")


@pytest.fixture
def folder(project):
    project.write("pyproject.toml", "[tool.opspec.tolerance]\nf32 = {atol = 0.01, math_ulps = 30}")
    project.write("plain.yaml", THIRDS)
    project.write("own.yaml", THIRDS + "tolerance: {f32: {scale: 100}, i8: {atol: 1}}")
    return project.path


def test_a_specs_rule_replaces_the_projects(folder):
    plain, own = (opspec.load(folder / f"{name}.yaml").cases()[0] for name in ("plain", "own"))
    assert off_by(plain, [0.009, 0])
    assert off_by(own, [5e-6, 0])
    assert not off_by(own, [0.009, 0])


def test_the_tolerances_command_shows_the_table_in_force(folder):
    def rows(*arguments):
        lines = CliRunner().invoke(main, ["tolerances", *arguments]).output.splitlines()
        return {line.split()[0]: " ".join(line.split()[1:]) for line in lines}

    assert rows()["f32"] == "atol 0.01 5.96e-08 1.18e-38 true 2 30 9.54e-07"
    assert rows()["f16"] == "derived 0.000488 6.1e-05 false 0 0 0"
    assert rows("own.yaml")["f32"] == "scale 100 5.96e-08 1.18e-38 true 2 30 9.54e-07"
    assert rows("own.yaml")["i8"] == "atol 1 - - - - - -"


def test_a_near_tie_admits_its_candidates_and_nothing_between_them():
    case = case_of(
        "inputs:\n  x: values(f16[4], [1, 0.5, 1.001, 0.2])\ngraph:\n  y: argmax(x * 0.7 * 1.1, 0)"
    )
    dtype = case.expected["y"].dtype
    assert [n for n in range(4) if case.check({"y": np.array(n, dtype)}).ok] == [0, 2]
    assert "near-ties only" in str(case.check({"y": np.array(1, dtype)}))
