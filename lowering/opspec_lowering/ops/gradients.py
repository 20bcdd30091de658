"""`grad`: the backward graph, from the gradient of each op on the way."""

from typing import Annotated, Any

from opspec_lowering.graph import Ref
from opspec_lowering.graph.attributes import (
    Kind,
)
from opspec_lowering.graph.errors import require
from opspec_lowering.ops.record import composite
from opspec_lowering.ops.tensor import BackwardOps, Tensor, as_tuple


def _read_tensors(value: object) -> object:
    items = value if isinstance(value, tuple) and value else (value,)
    return value if all(isinstance(item, Ref) for item in items) else None


Tensors = Annotated[Any, Kind("a tensor of the graph, or a list of them", _read_tensors)]


@composite(expanded=True)
def grad(ops: BackwardOps, y: Tensor, x: Tensors, dy: Tensor | None = None) -> Any:
    """The gradient of y, which has one element, with respect to x: an input, a constant or an
    earlier node. With dy, y may have any shape, and it is the gradient of sum(y·dy). A list of
    tensors gives a list of gradients."""
    wanted = as_tuple(x)
    for name, each in (("y", y), *(("x", each) for each in wanted)):
        require(each.dtype.is_float, f"{name} must be a float tensor, got {each}")
    for each in wanted:
        require(ops.depends_on(y, each), f"y is not computed from '{each.value.name}'")
    if dy is None:
        require(y.size == 1, f"y must have one element unless dy is given, got {y}")
        dy = ops.convert(1.0, y.dtype)
    fits = dy.shape in ((), y.shape)
    require(fits, f"dy must have the shape of y, {y}, or be one number; got {dy}")
    dy = dy.to(y.dtype)
    found = ops.backpropagate(y, dy if dy.shape == y.shape else ops.broadcast(dy, y.shape), wanted)
    made = [ops.full(w.type, 0) if g is None else g for w, g in zip(wanted, found, strict=True)]
    return made if isinstance(x, tuple) else made[0]
