"""The properties by which error bounds, data sets and emitters tell ops apart."""

from collections.abc import Iterable
from enum import Enum, auto


class Trait(Enum):
    # What kind of op it is.
    PRODUCT = auto()  # a sum of products, such as matmul or conv
    SUM = auto()  # a sum of its operand's elements, or of one function of them
    REDUCTION = auto()  # it has `axes` and `keepdims`
    EXTREME = auto()  # the largest or smallest of several elements
    SOFTMAX = auto()  # it sums exp(x) along an axis, which overflows unless the maximum goes first
    NORM = auto()  # it divides by a deviation that it computes
    CENTRING = auto()  # a norm that first takes away the mean
    RANKING = auto()  # it orders elements
    GATHER = auto()
    SCATTER = auto()
    LABELLED = auto()  # each of its `labels` is a class along `axis` of x, or its `ignore_index`
    REARRANGEMENT = auto()  # no value has a say in where an element goes
    COMPARISON = auto()
    ROUNDING = auto()  # to a whole number
    DIVISION = auto()  # `b` is a divisor
    CLAMP = auto()  # each element is the larger or the smaller of its operands'
    EXPONENTIAL = auto()
    PERIODIC = auto()  # its operand is an angle
    SATURATING = auto()  # a curve that flattens far from zero
    BENT_AT_ZERO = auto()  # a function with a kink or a step at zero

    # What it does to the errors of its operands.
    MOVE = auto()  # each element of the result is one of an operand's, wherever its place says
    SELECTION = auto()  # the values choose among elements or whole numbers, so nothing is rounded
    MIXING = auto()  # a result comes from many elements, whose errors may cancel
    CANCELLING = auto()  # the errors of two operands may cancel
    POLE_FREE = auto()  # its result is finite wherever its operands are, however uncertain those
    JUMPING = auto()  # a result may stay put, or move smoothly, up to an edge

    # What a kernel for it must cope with.
    ALONG_AXIS = auto()  # each element depends on a whole axis of an operand
    PARTIAL = auto()  # it can make NaN or Inf of ordinary numbers
    STORAGE = auto()  # it takes the dtypes that have no arithmetic: it converts or only moves them


_IMPLIED = {
    Trait.PRODUCT: [Trait.MIXING],
    Trait.SUM: [Trait.MIXING],
    Trait.EXTREME: [Trait.SELECTION],
    Trait.CENTRING: [Trait.NORM],
    Trait.NORM: [Trait.POLE_FREE, Trait.ALONG_AXIS],
    Trait.RANKING: [Trait.SELECTION, Trait.JUMPING, Trait.ALONG_AXIS],
    Trait.GATHER: [Trait.MOVE, Trait.POLE_FREE],
    Trait.SCATTER: [Trait.POLE_FREE],
    Trait.REARRANGEMENT: [Trait.MOVE],
    Trait.COMPARISON: [Trait.JUMPING],
    Trait.CLAMP: [Trait.SELECTION, Trait.JUMPING],
    Trait.ROUNDING: [Trait.SELECTION, Trait.JUMPING],
    Trait.POLE_FREE: [Trait.MIXING],
}


def add_implied(traits: Iterable[Trait]) -> frozenset[Trait]:
    """These traits, and all that follow from them."""
    own = frozenset(traits)
    return own.union(*(add_implied(_IMPLIED.get(trait, ())) for trait in own))
