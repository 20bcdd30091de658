"""Our meaning of StableHLO's ops with many attributes, against XLA's results for random ones."""

import os
from functools import partial

import numpy as np
import pytest

import opspec

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax
SEEDS = range(int(os.environ.get("OPSPEC_TEST_SEEDS", 4)))


def draw(random, shape):
    return random.normal(size=shape).astype(np.float32)


def pick(random, items, count):
    return [int(n) for n in random.permutation(items)[:count]]


def draw_windows(random):
    """A gather's operand, indices, numbers and window, and the shape of its result."""
    shape = [int(n) for n in random.integers(2, 5, random.integers(1, 5))]
    axes = pick(random, len(shape), len(shape))
    batching = sorted(axes[: random.integers(len(shape)) // 2])
    indexed = axes[len(batching) :][: random.integers(0, 3)]
    collapsed = sorted(n for n in axes[len(batching) :] if random.random() < 0.4)
    sizes = [
        1 if n in batching + collapsed else int(random.integers(1, e + 1))
        for n, e in enumerate(shape)
    ]
    batch = [shape[n] for n in batching] + [2] * int(random.integers(3))
    order = pick(random, len(batch), len(batch))
    batch, places = [batch[n] for n in order], [order.index(n) for n in range(len(batching))]
    window = [size for n, size in enumerate(sizes) if n not in batching + collapsed]
    offsets = sorted(pick(random, len(batch) + len(window), len(window)))
    rest, own = iter(batch), iter(window)
    result = [next(own if n in offsets else rest) for n in range(len(batch) + len(window))]
    # Each window is wholly inside or outside, since XLA drops one that is partly outside.
    indices = random.integers(0, [shape[n] - sizes[n] + 1 for n in indexed], (*batch, len(indexed)))
    indices += random.choice([0, 0, 0, 0, -9, 9], indices.shape)
    numbers = map(tuple, (offsets, collapsed, indexed, batching, places))
    return draw(random, shape), indices.astype(np.int32), [*numbers], sizes, result


def gather(random):
    x, indices, numbers, sizes, _ = draw_windows(random)
    numbers = lax.GatherDimensionNumbers(*numbers)
    return (
        partial(lax.gather, dimension_numbers=numbers, slice_sizes=sizes, mode="promise_in_bounds"),
        x,
        indices,
    )


def scatter(random):
    x, indices, numbers, _, result = draw_windows(random)
    if not indices.size:  # XLA then applies only one of the updates
        return scatter(random)
    op = random.choice([lax.scatter_add, lax.scatter_max, lax.scatter_mul, lax.scatter_sub])
    return (
        partial(op, dimension_numbers=lax.ScatterDimensionNumbers(*numbers)),
        x,
        indices,
        draw(random, result),
    )


def dynamic_slices(random):
    def update(x, starts):
        window = lax.dynamic_slice(x, starts, (2, 5, 1))
        return lax.dynamic_update_slice(x, -window, starts[::-1])

    return update, draw(random, (4, 5, 3)), random.integers(-7, 7, 3).astype(np.int32)


def dot_general(random):
    extents, (left, right) = [2, 3, 4, 5, 2], (pick(random, 4, 4) for _ in "ab")
    batch = int(random.integers(3))  # of the first three, which both have
    axes = [
        [[side.index(n) for n in group] for side in (left, right)]
        for group in (range(batch, 3), range(batch))
    ]
    a, b = (
        draw(random, [extents[n] for n in left]),
        draw(random, [extents[n + n // 3] for n in right]),
    )
    return partial(lax.dot_general, dimension_numbers=axes), a, b


def convolution(random):
    rank = int(random.integers(0, 3))
    features, batches = [(1, 1), (2, 1), (1, 2)][random.integers(3)]
    of_x, of_w, of_y = (pick(random, rank + 2, rank + 2) for _ in range(3))
    x = draw(random, [4, 3 * features, *[7] * rank]).transpose(np.argsort(of_x))
    w = draw(random, [6, 3, *[2, 3][:rank]]).transpose(np.argsort(of_w))
    strides, spread, dilation = random.integers(1, 3, (3, rank)).tolist()
    sides = [*map(tuple, random.integers(-1, 3, (rank, 2)).tolist())]
    numbers = lax.ConvDimensionNumbers(*map(tuple, (of_x, of_w, of_y)))
    return (
        lambda x, w: lax.conv_general_dilated(
            x, w, strides, sides, spread, dilation, numbers, features, batches
        ),
        x,
        w,
    )


def reduce_window(random):
    sizes, strides, spread, dilation = random.integers(1, 3, (4, 3)).tolist()
    sides = [*map(tuple, random.integers(0, 2, (3, 2)).tolist())]
    first, op = [(0.0, lax.add), (-np.inf, lax.max), (-np.inf, jnp.logaddexp)][random.integers(3)]
    return lambda x: lax.reduce_window(x, first, op, sizes, strides, sides, spread, dilation), draw(
        random, (4, 5, 3)
    )


def select_and_scatter(random):
    sizes, strides = random.integers(1, 4, (2, 2)).tolist()

    def pool(x):
        return (lax.reduce_window(x, -np.inf, lax.max, sizes, strides, "SAME") ** 2).sum()

    return jax.grad(pool), np.round(draw(random, (5, 6)))


def sort(random):
    axis, keys = int(random.integers(2)), int(random.integers(1, 3))
    x = random.choice(np.float32([np.nan, -1, 2, 3, np.inf][keys - 1 :]), (4, 5))
    others = random.integers(0, 3, (2, 4, 5)).astype(np.int32)
    return lambda *xs: (*lax.sort(xs, axis, True, keys), jnp.argmax(xs[0], axis)), x, *others


def control(random):
    def collatz(n, x):
        def step(state):
            n, turns = state
            return lax.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), turns + 1

        turns = lax.while_loop(lambda state: state[0] > 1, step, (n, 0))[1]
        y = lax.fori_loop(2, 5, lambda i, y: y * i, x)
        return turns, lax.switch(n % 4, [jnp.sin, jnp.cos, jnp.exp], y)

    return collatz, np.int32(random.integers(1, 12)), draw(random, 3)


def bits(random):
    def each(n, x):
        narrow = lax.bitcast_convert_type(n, np.uint8)
        rounded = [lax.reduce_precision(x, *widths) for widths in ((5, 10), (4, 3), (8, 7))]
        counts = lax.population_count(n), lax.clz(n), lax.shift_right_logical(n, n & 31)
        return narrow, rounded, counts, lax.round(x), lax.pad(x, x[0], [(-1, 2, 1)])

    x = np.float32([2.5, -0.5, 7e4, 1e-6, *draw(random, 4)])
    return each, random.integers(-(2**20), 2**20, 6).astype(np.int32), x


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "make",
    [
        gather,
        scatter,
        dynamic_slices,
        dot_general,
        convolution,
        reduce_window,
        select_and_scatter,
        sort,
        control,
        bits,
    ],
)
def test_xla_gives_what_we_say(make, seed):
    function, *arguments = make(np.random.default_rng(seed))
    case = opspec.trace(function, arguments)
    made = jax.tree.leaves(jax.jit(function)(*arguments))
    verdict = case.check(dict(zip(case.expected, made, strict=True)))
    assert (verdict.status, verdict.checked) == ("passed", 1), verdict


@pytest.mark.parametrize("name", ["tan", "arcsin", "arccos", "arcsinh", "arccosh", "arctanh"])
def test_a_function_that_is_taken_in_16_bit_steps_is_still_judged_closely(name):
    x = np.float16([-0.9, -0.3, 1e-3, 0.7] if name != "arccosh" else [1.01, 1.5, 3, 40])
    x = np.append(x, np.float16([99, 101, 6e4] if name in ("arcsinh", "arccosh") else []))
    case, y = opspec.trace(getattr(jnp, name), (x,)), getattr(np, name)(np.float64(x))
    assert case.check({"out": np.float16(y)}).ok
    for place in range(x.size):
        assert not case.check({"out": np.float16(y * (1 + (np.arange(x.size) == place) / 100))}).ok
