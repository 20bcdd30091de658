"""One node of a graph, with all that its result depends on in the graph around it."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from opspec.errors import SpecError
from opspec.reference.axes import Axis, find_axes, find_band_axis
from opspec.reference.bounded import Bounded
from opspec.reference.kinds import COMPARISONS, PRODUCTS
from opspec.reference.ops.logic import with_open_ties
from opspec.reference.precision import get_context, use_context
from opspec.reference.propagation import with_shared_error
from opspec.reference.reformulations import Reformulations
from opspec.reference.registry import REFERENCES
from opspec.reference.roundings import OptionalRoundings, bound_number, convert_or_skip
from opspec.reference.sources import Sources
from opspec.reference.sums import with_storage_error
from opspec_lowering.graph import Node, Number, Ref, TensorType, with_operands

# Exactly at a kink of these, either side's slope is right. PyTorch's own ops differ there: `clamp`
# has 1, `relu6` and `hardtanh` have 0, and `maximum` has a half.
_WITH_OPEN_KINKS = frozenset({"clip", "maximum", "minimum", "hard_sigmoid", "hard_swish"})


@dataclass(eq=False)
class Step:
    node: Node
    optional: OptionalRoundings
    other_ways: Reformulations
    # In a block, by the name of an operand: how many blocks of the result read the same elements.
    reuse: Mapping[str, int] = field(default_factory=dict)
    # In a block: what stands for the node's own roundings, so that all blocks agree on that.
    source: Sources | None = None

    def __post_init__(self) -> None:
        self.operands = [x for x in self.node.operands if isinstance(x, Ref)]
        self.reads = self.other_ways.list_reads(self.node)  # for its allowances alone

    @cached_property
    def axes(self) -> list[Axis]:
        axes = self.other_ways.restrict_axes(self.node, find_axes(self.node))
        # A transform may spread an error over the whole image.
        transforms = any(each.startswith("winograd") for each in get_context().allow)
        band = None if self.reads or transforms else find_band_axis(self.node)
        return [*axes, band] if band else axes

    def apply(
        self, reads: Mapping[str, Bounded], operands: Mapping[str, Bounded]
    ) -> Sequence[Bounded]:
        """Calls the node's reference, and adds the errors that depend on the graph around it."""
        node, widen = self.node, self.other_ways.widen
        widened = {name: widen(node, reads, name, x) for name, x in operands.items()}
        results = self._compute_block(widened) if self.reuse else self._compute(widened)
        if len(results) == 1:
            results = [widen(node, reads, node.results[0].name, results[0])]
        if storage := self.optional.get_storage_dtype(node):
            results = [with_storage_error(y, storage) for y in results]
        for ref, y in zip(node.results, results, strict=True):
            _require_type(node, ref, y)
        if self.source:
            results = [_rename_sources(y, operands, self.source) for y in results]
        return results

    def _compute(self, operands: Mapping[str, Bounded]) -> Sequence[Bounded]:
        node = self.node

        def operand(ref: Ref | Number) -> Bounded:
            return operands[ref.name] if isinstance(ref, Ref) else bound_number(ref, node.step)

        arguments = with_operands(node.arguments, operand)
        if self.optional.may_skip(node):
            return [convert_or_skip(arguments["x"], node.results[0].type.dtype)]
        made = REFERENCES[node.op](**arguments)
        results = [made] if isinstance(made, Bounded) else made
        if node.op in COMPARISONS and node.step and node.step.op in _WITH_OPEN_KINKS:
            return [with_open_ties(results[0], **arguments)]
        return results

    def _compute_block(self, operands: Mapping[str, Bounded]) -> Sequence[Bounded]:
        """A block cannot see that other blocks have the same errors of an operand."""
        count = 3 if self.node.op == "attention" else 2 * (self.node.op in PRODUCTS)
        factors = [x.name for x in self.operands[:count]]
        shared = {
            name: with_shared_error(x) if name in self.reuse and name not in factors else x
            for name, x in operands.items()
        }
        first, second, *_ = *(self.reuse.get(name, 1) for name in factors), 1, 1
        with use_context(dataclasses.replace(get_context(), reuse=(first, second))):
            return self._compute(shared)


def _rename_sources(y: Bounded, operands: Mapping[str, Bounded], own: Sources) -> Bounded:
    if not y.error:
        return y
    found = y.error.sources
    old = frozenset[int]().union(*(x.error.sources.listed for x in operands.values() if x.error))
    if found.listed <= old:
        return y
    sources = Sources(found.listed & old, found.pooled) | own
    return dataclasses.replace(y, error=dataclasses.replace(y.error, sources=sources))


def _require_type(node: Node, ref: Ref, y: Bounded) -> None:
    own = TensorType(y.dtype, y.shape)
    if own != ref.type:
        raise SpecError(
            node.location,
            f"{node.op} '{ref.name}': its shape rule gives {ref.type} and its reference {own}; "
            "this is a fault in the op, not in the spec",
        )
