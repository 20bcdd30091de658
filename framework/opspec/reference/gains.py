"""How much a result's errors look like a gain."""

import math

import numpy as np

from opspec_lowering.graph import Array


def measure_gain_share(got: Array, value: Array, radius: Array) -> float:
    """Measures the RMS of the part of the errors that is in proportion to the values.

    Each error counts as a share of its radius.
    """
    gain, signal = fit_gain(got, value, radius)
    return abs(gain) * signal


def estimate_chance_share(variance: Array, value: Array, radius: Array) -> float:
    """Gives the standard deviation of `measure_gain_share` for independent errors."""
    judged = np.isfinite(radius) & (radius > 0) & np.isfinite(value)
    weights = np.square(value[judged] / radius[judged])
    if not 0 < weights.sum() < math.inf:
        return 0.0
    shares = np.sqrt(variance[judged]) / radius[judged]
    return math.sqrt(np.average(np.square(shares), weights=weights) / weights.size)


def fit_gain(got: Array, value: Array, radius: Array) -> tuple[float, float]:
    """Gives the relative error that fits all elements best, and the RMS of value over radius."""
    got, radius = got.astype(np.float64), np.broadcast_to(radius, value.shape)
    judged = np.isfinite(radius) & (radius > 0) & np.isfinite(value) & np.isfinite(got)
    value, radius = value[judged], radius[judged]
    errors, signal = (got[judged] - value) / radius, value / radius
    power = float(signal @ signal)
    if not 0 < power < math.inf:
        return 0.0, 0.0
    return float(errors @ signal) / power, math.sqrt(power / signal.size)
