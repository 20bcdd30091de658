"""Draws what is more than one node: loops, branches, recurrent layers and gradients."""

from collections.abc import Callable
from functools import partial
from typing import Any

from opspec.program.tracing import GraphOps
from opspec.tools.fuzz.drawing import Draw
from opspec.tools.reduce.editing import list_reads, prune_nodes
from opspec_lowering.graph.dtypes import BOOL, I32
from opspec_lowering.graph.errors import require
from opspec_lowering.ops.tensor import Tensor


def _new(draw: Draw, ops: GraphOps, *shape: int) -> Tensor:
    return ops.tensor(draw.tensor(shape))


def _chain(draw: Draw, ops: GraphOps, a: Tensor, b: Tensor) -> Tensor:
    """A few ops that end in a's type."""
    last = a.shape[-1:]
    steps: list[Callable[[Tensor], Tensor]] = [
        *[lambda t: getattr(ops, draw.one("add", "subtract", "multiply", "maximum"))(t, b)] * 3,
        lambda t: getattr(ops, draw.one("tanh", "relu", "negative", "abs", "sigmoid", "flip"))(t),
        lambda t: t * _new(draw, ops, *last),
        lambda t: ops.matmul(t, _new(draw, ops, *last, *last)),
        lambda t: t - ops.reduce_max(t, draw.axis(), keepdims=True),
        lambda t: ops.where(t > b, b, t),
        lambda t: ops.reshape(ops.transpose(t), t.shape),
        ops.softmax,
    ]
    y = a
    for _ in range(draw.one(1, 2, 2, 3)):
        y = draw.one(*steps)(y)
    return y if y.dtype == a.dtype else ops.convert(y, a.dtype)


def _scan(draw: Draw, ops: GraphOps) -> Any:
    x, steps = ops.tensor(draw.x), draw.one(1, 2, 3, 5, 8)
    if x.shape and x.shape[0] < 20 and draw.chance(0.5):
        first, xs = _new(draw, ops, *x.shape[1:]), [x]
    else:
        first, xs = x, [_new(draw, ops, steps, *x.shape)] if draw.chance(0.8) else []
    state = [first, *([_new(draw, ops, *first.shape)] if draw.chance(0.3) else [])]

    def body(*given: Tensor) -> list[Tensor]:
        new = _chain(draw, ops, given[0], given[-1])
        outputs = draw.one([], [new], [new], [_chain(draw, ops, given[-1], new)])
        return [*[new, given[0]][: len(state)], *outputs]

    return ops.scan(body, state, xs, reverse=draw.chance(0.3), length=None if xs else steps)


def _cond(draw: Draw, ops: GraphOps) -> Any:
    x = ops.tensor(draw.x)
    other = _new(draw, ops, *x.shape)
    condition = ops.tensor(draw.new((), BOOL)) if draw.chance(0.5) else ops.reduce_max(other) > 0
    then = partial(_chain, draw, ops, x, other)
    return ops.cond(condition, then, draw.one(then, lambda: x, lambda: other))


def _recurrent(draw: Draw, ops: GraphOps, op: str, gates: int) -> Any:
    require(draw.x.type.rank == 3 and draw.x.type.shape[0] < 10, "needs a short sequence")
    (steps, batch, width), size = draw.x.type.shape, draw.extent()
    direction = draw.one("forward", "forward", "reverse", "bidirectional")
    count = 2 if direction == "bidirectional" else 1
    optional = {"bias": (count, 2 * gates * size), "h": (count, batch, size)}
    if op == "lstm":
        optional |= {"c": optional["h"], "peepholes": (count, 3 * size)}
    given: dict[str, Any] = {"direction": direction}
    given |= {name: _new(draw, ops, *shape) for name, shape in optional.items() if draw.chance(0.4)}
    if draw.chance(0.25):
        given["lengths"] = ops.tensor(draw.new([batch], I32, 1, max(steps, 1)))
    if op == "gru":
        given["linear_before_reset"] = draw.chance(0.5)
    w, r = (_new(draw, ops, count, gates * size, n) for n in (width, size))
    return getattr(ops, op)(ops.tensor(draw.x), w, r, **given)


def _grad(draw: Draw, ops: GraphOps) -> Any:
    nodes = prune_nodes(ops.builder.nodes, [draw.x.name])
    floats = [
        *dict.fromkeys(x for node in nodes for x in list_reads(node) if x.type.dtype.is_float)
    ]
    require(floats, "needs a result of floats")
    xs = draw.shuffled(floats)[: draw.one(1, 2, 3)]
    return ops.grad(ops.tensor(draw.x), [*map(ops.tensor, xs)], _new(draw, ops, *draw.x.type.shape))


COMPOSITES: dict[str, Callable[[Draw, GraphOps], Any]] = {
    "scan": _scan,
    "cond": _cond,
    "grad": _grad,
    **{op: partial(_recurrent, op=op, gates=n) for op, n in (("rnn", 1), ("gru", 3), ("lstm", 4))},
}
