"""The functions of the math dialect, and the one that it lacks."""

import math

from opspec_lowering.emit.linalg.builder import Scalar, select

_OF_THE_SAME_NAME = (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "rsqrt", "erf"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh"),
)
# For each op, its name in that dialect.
MATH_OPS = {name: name for name in _OF_THE_SAME_NAME} | {
    f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
}
# Lanczos's coefficients for g = 7.
_LANCZOS = (
    *(676.5203681218851, -1259.1392167224028, 771.32342877765313, -176.61502916214059),
    *(12.507343278686905, -0.13857109526572012, 9.9843695780195716e-6, 1.5056327351493116e-7),
)


def compute_lgamma(a: Scalar) -> Scalar:
    def log(b: Scalar) -> Scalar:
        return b.apply("math.log")

    # Γ(z + 1) for z from -1/2 on. Further left it is mirrored, and near 0 it is Γ(a + 1) / a.
    mirrored, small = a <= -0.5, a < 0.5
    z = select(small, select(mirrored, -a, a), a - 1)
    series = a.like(0.99999999999980993)
    for n, coefficient in enumerate(_LANCZOS, 1):
        series = series + coefficient / (z + n)
    t = z + 7.5
    y = (z + 0.5 - t / log(t)) * log(t) + log(series) + math.log(math.tau) / 2
    sine = (abs(a - a.apply("math.roundeven")) * math.pi).apply("math.sin")
    left = select(mirrored, math.log(math.pi) - y, y) - log(select(mirrored, sine, abs(a)))
    return select(abs(a).equals(math.inf), math.inf, select(small, left, y))
