"""A long sum passes in each order that kernels use, whatever pattern its signs have."""

import numpy as np
import pytest

import kernels
import opspec
from kernels import F32

LENGTH = 1 << 17
PLACES = np.arange(LENGTH)
ORDERS = {
    "sequential": kernels.sequential_sum,
    "backwards": lambda x: kernels.sequential_sum(x[::-1]),
    "pairwise": np.sum,
    "2 lanes": lambda x: kernels.sum_in_lanes(x, 2),
    "32 lanes": lambda x: kernels.sum_in_lanes(x, 32),
    "split in 4": lambda x: kernels.sequential_sum(kernels.sequential_sum(x.reshape(4, -1))),
    "atomic": lambda x: kernels.sequential_sum(np.random.default_rng(1).permutation(x)),
}
DATA = {
    "mixed signs": lambda random: random.uniform(-1, 1, LENGTH),
    "sorted": lambda random: np.sort(random.uniform(-1, 1, LENGTH)),
    "alternating": lambda random: random.uniform(0, 1, LENGTH) * (-1) ** PLACES,
    "a slow wave": lambda random: np.sin(PLACES / 5000) + random.normal(0, 0.1, LENGTH),
    "long runs": lambda random: np.repeat(random.normal(size=64), LENGTH // 64),
    "a mean": lambda random: random.normal(0.3, 1, LENGTH),
    "heavy tails": lambda random: random.standard_cauchy(LENGTH),
    "a pair that cancels": lambda random: np.r_[3e4, random.normal(size=LENGTH - 2), -3e4],
    "sparse": lambda random: random.normal(size=LENGTH) * (random.random(LENGTH) < 0.01),
}


@pytest.mark.parametrize("kind", DATA)
def test_every_usual_order_passes(kind, tmp_path):
    x = F32(DATA[kind](np.random.default_rng(0)))
    np.save(tmp_path / "x.npy", x)
    (tmp_path / "sum.yaml").write_text("inputs:\n  x: load('x.npy')\ngraph:\n  y: reduce_sum(x)\n")
    (case,) = opspec.load(tmp_path / "sum.yaml").cases()
    assert [name for name, add in ORDERS.items() if not case.check({"y": add(x)}).ok] == []
    assert not case.check({"y": x.sum() + np.abs(x).sum() / 200}).ok
