"""Einstein summation."""

import operator
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

from opspec_lowering.emit.linalg import builder
from opspec_lowering.emit.linalg.builder import (
    Scalar,
    Value,
)
from opspec_lowering.emit.linalg.walker import entry
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import DType
from opspec_lowering.graph.extents import is_always
from opspec_lowering.ops.einsum import Label, find_extents, label_axes
from opspec_lowering.ops.rules import (
    choose_sum_dtypes,
)

# A tensor with each axis's label, which is None where the axis is broadcast.
Term = tuple[Value, Sequence[Label | None]]


@entry
def einsum(
    operands: Sequence[Value], equation: str, accumulate: DType | None, out: DType | None
) -> Value:
    total, result = choose_sum_dtypes(operands[0].dtype, accumulate, out)
    types = [x.type for x in operands]
    inputs, output = label_axes(equation, types)
    extents = find_extents(types, inputs)

    def label_of(label: Label, extent: int) -> Label | None:
        stretched = extent != extents[label] or (is_always(extent, 1) and isinstance(label, int))
        return None if stretched else label

    terms: list[Term] = [
        (x, list(map(label_of, labels, x.shape)))
        for x, labels in zip(operands, inputs, strict=True)
    ]
    while len(terms) > 2:  # two at a time, as front ends do
        later = set(output).union(*(labels for _, labels in terms[2:]))
        kept = [label for label in _labels(terms[:2]) if label in later]
        terms[:2] = [(_contract(terms[:2], kept, extents, total), kept)]
    return builder.cast(_contract(terms, output, extents, total), result)


def _labels(terms: Sequence[Term]) -> list[Label]:
    return list(dict.fromkeys(each for _, labels in terms for each in labels if each is not None))


def _contract(
    terms: Sequence[Term], output: Sequence[Label], extents: Mapping[Label, int], total: DType
) -> Value:
    order = list(dict.fromkeys([*output, *_labels(terms)]))
    init = builder.full(TensorType(total, tuple(extents[label] for label in output)), 0)

    def indexing(loops: list[Any]) -> list[list[Any]]:
        at: dict[Label | None, Any] = {None: 0, **dict(zip(order, loops, strict=True))}
        return [*([at[label] for label in labels] for _, labels in terms), loops[: len(output)]]

    def body(*elements: Scalar) -> list[Scalar]:
        term: Scalar = reduce(operator.mul, [element.to(total) for element in elements[:-1]])
        return [elements[-1] + term if len(order) > len(output) else term]

    return builder.generic([x for x, _ in terms], [init], len(order), indexing, body)[0]
