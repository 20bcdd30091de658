"""Fourier transforms, as products with their matrices. The last axis is [real] or [real, imag]."""

import math

from opspec.tools.importers.onnx.draft import DraftTensor
from opspec.tools.importers.onnx.errors import require
from opspec.tools.importers.onnx.node import OnnxNode, Term, call, sliced, translates


def _transformed(node: OnnxNode, x: DraftTensor, axis: int, length: int, inverse: bool) -> Term:
    onesided = node["onesided"]
    require(not (onesided and inverse), "a one-sided inverse is not supported")
    require(axis < x.rank - 1 and x.shape[-1] in (1, 2), f"it cannot transform {x.ref.type}")
    if x.shape[axis] > length:
        x = node.let("cut", sliced(x, axis, slice(None, length)))
    grid = f"i64[{x.shape[axis]}, {length // 2 + 1 if onesided else length}]"
    turns = f"convert(iota({grid}, 0) * iota({grid}, 1) % {length}, {x.dtype.working})"
    angle = node.let("angle", f"{turns} * {(2 if inverse else -2) * math.pi / length}")
    cos, sin = (node.let(name, f"{name}({angle})") for name in ("cos", "sin"))
    letters = "abcdefghijklmnop"[: x.rank - 1]
    equation = f"{letters},{letters[axis]}z->{letters.replace(letters[axis], 'z')}"

    def product(part: int, matrix: DraftTensor) -> str:
        return call("einsum", [f"{x}[..., {part}]", matrix], equation)

    real, imaginary = product(0, cos), product(0, sin)
    if x.shape[-1] == 2:
        real, imaginary = f"{real} - {product(1, sin)}", f"{imaginary} + {product(1, cos)}"
    y = call("stack", [node.let("real", real), node.let("imaginary", imaginary)], -1)
    y = f"{y} / {length}" if inverse else y
    return y if x.dtype == x.dtype.working else call("convert", y, x.dtype)


@translates("DFT")
def dft(node: OnnxNode) -> Term:
    axis = node.axis(node.number("axis", -2))
    length = node.number("dft_length", node.x.shape[axis])
    return _transformed(node, node.x, axis, length, bool(node["inverse"]))


@translates("STFT")
def stft(node: OnnxNode) -> Term:
    x, window, step = node.x, node.optional(2), node.number("frame_step")
    length = node.number("frame_length", window.shape[0] if window else x.shape[1])
    grid = f"i64[{(x.shape[1] - length) // step + 1}, {length}]"
    frames = f"gather({x}, iota({grid}, 0) * {step} + iota({grid}, 1), 1)"
    weighted = node.let("frames", f"{frames} * {window}[:, None]" if window else frames)
    return _transformed(node, weighted, 2, length, False)
