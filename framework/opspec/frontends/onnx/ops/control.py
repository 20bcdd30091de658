"""Branches and loops. Each subgraph becomes a body, unless shapes depend on its course."""

from collections.abc import Callable, Sequence

import numpy as np

from opspec.frontends.onnx.node import OnnxNode, translates
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import I64
from opspec_lowering.graph.errors import RuleError, require
from opspec_lowering.ops.tensor import Tensor, as_tuple

_MOST_UNROLLED = 1_000


def _add_scan(
    node: OnnxNode,
    step: Callable[..., Sequence[Tensor]],
    state: Sequence[Tensor],
    xs: Sequence[Tensor],
) -> Sequence[Tensor]:
    return as_tuple(node.ops.scan(step, state or None, xs))


@translates("If")
def if_(node: OnnxNode) -> Sequence[Tensor]:
    then, otherwise = node["then_branch"], node["else_branch"]
    if not node.translation.is_constant(node.x):
        try:
            return as_tuple(node.ops.cond(node.x, lambda: then([]), lambda: otherwise([])))
        except RuleError:  # then the condition decides a shape
            if node.translation.find_foldable(node.x) is None:
                raise
    return as_tuple((then if node.fold_number("cond") else otherwise)([]))


@translates("Loop")
def loop(node: OnnxNode) -> Sequence[Tensor]:
    ops, translation, body = node.ops, node.translation, node["body"]
    state = [each for each in node.slots[2:] if each is not None]
    condition, limit = node.find_input(1), node.fold_number("M")
    if translation.unrolls_loops or limit is None:
        return _unroll_loop(node, state, _MOST_UNROLLED + 1 if limit is None else limit)
    translation.has_loops = True
    true = node.add_table("going", np.array(True))
    numbers = node.label("steps", ops.iota(TensorType(I64, (max(limit, 0),))))
    conditions: list[Tensor] = []

    def take_step(*given: Tensor) -> Sequence[Tensor]:
        going, *results = body([given[-1], true, *given[:-1]])
        conditions.append(going)
        return list(results)

    def is_true(x: Tensor) -> bool:
        return translation.is_constant(x) and bool(translation.fold(x, "condition").all())

    results = _add_scan(node, take_step, state, [numbers])
    if condition is None or all(map(is_true, [condition, *conditions])):
        return results
    require(len(results) == len(state), "the length of its outputs depends on data")

    def take_step_if(going: Tensor, *given: Tensor) -> Sequence[Tensor]:
        def go_on() -> Sequence[Tensor]:
            results = take_step(*given)
            return [conditions[-1].reshape([]), *results]

        return as_tuple(ops.cond(going, go_on, lambda: [going, *given[:-1]]))

    return _add_scan(node, take_step_if, [condition.reshape([]), *state], [numbers])[1:]


def _unroll_loop(node: OnnxNode, state: Sequence[Tensor], limit: int) -> Sequence[Tensor]:
    """Each step's number and condition are known here, so a shape may come from them."""
    condition, fold = node.find_input(1), node.translation.fold
    going = node.add_table("going", np.array(True)) if condition is None else condition
    steps: list[list[Tensor]] = []
    while len(steps) < limit and (condition is None or fold(going, "condition").all()):
        require(len(steps) < _MOST_UNROLLED, f"it unrolls to over {_MOST_UNROLLED:,} steps")
        number = node.add_table("step", np.array(len(steps), np.int64))
        going, *results = node["body"]([number, going, *state])
        state = results[: len(state)]
        steps.append(results[len(state) :])
    require(steps, "it takes no step")
    return [*state, *map(node.ops.stack, zip(*steps, strict=True))]


@translates("Scan")
def scan(node: OnnxNode) -> Sequence[Tensor]:
    if node.version >= 9:
        return _scan_inputs(node, node.inputs, node["scan_input_directions"])
    require(node.find_input(0) is None, "its sequence_lens are not supported")
    batch = node.x.shape[0]
    require(batch <= _MOST_UNROLLED, f"its batch is over {_MOST_UNROLLED:,}")
    rows = ([x[n] for x in node.inputs] for n in range(batch))
    runs = [_scan_inputs(node, row, node["directions"]) for row in rows]
    return [*map(node.ops.stack, zip(*runs, strict=True))]


def _scan_inputs(
    node: OnnxNode, inputs: Sequence[Tensor], directions: Sequence[int] | None
) -> Sequence[Tensor]:
    ops, count = node.ops, node["num_scan_inputs"]
    state, xs = inputs[:-count], []
    axes = node["scan_input_axes"] or [0] * count
    for x, axis, is_back in zip(inputs[-count:], axes, directions or [0] * count, strict=True):
        along = node.normalize_axis(axis, x.rank)
        moved = ops.transpose(x, [along, *(n for n in range(x.rank) if n != along)]) if along else x
        xs.append(ops.flip(moved, 0) if is_back else moved)
    results = _add_scan(node, lambda *given: node["body"](given), state, xs)
    outputs, stacks = list(results[: len(state)]), results[len(state) :]
    axes, backs = (node[f"scan_output_{n}"] or [0] * len(stacks) for n in ("axes", "directions"))
    for y, axis, is_back in zip(stacks, axes, backs, strict=True):
        along, ordered = node.normalize_axis(axis, y.rank), ops.flip(y, 0) if is_back else y
        order = [*range(1, along + 1), 0, *range(along + 1, y.rank)]
        outputs.append(ops.transpose(ordered, order) if along else ordered)
    return outputs
