import itertools

import pytest

from support import case_of, spec_of

BODY = "inputs:\n  x: f32[2]\ngraph:\n  y: relu(x)\n"


def ids(head, level=None):
    return [case.id for case in spec_of(head + BODY, "s.yaml").cases(level)]


def test_no_sweep_is_one_case():
    assert ids("") == ["s"]


def test_ids_show_the_values_that_vary():
    head = "sweep:\n  T: [f32, bf16]\n  fixed: [3]\n"
    head += "  N, image, on: [[1, [3, 4], true], [8, [5], false]]\n"
    assert ids(head)[:2] == ["s[f32-N1-image3x4-on_true]", "s[f32-N8-image5x-on_false]"]


def test_ids_do_not_depend_on_position():
    assert set(ids("sweep:\n  N: [1, 2]\n")) < set(ids("sweep:\n  N: [7, 2, 1]\n"))


def test_tables_of_data_show_only_where_they_tell_cases_apart():
    rows = [list(range(9)), list(range(1, 10))]
    assert ids(f"sweep:\n  T, d: [[i8, {rows[0]}], [u8, {rows[1]}]]\n") == ["s[i8]", "s[u8]"]
    assert len(set(ids(f"sweep:\n  T: [i8, u8]\n  d: {rows}\n"))) == 4


def test_grids_are_a_union_without_repeats():
    assert ids("sweep:\n  - N: [1, 2]\n  - N: [2, 3]\n") == ["s[N1]", "s[N2]", "s[N3]"]


def test_where_guards_a_let_and_counts_what_it_drops():
    spec = spec_of("sweep:\n  G: [0, 2, 3]\nlet:\n  c: 6 // G\nwhere: [G > 0, c > 2]\n" + BODY)
    assert [case.variables for case in spec.cases()] == [{"G": 2, "c": 3}]
    assert (spec.census.points, spec.census.invalid, spec.census.exact) == (3, 2, True)


LEVELS = """
sweep: {a: [1, 2, 3], b: [1, 2, 3]}
levels:
  default: {pick: first(2)}
  odd: {where: a == b}
  some: {pick: random(4), where: a > 1}
"""


@pytest.mark.parametrize(
    ("level", "count"), [(None, 4), ("all", 9), ("odd", 3), ("some", 4), ("elsewhere", 4)]
)
def test_levels(level, count):
    assert len(ids(LEVELS, level)) == count


def test_random_is_repeatable_and_takes_all_when_there_are_few():
    assert ids(LEVELS, "some") == ids(LEVELS, "some")
    assert len(ids(LEVELS.replace("random(4)", "random(99)"), "some")) == 6


def test_a_sweep_of_a_trillion_points_is_not_walked():
    head = "sweep:\n" + "".join(f"  v{n}: {list(range(10))}\n" for n in range(12))
    head += "where: v0 < v1\nlevels: {default: {pick: random(5)}}\n"
    spec = spec_of(head + BODY)
    assert len(spec.cases()) == 5
    assert spec.census.invalid == 55 * 10**10


def test_pairwise_covers_every_feasible_pair():
    spec = spec_of(
        """
        sweep:
          N: [1, 8, 64]
          C: [3, 16, 128, 512]
          image: [[1, 1], [4, 9], [28, 28], [56, 56]]
          filter: [[1, 1], [3, 3], [7, 1], [11, 11]]
          pad, stride: [[0, 1], [1, 2], [3, 1]]
        let:
          out: conv_size(image, filter, pad, stride, 1)
        where: min(out) >= 1
        levels:
          feasible: {where: N * C * prod(out) * prod(filter) <= 2e5}
          pairs: {pick: pairwise, where: N * C * prod(out) * prod(filter) <= 2e5}
        inputs: {x: f32}
        graph: {y: relu(x)}
        """
    )

    def pairs(level):
        points = (sorted(case.point.items()) for case in spec.cases(level))
        return {pair for point in points for pair in itertools.combinations(point, 2)}

    assert pairs("pairs") == pairs("feasible")
    assert len(spec.cases("pairs")) < len(spec.cases("feasible")) / 5


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("'[1, *[2, 3], *range(2)] + [4] * 2'", [1, 2, 3, 0, 1, 4, 4]),
        ("7 // 2 + 7 % 2 + 2 ** 3 - 7 / 2", 8.5),
        ("1 < 2 <= 2 and not false or false", True),
        ("max([1, 5]) + min(2, 3) + abs(-1) + len([0]) + prod([2, 3])", 15),
        ("round_up(17, 8) if floating(bf16) and signed(i8) else 0", 24),
        ("bits(f8e5m2)", 8),
        ("conv_size([7, 7], 3, [[0, 1], 1], 2, 1)", [3, 4]),
        ("conv_size([7], [2], same_upper, 3, 1)", [3]),
        ("shape(laid_out(f32[1, 2, 3, 4], NHWC))", [1, 3, 4, 2]),
        ("'[4, 5, 6][::-1][0]'", 6),
        ("f16 in [f32, F16]", True),
        ("clamp", "clamp"),
    ],
)
def test_expression(expression, value):
    assert case_of(f"let:\n  v: {expression}\n" + BODY).variables["v"] == value
