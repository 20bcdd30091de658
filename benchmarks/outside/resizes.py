"""Nearest, bilinear and bicubic resizing, at sizes where a coordinate in f32 is not exact."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from arithmetic import TRUNCATION, Arithmetic, if_narrow
from problem import Problem
from tensors import Array, size, tensor
from torch.nn import functional

NO_CLAMP = "missing clamp: reads past the edge"
HALF_COORDINATES = "narrow operands: coordinates in f16"
CORNERS = "wrong scale or constant: aligned corners"
CUBIC = "wrong scale or constant: a coefficient of -0.5"
ROUNDED = "wrong scale or constant: rounds the coordinate"
SIZES = (("bare", (12, 1280), (17, 1919)), ("normal", (1080, 24), (701, 37)))
MODES = {"nearest": "nearest", "linear": "bilinear", "cubic": "bicubic"}


def coordinates(how: Arithmetic, mode: str, old: int, new: int) -> Array:
    index = np.arange(new, dtype=how.wide)
    if how.way == CORNERS:
        return index * ((old - 1) / (new - 1))
    at = index * old / new if mode == "nearest" else (index + 0.5) * (old / new) - 0.5
    return Arithmetic("f16").narrow(at) if how.way == HALF_COORDINATES else at


def weight(mode: str, distance: Array, a: float) -> Array:
    if mode == "linear":
        return 1 - distance
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return np.where(distance <= 1, near, a * (((distance - 5) * distance + 8) * distance - 4))


def resize_last(how: Arithmetic, mode: str, x: Array, new: int) -> Array:
    old = x.shape[-1]
    at = coordinates(how, mode, old, new)
    if mode == "nearest":
        return x.take(np.floor(at + 0.5 * (how.way == ROUNDED)).astype(int), -1, mode="clip")
    left, edge = np.floor(at), "wrap" if how.way == NO_CLAMP else "clip"
    return sum(
        x.take(left.astype(int) + tap, -1, mode=edge)
        * weight(mode, np.abs(at - left - tap), -0.5 if how.way == CUBIC else -0.75)
        for tap in ((0, 1) if mode == "linear" else (-1, 0, 1, 2))
    )


def resize(mode: str, image: tuple[int, int], how: Arithmetic, x: Array) -> Array:
    across = resize_last(how, mode, x, image[1]).swapaxes(-1, -2)
    return resize_last(how, mode, across, image[0]).swapaxes(-1, -2)


def problems(dtype: str) -> Iterator[Problem]:
    for mode, torch_mode in MODES.items():
        blends = mode != "nearest"
        options = {
            "mode": mode,
            "coordinate_transformation_mode": "half_pixel" if blends else "asymmetric",
            "nearest_mode": "floor",
        }
        in_spec = ", ".join(f"{key}={value}" for key, value in options.items())
        in_onnx = ", ".join(f'{key}="{value}"' for key, value in options.items())
        for data, old, new in SIZES:
            yield Problem(
                f"resize {torch_mode} {size(*old)} to {size(*new)} {data}",
                dtype,
                {"x": tensor(data, 1, 2, *old)},
                f"resize(x, sizes={[1, 2, *new]}, {in_spec})",
                partial(functional.interpolate, size=new, mode=torch_mode),
                f"n = Constant<value_ints={[1, 2, *new]}>()\ny = Resize<{in_onnx}>(x, , , n)",
                partial(resize, mode, new),
                (
                    *(HALF_COORDINATES, CORNERS),
                    *((NO_CLAMP, *if_narrow(dtype, TRUNCATION)) if blends else (ROUNDED,)),
                    *[CUBIC] * (mode == "cubic"),
                ),
            )
