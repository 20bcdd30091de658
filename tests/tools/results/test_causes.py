import itertools

import pytest

from opspec.tools.results.causes import Grouper
from runs import result, run_of

OPS = ("exp", "add", "conv", "pad", "tanh")
SWEEPS = {
    f"tuned+{level}+{tile}+{fuse}": {"--level": level, "--tile": tile, "--fuse": fuse}
    for level, tile, fuse in itertools.product(("O1", "O2", "O3"), ("true", "false"), ("", "on"))
}


def causes(*results, **fields):
    run = run_of(*results, **fields)
    groups = Grouper(run).by_cause([each for each in run.results if each.is_red])
    return [(len(group.results), str(group)) for group in groups]


def suite(is_wrong, targets=("cpu",)):
    """Ten specs of two ops each, in three dtypes and 25 sizes."""
    return [
        result(
            "wrong_result" if is_wrong(ops, dtype, n, target) else "passed",
            *(f"{'_'.join(ops)}.yaml", dtype, target, n),
            ops=list(ops),
            variables={"T": dtype, "N": str(n)},
        )
        for ops in itertools.combinations(OPS, 2)
        for dtype, n, target in itertools.product(("f32", "f16", "bf16"), range(25), targets)
    ]


@pytest.mark.parametrize(
    ("is_wrong", "count", "line"),
    [
        (lambda ops, *_: "exp" in ops, 300, "in graphs with exp (on cpu; bf16, f16, f32; exp_add"),
        (lambda ops, t, n, _: "exp" in ops and n % 3 == 0, 108, "in graphs with exp (on cpu"),
        (lambda ops, t, *_: "pad" in ops and t == "f16", 100, "in graphs with pad, in f16 (on"),
        (lambda _, t, *__: t == "bf16", 250, "in bf16, whatever the op (on cpu; bf16; "),
        (lambda *_: True, 750, "whatever the op (on cpu; "),
        (lambda ops, _, n, __: ops == ("exp", "add") and n == 7, 3, "f32; N = 7)"),
    ],
)
def test_one_fault_is_one_line(is_wrong, count, line):
    ((found, text),) = causes(*suite(is_wrong))
    assert found == count and line in text


def test_two_faults_are_two_lines_and_targets_share_one():
    def is_wrong(ops, dtype, _, target):
        return "exp" in ops or (ops == ("add", "conv") and dtype == "f16" and target == "cuda")

    first, second = causes(*suite(is_wrong, ("cpu", "cuda")))
    assert first[0] == 600 and "with exp (on cpu, cuda; " in first[1]
    assert second == (25, "wrong result in add_conv.yaml (on cuda; f16)")


def test_messages_are_grouped_less_their_places_types_and_numbers():
    def error(n, op):
        message = f"s{n}.yaml:{n}:3: error: '{op}' op cannot take tensor<{n}xf32>"
        return result("compile_error", f"s{n}.yaml", message=message)

    first, second = causes(error(1, "math.erf"), error(2, "math.erf"), error(3, "math.tan"))
    assert first == (
        2,
        "compile error: 'math.erf' op cannot take tensor<1xf32>, and the like "
        "(on cpu; f32; s1.yaml and 1 more)",
    )
    assert second[0] == 1 and "math.tan" in second[1]


@pytest.mark.parametrize(
    ("fails", "said"),
    [
        (lambda level, tile, fuse: tile == "true", "only with --tile=true"),
        (lambda level, tile, fuse: level != "O1", "only with --level=O2 or --level=O3"),
        (
            lambda level, tile, fuse: level == "O3" and not fuse,
            "only with --level=O3 and no --fuse",
        ),
        (
            lambda level, tile, fuse: level == "O3" and (tile == "true" or fuse),
            "only with --level=O3, in 3 of those 4 combinations",
        ),
        (lambda _, t, f: t == "true" or f, "in 9 of 12 combinations, which share no value"),
        (lambda *_: True, "in every combination"),
    ],
)
def test_a_sweep_names_the_values_that_its_failures_share(fails, said):
    results = (
        result("wrong_result" if fails(*values.values()) else "passed", target=name)
        for name, values in SWEEPS.items()
    )
    ((_, text),) = causes(*results, sweeps=SWEEPS)
    assert text == f"wrong result in a.yaml (on tuned {said}; f32)"
