"""The walk from results back to operands, and the table of rules that it follows.

A rule takes `ops`, the gradient `dz` of the node's result, that result `z`, and by name those of
the node's arguments that it knows. It gives each float operand's gradient by parameter, or None for
zero. A gradient may be in any float dtype, and in any shape that broadcasts with its operand's.

The verdict follows a rule step by step, and lets a kernel keep each step's result in the op's own
dtype. So a rule takes the steps that kernels take, and puts under `unrounded` what they keep wide.
"""

import importlib
import inspect
import pkgutil
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from opspec.program.rewrites.registry import (
    BuiltInOps,
    Function,
    Term,
    is_built_in,
    listed,
    type_of,
)
from opspec.program.symbols import ref_of
from opspec_lowering.graph import GradientStep, Node, Number, Ref, with_operands
from opspec_lowering.graph.errors import RuleError
from opspec_lowering.graph.extents import is_same_shape
from opspec_lowering.linalg.ops import OPS
from opspec_lowering.linalg.registry import REQUIRED

Gradients = Mapping[str, Term]
# They change how a result is computed or stored, and not what function it is.
_WITHOUT_BEARING = ("lowering", "accumulate", "out", "dtype", "saturate", "file")


@dataclass(frozen=True)
class Rule:
    function: Callable[..., Any]
    wide: bool  # narrow floats arrive as f32, so that the gradient is rounded only once
    numbers: bool  # a bare number stays one, and does not become a tensor
    is_forward: bool  # it writes the op itself in simpler ones, and has no dz and z


_RULES: dict[str, Rule] = {}


@cache
def rules() -> dict[str, Rule]:
    """By op. The families are imported here, since most specs take no gradient."""
    for family in pkgutil.iter_modules([str(Path(__file__).parent)]):
        importlib.import_module(f"{__package__}.{family.name}")
    return _RULES


def rule(
    *names: str, wide: bool = False, numbers: bool = False, forward: bool = False
) -> Callable[[Function], Function]:
    """For the ops that are named, or else for that of the function's name."""

    def register(function: Function) -> Function:
        for name in names or [function.__name__.rstrip("_")]:
            _RULES[name] = Rule(function, wide, numbers, forward)
        return function

    return register


def pulled_back(
    ops: BuiltInOps,
    nodes: Sequence[Node],
    seeds: Iterable[tuple[Term, Term]],
    wanted: Sequence[Term],
) -> list[Term]:
    """The wanted tensors' gradients, or None, from some of the nodes' results and theirs."""
    active = {ref_of(x).name for x in wanted}
    on_the_way = []
    for node in nodes:
        if any(isinstance(x, Ref) and x.name in active for x in node.operands):
            on_the_way.append(node)
            active.update(y.name for y in node.results if y.type.dtype.is_float)
    totals: dict[str, Term] = {}

    def accumulate(ref: Ref, gradient: Term) -> None:
        if gradient is not None and ref.name in active:
            fitted = _fitted(ops, gradient, ops.symbol(ref))
            totals[ref.name] = totals[ref.name] + fitted if ref.name in totals else fitted

    for y, dy in seeds:
        accumulate(ref_of(y), dy)
    for node in reversed(on_the_way):
        if any(y.name in totals for y in node.results):
            with ops.builder.marking(_step_of(node)):
                for pair in _operand_gradients(ops, node, totals, active):
                    accumulate(*pair)
    return [totals.get(ref_of(x).name) for x in wanted]


def _step_of(node: Node) -> GradientStep:
    """The mark for the nodes of this node's gradient."""
    dtypes = (x.type.dtype for x in (*node.operands, *node.results) if x.type.dtype.is_float)
    dtype = min(dtypes, key=lambda each: (each.bits != 16, each.bits))
    return node.step or GradientStep(node.op, dtype)


def unrounded(ops: BuiltInOps) -> AbstractContextManager[None]:
    """For the steps that a kernel must compute in f32, unless it has the liberty `narrow`."""
    step = ops.builder.step
    return ops.builder.marking(step and replace(step, may_round=False))


def differentiated(
    ops: BuiltInOps, forward: Callable[[], Term], dys: Sequence[Term], operands: Sequence[Term]
) -> list[Term]:
    """The gradients of what `forward` computes. An operand that stands twice gets its own once."""
    start = len(ops.builder.nodes)
    seeds = list(zip(listed(forward()), dys, strict=True))
    found = pulled_back(ops, ops.builder.nodes[start:], seeds, operands)
    names = [ref_of(x).name for x in operands]
    return [g if names.index(names[n]) == n else None for n, g in enumerate(found)]


def _operand_gradients(
    ops: BuiltInOps, node: Node, totals: Mapping[str, Term], active: Collection[str]
) -> Iterable[tuple[Ref, Term]]:
    if node.op not in rules() or not is_built_in(OPS[node.op]):
        raise no_rule(node)
    found = _applied(ops, rules()[node.op], node, totals, active)
    for name, argument in node.arguments.items():
        for position, x in enumerate(listed(argument)):
            if isinstance(x, Ref) and x.name in active:
                if name not in found:
                    raise no_rule(node, f" with respect to its {name}")
                yield x, found[name][position] if isinstance(argument, tuple) else found[name]


def no_rule(node: Node, detail: str = "") -> RuleError:
    where = f"'{node.results[0].name}' is computed by it, on line {node.location.line}"
    return RuleError(f"there is no gradient of {node.op}{detail}; {where}")


def _applied(
    ops: BuiltInOps, own: Rule, node: Node, totals: Mapping[str, Term], active: Collection[str]
) -> Gradients:
    def prepared(x: Term) -> Term:
        dtype = type_of(x).dtype
        return converted(ops, x, dtype.working.name) if own.wide and dtype.is_float else x

    def term(x: Ref | Number) -> Term:
        return x.written if isinstance(x, Number) and own.numbers else prepared(ops.symbol(x))

    known = inspect.signature(own.function).parameters
    takes_all = any(each.kind is each.VAR_KEYWORD for each in known.values())
    arguments = {}
    for name, value in with_operands(node.arguments, term).items():
        default = OPS[node.op].parameters[name].default
        if takes_all or name in known:
            arguments[name] = value
        elif name not in _WITHOUT_BEARING and default not in (REQUIRED, node.arguments[name]):
            raise no_rule(node, f" with `{name}`")
    zs = tuple(map(term, node.results))
    dzs = tuple(
        prepared(totals[ref.name]) if ref.name in totals else zeros_like(ops, z)
        for ref, z in zip(node.results, zs, strict=True)
    )
    if own.is_forward:
        names = [n for n in arguments if getattr(node.arguments[n], "name", None) in active]
        operands = [arguments[name] for name in names]
        made = differentiated(ops, lambda: own.function(ops, **arguments), dzs, operands)
        return dict(zip(names, made, strict=True))
    arguments |= {"active": active} if "active" in known else {}
    dz, z = (dzs, zs) if zs[1:] else (dzs[0], zs[0])
    gradients: Gradients = own.function(ops, dz, z, **arguments)
    return gradients


def _fitted(ops: BuiltInOps, gradient: Term, x: Term) -> Term:
    """Summed where x was broadcast, and in x's type."""
    extra = max(len(gradient.shape) - len(x.shape), 0)
    if extra:
        gradient = ops.reduce_sum(gradient, list(range(extra)))
    axes = [n for n in range(-len(gradient.shape), 0) if x.shape[n] == 1 != gradient.shape[n]]
    if axes:
        gradient = ops.reduce_sum(gradient, axes, keepdims=True)
    gradient = converted(ops, gradient, x.dtype)
    return gradient if gradient.shape == x.shape else ops.broadcast(gradient, x.shape)


def converted(ops: BuiltInOps, x: Term, dtype: str) -> Term:
    return x if x.dtype == dtype else ops.convert(x, dtype)


def reshaped(ops: BuiltInOps, x: Term, shape: Sequence[int]) -> Term:
    return x if is_same_shape(x.shape, shape) else ops.reshape(x, shape)


def filled(ops: BuiltInOps, number: int, dtype: str, shape: Sequence[int]) -> Term:
    one = ops.convert(number, dtype)
    return ops.broadcast(one, shape) if shape else one


def zeros_like(ops: BuiltInOps, x: Term) -> Term:
    return filled(ops, 0, x.dtype, x.shape)


def sliced(ops: BuiltInOps, x: Term, axis: int, start: int, size: int) -> Term:
    return ops.getitem(x, [*[slice(None)] * (axis % len(x.shape)), slice(start, start + size)])
