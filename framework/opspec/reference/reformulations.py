"""The errors of a kernel that computes a written-out formula in another usual way.

A graph that spells out `1 / (1 + exp(-x))` or a softmax takes certain steps, and its gradient
follows them back. A fused kernel takes others, which are as sound and round elsewhere. Each rule
here finds one shape of formula, and adds those roundings. No value changes.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from opspec.program.rounding import binade
from opspec.reference.axes import Axis, Links, align_axes, follow_axis, get_shape, link_reshaped
from opspec.reference.bounded import (
    ZERO,
    Bounded,
    Error,
    abs_or_zero,
    add_in_quadrature,
    is_round_number,
    with_error,
    with_radius,
)
from opspec.reference.dataflow import Dataflow
from opspec.reference.kinds import PRODUCTS, REARRANGEMENTS, mask_user_op
from opspec.reference.ops.activations import with_gelu_erf_error
from opspec.reference.ops.norms import (
    bound_folded_mean,
    bound_running_mean,
    with_running_mean_error,
)
from opspec.reference.precision import get_context, get_precision
from opspec.reference.propagation import with_library_error
from opspec_lowering.graph import Array, Node, Number, Ref
from opspec_lowering.graph.dtypes import F32, DType

_ADDITIONS, _SCALINGS = ("add", "subtract"), ("multiply", "divide")


@dataclass(frozen=True)
class Allowance:
    """The error that one tensor gains if a kernel takes another way."""

    widen: Callable[..., Bounded]  # takes that tensor, and then those in `reads`
    reads: tuple[Ref, ...] = ()
    along: Sequence[int] | None = ()  # the axes of that tensor that it takes together; None for all


Rule = Callable[[Node, Dataflow], Iterable[Allowance]]


class Reformulations:
    """Finds the allowances of a graph's nodes, and applies them."""

    def __init__(self, nodes: Sequence[Node], outputs: Collection[str]) -> None:
        flow = Dataflow(nodes, outputs)
        # By the name of a node's first result, and then by that of the operand or result to widen.
        self._allowances: dict[str, list[tuple[str, Allowance]]] = defaultdict(list)
        saved: dict[str, list[Allowance]] = {}
        ahead = {y.name for node in nodes for y in node.results}
        for node in map(mask_user_op, nodes):
            name = node.results[0].name
            found = [(name, each) for each in _apply_rules(_OF_RESULTS, node, flow)]
            if node.step:
                operands = dict.fromkeys(x.name for x in node.operands if isinstance(x, Ref))
                found += [(x, each) for x in operands for each in saved.get(x, ())]
            else:
                saved[name] = _apply_rules(_OF_SAVED_TENSORS, node, flow)
            self._allowances[name] = [
                (x, each) for x, each in found if ahead.isdisjoint(r.name for r in each.reads)
            ]
            ahead.difference_update(y.name for y in node.results)

    def list_reads(self, node: Node) -> list[Ref]:
        """Lists the tensors that the node's allowances depend on."""
        return [ref for _, each in self._allowances[node.results[0].name] for ref in each.reads]

    def restrict_axes(self, node: Node, axes: Iterable[Axis]) -> list[Axis]:
        """Gives those of a node's free axes that its allowances leave, with what they read."""
        for name, each in self._allowances[node.results[0].name]:
            axes = filter(None, [_follow_reads(node, name, each, axis) for axis in axes])
        return list(axes)

    def widen(self, node: Node, reads: Mapping[str, Bounded], name: str, x: Bounded) -> Bounded:
        """Adds the errors of the other ways to the node's operand or result of this name."""
        for widened, each in self._allowances[node.results[0].name]:
            if widened == name and x.size and not get_context().values_only:
                x = each.widen(x, *(reads[ref.name] for ref in each.reads))
        return x


def _follow_reads(node: Node, name: str, allowance: Allowance, axis: Axis) -> Axis | None:
    """Extends a free axis to what the allowance for the tensor of this name reads, if it can."""
    refs = {x.name: x for x in (*node.operands, *node.results) if isinstance(x, Ref)}
    shape, is_result = get_shape(refs[name]), name == node.results[0].name
    at = axis.result if is_result else axis.operands.get(name)
    along = range(len(shape)) if allowance.along is None else allowance.along
    whole = {each % len(shape) for each in along}
    if at in whole:
        return None
    places = {each: axis.operands.get(each) for each in refs} | dict(axis.operands)
    units = axis.units
    for x in (x for x in allowance.reads if not (is_result and x.name in refs)):
        own = get_shape(x)
        links: Links = align_axes(len(own), len(shape))
        if whole and own != shape:  # it has an element for each line, in any shape
            links = link_reshaped(own, tuple(1 if n in whole else e for n, e in enumerate(shape)))
            if at is not None and at not in links:
                return None
        place = None if at is None else follow_axis(own, links, at, shape)
        if places.setdefault(x.name, place) != place:
            return None
        units = math.gcd(units, 0 if place is None else own[place])
    return Axis(axis.result, {x: n for x, n in places.items() if n is not None}, units)


def _apply_rules(table: Iterable[Rule], node: Node, flow: Dataflow) -> list[Allowance]:
    dtype = node.results[0].type.dtype
    if not dtype.is_float or dtype.bits < 16:
        return []
    return [allowance for rule in table for allowance in rule(node, flow)]


def _reorder_product(node: Node, flow: Dataflow) -> Iterator[Allowance]:
    """Allows (a·b)·c as a·(b·c), whose inner product may lie lower in its binade and lose more."""

    def widen(y: Bounded, inner: Bounded) -> Bounded:
        size = np.abs(inner.value)
        share = np.where(inner.radius > 0, 1 - binade(size, 0) / size, y.radius > 0)
        return _with_finite_radius(y, y.value * share * get_precision(y.dtype).unit_roundoff)

    for x in node.operands if node.op in _SCALINGS else ():
        if (inner := flow.get_producer(x)) and inner.op in _SCALINGS:
            yield Allowance(widen, inner.results)


def _scale_factor_first(node: Node, flow: Dataflow) -> Iterator[Allowance]:
    """Allows (a @ b)·s as (a·s) @ b, as when attention scales q or a batch norm is folded.

    The terms are then no longer whole numbers, so a sum that was exact rounds in f32.
    """

    def widen(y: Bounded) -> Bounded:
        sizes = y.accumulator.exact_up_to if y.accumulator else 0.0
        return _with_finite_radius(y, 2 * sizes * get_precision(y.dtype.working).unit_roundoff)

    def is_scale(x: Ref | Number) -> bool:
        if isinstance(x, Number):
            return abs(math.frexp(x.written)[0]) != 0.5  # a power of two rounds nothing
        return x.type.size < node.results[0].type.size

    if node.op in PRODUCTS and not node.step:
        use = flow.find_use(node.results[0], (*_SCALINGS, "batch_norm"), REARRANGEMENTS)
        if use and any(map(is_scale, use.operands)):
            yield Allowance(widen)


def _reorder_sum(node: Node, flow: Dataflow) -> Iterator[Allowance]:
    """Allows (a + b) + c as a + (b + c), whose inner sum may be larger.

    A subtraction or a bare number is written in its order on purpose, as in `1 - p + epsilon`.
    """

    def widen(y: Bounded, a: Bounded, b: Bounded) -> Bounded:
        written, *others = (
            np.where(is_round_number(inner, y.dtype), 0, _compute_half_ulp(inner, y.dtype))
            for inner in (a.value + b.value, y.value - a.value, y.value - b.value)
        )
        more = np.maximum(np.maximum(*others) - written, 0)
        # An exact result has no rounding of its own, which may double an error.
        more = np.where(is_round_number(y.value, y.dtype), 2 * more, more)
        is_mask = np.abs(y.value) >= y.dtype.highest / 2  # it absorbs the rest in any order
        return _with_finite_radius(y, np.where(is_mask, 0, more))

    for x in _list_added_tensors(node):
        if (terms := _list_added_tensors(flow.get_producer(x))) and len(flow.get_readers(x)) == 1:
            yield Allowance(widen, terms)


def _list_added_tensors(node: Node | None) -> tuple[Ref, ...]:
    tensors = tuple(x for x in node.operands if isinstance(x, Ref)) if node else ()
    return tensors if node and node.op == "add" and len(tensors) == 2 else ()


def _factor_out(node: Node, flow: Dataflow) -> Iterator[Allowance]:
    """Allows a + a·b as a·(1 + b), which has two roundings of the result's size.

    The terms of a gradient all have the cotangent for a factor, as in (softmax - one_hot)·dy. In 16
    bits each of its steps may round already.
    """

    def list_factors(x: Ref | Number) -> set[Ref | Number]:
        term = flow.find_source(x, ("negative",))
        return {x, *(term.operands if term and term.op == "multiply" else ())}

    def widen(y: Bounded) -> Bounded:
        return _with_finite_radius(
            y, np.where(y.radius > 0, y.value, 0) * get_precision(y.dtype).unit_roundoff
        )

    if node.op in _ADDITIONS and len(set(node.operands)) == 2:
        a, b = map(list_factors, node.operands)
        if a & b or (node.step and node.step.dtype.bits > 16):
            yield Allowance(widen)


def _fold_shift(node: Node, flow: Dataflow) -> Iterator[Allowance]:
    """Allows a kernel to scale x and its mean or maximum before it subtracts them.

    It may also keep a running mean, which rounds even where the sum is exact.
    """
    if node.op != "subtract" or not isinstance(x := node.arguments["a"], Ref):
        return
    shift = node.arguments["b"]
    statistic = flow.find_source(shift, REARRANGEMENTS | set(_SCALINGS))
    if not statistic or statistic.op not in _STATISTICS or statistic.arguments["x"] != x:
        return
    is_mean, axes = statistic.op in ("reduce_mean", "reduce_sum"), statistic.arguments["axes"]

    def widen(y: Bounded, x: Bounded, shift: Bounded) -> Bounded:
        radius = bound_folded_mean(x, shift, get_precision(y.dtype.working).unit_roundoff)
        if is_mean:
            return _with_finite_radius(y, radius + bound_running_mean(x, axes).radius)
        # Beside an attention mask of the lowest float, no digit of an exponent would be left.
        return _with_finite_radius(y, np.where(radius < 2.0**-4, radius, 0))

    yield Allowance(widen, (x, shift), axes if is_mean else ())


_STATISTICS = ("reduce_mean", "reduce_sum", "reduce_max", "reduce_log_sum_exp")


def _update_mean(node: Node, flow: Dataflow) -> Iterator[Allowance]:
    """Allows a running mean where the mean that centres x is kept too, as a batch norm's is.

    `_fold_shift` covers a mean that is only subtracted.
    """
    if node.op != "reduce_mean" or not isinstance(x := node.arguments["x"], Ref):
        return
    mean = node.results[0]
    is_kept = mean.name in flow.outputs or any(n.op != "subtract" for n in flow.get_readers(mean))
    is_centre = any(
        each.op == "subtract" and flow.find_source(each.arguments["b"], REARRANGEMENTS) == node
        for each in flow.get_readers(x)
    )

    def widen(y: Bounded, x: Bounded) -> Bounded:
        return with_running_mean_error(y, x, node.arguments["axes"])

    if is_kept and is_centre:
        yield Allowance(widen, (x,))


def _call_library_function(node: Node, flow: Dataflow) -> Iterator[Allowance]:
    """Allows `exp(x) - 1` to be a call of expm1, and `1 + erf(x)` a part of gelu."""
    y = node.results[0]
    if y.type.dtype.bits < 32:  # a rounding to 16 bits is far more than either loses
        return
    if node.op == "erf" and any(_get_addend(each) == 1 for each in flow.get_readers(y)):
        yield Allowance(with_gelu_erf_error)
    elif _get_addend(node) == -1 and _is_made_by(_get_tensor(node), "exp", flow):
        yield Allowance(with_library_error)


def _cast_terms(node: Node, flow: Dataflow) -> Iterator[Allowance]:
    """Allows each term of a 16-bit gradient that is a sum in f32 to be rounded by itself.

    Code that casts x once for each use rounds each use's gradient, and then adds them up.
    """
    if node.op not in _ADDITIONS or not node.step or node.step.dtype != F32:
        return
    last = node
    while len(readers := flow.get_readers(last.results[0])) == 1 and readers[0].step:
        (last,) = readers
        if last.op not in (*_ADDITIONS, *_SCALINGS, "negative", "reshape"):
            break
    dtype = last.results[0].type.dtype
    if last.op != "convert" or dtype.bits != 16:
        return

    def widen(y: Bounded, *terms: Bounded) -> Bounded:
        return _with_finite_radius(
            y, sum(abs(x.value) for x in terms) * get_precision(dtype).unit_roundoff
        )

    yield Allowance(widen, tuple(x for x in node.operands if isinstance(x, Ref)))


def _save_cast_result(node: Node, flow: Dataflow) -> Iterator[Allowance]:
    """Allows a backward kernel to have saved a result only after its cast to 16 bits."""
    dtype = _find_storage(node.results[0], flow)
    if dtype != node.results[0].type.dtype:
        yield Allowance(lambda y: _with_finite_radius(y, _compute_half_ulp(y.value, dtype)))


def _recover_from_offset(node: Node, flow: Dataflow) -> Iterator[Allowance]:
    """Allows a value that dies away beside a number, as in 1 + exp(-x), to be lost in that sum.

    A backward kernel has only the function's result, such as y in y·(1 - y) or 1 - y². That tells
    the value no better than the last place of the sum.
    """
    if node.op not in ("exp", "exp2", "sigmoid") and not _is_logistic(node, flow):
        return
    offset = flow.find_use(node.results[0], _ADDITIONS, ("multiply",))
    if not offset or not (addend := _get_addend(offset)):
        return
    factor = _find_factor(_get_tensor(offset), node, flow)
    if not factor:
        return
    result = flow.find_use(offset.results[0], ("divide", "reciprocal")) or offset
    dtype = _find_storage(result.results[0], flow)

    def widen(x: Bounded) -> Bounded:
        # The sum is rounded, and so is a quotient by it.
        row = get_precision(x.dtype.working)
        unit = 2 * get_precision(dtype).unit_roundoff + 2 * row.divide_ulps * row.unit_roundoff
        return _with_finite_radius(x, (x.value + addend / factor) * unit)

    yield Allowance(widen)


def _is_logistic(node: Node, flow: Dataflow) -> bool:
    """Whether the node divides a number by a number plus an exponential."""
    if node.op != "reciprocal" and not (
        node.op == "divide" and isinstance(node.arguments["a"], Number)
    ):
        return False
    total = flow.find_source(_get_tensor(node))
    return bool(total and _get_addend(total) and _is_made_by(_get_tensor(total), "exp", flow))


def _recover_from_softmax(node: Node, flow: Dataflow) -> Iterator[Allowance]:
    """Allows a backward kernel to have only an exponential's share of its sum.

    That is a saved softmax, or the exponential of a saved log-softmax, or exp(x - lse) from a saved
    log-sum-exp.
    """
    total = flow.find_use(node.results[0], ("reduce_sum",)) if node.op == "exp" else None
    if not total:
        return
    axes = total.arguments["axes"]
    use = flow.find_use(total.results[0], ("divide", "log"), REARRANGEMENTS)
    if not use:
        return
    shifted = flow.find_use(use.results[0], _ADDITIONS, REARRANGEMENTS) if use.op == "log" else None
    result = (shifted or use).results[0]
    dtype = _find_storage(result, flow)

    def widen(powers: Bounded, lse: Bounded | None = None) -> Bounded:
        sums = powers.value.sum(axes, keepdims=True)
        shares = powers.value / sums
        powers = _with_finite_radius(powers, sums * _compute_half_ulp(shares, dtype))
        if use.op == "divide":
            return powers
        exponents = [np.log(shares)]
        if lse:
            exponents += [np.log(sums), *[lse.value.reshape(sums.shape)] * bool(shifted)]
        lost = sum(_compute_half_ulp(each, dtype) for each in exponents)
        return _with_finite_radius(powers, powers.value * np.expm1(lost))

    is_lse = use.op == "log" and result.type.size == total.results[0].type.size
    yield Allowance(widen, (result,) if is_lse else (), axes)


def _recompute_attention(node: Node, flow: Dataflow) -> Iterator[Allowance]:
    """Allows a backward kernel to take a softmax between two products as exp(score - lse).

    Flash kernels compute the scores again, so their errors no longer cancel against the sum's.
    """
    if node.op != "softmax" or not flow.find_use(node.results[0], PRODUCTS, REARRANGEMENTS):
        return
    if not _comes_from_product(scores := node.arguments["x"], flow):
        return

    def widen(weights: Bounded, scores: Bounded) -> Bounded:
        size = abs_or_zero(weights.value)
        # The log-sum-exp is rounded, and so is each score when it is scaled again.
        top = abs_or_zero(scores.value.max(node.arguments["axis"], keepdims=True))
        lost = 3 * get_precision(weights.dtype.working).unit_roundoff * top
        weights = _with_finite_radius(weights, size * np.where(lost < 1, lost, 0))
        if not scores.error:
            return weights
        sigma = add_in_quadrature(scores.error.scatter, scores.error.drift)
        radius, scatter = (size * np.where(scores.radius < 1, e, 0) for e in (scores.radius, sigma))
        return with_error(weights, Error(radius, scatter, ZERO))

    yield Allowance(widen, (scores,), (node.arguments["axis"],))


def _comes_from_product(x: Ref | Number, flow: Dataflow, depth: int = 6) -> bool:
    """Whether at most a scale, a cap and masks lie between a product and x."""
    node = flow.find_source(x, REARRANGEMENTS)
    if node and node.op in (*_ADDITIONS, *_SCALINGS, "where", "tanh") and depth:
        return any(_comes_from_product(each, flow, depth - 1) for each in node.operands)
    return bool(node and node.op in PRODUCTS)


_OF_RESULTS = (
    _reorder_product,
    _scale_factor_first,
    _reorder_sum,
    _factor_out,
    _fold_shift,
    _update_mean,
    _call_library_function,
    _cast_terms,
)
# These hold where a gradient reads a result of the forward pass.
_OF_SAVED_TENSORS = (
    _save_cast_result,
    _recover_from_offset,
    _recover_from_softmax,
    _recompute_attention,
)


def _get_tensor(node: Node) -> Ref | Number:
    """Gives the node's operand that is not a bare number, if there is one."""
    return max(node.operands, key=lambda x: isinstance(x, Ref))


def _get_addend(node: Node) -> float | None:
    """Gives the bare number c, if the node computes x + c or the negative of that."""
    numbers = [x.value for x in node.operands if isinstance(x, Number)]
    if node.op not in _ADDITIONS or len(numbers) != 1:
        return None
    return numbers[0] if node.op == "add" else -numbers[0]


def _find_factor(x: Ref | Number, origin: Node, flow: Dataflow) -> float | None:
    """Gives the bare number c, if x is c times the result of `origin`."""
    node = flow.find_source(x)
    if node is None or node.results == origin.results:
        return 1.0 if node else None
    numbers = [each.value for each in node.operands if isinstance(each, Number)]
    if node.op != "multiply" or len(numbers) != 1:
        return None
    inner = _find_factor(_get_tensor(node), origin, flow)
    return inner and inner * numbers[0]


def _is_made_by(x: Ref | Number, op: str, flow: Dataflow) -> bool:
    node = flow.find_source(x)
    return node is not None and node.op == op


def _find_storage(x: Ref, flow: Dataflow) -> DType:
    """Finds the 16-bit float that the forward pass casts x to, or else gives its own dtype."""
    casts = (
        n.results[0].type.dtype for n in flow.get_readers(x) if n.op == "convert" and not n.step
    )
    halves = (dtype for dtype in casts if dtype.is_float and dtype.bits == 16 < x.type.dtype.bits)
    return next(halves, x.type.dtype)


def _compute_half_ulp(values: Array, dtype: DType) -> Array:
    """Gives half an ulp at each value, and 0 at zero."""
    half_ulp = binade(values, dtype.smallest_normal) * get_precision(dtype).unit_roundoff
    return np.where(values == 0, 0, half_ulp)


def _with_finite_radius(x: Bounded, radius: Array | float) -> Bounded:
    radius = np.where(np.isfinite(x.value) & np.isfinite(radius), np.abs(radius), 0)
    return with_radius(x, radius) if radius.any() else x
