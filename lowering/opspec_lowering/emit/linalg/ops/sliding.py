"""Steps that convolution and pooling share."""

from collections.abc import Sequence

from opspec_lowering.emit.linalg import builder
from opspec_lowering.emit.linalg.builder import Value
from opspec_lowering.graph.extents import larger, smaller
from opspec_lowering.graph.windows import Axis, channels_first, reordered


def relay(x: Value, old: str, new: str) -> Value:
    return builder.transpose(x, reordered(range(x.rank), old, new))


def pad_windows(
    x: Value, layout: str, axes: Sequence[Axis], value: float, trim: bool = True
) -> Value:
    """x with its padding. `trim` cuts what no window reads, which IREE can fail to compile."""
    standard = channels_first(layout)
    sizes, sides = reordered(x.shape, layout, standard)[:2], [(0, 0), (0, 0)]
    for axis in axes:
        length = axis.read if trim else axis.before + axis.size + axis.after
        before = smaller(axis.before, length)
        size = smaller(axis.size, length - before)
        sizes.append(size)
        sides.append((before, larger(length - before - size, 0)))
    kept = builder.extract_slice(x, [0] * x.rank, reordered(sizes, standard, layout))
    return builder.pad(kept, reordered(sides, standard, layout), value)
