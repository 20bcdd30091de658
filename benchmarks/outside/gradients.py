"""Backward passes: of a linear layer, norms, softmax, attention and gated activations."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from arithmetic import ACCUMULATOR, LAST_TERM, TRUNCATION, Arithmetic, if_narrow, sum_mistakes
from attention import SCALE, SEES_NEXT, visible
from problem import Problem
from tensors import Array, Drawn, beside, size, tensor
from torch.nn import functional

NO_MEAN = "dropped term of a gradient: the mean of dy"
NO_PROJECTION = "dropped term of a gradient: the part along the result"
NO_SLOPE = "dropped term of a gradient: the gate's own slope"
UNSCALED = "wrong scale or constant: dk is not scaled"
BESSEL = "wrong scale or constant: the means divide by n - 1"
NO_WEIGHT = "wrong saved tensor: dy without the weight"
NO_EPSILON = "wrong saved tensor: the deviation without its epsilon"
STALE = "wrong saved tensor: the log-sum-exp of the row before"
OTHER_GELU = "wrong scale or constant: the slope of x·sigmoid(1.702 x)"
SAVED = "from saved tensors"  # in their own dtype
EPSILON = 1e-5


def by_autograd(forward: Callable[..., torch.Tensor], *tensors: torch.Tensor) -> tuple:
    *leaves, dy = (x.detach() for x in tensors)
    with torch.enable_grad():
        return torch.autograd.grad(forward(*(x.requires_grad_() for x in leaves)), leaves, dy)


def saved(how: Arithmetic, x: Array) -> Array:
    return how.narrow(x) if how.way == SAVED else x


def over_rows(how: Arithmetic, x: Array) -> Array:
    return how.sum(x.T)[:, 0]


def linear(how: Arithmetic, x: Array, w: Array, b: Array, dy: Array) -> tuple:
    return how.dot(dy, w), how.dot(dy.T, x), over_rows(how, dy)


def norm(how: Arithmetic, x: Array, w: Array, *rest: Array) -> tuple:
    """A layer norm's if there is a bias, and else an RMS norm's."""
    *bias, dy = rest
    count = x.shape[-1] - (how.way == BESSEL)
    mean = x.mean(-1, keepdims=True) if bias else np.float32(0)
    variance = np.square(x - mean).mean(-1, keepdims=True)
    reciprocal = saved(how, 1 / np.sqrt(variance + EPSILON * (how.way != NO_EPSILON)))
    normal = saved(how, (x - saved(how, mean)) * reciprocal)
    g = dy if how.way == NO_WEIGHT else dy * w
    dx = g - how.sum(g) / count if bias and how.way != NO_MEAN else g
    dx = dx if how.way == NO_PROJECTION else dx - normal * (how.sum(g * normal) / count)
    return dx * reciprocal, over_rows(how, dy * normal), *(over_rows(how, dy) for _ in bias)


def softmax(how: Arithmetic, x: Array, dy: Array) -> Array:
    powers = np.exp(x - x.max(-1, keepdims=True))
    y = saved(how, powers / powers.sum(-1, keepdims=True))
    return y * (dy if how.way == NO_PROJECTION else dy - how.sum(y * dy))


def attention(how: Arithmetic, q: Array, k: Array, v: Array, dy: Array, *, causal: bool) -> tuple:
    scale = q.shape[-1] ** -0.5
    scores = q @ k.swapaxes(-1, -2) * scale
    hidden = np.where(visible(how.doing("plain"), scores, None, causal), scores, -np.inf)
    top = hidden.max(-1, keepdims=True)
    total = top + np.log(np.exp(hidden - top).sum(-1, keepdims=True))
    y = saved(how, saved(how, np.exp(hidden - total)) @ v)
    total = np.roll(total, 1, -2) if how.way == STALE else total
    weights = np.exp(np.where(visible(how, scores, None, causal), scores, -np.inf) - total)
    along = 0 if how.way == NO_PROJECTION else (dy * y).sum(-1, keepdims=True)
    d_scores = saved(how, weights * (dy @ v.swapaxes(-1, -2) - along))
    scale = (q.shape[-1] - (how.way == SCALE)) ** -0.5
    dk = how.dot(d_scores.swapaxes(-1, -2), q) * (1 if how.way == UNSCALED else scale)
    return how.dot(d_scores, k) * scale, dk, how.dot(saved(how, weights).swapaxes(-1, -2), dy)


def swiglu(how: Arithmetic, x: Array, u: Array, dy: Array) -> tuple:
    gate = saved(how, 1 / (1 + np.exp(-x)))
    slope = gate if how.way == NO_SLOPE else gate * (1 + x * (1 - gate))
    return saved(how, dy * u) * slope, dy * saved(how, x * gate)


def geglu(how: Arithmetic, x: Array, u: Array, dy: Array) -> tuple:
    gate = 0.5 * (1 + torch.erf(torch.from_numpy(x * math.sqrt(0.5))).numpy())
    slope = gate + x * np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)
    if how.way == OTHER_GELU:
        quick = 1 / (1 + np.exp(-1.702 * x))
        slope = quick * (1 + 1.702 * x * (1 - quick))
    slope = gate if how.way == NO_SLOPE else slope
    return saved(how, dy * u) * slope, dy * saved(how, x * gate)


def backward_problem(
    title: str,
    dtype: str,
    inputs: dict[str, str | Drawn],
    forward: str,
    in_torch: Callable[..., torch.Tensor],
    in_numpy: Callable[..., object],
    mistakes: tuple[str, ...],
    ways: tuple[str, ...] = (SAVED,),
    **more: bool,
) -> Problem:
    """The last input is dy."""
    *leaves, _ = inputs
    outputs = tuple(f"d{name}" for name in leaves)
    of = f"[{', '.join(leaves)}]" if leaves[1:] else leaves[0]
    graph = {"y": forward, ", ".join(outputs): f"grad(y, {of}, dy)"}
    kernel = partial(by_autograd, in_torch)
    title = f"backward {title}"
    return Problem(
        title, dtype, inputs, graph, kernel, "", in_numpy, mistakes, ways, {}, outputs, **more
    )


def problems(dtype: str) -> Iterator[Problem]:
    for data, rows, depth in (("bare", 96, 64), ("normal", 1024, 32), ("outliers", 256, 48)):
        inputs = {"x": tensor(data, rows, depth), "w": tensor(beside(data), 40, depth)}
        inputs |= {"b": tensor(beside(data), 40), "dy": tensor(beside(data), rows, 40)}
        yield backward_problem(
            f"linear {size(rows, depth)} {data}",
            *(dtype, inputs, "x @ transpose(w) + b", functional.linear, linear),
            sum_mistakes(dtype, rows),
            ("sequential", "split-K"),
            multiplies_matrices=True,
        )
    for data, rows, width in (("bare", 48, 96), ("normal", 128, 256), ("heavy tails", 16, 768)):
        x, dy = tensor(data, rows, width), tensor(beside(data), rows, width)
        w, b = tensor(beside(data, "gain"), width), tensor(beside(data), width)
        title, sums = (
            f"{size(rows, width)} {data}",
            (LAST_TERM, *if_narrow(dtype, ACCUMULATOR, TRUNCATION)),
        )
        of_norms = (*sums, NO_PROJECTION, NO_WEIGHT, NO_EPSILON, BESSEL)
        yield backward_problem(
            f"layer_norm {title}",
            *(dtype, {"x": x, "w": w, "b": b, "dy": dy}, "layer_norm(x, w, b)"),
            lambda x, w, b: functional.layer_norm(x, w.shape, w, b),
            *(norm, (*of_norms, NO_MEAN)),
        )
        yield backward_problem(
            f"rms_norm {title}",
            *(dtype, {"x": x, "w": w, "dy": dy}, "rms_norm(x, w)"),
            lambda x, w: functional.rms_norm(x, w.shape, w, EPSILON),
            *(norm, of_norms),
        )
        yield backward_problem(
            f"softmax {title}",
            *(dtype, {"x": x, "dy": dy}, "softmax(x)", partial(torch.softmax, dim=-1)),
            *(softmax, (*sums, NO_PROJECTION)),
        )
        gated, lost = {"x": x, "u": dy, "dy": dy}, (NO_SLOPE, *if_narrow(dtype, TRUNCATION))
        yield backward_problem(
            f"swiglu {title}",
            *(dtype, gated, "swish(x) * u", lambda x, u: functional.silu(x) * u, swiglu, lost),
        )
        yield backward_problem(
            f"geglu {title}",
            *(dtype, gated, "gelu(x) * u", lambda x, u: functional.gelu(x) * u),
            *(geglu, (*lost, OTHER_GELU)),
        )
    for data, length, width in (("bare", 48, 32), ("normal", 96, 64)):
        for causal in (False, True):
            wrong = (LAST_TERM, NO_PROJECTION, UNSCALED, SCALE, STALE, *[SEES_NEXT] * causal)
            yield backward_problem(
                f"attention {'causal' if causal else 'plain'} {size(length, width)} {data}",
                dtype,
                {name: tensor(data, 1, 2, length, width) for name in ("q", "k", "v", "dy")},
                f"attention(q, k, v, causal={str(causal).lower()})",
                partial(functional.scaled_dot_product_attention, is_causal=causal),
                partial(attention, causal=causal),
                (*wrong, *if_narrow(dtype, ACCUMULATOR, TRUNCATION)),
                attends=True,
            )
