"""iree_linalg_ext.fft, which is one stage of butterflies along the last axis."""

from functools import partial

import numpy as np

from opspec.mlir.machine import Machine, Value, implements
from opspec.mlir.ops.tensors import reshape_value
from opspec.mlir.syntax import Op
from opspec.reference.bounded import Bounded
from opspec.reference.ops.arithmetic import add, multiply, subtract
from opspec.reference.propagation import with_library_error


@implements("iree_linalg_ext.fft")
def _fft(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    stage, *factors, real, imaginary = operands
    half = 1 << m.read_integer(stage) - 1
    cosine, sine = factors or (_compute_twiddles(m, wave, half, real) for wave in (np.cos, np.sin))

    def part(x: Value, which: int) -> Value:
        return m.move(lambda a: a.reshape(-1, 2, half)[:, which], x)

    times = partial(m.step, "multiply", multiply)
    a, b = part(real, 1), part(imaginary, 1)
    turned = (
        m.step("subtract", subtract, times(cosine, a), times(sine, b)),
        m.step("add", add, times(cosine, b), times(sine, a)),
    )
    results = []
    for x, second in zip((real, imaginary), turned, strict=True):
        first = part(x, 0)
        halves = m.step("add", add, first, second), m.step("subtract", subtract, first, second)
        results.append(reshape_value(m, m.move(lambda *two: np.stack(two, 1), *halves), x.shape))
    return results


def _compute_twiddles(m: Machine, wave: np.ufunc, half: int, like: Value) -> Value:
    exact = m.make_value(Bounded(wave(-np.pi * np.arange(half) / half), like.dtype))
    return m.step("cos", partial(with_library_error, absolute=1.0), exact)
