"""A graph written in Python: `ops.NAME(...)` adds a node through the builder."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opspec.program import autodiff
from opspec.program.bodies import add_with_bodies, body_parameters, replay_body
from opspec.program.builder import GraphBuilder
from opspec.program.calls import bind_to_op
from opspec.program.held import hold_array
from opspec.program.tidying import add_tidily
from opspec_lowering.graph import Graph, Location, Node, Number, Ref, TensorType, with_operands
from opspec_lowering.graph.dtypes import I64, DType
from opspec_lowering.graph.errors import RuleError, require
from opspec_lowering.graph.pruning import find_read_names, prune
from opspec_lowering.ops import OPS
from opspec_lowering.ops.record import Op
from opspec_lowering.ops.tensor import BackwardOps, Tensor, as_tuple


def add_call(
    builder: GraphBuilder,
    op: Op,
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    at: Location,
) -> Any:
    """`builder.apply` for any op: also for one that is expanded, or whose bodies are functions."""
    given = bind_to_op(op, arguments, keywords)
    if body_parameters(op):
        return add_with_bodies(builder, op, given, at)
    if not op.is_expanded:
        return builder.apply(op, [], given, at)
    ops = GraphOps(builder, at)
    complete = builder.complete(op, given, at)
    tensors = with_operands(complete, ops.tensor)
    made = add_tidily(builder, lambda: _unwrap(op.declaration(ops, **tensors)))
    builder.calls.append(Node(op.name, complete, as_tuple(made), at, scope=builder.scope))
    return made


class GraphOps(BackwardOps):
    """A tensor's `value` is its Ref. Operands promote as in a spec, a list of numbers becomes a
    constant, and the body of a loop or a branch is a Python function."""

    def __init__(self, builder: GraphBuilder, at: Location) -> None:
        """`at` is the location of the nodes that it adds."""
        self.builder = builder
        self.at = at

    def tensor(self, operand: Ref | Number) -> Tensor:
        if isinstance(operand, Number):
            return self.literal(operand.value, operand.type.dtype)
        return Tensor(operand.type, self, operand)

    def find_op(self, name: str) -> Op:
        taken = f"it needs the built-in op '{name}', whose name an op of yours has taken"
        require(OPS[name].is_built_in, taken)
        return OPS[name]

    def call(self, name: str, /, *arguments: Any, **keywords: Any) -> Any:
        op = self.find_op(name)
        try:
            named = {key: _unwrap(value) for key, value in keywords.items()}
            given = bind_to_op(op, _unwrap(arguments), named)
            given |= {key: partial(self._trace_body, given[key]) for key in body_parameters(op)}
            made = add_call(self.builder, op, [], given, self.at)
        except RuleError as error:
            raise RuleError(str(error), name) from None
        return self.tensor(made) if isinstance(made, Ref) else tuple(map(self.tensor, made))

    def _trace_body(self, function: Callable[..., Any], *arguments: Ref) -> Any:
        return add_tidily(self.builder, lambda: _unwrap(function(*map(self.tensor, arguments))))

    def literal(self, number: float, dtype: DType) -> Tensor:
        return self.tensor(self.builder.tensor(number, self.at, dtype))

    def constant(self, elements: Any, dtype: DType = I64) -> Tensor:
        return self.tensor(self.builder.operand(hold_array(np.asarray(elements, dtype.numpy))))

    def full(self, type_: TensorType, number: float) -> Tensor:
        """By nodes alone, so that the graph gains no constant."""
        one = self.convert(number, type_.dtype)
        return self.broadcast(one, type_.shape) if type_.shape else one

    def inline(self, body: Graph, arguments: Sequence[Tensor]) -> list[Tensor]:
        return list(map(self.tensor, replay_body(self.builder, body, _unwrap(arguments))))

    def pull_back(
        self, nodes: Sequence[Node], seeds: Iterable[tuple[Tensor, Any]], wanted: Sequence[Tensor]
    ) -> list[Any]:
        """The wanted tensors' gradients, or None for zero. A seed is a result and its gradient."""
        return autodiff.Backward(self, self.builder, wanted).pull_back(nodes, seeds)

    def vjp(
        self, forward: Callable[[], Any], cotangents: Sequence[Any], operands: Sequence[Tensor]
    ) -> list[Any]:
        start = len(self.builder.nodes)
        seeds = list(zip(as_tuple(forward()), cotangents, strict=True))
        found = self.pull_back(self.builder.nodes[start:], seeds, operands)
        names = [x.value.name for x in operands]
        return [g if names.index(names[n]) == n else None for n, g in enumerate(found)]

    def backpropagate(self, y: Tensor, dy: Tensor, wanted: Sequence[Tensor]) -> list[Any]:
        return self.pull_back(list(self.builder.nodes), [(y, dy)], wanted)

    def depends_on(self, y: Tensor, x: Tensor) -> bool:
        upstream = prune(self.builder.nodes, [y.value.name])
        return x.value.name in {y.value.name, *find_read_names(upstream)}

    def unrounded(self) -> AbstractContextManager[None]:
        step = self.builder.step
        return self.builder.marking(step and replace(step, may_round=False))


def _unwrap(value: Any) -> Any:
    """As the builder takes it: Refs for tensors, and tuples for lists."""
    if isinstance(value, list | tuple | range):
        return tuple(map(_unwrap, value))
    return value.value if isinstance(value, Tensor) else value
