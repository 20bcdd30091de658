"""The backward pass of a traced function, along the ways that autograd takes."""

import dataclasses
from collections.abc import Sequence

from opspec.errors import SpecError
from opspec.frontends.torch.aten.call import Call, Detours
from opspec.program.builder import GraphBuilder
from opspec.program.tidying import add_tidily
from opspec.program.tracing import GraphOps
from opspec_lowering.graph import Location, Node, Ref
from opspec_lowering.graph.errors import RuleError
from opspec_lowering.graph.pruning import find_read_names, prune


def follow_detours(nodes: Sequence[Node], detours: Detours) -> list[Node]:
    """The nodes as the backward pass is to see them."""
    seen = []
    for node in nodes:
        name = node.results[0].name
        if name not in detours:
            seen.append(node)
        elif other := detours[name]:
            seen.append(dataclasses.replace(node, arguments={**node.arguments, "x": other}))
    return seen


def find_differentiable(nodes: Sequence[Node], wanted: Sequence[Ref]) -> set[Ref]:
    """The tensors that autograd would say require a gradient."""
    active = set(wanted)
    for node in nodes:
        if any(x in active for x in node.operands):
            active.update(y for y in node.results if y.type.dtype.is_float)
    return active


def is_one_grad(
    nodes: Sequence[Node], detours: Detours, ends: Sequence[Ref], wanted: Sequence[Ref]
) -> bool:
    """Whether there is one result, which depends on all that is wanted and by no detour."""
    upstream = prune(nodes, [ends[0].name])
    active, read = find_differentiable(upstream, wanted), find_read_names(upstream)
    has_detour = any(y.name in detours for y in active)
    return len(ends) == 1 and not has_detour and all(x.name in read for x in wanted)


def add_gradients(
    builder: GraphBuilder,
    nodes: Sequence[Node],
    seeds: Sequence[tuple[Ref, Ref]],
    wanted: Sequence[Ref],
    at: Location,
) -> tuple[Ref, ...]:
    """From results and their cotangents. A tensor that no result depends on gets zeros."""
    ops = GraphOps(builder, at)

    def add() -> tuple[Ref, ...]:
        pairs = [(ops.tensor(y), ops.tensor(dy)) for y, dy in seeds]
        found = ops.pull_back(nodes, pairs, [*map(ops.tensor, wanted)])
        return tuple(
            (Call(ops, ()).full(0, x.type.dtype, x.type.shape) if dx is None else dx).value
            for x, dx in zip(wanted, found, strict=True)
        )

    try:
        gradients: tuple[Ref, ...] = add_tidily(builder, add)
    except RuleError as error:
        raise SpecError(at, str(error)) from None
    return gradients
