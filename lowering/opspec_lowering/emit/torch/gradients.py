"""`grad` by autograd, so that PyTorch's own backward kernels run."""

from collections.abc import Sequence
from typing import Any

from opspec_lowering.emit.torch.source import Torch, entry
from opspec_lowering.graph import Node, Ref
from opspec_lowering.graph.dtypes import FP8
from opspec_lowering.graph.pruning import find_read_names, prune
from opspec_lowering.graph.subgraphs import runs
from opspec_lowering.ops.record import need
from opspec_lowering.ops.tensor import Tensor, as_tuple


@entry
def grad(t: Torch, y: Tensor, x: Any, dy: Tensor | None) -> list[Tensor]:
    given = t.frame.node.arguments
    wanted = list(dict.fromkeys(as_tuple(given["x"])))
    seed = t.literal(1, y.dtype) if dy is None else dy.to(y.dtype)
    seed = seed if seed.shape == y.shape else t.broadcast(seed, y.shape)
    upstream = prune(t.graph.nodes, [given["y"].name])
    # A function's parameter would cut the way from an earlier tensor to y.
    is_chained = any(y in wanted for node in _list_active(upstream, wanted) for y in node.results)
    found: dict[Ref, Tensor] = {}
    for group in [[each] for each in wanted] if is_chained else [wanted]:
        found |= _pull_back(t, _list_active(upstream, group), given["y"], group, seed)
    return [found[each] for each in as_tuple(given["x"])]


def _list_active(nodes: Sequence[Node], wanted: Sequence[Ref]) -> list[Node]:
    """Those that give a float which depends on a wanted tensor."""
    reached, active = {x.name for x in wanted}, []
    for node in nodes:
        floats = [y.name for y in node.results if y.type.dtype.is_float]
        if floats and not reached.isdisjoint(find_read_names([node])):
            active.append(node)
            reached.update(floats)
    return active


def _pull_back(
    t: Torch, nodes: Sequence[Node], y: Ref, wanted: Sequence[Ref], seed: Tensor
) -> dict[Ref, Tensor]:
    inner = [node for node, _ in runs(nodes)]
    refs = [*wanted, *(ref for node in inner for ref in node.results)]
    need(not any(ref.type.dtype in FP8 for ref in refs))  # it has no sum of those
    outer, types = t.frame.tensors, [x.type for x in wanted]

    def forward(parameters: list[Tensor]) -> dict[str, Tensor]:
        tensors = {**outer, **{x.name: each for x, each in zip(wanted, parameters, strict=True)}}
        was_differentiated, t.is_differentiated = t.is_differentiated, True
        try:
            for node in nodes:
                names = (ref.name for ref in node.results)
                tensors.update(zip(names, t.emit_node(node, tensors), strict=True))
        finally:
            t.is_differentiated = was_differentiated
        return tensors

    # A compiled backward cannot be differentiated again, but `torch.func.vjp` is traced through.
    if t.is_staged and not t.is_differentiated and all(node.op != "grad" for node in inner):
        leaves = [t.line(f"{outer[x.name].value}.detach()", x.type) for x in wanted]
        tensors = forward(leaves)
        # So the forward that is judged is the one that saves tensors for the backward.
        t.rebind({ref.name: tensors[ref.name] for node in nodes for ref in node.results})
        return dict(zip(wanted, t.call_autograd(tensors[y.name], leaves, seed), strict=True))
    function = t.define_function(types, lambda parameters: forward(parameters)[y.name])
    call = t.spell_call("torch.func.vjp", function, *(outer[x.name] for x in wanted))
    return dict(zip(wanted, t.lines(f"{call}[1]({seed.value})", types), strict=True))
