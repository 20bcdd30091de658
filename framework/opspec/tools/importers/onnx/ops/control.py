"""Branches and loops. Each subgraph becomes a definition, unless shapes depend on its course."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from opspec.tools.importers.onnx.draft import DraftTensor
from opspec.tools.importers.onnx.errors import Refusal, require
from opspec.tools.importers.onnx.node import OnnxNode, Term, call, reshaped, sliced, translates
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import I64

_MOST_UNROLLED = 1_000


def _listed(terms: Sequence[Any]) -> str:
    return f"[{', '.join(map(str, terms))}]"


def _named(node: OnnxNode, count: int, text: str) -> list[DraftTensor]:
    names = [node.draft.name(f"{node.op.lower()}_result") for _ in range(count)]
    return node.draft.define(names, text)


def _branched(node: OnnxNode, condition: Term, then: Any, otherwise: Any) -> list[DraftTensor]:
    """Each side is a function that gives its results."""
    made = node.draft.bodies({"then_branch": then, "else_branch": otherwise}, [])
    return _named(node, made.results, f"cond({condition}, {', '.join(made.names)}{made.args})")


def _looped(
    node: OnnxNode, step: Any, state: Sequence[DraftTensor], xs: Sequence[DraftTensor]
) -> list[DraftTensor]:
    items = (TensorType(x.dtype, x.ref.type.shape[1:]) for x in xs)
    made = node.draft.bodies({"step": step}, [*(x.ref.type for x in state), *items])
    text = f"scan({made.names[0]}, {_listed(state)}, {_listed(xs)}{made.args})"
    return _named(node, made.results, text)


@translates("If")
def if_(node: OnnxNode) -> Sequence[Term]:
    branches = node["then_branch"], node["else_branch"]
    if not node.x.is_constant:
        try:
            return _branched(node, node.x, *(partial(node.inline, each, []) for each in branches))
        except Refusal:  # then the condition decides a shape
            if node.x.known is None:
                raise
    return node.inline(branches[0 if node.number("cond") else 1], [])


@translates("Loop")
def loop(node: OnnxNode) -> Sequence[Term]:
    state = [each for n in range(2, 2 + len(node.inputs)) if (each := node.optional(n))]
    condition, limit = node.optional(1), node.number("M")
    if node.draft.unrolls or limit is None:
        return _unrolled(node, state, _MOST_UNROLLED + 1 if limit is None else limit)
    node.draft.has_loops = True
    true = node.draft.constant(node.draft.name("loop_going"), np.array(True))
    numbers = node.let("steps", call("iota", TensorType(I64, (max(limit, 0),))))
    may_stop = [condition is not None and not _is_true(condition)]

    def step(*given: DraftTensor) -> list[DraftTensor]:
        going, *results = node.inline(node["body"], [given[-1], true, *given[:-1]])
        may_stop.append(condition is not None and not _is_true(going))
        return results

    results = _looped(node, step, state, [numbers])
    if not any(may_stop):
        return results
    require(len(results) == len(state), "the length of its outputs depends on data")
    assert condition

    def guarded(going: DraftTensor, *given: DraftTensor) -> list[DraftTensor]:
        def body() -> list[DraftTensor]:
            more, *results = node.inline(node["body"], [given[-1], true, *given[:-1]])
            return [node.let("going", reshaped(more, [])), *results]

        return _branched(node, going, body, lambda: [going, *given[:-1]])

    going = node.let("going", reshaped(condition, []))
    return _looped(node, guarded, [going, *state], [numbers])[1:]


def _is_true(x: DraftTensor) -> bool:
    return bool(x.is_constant and x.known and x.known.elements().all())


def _unrolled(node: OnnxNode, state: Sequence[DraftTensor], limit: int) -> Sequence[Term]:
    """Each step's number and condition are known here, so a shape may come from them."""
    condition = node.optional(1)
    going = condition or node.draft.constant(node.draft.name("loop_going"), np.array(True))
    steps: list[list[DraftTensor]] = []
    while len(steps) < limit and (not condition or node.fold(going, "condition").all()):
        require(len(steps) < _MOST_UNROLLED, f"it unrolls to over {_MOST_UNROLLED:,} steps")
        number = node.draft.constant(node.draft.name("loop_step"), np.array(len(steps), np.int64))
        going, *results = node.inline(node["body"], [number, going, *state])
        state = results[: len(state)]
        steps.append(results[len(state) :])
    require(steps, "it takes no step")
    return [*state, *(call("stack", list(each)) for each in zip(*steps, strict=True))]


@translates("Scan")
def scan(node: OnnxNode) -> Sequence[Term]:
    if node.version >= 9:
        return _scanned(node, node.inputs, node["scan_input_directions"])
    require(not node.optional(0), "its sequence_lens are not supported")
    batch = node.x.shape[0]
    require(batch <= _MOST_UNROLLED, f"its batch is over {_MOST_UNROLLED:,}")
    rows = ([node.let("row", sliced(x, 0, n)) for x in node.inputs] for n in range(batch))
    runs = [_scanned(node, row, node["directions"]) for row in rows]
    return [call("stack", list(each)) for each in zip(*runs, strict=True)]


def _scanned(node: OnnxNode, inputs: Sequence[DraftTensor], backwards: Any) -> list[Term]:
    count = node["num_scan_inputs"]
    state, xs = inputs[:-count], []
    axes = node["scan_input_axes"] or [0] * count
    for x, axis, back in zip(inputs[-count:], axes, backwards or [0] * count, strict=True):
        along = node.axis(axis, x.rank)
        order = [along, *(n for n in range(x.rank) if n != along)]
        moved = call("transpose", x, order) if along else x
        xs.append(node.let("xs", call("flip", moved, 0) if back else moved))
    results = _looped(node, lambda *given: node.inline(node["body"], given), state, xs)
    stacks = results[len(state) :]
    axes, backwards = (
        node[f"scan_output_{n}"] or [0] * len(stacks) for n in ("axes", "directions")
    )
    outputs: list[Term] = [*results[: len(state)]]
    for y, axis, back in zip(stacks, axes, backwards, strict=True):
        along, ordered = node.axis(axis, y.rank), call("flip", y, 0) if back else y
        order = [*range(1, along + 1), 0, *range(along + 1, y.rank)]
        outputs.append(call("transpose", ordered, order) if along else ordered)
    return outputs
