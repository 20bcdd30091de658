"""The passes over a program that its bounds need, for a graph and for MLIR alike."""

import copy
import dataclasses
import importlib
import math
import pkgutil
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from opspec.program.liberties import SPLIT_SUMS, STRICT, UNBOUNDED_RANGE, Liberties, liberties_in_op
from opspec.program.tolerance import Tolerance
from opspec.reference import ops
from opspec.reference.bounded import Bounded, abs_or_zero
from opspec.reference.kinds import CANCELLING, MIXING, PRODUCTS, SUMS, mask_user_op
from opspec.reference.overflow import (
    Twin,
    apply_both_ways,
    apply_overflow,
    merge_outputs,
    with_twin,
    with_underflow_error,
    without_twin,
)
from opspec.reference.precision import (
    Context,
    allows,
    get_context,
    get_precision,
    replace_liberties,
    use_context,
    use_tolerances,
)
from opspec.reference.sampling import Samples
from opspec.reference.stacking import Apply
from opspec_lowering.graph import Array, Node, Ref

for _family in pkgutil.iter_modules(ops.__path__):
    importlib.import_module(f"{ops.__name__}.{_family.name}")

# With more results than this that may overflow, the rest are only tried all together.
# In a graph with this many sampled elements, all of them are.
_OVERFLOWS_TRIED, _COSTLY = 4, 1 << 20
# In 16 bits or fewer, these leave each element so much noise that only all together show a gain.
# That takes samples, for which a tensor with more elements than this has no room.
_NOISY, _MOST_NOISY = frozenset({"narrow_sums", SPLIT_SUMS, "winograd"}), 1 << 20
# What a walk keeps the most of, over all nodes and blocks.
_NOTICED = ("coarse_sum", "leaves_range", "tests_range", "_is_noisy", "_roundoff", "_longest")


@dataclass(frozen=True)
class Output:
    """One output's value and bound, and the limits on its errors taken together."""

    bounded: Bounded
    # The infinity that each element may be instead, after an overflow on the way; else 0.
    infinities: Array | None = None
    # The most that the RMS of the errors may be, each over its radius.
    typical_share: float | None = None
    gain_share: float | None = None  # the most of that RMS that may lie along the values


@dataclass(frozen=True)
class Evaluation:
    """The outputs of a program, and what was noticed on the way to them."""

    outputs: dict[str, Output]
    bearing: Liberties  # those that would make a difference
    may_overflow: bool  # on the way to an output
    coarse_sum: int = 0  # the length of a sum that could lose a term unseen, if there is one
    causes: tuple[str, ...] = ()  # where the program itself leaves elements undefined
    # Whether a kernel may be right because it avoids an overflow that the graph as written has.
    has_avoidable_overflow: bool = False


def run_walks(
    walk_program: Callable[["Walk"], dict[str, Output]],
    tolerances: Mapping[str, Tolerance],
    allow: Liberties = STRICT,
) -> Evaluation:
    """Evaluates a program as often as its bounds need.

    `walk_program` takes it through one walk. The first walk carries errors from node to node. It is
    repeated with samples if those bounds get loose, and again for the values whose overflow is in
    doubt and may show in an output.
    """
    with np.errstate(all="ignore"), use_tolerances(tolerances, allow) as active:
        walk = Walk(sampled=False)
        try:
            outputs = walk_program(walk)
        except BoundIsLoose:
            walk = Walk(sampled=True)
            outputs = walk_program(walk)
        doubtful = [name for name in walk.doubtful if not walk.sampled or name in walk.lasting]
        alone = [[name] for name in doubtful[:_OVERFLOWS_TRIED]] if len(doubtful) > 1 else []
        if len(doubtful) > _OVERFLOWS_TRIED and walk.sampled_elements > _COSTLY:
            alone = []
        for names in [None, *alone] if doubtful else ():
            others = walk_program(Walk(walk.sampled, names, watches=False))
            for name, y in outputs.items():
                outputs[name] = Output(
                    *merge_outputs(y.bounded, y.infinities, others[name].bounded)
                )
        return Evaluation(
            outputs,
            frozenset(active.bearing),
            bool(walk.doubtful),
            walk.coarse_sum,
            has_avoidable_overflow=walk.leaves_range and not walk.tests_range,
        )


class BoundIsLoose(Exception):
    """Ends a walk whose carried bounds have grown so that sampling is worth its cost."""


class Walk:
    """One pass over a program, a node at a time."""

    def __init__(
        self, sampled: bool, overflowing: Collection[str] | None = (), watches: bool = True
    ) -> None:
        """`overflowing` are the results that overflow where that is in doubt; None for all."""
        self._overflowing = overflowing
        self._watches = watches and not sampled
        self.sampled = sampled
        self.doubtful: list[str] = []
        self.lasting: set[str] = set()  # those of them whose overflow may reach an output
        self.sampled_elements = 0
        self._has_twins = sampled and watches
        self.coarse_sum = 0
        self.leaves_range = False  # whether a result on the way is beyond its dtype
        self.tests_range = False  # whether the program asks if one is, as a loss scaler does
        self._is_noisy = False
        self._roundoff = 0.0  # the coarsest so far
        self._longest = 1  # of the sums so far
        self._sizes: Mapping[str, int] = {}  # in a block: those of the whole tensors

    def fork(self, sizes: Mapping[str, int], watches: bool) -> "Walk":
        """Gives a walk that goes on from here through one block of tensors with these sizes."""
        walk = copy.copy(self)
        walk.doubtful, walk._sizes, walk._watches = [], sizes, watches and self._watches
        walk.lasting = set()
        return walk

    def join(self, forks: Sequence["Walk"], results: Sequence[str]) -> None:
        """Takes over what its forks noticed on their way through these results."""
        doubtful = {name for walk in forks for name in walk.doubtful}
        self.doubtful += [name for name in results if name in doubtful.difference(self.doubtful)]
        self.lasting.update(*(walk.lasting for walk in forks))
        self.sampled_elements += sum(w.sampled_elements - self.sampled_elements for w in forks)
        for key in _NOTICED:
            setattr(self, key, max(getattr(walk, key) for walk in forks))

    def evaluate_node(
        self, node: Node, apply: Apply, operands: Mapping[str, Bounded], samples: Samples
    ) -> Sequence[Bounded]:
        """Computes a node's results by `apply`, under its own liberties."""
        node = mask_user_op(node)
        self.tests_range |= node.op in ("isinf", "isnan", "isfinite")
        with use_context(
            dataclasses.replace(_make_node_context(node), coarse_sums=[], bearing=set())
        ) as active:
            if self.sampled:
                carried = self._follow_twins(node, apply, operands, samples)
                made: Sequence[Bounded] = samples.evaluate_node(node, apply, operands, carried)
                self.sampled_elements += made[0].size * (node.results[0].name in samples.held)
            else:
                made = apply(operands)
            if node.op in PRODUCTS | SUMS:
                self.coarse_sum = max([self.coarse_sum, *active.coarse_sums])
        get_context().bearing.update(active.bearing)
        taken = active.bearing & active.allow
        is_noisy = bool("fp8_sums" in taken or (active.half_dtype and taken & _NOISY))
        is_noisy |= node.op == "matmul_nbits" and node.arguments["round_to"] is not None
        self._is_noisy |= is_noisy
        needs_samples = is_noisy and self._get_size(node.results[0].name, made[0]) <= _MOST_NOISY
        if self._watches and (needs_samples or self._is_loose(node, operands, made[0])):
            raise BoundIsLoose
        return made

    def _follow_twins(
        self, node: Node, apply: Apply, operands: Mapping[str, Bounded], samples: Samples
    ) -> list[Bounded] | None:
        """Gives the node's results with carried bounds, if an operand may have overflowed."""
        twins = {x.causes for x in operands.values() if isinstance(x, Twin)}
        if not twins:
            return None
        causes = frozenset[str]().union(*twins)
        made = apply_both_ways(apply, samples.restore_bounds(operands), causes)
        # Where two twins meet, either may overflow alone. Behind a product they will not agree.
        has_ended = node.op in PRODUCTS or not all(y.dtype.is_float for y in made)
        if len(twins) > 1 or (has_ended and any(isinstance(y, Twin) for y in made)):
            self.lasting |= causes
            return list(map(without_twin, made))
        return made

    def end_twin(self, y: Bounded) -> Bounded:
        """Leaves the overflows that y may show to further walks."""
        if isinstance(y, Twin):
            self.lasting |= y.causes
        return without_twin(y)

    def make_output(self, ref: Ref, y: Bounded, samples: Samples) -> Output:
        y = self.end_twin(y)
        gain_share = samples.limit_gain_share(ref, y) if self._is_noisy else None
        if UNBOUNDED_RANGE in get_context().allow:
            y = with_underflow_error(y)
        return Output(y, None, samples.limit_typical_share(ref, y), gain_share)

    def store_result(self, name: str, y: Bounded) -> Bounded:
        """Gives a result as later nodes see it, which may be after an overflow."""
        other, causes = (y.overflowed, y.causes) if isinstance(y, Twin) else (y, frozenset())
        held, in_doubt = apply_overflow(y, self._overflowing is None or name in self._overflowing)
        self.doubtful += [name] if in_doubt else []
        if held is not y and y.dtype.bits >= 16:
            self.leaves_range |= bool((abs_or_zero(y.value) > y.dtype.highest).any())
        if not self._has_twins or not (in_doubt or causes):
            return held
        causes |= {name} if in_doubt else set()
        return with_twin(held, apply_overflow(other, overflows=True)[0], causes)

    def _get_size(self, name: str, x: Bounded) -> int:
        return self._sizes.get(name, x.size)

    def _is_loose(self, node: Node, operands: Mapping[str, Bounded], y: Bounded) -> bool:
        """Whether a result's bound is well above what a few roundings come to."""
        if y.error is None or not y.value.size:
            return False
        if y.dtype.is_float:
            held = node.step.dtype if node.step and node.step.dtype.bits == 16 else y.dtype
            self._roundoff = max(self._roundoff, get_precision(held).unit_roundoff)
        self._longest = max(self._longest, y.accumulator.length if y.accumulator else 1)
        if self._sizes and node.op in SUMS:  # a mean is as long, and samples of it would cost much
            self._longest = max(self._longest, *(x.size // y.size for x in operands.values()))
        inexact = {name: x for name, x in operands.items() if x.error}
        if not ((node.op in MIXING and inexact) or (node.op in CANCELLING and len(inexact) > 1)):
            return False
        most = 8 * self._get_size(node.results[0].name, y)
        if node.op in PRODUCTS and any(
            x.accumulator and self._get_size(name, x) > most for name, x in inexact.items()
        ):
            return True  # errors that an earlier layer spread may be gathered again
        picked = slice(None, None, y.value.size // 256 | 1)
        value, radius = y.value.flat[picked] * 1.0, y.radius.flat[picked]
        told = np.isfinite(value) & (radius > 0)
        if not told.any():
            return False
        unit = get_precision(y.dtype.working).unit_roundoff if y.dtype.is_float else 0
        limit = max(16 * self._roundoff, unit * max(512, 24 * math.sqrt(self._longest)))
        size = np.abs(value[told]).mean() * 1.25  # the RMS, if they are normal
        # The upper quartile, since a choice in doubt loosens only some rows.
        return bool(np.sort(radius[told])[np.count_nonzero(told) * 3 // 4] > limit * size)


def may_be_noisy(nodes: Iterable[Node]) -> bool:
    """Whether a walk may have to limit the gain of an output, which takes all of its samples."""
    names = {each.partition("@")[0] for each in get_context().allow}
    return bool(names & {*_NOISY, "fp8_sums"}) or any(n.op == "matmul_nbits" for n in nodes)


def _make_node_context(node: Node) -> Context:
    """Gives the context with this node's liberties, and the dtypes that they let it round to."""
    types = (x.type for x in (*node.operands, *node.results))
    dtypes = [each.dtype for each in types if each.dtype.is_float and not each.dtype.is_storage]
    if any(dtype.bits < 32 for dtype in dtypes):
        allows("flush")  # it changes the table
    own = node.step.dtype if node.step else next(iter(dtypes), None)
    half = own if own and own.bits == 16 else None
    if own and own.bits < 16:  # no kernel rounds to fp8 on the way to a wider result
        own = None if node.step else dtypes[-1]
    with use_context(replace_liberties(liberties_in_op(get_context().allow, node.op))) as active:
        steps = own if own and own.bits < 32 and allows("narrow") else None
    return dataclasses.replace(
        active, step_dtype=steps, half_dtype=half, is_gradient=bool(node.step)
    )
