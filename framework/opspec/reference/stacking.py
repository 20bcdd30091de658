"""Takes all samples through a node in one call, end to end along one of its free axes."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from opspec.reference.axes import Axis, find_axes, is_positional
from opspec.reference.bounded import Bounded
from opspec_lowering.graph import Array, Node

# Evaluates the node at hand with these operands, by name.
Apply = Callable[[Mapping[str, Bounded]], Sequence[Bounded]]


def choose_axis(node: Node, operands: Mapping[str, Bounded], moving: Sequence[str]) -> Axis | None:
    """Chooses a free axis that all `moving` operands have, and as few of the others as can be."""
    axes = [
        axis
        for axis in find_axes(node)
        if all(name in axis.operands for name in moving) and not is_positional(node, axis.result)
    ]

    def count_copies(axis: Axis) -> int:
        return sum(operands[n].size for n in axis.operands if n not in moving)

    return min(axes, key=count_copies, default=None)


def apply_to_samples(
    apply: Apply, operands: Mapping[str, Bounded], samples: Mapping[str, Array], axis: Axis | None
) -> list[Array]:
    """Gives each result's samples from those of some operands. With no axis, each goes alone."""
    count = len(next(iter(samples.values())))

    def apply_to(values: Mapping[str, Array]) -> list[Array]:
        moved = {name: Bounded(value, operands[name].dtype) for name, value in values.items()}
        return [y.value for y in apply({**operands, **moved})]

    if axis is None:
        runs = [apply_to({name: x[k] for name, x in samples.items()}) for k in range(count)]
        return [np.stack(each) for each in zip(*runs, strict=True)]
    joined = {}
    for name, at in axis.operands.items():
        shape = operands[name].shape
        x = samples.get(name)
        x = np.broadcast_to(operands[name].value, (count, *shape)) if x is None else x
        joined[name] = np.moveaxis(x, 0, at).reshape(*shape[:at], -1, *shape[at + 1 :])
    at = axis.result
    return [
        np.moveaxis(
            y.reshape(*y.shape[:at], count, y.shape[at] // count, *y.shape[at + 1 :]), at, 0
        )
        for y in apply_to(joined)
    ]
