"""Convolution in every direction, as matrix products in bounded chunks."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opspec.reference.bounded import ZERO, Bounded, Error, abs_or_zero, with_error, with_unknown
from opspec.reference.layouts import compute_capacity, from_blocked_layout, to_blocked_layout
from opspec.reference.ops.shapes import reshape
from opspec.reference.precision import SIGMAS, allows, get_context, get_precision
from opspec.reference.registry import reference
from opspec.reference.sums import Bilinear, cast_sum, choose_sum_dtypes, compute_dot, compute_sum
from opspec.reference.windows import (
    Sides,
    compute_spans,
    repeat_per_axis,
    resolve_padding,
    view_windows,
)
from opspec_lowering.graph import Array, Shape
from opspec_lowering.graph.dtypes import DType

# Elements of patches made at a time: enough for BLAS, few enough to stay in the cache.
_PATCH_ELEMENTS = 1 << 19
# How much Winograd's transforms magnify a rounding, up to F(6, 3) in f32 and F(4, 3) in 16 bits.
_WINOGRAD_GAIN, _NARROW_WINOGRAD_GAIN = 32.0, 6.0


@dataclass(frozen=True)
class Attributes:
    """The attributes of a convolution in any direction. `lowering` and `trim` change no result."""

    padding: str | Sides
    stride: Shape
    dilation: Shape
    groups: int
    layout: str | None
    filter_layout: str | None
    out_layout: str | None
    accumulate: DType | None
    out: DType | None
    in_channels: int | None
    out_channels: int | None
    lowering: str
    trim: bool

    @property
    def layouts(self) -> tuple[str | None, str | None, str | None]:
        return self.layout, self.filter_layout or self.layout, self.out_layout or self.layout

    def make_geometry(self, image: Sequence[int], window: Sequence[int]) -> "Geometry":
        steps = repeat_per_axis(self.stride, len(image))
        gaps = repeat_per_axis(self.dilation, len(image))
        sides = resolve_padding(self.padding, image, compute_spans(window, gaps), steps)
        return Geometry(image, window, sides, steps, gaps, self.groups)


@dataclass(frozen=True)
class Geometry:
    """The forward op's geometry. Arrays are N, C, spatial."""

    image: Sequence[int]
    window: Sequence[int]
    sides: Sides
    stride: Sequence[int]
    dilation: Sequence[int]
    groups: int

    @property
    def span(self) -> list[int]:
        return compute_spans(self.window, self.dilation)

    def correlate(self, x: Array, w: Array) -> Array:
        """y[n, k, p] = Σ x[n, c, p·stride + t·dilation - before] · w[k, c, t] within each group."""
        axes = zip(self.image, self.sides, self.span, self.stride, strict=True)
        positions = [(n + sum(side) - reach) // step + 1 for n, side, reach, step in axes]
        y = np.zeros((x.shape[0], w.shape[0], *positions), np.result_type(x, w))
        if y.size and w.size:
            filters = w.reshape(self.groups, w.shape[0] // self.groups, -1)
            for part, columns in self._extract_patches(x, y, w.size):
                part[...] = (filters @ columns).reshape(part.shape)
        return y

    def correlate_weights(self, x: Array, dy: Array) -> Array:
        """dw[k, c, t] = Σ x[n, c, p·stride + t·dilation - before] · dy[n, k, p]."""
        shape = (dy.shape[1], x.shape[1] // self.groups, *self.window)
        dw = np.zeros(shape, np.result_type(x, dy))
        if dw.size and dy.size:
            for part, columns in self._extract_patches(x, dy, dw.size):
                rows = part.reshape(self.groups, -1, columns.shape[2])
                dw += (rows @ columns.swapaxes(1, 2)).reshape(shape)
        return dw

    def scatter(self, dy: Array, w: Array) -> Array:
        """dx[n, c, p·stride + t·dilation - before] += dy[n, k, p] · w[k, c, t]."""
        channels, positions = w.shape[1] * self.groups, dy.shape[2:]
        dx = np.zeros((dy.shape[0], channels, *self.image), np.result_type(dy, w))
        if not (dx.size and w.size):
            return dx
        filters = w.reshape(self.groups, w.shape[0] // self.groups, -1).swapaxes(1, 2)
        kept = [
            slice(before, before + n) for (before, _), n in zip(self.sides, self.image, strict=True)
        ]
        axes = zip(positions, self.stride, self.span, kept, strict=True)
        canvas = [max((n - 1) * step + reach, part.stop) for n, step, reach, part in axes]
        for images, bands in self._split_into_chunks(dy.shape, channels, w.size):
            whole = np.zeros((channels, len(dy[images]), *canvas), dx.dtype)
            for band in bands:
                part = dy[images, :, band].swapaxes(0, 1)
                products = filters @ part.reshape(self.groups, filters.shape[2], -1)
                by_tap = products.reshape(channels, -1, *part.shape[1:])
                below = whole[:, :, band.start * self.stride[0] :]
                for at, tap in enumerate(np.ndindex(*self.window)):
                    rows = zip(tap, self.dilation, part.shape[2:], self.stride, strict=True)
                    reached = (slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, n, s in rows)
                    below[:, :, *reached] += by_tap[:, at]
            dx[images] = whole[:, :, *kept].swapaxes(0, 1)
        return dx

    def _split_into_chunks(
        self, y: Shape, channels: int, least: int
    ) -> Iterator[tuple[slice, list[slice]]]:
        """Yields runs of images, each with its bands along the first spatial axis of y."""
        row = channels * math.prod(self.window) * math.prod(y[3:])
        rows = max(max(_PATCH_ELEMENTS, least) // row, 1)
        images = max(rows // y[2], 1)
        bands = [slice(top, top + rows) for top in range(0, y[2], rows)]
        return ((slice(first, first + images), bands) for first in range(0, y[0], images))

    def _extract_patches(self, x: Array, y: Array, least: int) -> Iterator[tuple[Array, Array]]:
        """Yields views of y as [K, N, spatial], each with its patches of x as [group, c·t, n·p]."""
        count = len(self.image)
        order = [1, *range(2 + count, 2 + 2 * count), 0, *range(2, 2 + count)]
        for images, bands in self._split_into_chunks(y.shape, x.shape[1], least):
            padded = np.pad(x[images], [(0, 0), (0, 0), *self.sides])
            patches = view_windows(padded, self.span, self.stride, self.dilation)
            for band in bands:
                part, columns = y[images, :, band].swapaxes(0, 1), patches[:, :, band]
                yield part, columns.transpose(order).reshape(self.groups, -1, part[0].size)


def compute_convolution(
    dot: Bilinear,
    geometry: Geometry,
    x: Bounded,
    w: Bounded,
    length: int,
    total: DType,
    bias: Bounded | None = None,
) -> Bounded:
    """Computes a convolution as `compute_dot` does, and adds Winograd's errors if allowed.

    `dot` is the method of `geometry` for the direction that is wanted.
    """
    # A part may be one tap, as when columns are added back into an image.
    y = compute_dot(dot, x, w, length, total, _align_bias(bias, geometry), least_part=1)
    transforms = x.dtype.is_float and math.prod(geometry.window) > 1 and allows("winograd")
    if not transforms or get_context().values_only or not (x.value.size and w.value.size):
        return y

    def spread_over_plane(operand: Bounded) -> Array:
        """A transform mixes a plane's elements, so each result has the errors of its largest."""
        squares, plane = abs_or_zero(operand.value) ** 2, tuple(range(2, operand.rank))
        level = np.maximum(
            squares.mean(plane, keepdims=True), squares.max(plane, keepdims=True) / 9
        )
        return np.ascontiguousarray(np.broadcast_to(level, operand.shape))

    channels = length / math.prod(geometry.window)
    gain = _WINOGRAD_GAIN * (1 + math.sqrt(channels) / 3) * get_precision(total).unit_roundoff
    if x.dtype.bits < total.bits:  # the transformed operands are held in their own dtype
        gain += _NARROW_WINOGRAD_GAIN * get_precision(x.dtype).unit_roundoff
    sigma = gain * np.sqrt(dot(spread_over_plane(x), spread_over_plane(w))) * np.isfinite(y.value)
    return with_error(y, Error(SIGMAS * sigma, sigma, ZERO))


def _count_channels(given: int | None, *rooms: int) -> int:
    """Gives the stated number of channels, or else as many as every tensor has room for."""
    return min(rooms) if given is None else given


def _align_bias(bias: Bounded | None, geometry: Geometry) -> Bounded | None:
    return bias and reshape(bias, (bias.shape[0], *[1] * len(geometry.image)))


def _convolve_transposed(
    geometry: Geometry, dy: Bounded, w: Bounded, bias: Bounded | None, a: Attributes
) -> Bounded:
    """Computes a transposed convolution, which is also the gradient of a convolution's input."""
    total, result = choose_sum_dtypes(dy.dtype, a.accumulate, a.out)
    rows = zip(geometry.window, geometry.stride, geometry.dilation, strict=True)
    meeting = math.prod(math.ceil(taps * math.gcd(step, gap) / step) for taps, step, gap in rows)
    length = w.shape[0] // a.groups * meeting
    dx = compute_convolution(geometry.scatter, geometry, dy, w, length, total, bias)
    if not np.isfinite(w.value).all():
        # A kernel may or may not multiply such a weight by the zeros around and between dy.
        by_group = w.value.reshape(a.groups, -1, w.shape[1], math.prod(geometry.window))
        touched = ~np.isfinite(by_group).all(axis=(1, 3)).reshape(-1, *[1] * len(geometry.image))
        dx = with_unknown(dx, touched & ~np.isnan(dx.value))
    return cast_sum(dx, result)


@reference
def conv(x: Bounded, w: Bounded, bias: Bounded | None, **attributes: Any) -> Bounded:
    a = Attributes(**attributes)
    of_x, of_w, of_y = a.layouts
    (_, channels, *image) = compute_capacity(x.shape, of_x)
    (filters, depth, *window) = compute_capacity(w.shape, of_w)
    c = _count_channels(a.in_channels, channels, depth * a.groups)
    k = _count_channels(a.out_channels, filters, *(bias.shape if bias else ()))
    x, w = from_blocked_layout(x, of_x, channels=c), from_blocked_layout(w, of_w, k, c // a.groups)
    geometry = a.make_geometry(image, window)
    (total, result) = choose_sum_dtypes(x.dtype, a.accumulate, a.out)
    y = compute_convolution(geometry.correlate, geometry, x, w, math.prod(w.shape[1:]), total, bias)
    return to_blocked_layout(cast_sum(y, result), of_y)


@reference
def conv_transpose(
    x: Bounded, w: Bounded, bias: Bounded | None, output_padding: Shape, **attributes: Any
) -> Bounded:
    a = Attributes(**attributes)
    of_x, of_w, of_y = a.layouts
    (_, channels, *image) = compute_capacity(x.shape, of_x)
    (filters, depth, *window) = compute_capacity(w.shape, of_w)
    c = _count_channels(a.in_channels, channels, filters)
    k = _count_channels(a.out_channels, depth * a.groups, *(bias.shape if bias else ()))
    x, w = from_blocked_layout(x, of_x, channels=c), from_blocked_layout(w, of_w, c, k // a.groups)
    given = a.make_geometry(image, window)
    extras = np.array(repeat_per_axis(output_padding, len(image)))
    whole = (np.array(image) - 1) * given.stride + given.span + extras
    if a.padding in ("same_upper", "same_lower"):
        sizes = np.multiply(image, given.stride)
        before = (np.maximum(whole - sizes, 0) + (a.padding == "same_lower")) // 2
        sides: Sides = [(int(n), 0) for n in before]
    else:
        sizes, sides = whole - np.sum(given.sides, axis=1), given.sides
    geometry = Geometry(sizes.tolist(), window, sides, given.stride, given.dilation, a.groups)
    return to_blocked_layout(_convolve_transposed(geometry, x, w, bias, a), of_y)


def _describe_forward_op(x: Shape, w: Shape, dy: Shape, a: Attributes) -> tuple[int, int, Geometry]:
    """Gives the forward op's input channels, output channels and geometry, from stored shapes."""
    (_, channels, *image), (filters, depth, *window), (_, outputs, *_) = map(
        compute_capacity, (x, w, dy), a.layouts
    )
    c = _count_channels(a.in_channels, channels, depth * a.groups)
    return c, _count_channels(a.out_channels, filters, outputs), a.make_geometry(image, window)


@reference
def conv_backward_data(dy: Bounded, w: Bounded, shape: Shape, **attributes: Any) -> Bounded:
    a = Attributes(**attributes)
    of_x, of_w, of_y = a.layouts
    c, k, geometry = _describe_forward_op(shape, w.shape, dy.shape, a)
    dy = from_blocked_layout(dy, of_y, channels=k)
    w = from_blocked_layout(w, of_w, k, c // a.groups)
    return to_blocked_layout(_convolve_transposed(geometry, dy, w, None, a), of_x)


@reference
def conv_backward_weights(x: Bounded, dy: Bounded, shape: Shape, **attributes: Any) -> Bounded:
    a = Attributes(**attributes)
    of_x, of_w, of_y = a.layouts
    c, k, geometry = _describe_forward_op(x.shape, shape, dy.shape, a)
    x, dy = from_blocked_layout(x, of_x, channels=c), from_blocked_layout(dy, of_y, channels=k)
    total, result = choose_sum_dtypes(x.dtype, a.accumulate, a.out)
    dw = compute_convolution(
        geometry.correlate_weights, geometry, x, dy, dy.shape[0] * math.prod(dy.shape[2:]), total
    )
    return to_blocked_layout(cast_sum(dw, result), of_w)


@reference
def conv_backward_bias(
    dy: Bounded,
    layout: str | None,
    out_layout: str | None,
    accumulate: DType | None,
    out: DType | None,
    out_channels: int | None,
) -> Bounded:
    dy = from_blocked_layout(dy, out_layout or layout, channels=out_channels)
    total, result = choose_sum_dtypes(dy.dtype, accumulate, out)
    others, length = (0, *range(2, dy.rank)), dy.shape[0] * math.prod(dy.shape[2:])
    return cast_sum(compute_sum(lambda a: a.sum(others, a.dtype), dy, length, total), result)


@reference
def relayout(
    x: Bounded,
    layout: str | None,
    out_layout: str | None,
    channels: int | None,
    filters: int | None,
) -> Bounded:
    return to_blocked_layout(from_blocked_layout(x, layout, filters, channels), out_layout)
