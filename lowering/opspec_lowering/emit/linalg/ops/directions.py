"""A convolution's three directions, on tensors that are free of blocks."""

from collections.abc import Sequence
from dataclasses import dataclass

from opspec_lowering.emit.linalg import builder
from opspec_lowering.emit.linalg.builder import Reader, Scalar, Value
from opspec_lowering.emit.linalg.ops.correlation import IMAGE, POSITIONS, TAPS, Sum
from opspec_lowering.emit.linalg.ops.lettered import Lettered
from opspec_lowering.emit.linalg.ops.sliding import pad_windows
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import DType
from opspec_lowering.graph.extents import is_always, larger
from opspec_lowering.graph.layouts import Storage
from opspec_lowering.graph.windows import Axis
from opspec_lowering.ops.convolution import Form

# What a layout's letters are called in a `Sum`, for the forward op's x, w and y.
_LAYOUT, _X, _W, _Y = "NCDHW", f"nc{IMAGE}", f"kc{TAPS}", f"nk{POSITIONS}"


@dataclass(frozen=True)
class Convolution:
    """Operands and results go by the letters of a layout. Results are in the accumulator's
    dtype, and in the order asked for only where that needs no transpose."""

    axes: Sequence[Axis]
    groups: int
    total: DType
    form: Form
    trim: bool

    def forward(self, x: Lettered, w: Lettered, bias: Value | None, result: Storage) -> Lettered:
        positions = [axis.out for axis in self.axes]
        steps = [axis.stride for axis in self.axes]
        image = self._group(self._pad(x), "c")
        return self._outputs(image, self._filters(w), bias, result, positions, steps)

    def backward_data(
        self, dy: Lettered, w: Lettered, bias: Value | None, result: Storage
    ) -> Lettered:
        """As front ends write it: dy with zeros between its elements, and the filter flipped."""
        image = self._group(_spread(dy, self.axes).rename(_LAYOUT, _X), "c")
        filters = self._filters(_flip(w)).rename("kc", "ck")
        positions = [axis.size for axis in self.axes]
        return self._outputs(image, filters, bias, result, positions, [1] * len(positions))

    def backward_weights(self, x: Lettered, dy: Lettered, order: str) -> Lettered:
        image = self._group(self._pad(x), "c")
        other = self._group(dy.rename(_LAYOUT, _Y), "k")
        taps = dict(zip(TAPS[-len(self.axes) :], (a.window for a in self.axes), strict=True))
        sum_ = Sum(
            image,
            other,
            self._letters(order, _W),
            image.extents | other.extents | taps,
            [axis.stride for axis in self.axes],
            [axis.dilation for axis in self.axes],
            self.total,
        )
        return self._ungroup(sum_.lower(self.form)).rename(_W, _LAYOUT)

    def _outputs(
        self,
        image: Lettered,
        filters: Lettered,
        bias: Value | None,
        result: Storage,
        positions: Sequence[int],
        strides: Sequence[int],
    ) -> Lettered:
        count, letters = filters.extents["k"], self._letters(result.order, _Y)
        start = self._group(Lettered(bias, "k"), "k") if bias else None
        block = result.block("C")
        in_blocks = self.form == "generic" and self.groups == 1 and block > 1
        if in_blocks:
            image = _in_blocks(image, "ci", block)
            filters = _in_blocks(_in_blocks(filters, "ci", block), "ko", block)
            start, letters = start and _in_blocks(start, "ko", block), letters + "o"
        extents = image.extents | filters.extents
        extents |= zip(POSITIONS[-len(positions) :], positions, strict=True)
        dilations = [axis.dilation for axis in self.axes]
        sum_ = Sum(image, filters, letters, extents, strides, dilations, self.total, start)
        y = sum_.lower(self.form)
        return (y.join("ko", "k", count) if in_blocks else self._ungroup(y)).rename(_Y, _LAYOUT)

    def _pad(self, x: Lettered) -> Lettered:
        whole = pad_windows(x.tensor, x.letters, self.axes, 0, self.trim)
        return Lettered(whole, x.letters).rename(_LAYOUT, _X)

    def _filters(self, w: Lettered) -> Lettered:
        return self._group(w.rename(_LAYOUT, _W), "k")

    def _letters(self, order: str, names: str) -> str:
        letters = order.translate(str.maketrans(_LAYOUT, names))
        return letters.replace("k", "gk") if self.groups > 1 else letters

    def _group(self, x: Lettered, letter: str) -> Lettered:
        if self.groups == 1:
            return x
        return x.split(letter, f"g{letter}", [self.groups, x.extents[letter] // self.groups])

    def _ungroup(self, y: Lettered) -> Lettered:
        return y.join("gk", "k") if self.groups > 1 else y


def _in_blocks(x: Lettered, parts: str, block: int) -> Lettered:
    outer, inner = parts[0], parts[1]
    split = x.split(outer, parts, [(x.extents[outer] - 1) // block + 1, block])
    return split.reorder(x.letters + inner)


def _flip(w: Lettered) -> Lettered:
    """By index, as IREE cannot tile an indexing map that runs backwards."""
    flips = [letter in "DHW" and not is_always(n, 1) for letter, n in w.extents.items()]

    def element(at: Sequence[Scalar], source: Reader) -> Scalar:
        rows = zip(at, source.shape, flips, strict=True)
        return source[[n - 1 - i if flip else i for i, n, flip in rows]]

    if not any(flips):
        return w
    return Lettered(builder.generate(w.tensor.type, element, w.tensor), w.letters)


def _spread(dy: Lettered, axes: Sequence[Axis]) -> Lettered:
    """dy at its stride among zeros, such that each window over it gives one element of dx."""
    by_letter = dict(zip("DHW"[-len(axes) :], axes, strict=True))
    rows = []
    for letter, count in dy.extents.items():
        if (axis := by_letter.get(letter)) is None:
            rows.append((0, 1, 0, count, 0, count))
            continue
        lead = axis.span - 1 - axis.before  # below 0 where the padding is wider than the filter
        before, cut, wanted = larger(lead, 0), larger(-lead, 0), axis.size + axis.span - 1
        end = before + (count - 1) * axis.stride + 1
        after = larger(cut + wanted - end, 0)
        rows.append((before, axis.stride, after, end + after, cut, wanted))
    befores, strides, afters, lengths, cuts, sizes = zip(*rows, strict=True)
    if max(strides) == 1:
        whole = builder.pad(dy.tensor, list(zip(befores, afters, strict=True)), 0)
    else:
        zeros = builder.full(TensorType(dy.tensor.dtype, lengths), 0)
        whole = builder.insert_slice(dy.tensor, zeros, befores, strides)
    return Lettered(builder.extract_slice(whole, cuts, sizes), dy.letters)
