"""Marks the elements of a cast that ONNX and PyTorch leave undefined, where ours saturates."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from opspec.program.onnx import UNFITTING
from opspec.program.rounding import mark_fitting, nearest
from opspec.reference.evaluation import evaluate_values
from opspec.reference.kinds import is_user_op
from opspec_lowering.graph import Array, Graph, Node, Ref, TensorType
from opspec_lowering.graph.dtypes import BOOL
from opspec_lowering.graph.pruning import find_read_names, prune


@dataclass(frozen=True)
class UndefinedCast:
    """A cast of floats to integers, of which some do not fit with one set of data."""

    node: Node
    where: Array

    @property
    def reason(self) -> str:
        name = f"the cast {self.node.scope!r}" if self.node.scope else "a cast"
        return f"{name} {UNFITTING}"


def find_undefined_casts(graph: Graph, data: Mapping[str, Array]) -> list[UndefinedCast]:
    """The graph's loops must be unrolled."""
    casts = {node.results[0].name: node for node in graph.nodes if _truncates_floats(node)}
    if not casts:
        return []
    operands = {name: node.arguments["x"] for name, node in casts.items()}
    found = []
    for name, x in evaluate_values(replace(graph, outputs=operands), data).items():
        dtype = casts[name].results[0].type.dtype
        with np.errstate(all="ignore"):
            fits = mark_fitting(nearest(x.value, x.dtype), dtype.lowest, dtype.highest)
        if not fits.all():
            found.append(UndefinedCast(casts[name], np.asarray(~fits)))
    return found


def mark_casts(graph: Graph, casts: list[UndefinedCast]) -> tuple[Graph, dict[str, Array]]:
    """Gives the graph with an `undefined_where` behind each cast, and the masks that those read."""
    by_result = {cast.node.results[0]: cast for cast in casts}
    nodes, masks = [], dict[Ref, Array]()
    for node in graph.nodes:
        if not (cast := by_result.get(y := node.results[0])):
            nodes.append(node)
            continue
        saturated = Ref(f"{y.name} as saturated", y.type)
        mask = Ref(f"{y.name} is undefined", TensorType(BOOL, y.type.shape))
        masks[mask] = cast.where
        arguments = {"c": mask, "x": saturated, "reason": cast.reason}
        nodes.append(replace(node, results=(saturated,)))
        nodes.append(replace(node, op="undefined_where", arguments=arguments))
    marked = replace(graph, nodes=tuple(nodes), constants=(*graph.constants, *masks))
    return marked, {mask.name: where for mask, where in masks.items()}


def depend_on_inputs(graph: Graph, casts: list[UndefinedCast]) -> bool:
    """Whether other inputs could give any of these casts other floats."""
    read = find_read_names(prune(graph.nodes, {cast.node.results[0].name for cast in casts}))
    return any(x.name in read for x in graph.inputs)


def _truncates_floats(node: Node) -> bool:
    if node.op != "convert" or is_user_op(node.op) or node.arguments["saturate"]:
        return False
    x, y = node.arguments["x"], node.results[0]
    return isinstance(x, Ref) and x.type.dtype.is_float and y.type.dtype.is_integer
