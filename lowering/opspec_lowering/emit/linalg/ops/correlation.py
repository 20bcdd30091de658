"""The three forms in which a convolution reaches IREE: named op, generic, im2col and matmul.

Axes go by letters: n the batch, g the group, c and k a group's input and output channels, i and o
their blocks, xyz the padded image, pqr the output's positions and tuv the filter's taps. Whatever
the direction, a convolution sums image · other over the letters that its result lacks.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from opspec_lowering.emit.linalg import builder
from opspec_lowering.emit.linalg.ops.lettered import Lettered
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import DType
from opspec_lowering.graph.extents import is_always
from opspec_lowering.ops.convolution import Form

IMAGE, POSITIONS, TAPS = "xyz", "pqr", "tuv"


@dataclass(frozen=True)
class Sum:
    image: Lettered
    other: Lettered
    # The result's axes, in the order that a form keeps if it can.
    letters: str
    extents: Mapping[str, int]
    strides: Sequence[int]
    dilations: Sequence[int]
    dtype: DType
    bias: Lettered | None = None

    def start(self, letters: str) -> Lettered:
        """The accumulator with its axes in this order: zeros, or the bias."""
        own = "".join(letter for letter in letters if letter in self.letters)
        type_ = TensorType(self.dtype, tuple(self.extents[letter] for letter in own))
        if (bias := self.bias) is None:
            return Lettered(builder.full(type_, 0), own)
        spread = builder.generic(
            [bias.tensor],
            [builder.placeholder(type_)],
            type_.rank,
            lambda loops: [[loops[own.index(letter)] for letter in bias.letters], loops],
            lambda element, _: [element.to(self.dtype)],
        )
        return Lettered(spread[0], own)

    def image_index(self, at: Mapping[str, Any]) -> list[Any]:
        count = len(self.strides)
        rows = zip(
            *(letters[-count:] for letters in (IMAGE, POSITIONS, TAPS)),
            self.strides,
            self.dilations,
            strict=True,
        )
        read = {x: at[p] * stride + at[t] * dilation for x, p, t, stride, dilation in rows}
        return [read[letter] if letter in read else at[letter] for letter in self.image.letters]

    def lower(self, form: Form) -> Lettered:
        if form == "im2col":
            return _im2col(self)
        fits = form == "named" and builder.widens_to(self.image.tensor.dtype, self.dtype)
        return (_named(self) if fits else None) or _generic(self)


def _named(sum_: Sum) -> Lettered | None:
    """None where linalg has no op for it."""
    count, last = len(sum_.strides), sum_.image.letters[-1] not in IMAGE
    if "n" not in sum_.letters:
        return _named_for_weights(sum_)
    filters = sum_.other.extents
    if "g" not in filters:
        channels, names = "c", ("ncS_fcS", "nSc_Scf")
        order = f"{TAPS}ck" if last else f"kc{TAPS}"
    elif is_always(filters["c"], 1) and is_always(filters["k"], 1):
        return _depthwise(sum_, last)
    elif count == 2:
        channels, names = "gc", ("ngcS_gfcS", "nSgc_gfSc")
        order = f"gk{TAPS}c" if last else f"gkc{TAPS}"
    else:
        return None
    image = f"n{IMAGE}{channels}" if last else f"n{channels}{IMAGE}"
    init = sum_.start(f"n{POSITIONS}gk" if last else f"ngk{POSITIONS}")
    operands = [sum_.image.reorder(image), sum_.other.reorder(order)]
    return _call(f"conv_{count}d_{names[last]}", operands, init, sum_)


def _depthwise(sum_: Sum, last: bool) -> Lettered:
    flat = replace(
        sum_, letters=sum_.letters.replace("k", ""), bias=sum_.bias and sum_.bias.join("gk", "g")
    )
    operands = [
        sum_.image.join("gc", "g").reorder(f"n{IMAGE}g" if last else f"ng{IMAGE}"),
        sum_.other.join("gkc", "g").reorder(f"{TAPS}g" if last else f"g{TAPS}"),
    ]
    init = flat.start(f"n{POSITIONS}g" if last else f"ng{POSITIONS}")
    name = f"depthwise_conv_{len(sum_.strides)}d_{'nSc_Sc' if last else 'ncS_cS'}"
    return _call(name, operands, init, sum_).split("g", "gk", [sum_.extents["g"], 1])


def _named_for_weights(sum_: Sum) -> Lettered | None:
    """A forward convolution in which batch and channels, positions and taps change places."""
    if "g" in sum_.letters:
        return None
    old, new = f"nc{POSITIONS}{TAPS}", f"cn{TAPS}{POSITIONS}"
    swap = str.maketrans(old, new)
    forward = Sum(
        sum_.image.rename(old, new),
        sum_.other.rename(old, new),
        sum_.letters.translate(swap),
        {letter.translate(swap): extent for letter, extent in sum_.extents.items()},
        sum_.dilations,
        sum_.strides,
        sum_.dtype,
    )
    return forward.lower("named").rename(old, new)


def _call(name: str, operands: Sequence[Lettered], init: Lettered, sum_: Sum) -> Lettered:
    """S in the name stands for the spatial axes."""
    made = builder.named(
        name.replace("S", "dhw"[-len(sum_.strides) :]),
        [operand.tensor for operand in operands],
        init.tensor,
        strides=sum_.strides,
        dilations=sum_.dilations,
    )
    return Lettered(made, init.letters)


def _generic(sum_: Sum) -> Lettered:
    other = sum_.other
    letters = sum_.letters + "".join(each for each in other.letters if each not in sum_.letters)

    def indexing(loops: list[Any]) -> list[list[Any]]:
        at = dict(zip(letters, loops, strict=True))
        return [sum_.image_index(at), [at[n] for n in other.letters], [at[n] for n in sum_.letters]]

    init = sum_.start(sum_.letters).tensor
    made = builder.contract(sum_.image.tensor, other.tensor, init, len(letters), indexing)
    return Lettered(made, sum_.letters)


def _im2col(sum_: Sum) -> Lettered:
    other, group = sum_.other, ("g" if "g" in sum_.letters else "")
    extents = {**other.extents, **sum_.extents}
    rows = "".join(letter for letter in sum_.letters if letter not in "gk")
    inner = "".join(letter for letter in other.letters if letter not in "gk")
    letters = group + rows + inner
    type_ = TensorType(other.tensor.dtype, tuple(extents[letter] for letter in letters))
    patches = builder.generic(
        [sum_.image.tensor],
        [builder.placeholder(type_)],
        type_.rank,
        lambda loops: [sum_.image_index(dict(zip(letters, loops, strict=True))), loops],
        lambda element, _: [element],
    )[0]

    def matrix(x: builder.Value, *runs: str) -> builder.Value:
        sizes = [math.prod(extents[letter] for letter in run) for run in (group, *runs) if run]
        return builder.reshape(x, sizes)

    init = sum_.start(f"{group}{rows}k")
    a, b = matrix(patches, rows, inner), matrix(other.reorder(f"g{inner}k").tensor, inner, "k")
    if not builder.widens_to(a.dtype, sum_.dtype):
        a, b = builder.cast(a, sum_.dtype), builder.cast(b, sum_.dtype)
    name = "batch_matmul" if group else "matmul"
    product = builder.named(name, [a, b], matrix(init.tensor, rows, "k"))
    return Lettered(builder.reshape(product, init.tensor.shape), init.letters)
