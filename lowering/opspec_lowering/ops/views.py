"""Strided views of a flat storage.

A strided input is an input that holds the storage, and that only an `as_strided` node reads. So
its data, its reference and a target that takes dense tensors need know nothing of it. A target
that takes views asks `find_views`, and is given the node's result in the input's place.
"""

import math
import operator
from collections import Counter
from dataclasses import dataclass
from functools import reduce

from opspec_lowering.graph import Graph, Ref, Shape, TensorType
from opspec_lowering.graph.attributes import Ints
from opspec_lowering.graph.dtypes import I32
from opspec_lowering.graph.errors import require
from opspec_lowering.graph.extents import is_dynamic
from opspec_lowering.graph.strides import count_storage
from opspec_lowering.ops.record import OPS, composite
from opspec_lowering.ops.tensor import Ops, Tensor
from opspec_lowering.ops.traits import Trait


@composite(Trait.REARRANGEMENT)
def as_strided(ops: Ops, x: Tensor, shape: Ints, strides: Ints) -> Tensor:
    """The view of a vector whose element [i, j, ...] is x[i·strides[0] + j·strides[1] + ...].

    An input that nothing else reads is [passed as this view](specs.md#strided-inputs).
    """
    needed = count_storage(shape, strides)
    require(x.rank == 1 and x.size >= needed, f"needs a vector of {needed} elements, got {x}")
    if not needed:
        return ops.full(TensorType(x.dtype, shape), 0)
    moving = [axis for axis, extent in enumerate(shape) if extent > 1 and strides[axis]]
    order = sorted(moving, key=lambda axis: -strides[axis])
    stored = [shape[axis] for axis in order]
    if all(strides[axis] == math.prod(stored[n + 1 :]) for n, axis in enumerate(order)):
        y = (x if x.size == needed else x[:needed]).reshape(stored)
        y = y if order == moving else ops.transpose(y, list(map(order.index, moving)))
    else:  # it has gaps, or overlaps itself
        grid = TensorType(I32, tuple(shape[axis] for axis in moving))
        steps = (ops.iota(grid, n) * strides[axis] for n, axis in enumerate(moving))
        y = ops.gather(x, reduce(operator.add, steps))
    y = y.reshape([extent if axis in moving else 1 for axis, extent in enumerate(shape)])
    return y if y.shape == shape else ops.broadcast(y, shape)


@dataclass(frozen=True)
class View:
    result: Ref  # of the node that makes it
    strides: Shape

    @property
    def shape(self) -> Shape:
        return self.result.type.shape


def find_views(graph: Graph) -> dict[str, View]:
    """The strided inputs, by name."""
    nodes = [node for node in graph.nodes if node.op == "as_strided" and OPS[node.op] is as_strided]
    if not nodes:
        return {}
    read = (*graph.outputs.values(), *(x for node in graph.nodes for x in node.operands))
    reads = Counter([*(x.name for x in read if isinstance(x, Ref)), *graph.in_place.values()])
    return {
        x.name: View(node.results[0], node.arguments["strides"])
        for node in nodes
        if (x := node.arguments["x"]) in graph.inputs
        and reads[x.name] == 1
        and not is_dynamic(x.type.shape[0])
    }


def list_viewed_inputs(graph: Graph) -> tuple[Ref, ...]:
    """The inputs, with its view's type for each that is strided."""
    views = find_views(graph)
    return tuple(
        Ref(x.name, views[x.name].result.type) if x.name in views else x for x in graph.inputs
    )
