"""Draws the ops that take a part of a graph: loops, branches and gradients."""

from collections.abc import Callable
from functools import partial
from typing import Any

from opspec.program.tracing import GraphOps
from opspec.tools.fuzz.drawing import Draw
from opspec.tools.reduce.editing import list_reads
from opspec_lowering.graph.dtypes import BOOL
from opspec_lowering.graph.errors import require
from opspec_lowering.graph.pruning import prune
from opspec_lowering.ops.tensor import Tensor


def _draw_tensor(draw: Draw, ops: GraphOps, *shape: int) -> Tensor:
    return ops.tensor(draw.tensor(shape))


def _draw_chain(draw: Draw, ops: GraphOps, a: Tensor, b: Tensor) -> Tensor:
    """A few ops that end in a's type."""
    last = a.shape[-1:]
    steps: list[Callable[[Tensor], Tensor]] = [
        *[lambda t: getattr(ops, draw.one_of("add", "subtract", "multiply", "maximum"))(t, b)] * 3,
        lambda t: getattr(ops, draw.one_of("tanh", "relu", "negative", "abs", "sigmoid", "flip"))(
            t
        ),
        lambda t: t * _draw_tensor(draw, ops, *last),
        lambda t: ops.matmul(t, _draw_tensor(draw, ops, *last, *last)),
        lambda t: t - ops.reduce_max(t, draw.axis(), keepdims=True),
        lambda t: ops.where(t > b, b, t),
        lambda t: ops.reshape(ops.transpose(t), t.shape),
        ops.softmax,
    ]
    y = a
    for _ in range(draw.one_of(1, 2, 2, 3)):
        y = draw.one_of(*steps)(y)
    return y if y.dtype == a.dtype else ops.convert(y, a.dtype)


def _draw_scan(draw: Draw, ops: GraphOps) -> Any:
    x, steps = ops.tensor(draw.x), draw.one_of(1, 2, 3, 5, 8)
    if x.shape and x.shape[0] < 20 and draw.chance(0.5):
        first, xs = _draw_tensor(draw, ops, *x.shape[1:]), [x]
    else:
        first, xs = x, [_draw_tensor(draw, ops, steps, *x.shape)] if draw.chance(0.8) else []
    state = [first, *([_draw_tensor(draw, ops, *first.shape)] if draw.chance(0.3) else [])]

    def body(*given: Tensor) -> list[Tensor]:
        new = _draw_chain(draw, ops, given[0], given[-1])
        outputs = draw.one_of([], [new], [new], [_draw_chain(draw, ops, given[-1], new)])
        return [*[new, given[0]][: len(state)], *outputs]

    return ops.scan(body, state, xs, reverse=draw.chance(0.3), length=None if xs else steps)


def _draw_cond(draw: Draw, ops: GraphOps) -> Any:
    x = ops.tensor(draw.x)
    other = _draw_tensor(draw, ops, *x.shape)
    condition = ops.tensor(draw.input((), BOOL)) if draw.chance(0.5) else ops.reduce_max(other) > 0
    then = partial(_draw_chain, draw, ops, x, other)
    return ops.cond(condition, then, draw.one_of(then, lambda: x, lambda: other))


def _draw_grad(draw: Draw, ops: GraphOps) -> Any:
    nodes = prune(ops.builder.nodes, [draw.x.name])
    floats = [
        *dict.fromkeys(x for node in nodes for x in list_reads(node) if x.type.dtype.is_float)
    ]
    require(floats, "needs a result of floats")
    xs = draw.permutation(floats)[: draw.one_of(1, 2, 3)]
    return ops.grad(
        ops.tensor(draw.x), [*map(ops.tensor, xs)], _draw_tensor(draw, ops, *draw.x.type.shape)
    )


SUBGRAPHS: dict[str, Callable[[Draw, GraphOps], Any]] = {
    "scan": _draw_scan,
    "cond": _draw_cond,
    "grad": _draw_grad,
}
