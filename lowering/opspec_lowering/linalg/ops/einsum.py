"""Einstein summation."""

import operator
import re
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import DType
from opspec_lowering.graph.errors import require
from opspec_lowering.graph.extents import is_always
from opspec_lowering.linalg import builder
from opspec_lowering.linalg.builder import Scalar, Tensor
from opspec_lowering.linalg.ops.rules import accumulation, require_number
from opspec_lowering.linalg.registry import Operand, register

# A letter, or the place of an axis under `...`, counted from the end.
Label = str | int
# A tensor with each axis's label, which is None where the axis is broadcast.
Term = tuple[Tensor, Sequence[Label | None]]
_SUBSCRIPTS = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"
# NumPy, which computes the reference, has no more operands or axes than this in every release.
_MOST = 31


def einsum(
    operands: Sequence[Operand],
    equation: str,
    accumulate: DType | None = None,
    out: DType | None = None,
) -> Tensor:
    """Sums of products, in NumPy's notation: `einsum([a, b], "...ij,...jk->...ik")`.

    A letter twice in one operand takes a diagonal. Without `->`, the result has the axes of `...`
    and then the letters that stand once, in ASCII order. Only the axes of `...` broadcast, and
    they are summed if the result leaves them out.
    """
    require_number(operands[0])
    total, result = accumulation(operands[0].dtype, accumulate, out)
    inputs, output = labelled(equation, [x.type for x in operands])
    extents = _extents(operands, inputs)
    require(
        max(len(operands), len(extents)) <= _MOST,
        f"takes up to {_MOST} operands and {_MOST} axes, got {len(operands)} and {len(extents)}",
    )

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
        terms[:2] = [(_contracted(terms[:2], kept, extents, total), kept)]
    return builder.cast(_contracted(terms, output, extents, total), result)


register("einsum", einsum, "products")


def labelled(
    equation: str, operands: Sequence[TensorType]
) -> tuple[list[list[Label]], list[Label]]:
    """The label of each axis, of the operands and of the result."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    parts = left.split(",")
    require(
        all(re.fullmatch(_SUBSCRIPTS, part) for part in [*parts, right]),
        f'equation must be letters and ..., such as "...ij,jk->...ik", got {equation!r}',
    )
    require(
        len(parts) == len(operands),
        f"the equation has {len(parts)} operands, got {len(operands)} tensors",
    )
    spare = [x.rank - len(part.replace(".", "")) for x, part in zip(operands, parts, strict=True)]
    for x, part, count in zip(operands, parts, spare, strict=True):
        fits = count >= 0 if "." in part else count == 0
        require(fits, f"'{part}' must name each of the {x.rank} axes of {x}")
    letters = re.sub("[.,]", "", left)
    if not arrow:
        right = "..." + "".join(sorted(c for c in letters if letters.count(c) == 1))
    require(
        all(c in letters and right.count(c) == 1 for c in right.replace(".", "")),
        f"the result's letters must come from the operands and not repeat, got '{right}'",
    )
    return list(map(_expanded, parts, spare)), _expanded(right, max(spare) if "." in right else 0)


def _expanded(subscripts: str, spare: int) -> list[Label]:
    before, _, after = subscripts.partition("...")
    return [*before, *range(-spare, 0), *after]


def _extents(operands: Sequence[Tensor], inputs: Sequence[Sequence[Label]]) -> dict[Label, int]:
    extents: dict[Label, int] = {}
    batches = []
    for x, labels in zip(operands, inputs, strict=True):
        axes = list(zip(labels, x.shape, strict=True))
        batches.append(tuple(n for label, n in axes if isinstance(label, int)))
        for letter, extent in (axis for axis in axes if isinstance(axis[0], str)):
            first = extents.setdefault(letter, extent)
            require(first == extent, f"'{letter}' must have one extent, got {first} and {extent}")
    batch = builder.broadcast_shape(*batches)
    extents.update(enumerate(batch, -len(batch)))
    return extents


def _labels(terms: Sequence[Term]) -> list[Label]:
    return list(dict.fromkeys(each for _, labels in terms for each in labels if each is not None))


def _contracted(
    terms: Sequence[Term], output: Sequence[Label], extents: Mapping[Label, int], total: DType
) -> Tensor:
    order = list(dict.fromkeys([*output, *_labels(terms)]))
    init = builder.full(TensorType(total, tuple(extents[label] for label in output)), 0)

    def indexing(loops: list[Any]) -> list[list[Any]]:
        at: dict[Label | None, Any] = {None: 0, **dict(zip(order, loops, strict=True))}
        return [*([at[label] for label in labels] for _, labels in terms), loops[: len(output)]]

    def body(*elements: Scalar) -> list[Scalar]:
        term: Scalar = reduce(operator.mul, [element.to(total) for element in elements[:-1]])
        return [elements[-1] + term if len(order) > len(output) else term]

    return builder.generic([x for x, _ in terms], [init], len(order), indexing, body)[0]
