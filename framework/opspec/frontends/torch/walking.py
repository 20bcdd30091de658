"""Takes an exported graph through the table, a node at a time."""

import dataclasses
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.fx.node import map_aggregate

from opspec.errors import SpecError
from opspec.frontends.torch.aten import TABLE, translate_call
from opspec.frontends.torch.aten.call import Call, Detours, Random
from opspec.frontends.torch.exporting import name_op
from opspec.frontends.torch.origins import READS_A_VALUE, Origin, read_origin
from opspec.frontends.torch.tensors import to_dtype, to_type
from opspec.program.builder import GraphBuilder
from opspec.program.tracing import GraphOps
from opspec_lowering.graph import GradientStep, Node, Ref
from opspec_lowering.graph.dtypes import F32, DType
from opspec_lowering.graph.errors import RuleError, require

_SHAPE_FROM_DATA = (
    "the shape of its result depends on the data. Keep the shape fixed: mask with torch.where in "
    "place of x[mask] or nonzero(), or give the size as a number"
)
_RANDOM = (
    "draws random numbers, so no one result is right. Call .eval() on the module or set its "
    "dropout to 0; or draw the numbers outside, and pass them as an argument"
)
_MISSING = (
    "opspec has no meaning for this op, and PyTorch has no decomposition of it into ops that have "
    "one. Write this step of the reference in simpler ops"
)


class Walker:
    def __init__(self, builder: GraphBuilder, origin: Origin, takes_gradient: bool) -> None:
        """`origin` is for a node that has none of its own, such as an update's write-back."""
        self.detours: Detours | None = {} if takes_gradient else None
        # Each tensor that was changed in place under `no_grad`, its new value, and where.
        self.unseen_changes: list[tuple[Ref, Ref, Origin]] = []
        self._builder = builder
        self._origin = origin

    def walk(self, module: Any, read: Callable[[str], Ref], wanted: Sequence[Any]) -> list[Ref]:
        """Adds what the wanted nodes need. `read` gives a placeholder. Raises SpecError."""
        live = _find_live(wanted)
        values: dict[Any, Any] = {}
        for node in (each for each in module.graph.nodes if each in live):
            if node.op == "placeholder":
                values[node] = read(node.name)
            elif node.op == "get_attr":
                values[node] = operator.attrgetter(node.target)(module)
            elif node.target is operator.getitem:
                values[node] = values[node.args[0]][node.args[1]]
            else:
                values[node] = self._add_call(node, values, live)
        return [values[node] for node in wanted]

    def _add_call(self, node: Any, values: Mapping[Any, Any], live: set[Any]) -> Any:
        own = read_origin(node)
        self._origin = origin = own or dataclasses.replace(self._origin, has_gradient=True)
        examples = node.meta.get("val")
        is_list = isinstance(examples, list | tuple)
        wanted = {user.args[1] for user in node.users if user in live} if is_list else {0}
        ops = GraphOps(self._builder, origin.location)
        start = len(self._builder.nodes)
        try:
            types = [_read_type(y) for y in (examples if is_list else [examples])]
            call = Call(ops, types, wanted, self.detours)
            with self._builder.within(origin.scope):
                made = self._translate(node, call, lambda x: _read_argument(ops, values, x))
            if not origin.has_gradient:
                made = [None if y is None else self._cut_gradient(call, y, origin) for y in made]
            if origin.is_in_place and not origin.has_gradient and node.all_input_nodes:
                self.unseen_changes.append((values[node.all_input_nodes[0]], made[0].value, origin))
        except Random as error:
            raise SpecError(origin.location, f"{error} {_RANDOM}") from None
        except RuleError as error:
            raise SpecError(origin.location, str(error), str(node.target)) from None
        if own and own.narrow:
            added = self._builder.nodes[start:]
            self._builder.nodes[start:] = [_mark_if_wide(each, own.narrow) for each in added]
        refs = [None if y is None else y.value for y in made]
        return refs if is_list else refs[0]

    def _translate(self, node: Any, call: Call, read: Callable[[Any], Any]) -> list[Any]:
        op = node.target
        if op is torch.ops.higher_order.cond:
            return self._add_branches(call, *map(read, node.args))
        require(isinstance(op, torch._ops.OpOverload), _MISSING)
        name = name_op(op)
        if name not in TABLE and torch.Tag.nondeterministic_seeded in op.tags:
            raise Random(str(op))
        require(name in TABLE, _MISSING)
        if "as_strided" in name:
            base = node.args[0].meta["val"]
            is_plain = base.is_contiguous() and not base.storage_offset()
            require(
                is_plain, "opspec follows it only from a contiguous tensor; call .clone() first"
            )
        parameters = op._schema.arguments[len(node.args) :]
        rest = [node.kwargs.get(each.name, each.default_value) for each in parameters]
        return translate_call(name, call, [read(x) for x in (*node.args, *rest)])

    def _add_branches(
        self, call: Call, condition: Any, then: Any, otherwise: Any, operands: Sequence[Any]
    ) -> list[Any]:
        def as_body(module: Any) -> Callable[[], list[Any]]:
            names = (each.name for each in module.graph.find_nodes(op="placeholder"))
            refs = dict(zip(names, (x.value for x in operands), strict=True))
            ends = module.graph.output_node().args[0]
            return lambda: [*map(call.ops.tensor, self.walk(module, refs.__getitem__, ends))]

        before = len(self.detours or ())
        made = call.ops.cond(condition.reshape([]), as_body(then), as_body(otherwise))
        is_followed = len(self.detours or ()) == before
        require(is_followed, "opspec cannot take PyTorch's gradient of a branch; use torch.where")
        return list(made) if isinstance(made, tuple) else [made]

    def _cut_gradient(self, call: Call, y: Any, origin: Origin) -> Any:
        require(
            self.detours is None or not origin.own_backward,
            f"it is part of {origin.own_backward}, whose own backward cannot be traced. Write the "
            "reference in plain ops, with .detach() where no gradient is to flow",
        )
        return call.detach(y)


def _mark_if_wide(node: Node, narrow: DType) -> Node:
    """A step in f32 inside one 16-bit op. As inside an op of ours, a kernel may round its result
    under the liberty `narrow`, and the cast at the end is not one that the user wrote."""
    is_wide = any(x.type.dtype == F32 for x in (*node.operands, *node.results))
    step = GradientStep(node.op, narrow, may_round=False)
    return dataclasses.replace(node, step=step) if is_wide and not node.step else node


def _find_live(wanted: Iterable[Any]) -> set[Any]:
    """Export keeps assertions too, which compute nothing."""
    live, pending = set(), list(wanted)
    while pending:
        if (node := pending.pop()) not in live:
            live.add(node)
            pending += node.all_input_nodes
    return live


def _read_type(example: Any) -> Any:
    require(isinstance(example, torch.Tensor), READS_A_VALUE)
    require(all(isinstance(extent, int) for extent in example.shape), _SHAPE_FROM_DATA)
    return to_type(example)


def _read_argument(ops: GraphOps, values: Mapping[Any, Any], argument: Any) -> Any:
    """As the table takes it. Where a tensor lies, and how, has no bearing on its values."""

    def read(x: Any) -> Any:
        if isinstance(x, torch.fx.Node):
            return ops.tensor(values[x]) if isinstance(values[x], Ref) else values[x]
        require(not isinstance(x, complex), "opspec has no complex numbers")
        if isinstance(x, torch.device | torch.layout | torch.memory_format):
            return None
        return to_dtype(x) if isinstance(x, torch.dtype) else x

    made = map_aggregate(argument, read)
    return list(made) if isinstance(made, list | tuple) else made
