"""`grad`: the backward graph, from a rule for each op."""

from typing import Annotated

from opspec.program.rewrites.gradients.backward import converted, pulled_back, zeros_like
from opspec.program.rewrites.registry import BuiltInOps, Given, Term, listed, rewrite, type_of
from opspec.program.symbols import ref_of
from opspec_lowering.graph import Ref
from opspec_lowering.graph.attributes import Kind
from opspec_lowering.graph.errors import require


def _tensors(value: object) -> object:
    items = value if isinstance(value, tuple) and value else (value,)
    return value if all(isinstance(item, Ref) for item in items) else None


Tensors = Annotated[Term, Kind("a tensor of the graph, or a list of them", _tensors)]


@rewrite("gradients")
def grad(ops: BuiltInOps, y: Given, x: Tensors, dy: Given = None) -> Term:
    """The gradient of y, which has one element, with respect to x: an input, a constant or an
    earlier node. With dy, y may have any shape, and it is the gradient of sum(y·dy). A list of
    tensors gives a list of gradients."""
    nodes = list(ops.builder.nodes)
    for name, each in (("y", y), *(("x", each) for each in listed(x))):
        require(type_of(each).dtype.is_float, f"{name} must be a float tensor, got {each}")
    upstream = {ref_of(y).name}
    for node in reversed(nodes):
        if any(ref.name in upstream for ref in node.results):
            upstream.update(each.name for each in node.operands if isinstance(each, Ref))
    for name in (ref_of(each).name for each in listed(x)):
        require(name in upstream, f"y is not computed from '{name}'")
    if dy is None:
        require(type_of(y).size == 1, f"y must have one element unless dy is given, got {y}")
        dy = ops.convert(1.0, y.dtype)
    fits = dy.shape in ((), y.shape)
    require(fits, f"dy must have the shape of y, {type_of(y)}, or be one number; got {dy}")
    dy = converted(ops, dy, y.dtype)
    seed = dy if dy.shape == y.shape else ops.broadcast(dy, y.shape)
    found = pulled_back(ops, nodes, [(y, seed)], listed(x))
    made = [zeros_like(ops, each) if g is None else g for each, g in zip(listed(x), found)]  # noqa: B905
    return made if isinstance(x, tuple) else made[0]
