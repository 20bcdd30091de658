"""Control flow, as straight-line graphs: branches are selected and loops unrolled."""

from collections.abc import Sequence

import numpy as np
import onnx

from opspec.tools.importers.onnx.draft import DraftTensor
from opspec.tools.importers.onnx.errors import Refusal, require
from opspec.tools.importers.onnx.node import OnnxNode, Term, call, sliced, translates

MOST_STEPS = 1_000


def require_steps(count: int) -> None:
    require(0 < count <= MOST_STEPS, f"it must take 1 to {MOST_STEPS:,} steps, got {count:,}")


@translates("If")
def if_(node: OnnxNode) -> Sequence[Term]:
    """A condition that is data stays so: both branches run, and the device selects."""
    branches = node["then_branch"], node["else_branch"]
    if not node.x.is_constant:
        try:
            return _selected(node, branches)
        except Refusal:  # then the condition decides a shape
            if node.x.known is None:
                raise
    return node.inline(branches[0 if node.number("cond") else 1], [])


def _selected(node: OnnxNode, branches: Sequence[onnx.GraphProto]) -> list[Term]:
    condition = call("reshape", node.x, []) if node.x.rank else node.x
    selected: list[Term] = []
    for a, b in zip(*(node.inline(branch, []) for branch in branches), strict=True):
        require(
            a.ref.type == b.ref.type,
            f"its condition is data, and its branches give {a.ref.type} and {b.ref.type}",
        )
        selected.append(call("where", condition, a, b))
    return selected


@translates("Loop")
def loop(node: OnnxNode) -> Sequence[Term]:
    limit, condition = node.number("M", MOST_STEPS + 1), node.optional(1)
    state = [each for n in range(2, 2 + len(node.inputs)) if (each := node.optional(n))]
    going = condition or node.draft.constant(node.draft.name("loop_going"), np.array(True))
    steps: list[list[DraftTensor]] = []
    while len(steps) < limit and (not condition or node.fold(going, "condition").all()):
        require_steps(len(steps) + 1)
        number = node.draft.constant(node.draft.name("loop_step"), np.array(len(steps), np.int64))
        going, *results = node.inline(node["body"], [number, going, *state])
        state = results[: len(state)]
        steps.append(results[len(state) :])
    require_steps(len(steps))
    return [*state, *(call("stack", list(each)) for each in zip(*steps, strict=True))]


@translates("Scan")
def scan(node: OnnxNode) -> Sequence[Term]:
    require(node.version >= 9, "the batched form of opset 8 is not supported")
    count = node["num_scan_inputs"]
    state, scanned = node.inputs[:-count], node.inputs[-count:]
    outputs = len(node["body"].output) - len(state)
    axes, backwards = (node[f"scan_input_{name}"] or [0] * count for name in ("axes", "directions"))
    axes = [node.axis(axis, x.rank) for axis, x in zip(axes, scanned, strict=True)]
    lengths = {x.shape[axis] for axis, x in zip(axes, scanned, strict=True)}
    require(len(lengths) == 1, f"its inputs must be equally long, got {sorted(lengths)}")
    require_steps(length := lengths.pop())
    steps = []
    for step in range(length):
        items = [
            node.let("item", sliced(x, axis, -1 - step if back else step))
            for x, axis, back in zip(scanned, axes, backwards, strict=True)
        ]
        results = node.inline(node["body"], [*state, *items])
        state = results[: len(state)]
        steps.append(results[len(state) :])
    axes, backwards = (node[f"scan_output_{n}"] or [0] * outputs for n in ("axes", "directions"))
    stacks = zip(zip(*steps, strict=True), axes, backwards, strict=True)
    return [
        *state,
        *(call("stack", list(v[:: -1 if back else 1]), axis) for v, axis, back in stacks),
    ]
