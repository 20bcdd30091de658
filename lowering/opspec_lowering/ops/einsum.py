"""Einstein summation."""

import re
import string
from collections.abc import Sequence

from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import (
    DType,
)
from opspec_lowering.graph.errors import require
from opspec_lowering.graph.extents import (
    broadcast_shape,
)
from opspec_lowering.ops.record import Gradients, Operand, primitive
from opspec_lowering.ops.rules import (
    choose_sum_dtypes,
    require_number,
)
from opspec_lowering.ops.tensor import BackwardOps, Tensor
from opspec_lowering.ops.traits import Trait

# A letter, or the place of an axis under `...`, counted from the end.
Label = str | int
_SUBSCRIPTS = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"
# NumPy, which computes the reference, has no more operands or axes than this in every release.
_MOST = 31


@primitive(Trait.PRODUCT, family="products")
def einsum(
    operands: Sequence[Operand],
    equation: str,
    accumulate: DType | None = None,
    out: DType | None = None,
) -> TensorType:
    """Sums of products, in NumPy's notation: `einsum([a, b], "...ij,...jk->...ik")`.

    A letter twice in one operand takes a diagonal. Without `->`, the result has the axes of `...`
    and then the letters that stand once, in ASCII order. Only the axes of `...` broadcast, and
    they are summed if the result leaves them out.
    """
    require_number(operands[0])
    _, result = choose_sum_dtypes(operands[0].dtype, accumulate, out)
    types = [x.type for x in operands]
    inputs, output = label_axes(equation, types)
    extents = find_extents(types, inputs)
    require(
        max(len(operands), len(extents)) <= _MOST,
        f"takes up to {_MOST} operands and {_MOST} axes, got {len(operands)} and {len(extents)}",
    )
    return TensorType(result, tuple(extents[label] for label in output))


def label_axes(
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
    return list(map(_expand_ellipsis, parts, spare)), _expand_ellipsis(
        right, max(spare) if "." in right else 0
    )


def _expand_ellipsis(subscripts: str, spare: int) -> list[Label]:
    before, _, after = subscripts.partition("...")
    return [*before, *range(-spare, 0), *after]


def find_extents(
    operands: Sequence[TensorType], inputs: Sequence[Sequence[Label]]
) -> dict[Label, int]:
    extents: dict[Label, int] = {}
    batches = []
    for x, labels in zip(operands, inputs, strict=True):
        axes = list(zip(labels, x.shape, strict=True))
        batches.append(tuple(n for label, n in axes if isinstance(label, int)))
        for letter, extent in (axis for axis in axes if isinstance(axis[0], str)):
            first = extents.setdefault(letter, extent)
            require(first == extent, f"'{letter}' must have one extent, got {first} and {extent}")
    batch = broadcast_shape(*batches)
    extents.update(enumerate(batch, -len(batch)))
    return extents


@einsum.def_gradient()
def _einsum_gradient(
    ops: BackwardOps, dz: Tensor, z: Tensor, operands: Sequence[Tensor], equation: str
) -> Gradients:
    """Each is another einsum, with dz in the operand's place."""
    spare = (letter for letter in string.ascii_letters if letter not in equation)
    inputs, output = label_axes(equation, [x.type for x in operands])
    batch = [next(spare) for _ in {n for labels in inputs for n in labels if isinstance(n, int)}]
    *parts, right = (
        "".join(batch[n] if isinstance(n, int) else n for n in labels)
        for labels in (*inputs, output)
    )
    pairs = list(zip(operands, parts, strict=True))
    sized = {c for x, part in pairs for c, n in zip(part, x.shape, strict=True) if n != 1}
    terms = [  # an axis that is broadcast gets a letter of its own
        (x, "".join(next(spare) if n == 1 and c in sized else c for c, n in zip(part, x.shape)))  # noqa: B905
        for x, part in pairs
    ]
    found = []
    for position, (x, own) in enumerate(terms):
        others = [(dz, right), *terms[:position], *terms[position + 1 :]]
        result = ""
        for letter, extent in zip(own, x.shape, strict=True):
            if letter in result:  # a diagonal
                twin = next(spare)
                others.append((ops.eye(TensorType(dz.dtype, (extent, extent))), letter + twin))
                letter = twin
            result += letter
        present = [c for c in result if any(c in part for _, part in others)]
        tensors, written = zip(*others, strict=True)
        dx = ops.einsum(tensors, f"{','.join(written)}->{''.join(present)}")
        shape = [n if c in present else 1 for c, n in zip(result, x.shape, strict=True)]
        found.append(dx.reshape(shape))
    return {"operands": found}
