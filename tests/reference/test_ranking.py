"""Where rounding can change an order, every order that it can give is right, and no other."""

import itertools

import numpy as np
import pytest

from opspec.reference.bounded import Bounded, make_error
from opspec.reference.ops.ranking import top_k
from opspec_lowering.graph.dtypes import F32
from support import case_of, is_not_wrong

# The products at 0 and 3 are equal, but each is rounded, so either may come out ahead.
NEAR_TIE = """
inputs:
  x: values(f32[5], [0.7, 0.1, 0.5, 0.7, 0.2])
graph:
  near: x * 0.3
  y: {}
"""


def list_accepted(call, candidates, dtype=np.int64):
    case = case_of(NEAR_TIE.format(call))
    return [y for y in candidates if is_not_wrong(case.check({"y": np.array(y, dtype)}))]


def test_argmax_accepts_either_of_a_near_tie_and_nothing_between():
    assert list_accepted("argmax(near)", range(-4, 9)) == [0, 3]
    assert list_accepted("argmin(-near, select_last_index=true)", range(-4, 9)) == [0, 3]


def test_an_exact_tie_has_one_answer():
    assert list_accepted("argmax(x)", range(5)) == [0]
    assert list_accepted("argmax(x, select_last_index=true)", range(5)) == [3]


def test_top_k_accepts_either_order_but_no_index_twice():
    triples = itertools.product(range(5), repeat=3)
    assert list_accepted("top_k(near, 3)[1]", triples) == [(0, 3, 2), (3, 0, 2)]


@pytest.mark.parametrize(
    ("call", "orders"),
    [
        ("argsort(near)", [(1, 4, 2, 0, 3), (1, 4, 2, 3, 0)]),
        ("argsort(near, descending=true)", [(0, 3, 2, 4, 1), (3, 0, 2, 4, 1)]),
        ("argsort(x)", [(1, 4, 2, 0, 3)]),
        ("argsort(x, descending=true)", [(0, 3, 2, 4, 1)]),
    ],
)
def test_argsort_is_stable_but_for_near_ties(call, orders):
    assert list_accepted(call, [*itertools.permutations(range(5)), (1, 4, 2, 0, 0)]) == orders


def test_only_the_native_top_k_may_swap_an_exact_tie():
    triples = list(itertools.product(range(5), repeat=3))
    assert list_accepted("top_k(x, 3)[1]", triples) == [(0, 3, 2)]
    assert list_accepted("top_k(x, 3, lowering=native)[1]", triples) == [(0, 3, 2), (3, 0, 2)]


def test_hardmax_has_exactly_one_winner():
    rows = itertools.product([0, 0.5, 1], [0, 1], [0], [0, 0.5, 1], [0])
    assert list_accepted("hardmax(near)", rows, np.float32) == [(0, 0, 0, 1, 0), (1, 0, 0, 0, 0)]


@pytest.mark.parametrize("largest", [True, False])
def test_the_order_of_any_data_within_the_bounds_is_accepted(largest):
    random = np.random.default_rng(0)
    centre = random.integers(-4, 5, (300, 6)).astype(float)
    radius = random.choice([0, 0, 0.5, 1], centre.shape)
    values, indices = top_k(Bounded(centre, F32, make_error(radius)), 4, -1, largest)
    for _ in range(20):
        held = centre + radius * random.choice([-1, -0.5, 0, 1], centre.shape)
        order = np.argsort(-held if largest else held, stable=True)[:, :4]
        assert indices.ties(order).all()
        assert (abs(order - indices.value) <= indices.radius).all()
        assert (abs(np.take_along_axis(held, order, 1) - values.value) <= values.radius).all()
