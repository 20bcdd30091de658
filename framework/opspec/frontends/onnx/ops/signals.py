"""Fourier transforms, as products with their matrices. The last axis is [real] or [real, imag]."""

import math

from opspec.frontends.onnx.node import OnnxNode, translates
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import I64
from opspec_lowering.graph.errors import require
from opspec_lowering.ops.tensor import Tensor, along


def _transform_axis(node: OnnxNode, x: Tensor, axis: int, length: int, inverse: bool) -> Tensor:
    ops, onesided = node.ops, node["onesided"]
    require(not (onesided and inverse), "a one-sided inverse is not supported")
    require(axis < x.rank - 1 and x.shape[-1] in (1, 2), f"it cannot transform {x.type}")
    if x.shape[axis] > length:
        x = node.label("cut", x[along(axis, slice(length))])
    grid = TensorType(I64, (x.shape[axis], length // 2 + 1 if onesided else length))
    turns = (ops.iota(grid, 0) * ops.iota(grid, 1) % length).to(x.dtype.working)
    angle = node.label("angle", turns * ((2 if inverse else -2) * math.pi / length))
    cos, sin = node.label("cos", ops.cos(angle)), node.label("sin", ops.sin(angle))
    letters = "abcdefghijklmnop"[: x.rank - 1]
    equation = f"{letters},{letters[axis]}z->{letters.replace(letters[axis], 'z')}"

    def multiply(part: int, matrix: Tensor) -> Tensor:
        return ops.einsum([x[..., part], matrix], equation)

    is_complex = x.shape[-1] == 2
    real = multiply(0, cos) - multiply(1, sin) if is_complex else multiply(0, cos)
    imaginary = multiply(0, sin) + multiply(1, cos) if is_complex else multiply(0, sin)
    y = ops.stack([node.label("real", real), node.label("imaginary", imaginary)], -1)
    return (y / length if inverse else y).to(x.dtype)


@translates("DFT")
def dft(node: OnnxNode) -> Tensor:
    axis = node.normalize_axis(node.fold_number("axis", -2))
    length = node.fold_number("dft_length", node.x.shape[axis])
    return _transform_axis(node, node.x, axis, length, bool(node["inverse"]))


@translates("STFT")
def stft(node: OnnxNode) -> Tensor:
    ops, x, window, step = node.ops, node.x, node.find_input(2), node.fold_number("frame_step")
    length = node.fold_number("frame_length", x.shape[1] if window is None else window.shape[0])
    grid = TensorType(I64, ((x.shape[1] - length) // step + 1, length))
    frames = ops.gather(x, ops.iota(grid, 0) * step + ops.iota(grid, 1), 1)
    weighted = node.label("frames", frames if window is None else frames * window[:, None])
    return _transform_axis(node, weighted, 2, length, False)
