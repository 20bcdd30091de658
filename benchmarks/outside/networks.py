"""An MLP, and pre-norm transformers with a mistake in a single block."""

from collections.abc import Iterator

import numpy as np
import torch
from activations import gelu
from arithmetic import ACCUMULATOR, LAST_TERM, LAST_TILE, Arithmetic, if_narrow, sum_mistakes
from attention import MISSES_OWN, SCALE, SEES_NEXT, attention
from norms import UNBIASED, standardized
from problem import Problem
from tensors import Array, beside, tensor
from torch.nn import functional

TOKENS, WIDTH, HEADS, HIDDEN = 32, 64, 2, 128
WEIGHTS = dict.fromkeys(("wq", "wk", "wv", "wo"), (WIDTH, WIDTH)) | {
    "up": (WIDTH, HIDDEN),
    "down": (HIDDEN, WIDTH),
}
SPLIT = [1, TOKENS, HEADS, WIDTH // HEADS]


def mlp(how: Arithmetic, x: Array, up: Array, b: Array, down: Array) -> Array:
    hidden = how.narrow(gelu(how.narrow(how.dot(x, up) + b)))
    return how.dot(hidden, down)


def in_block(block: int, mistake: str) -> str:
    return f"one wrong block in twelve: {block}, {mistake}"


def transformer(how: Arithmetic, x: Array, *weights: Array) -> Array:
    r = how.narrow
    for block in range(len(weights) // len(WEIGHTS)):
        *projections, wo, up, down = weights[block * len(WEIGHTS) :][: len(WEIGHTS)]
        # In the other blocks the way keeps its prefix, and so means nothing.
        here = how.doing(how.way.removeprefix(in_block(block, "")))
        rest = how if how.way == "sequential" else how.doing("plain")
        norms = here if here.way == UNBIASED else rest
        heads = here if here.way in (SEES_NEXT, MISSES_OWN, SCALE) else rest
        normed = r(standardized(norms, x))
        q, k, v = (r(rest.dot(normed, w)).reshape(SPLIT).swapaxes(1, 2) for w in projections)
        mixed = r(attention(heads, q, k, v, causal=True)).swapaxes(1, 2).reshape(x.shape)
        x = r(x + r(rest.dot(mixed, wo)))
        hidden = r(gelu(r(rest.dot(r(standardized(norms, x)), up))))
        x = r(x + r(here.dot(hidden, down)))
    return x


def torch_transformer(x: torch.Tensor, *weights: torch.Tensor) -> torch.Tensor:
    for start in range(0, len(weights), len(WEIGHTS)):
        *projections, wo, up, down = weights[start:][: len(WEIGHTS)]
        normed = functional.layer_norm(x, [WIDTH])
        q, k, v = ((normed @ w).view(SPLIT).transpose(1, 2) for w in projections)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + mixed.transpose(1, 2).reshape(x.shape) @ wo
        x = x + functional.gelu(functional.layer_norm(x, [WIDTH]) @ up) @ down
    return x


def spec_block(i: int, x: str, y: str) -> dict[str, str]:
    mixed = f"transpose(attention(q{i}, k{i}, v{i}, causal=true), [0, 2, 1, 3])"
    return {
        f"n{i}": f"layer_norm({x})",
        **{f"{p}{i}": f"transpose(reshape(n{i} @ w{p}{i}, {SPLIT}), [0, 2, 1, 3])" for p in "qkv"},
        f"r{i}": f"{x} + reshape({mixed}, {[1, TOKENS, WIDTH]}) @ wo{i}",
        y: f"r{i} + gelu(layer_norm(r{i}) @ up{i}) @ down{i}",
    }


def onnx_block(i: int, x: str, y: str) -> str:
    return f"""n{i} = LayerNormalization({x}, ones)
        q{i} = MatMul(n{i}, wq{i})
        k{i} = MatMul(n{i}, wk{i})
        v{i} = MatMul(n{i}, wv{i})
        a{i} = Attention<is_causal=1, q_num_heads={HEADS}, kv_num_heads={HEADS}>(q{i}, k{i}, v{i})
        o{i} = MatMul(a{i}, wo{i})
        r{i} = Add({x}, o{i})
        m{i} = LayerNormalization(r{i}, ones)
        u{i} = MatMul(m{i}, up{i})
        g{i} = Gelu(u{i})
        d{i} = MatMul(g{i}, down{i})
        {y} = Add(r{i}, d{i})"""


def transformer_problem(dtype: str, data: str, blocks: int, mistakes: tuple[str, ...]) -> Problem:
    stream = ["x", *(f"x{i}" for i in range(1, blocks)), "y"]
    steps = [(i, stream[i], stream[i + 1]) for i in range(blocks)]
    weights = {
        f"{name}{i}": tensor("normal", *shape, scale=shape[0] ** -0.5)
        for i in range(blocks)
        for name, shape in WEIGHTS.items()
    }
    ones = [f"one = Constant<value_floats={np.ones(WIDTH).tolist()}>()", "ones = CastLike(one, x)"]
    return Problem(
        f"transformer of {blocks} blocks {data}",
        dtype,
        {"x": tensor(data, 1, TOKENS, WIDTH), **weights},
        {name: node for step in steps for name, node in spec_block(*step).items()},
        torch_transformer,
        "\n".join([*ones, *(onnx_block(*step) for step in steps)]),
        transformer,
        mistakes,
        ("sequential",),
        multiplies_matrices=True,
        attends=True,
    )


def problems(dtype: str) -> Iterator[Problem]:
    for data in ("bare", "outliers"):
        yield Problem(
            f"MLP {data}",
            dtype,
            {
                "x": tensor(data, 16, 256),
                "up": tensor(beside(data), 256, 1024, scale=1 / 16),
                "b": tensor(beside(data), 1024),
                "down": tensor(beside(data), 1024, 64, scale=1 / 32),
            },
            "gelu(x @ up + b) @ down",
            lambda x, up, b, down: functional.gelu(torch.addmm(b, x, up)) @ down,
            "u = Gemm(x, up, b)\ng = Gelu(u)\ny = MatMul(g, down)",
            mlp,
            sum_mistakes(dtype, 256),
            ("sequential",),
            multiplies_matrices=True,
        )
    slips = (SEES_NEXT, MISSES_OWN, SCALE, UNBIASED, LAST_TERM, LAST_TILE)
    wrong = [in_block(block, slip) for block in (0, 6, 11) for slip in slips]
    yield transformer_problem(
        dtype, "normal", 12, (*wrong, *if_narrow(dtype, in_block(6, ACCUMULATOR)))
    )
    yield transformer_problem(dtype, "bare", 3, ())
    yield transformer_problem(dtype, "outliers", 4, ())
