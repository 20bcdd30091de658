"""Reverse-mode differentiation: the walk from results back to operands, by each op's gradient."""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from opspec.program.builder import GraphBuilder
from opspec_lowering.graph import GradientStep, Node, Number, Ref, with_operands
from opspec_lowering.graph.errors import RuleError
from opspec_lowering.ops import OPS
from opspec_lowering.ops.record import REQUIRED, GradientRule, Gradients, Op
from opspec_lowering.ops.tensor import BackwardOps, Tensor, as_tuple

# They change how a result is computed or stored, and not what function it is.
_WITHOUT_BEARING = ("lowering", "accumulate", "out", "dtype", "saturate", "file")


class Backward:
    """One backward pass. It adds its nodes to the builder that `ops` writes into."""

    def __init__(self, ops: BackwardOps, builder: GraphBuilder, wanted: Sequence[Tensor]) -> None:
        self._ops = ops
        self._builder = builder
        self._wanted = [x.value.name for x in wanted]
        self._active = set(self._wanted)  # the tensors that depend on a wanted one
        self._totals: dict[str, Tensor] = {}

    def pull_back(self, nodes: Sequence[Node], seeds: Iterable[tuple[Tensor, Any]]) -> list[Any]:
        on_the_way = []
        for node in nodes:
            if any(map(self._is_active, node.operands)):
                on_the_way.append(node)
                self._active.update(y.name for y in node.results if y.type.dtype.is_float)
        for y, dy in seeds:
            self._accumulate(y.value, dy)
        for node in reversed(on_the_way):
            if any(y.name in self._totals for y in node.results):
                with self._builder.marking(_make_step(node)), self._builder.within(node.scope):
                    for x, gradient in self._differentiate(node):
                        self._accumulate(x, gradient)
        return [self._totals.get(name) for name in self._wanted]

    def _is_active(self, operand: object) -> bool:
        return isinstance(operand, Ref) and operand.name in self._active

    def _wrap(self, x: Ref | Number) -> Tensor:
        if isinstance(x, Number):
            return self._ops.literal(x.value, x.type.dtype)
        return Tensor(x.type, self._ops, x)

    def _accumulate(self, x: Ref, gradient: Tensor | None) -> None:
        if gradient is not None and self._is_active(x):
            fitted, total = _unbroadcast(gradient, self._wrap(x)), self._totals.get(x.name)
            self._totals[x.name] = fitted if total is None else total + fitted

    def _differentiate(self, node: Node) -> Iterator[tuple[Ref, Any]]:
        op = OPS[node.op]
        if not op.is_differentiable:
            raise _refuse(node)
        found = self._apply_rule(op, op.gradient, node) if op.gradient else self._follow(op, node)
        for name, argument in node.arguments.items():
            for position, x in enumerate(as_tuple(argument)):
                if self._is_active(x):
                    if name not in found:
                        raise _refuse(node, f" with respect to its {name}")
                    yield x, found[name][position] if isinstance(argument, tuple) else found[name]

    def _follow(self, op: Op, node: Node) -> Gradients:
        """The gradient of a composite's formula."""
        arguments = with_operands(node.arguments, self._wrap)
        arguments |= {"accumulate": None} if "accumulate" in arguments else {}
        names = [name for name, x in node.arguments.items() if self._is_active(x)]
        forward = partial(op.declaration, self._ops, **arguments)
        cotangents = [self._totals.get(y.name) for y in node.results]
        found = self._ops.vjp(forward, cotangents, [arguments[name] for name in names])
        return dict(zip(names, found, strict=True))

    def _apply_rule(self, op: Op, rule: GradientRule, node: Node) -> Gradients:
        def prepare(x: Tensor) -> Tensor:
            return x.wide() if rule.wide and x.dtype.is_float else x

        def read(x: Ref | Number) -> Any:
            return x.written if isinstance(x, Number) and rule.numbers else prepare(self._wrap(x))

        known = inspect.signature(rule.function).parameters
        takes_all = any(each.kind is each.VAR_KEYWORD for each in known.values())
        arguments = {}
        for name, value in with_operands(node.arguments, read).items():
            default = op.parameters[name].default
            if takes_all or name in known:
                arguments[name] = value
            elif name not in _WITHOUT_BEARING and default not in (REQUIRED, node.arguments[name]):
                raise _refuse(node, f" with `{name}`")
        if "is_active" in known:
            arguments["is_active"] = lambda x: self._is_active(x.value)
        zs = tuple(map(read, node.results))
        dzs = tuple(
            prepare(self._totals[y.name]) if y.name in self._totals else self._ops.full(z.type, 0)
            for y, z in zip(node.results, zs, strict=True)
        )
        dz, z = (dzs, zs) if zs[1:] else (dzs[0], zs[0])
        return rule.function(self._ops, dz, z, **arguments)


def _make_step(node: Node) -> GradientStep:
    """The mark for the nodes of this node's gradient."""
    dtypes = (x.type.dtype for x in (*node.operands, *node.results) if x.type.dtype.is_float)
    dtype = min(dtypes, key=lambda each: (each.bits != 16, each.bits))
    return node.step or GradientStep(node.op, dtype)


def _refuse(node: Node, detail: str = "") -> RuleError:
    where = f"'{node.results[0].name}' is computed by it, on line {node.location.line}"
    return RuleError(f"there is no gradient of {node.op}{detail}; {where}")


def _unbroadcast(gradient: Tensor, x: Tensor) -> Tensor:
    """Summed where x was broadcast, and in x's type."""
    ops = x.ops
    if (extra := gradient.rank - x.rank) > 0:
        gradient = ops.reduce_sum(gradient, range(extra))
    axes = [n for n in range(-gradient.rank, 0) if x.shape[n] == 1 != gradient.shape[n]]
    if axes:
        gradient = ops.reduce_sum(gradient, axes, keepdims=True)
    gradient = gradient.to(x.dtype)
    return gradient if gradient.shape == x.shape else ops.broadcast(gradient, x.shape)
