"""How wrong an output is, in a few figures that change little with the data."""

import numpy as np

from opspec.result.findings import LARGEST_FIGURE, WrongValues
from opspec.verdict.comparison import Comparison

_CHUNK = 1 << 18


def measure_wrongness(comparison: Comparison) -> WrongValues:
    """The figures that a known failure's pin goes by."""
    expectation = comparison.expectation
    wrong = ~(comparison.usage <= 1)
    if not wrong.any():  # they are wrong only together
        wrong = comparison.got != expectation.rounded
    step = expectation.value.size // _CHUNK + 1
    sizes = np.abs(expectation.value.flat[::step].astype(np.float64))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    typical = np.quantile(sizes, 0.5, method="lower") if sizes.size else 1.0
    not_finite, worst = 0, 0.0
    flat = [each.reshape(-1) for each in (wrong, comparison.got, expectation.value)]
    with np.errstate(all="ignore"):
        for start in range(0, wrong.size, _CHUNK):
            chosen, *pair = (each[start : start + _CHUNK] for each in flat)
            got, value = (each[chosen].astype(np.float64) for each in pair)
            finite = np.isfinite(got) & np.isfinite(value)
            gap = np.fmax(np.abs(got - value), not expectation.dtype.is_float)
            errors = gap / np.fmax(np.abs(value), typical)
            not_finite += int(np.count_nonzero(~finite))
            worst = max(worst, float(errors.max(initial=0, where=finite)))
    count = int(np.count_nonzero(wrong))
    return WrongValues(expectation.name, wrong.size, count, not_finite, min(worst, LARGEST_FIGURE))
