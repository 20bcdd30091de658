"""Finds how many elements are wrong, where they are, and which are the worst."""

from dataclasses import replace

import numpy as np

from opspec.reference.gains import fit_gain
from opspec.result.findings import (
    LARGEST_FIGURE,
    Diagnostic,
    Element,
    Finding,
    Pattern,
    WrongValues,
    drop_location,
)
from opspec.verdict.comparison import Comparison, measure_rms_error, measure_typical_usage
from opspec.verdict.wrongness import measure_wrongness
from opspec_lowering.graph import Array
from opspec_lowering.graph.dtypes import DType

_WORST = 5
_NOUNS = {"N": "image", "C": "channel", "D": "slice", "H": "row", "W": "column"}
# What an integer output holds before the kernel runs.
SENTINEL_BYTE = 0xA5


def make_prefill(dtype: DType) -> Array:
    """What each element of an output holds before the call, so that an unwritten one shows."""
    if dtype.is_float:
        return np.array(np.nan, dtype.numpy)
    return np.full(dtype.numpy.itemsize, SENTINEL_BYTE, np.uint8).view(dtype.numpy).reshape(())


def find_wrong_values(comparison: Comparison, prefilled: bool = False) -> WrongValues:
    """`prefilled` says that the output's buffer held `make_prefill` before the call."""
    expectation, wrong = comparison.expectation, ~(comparison.usage <= 1)
    count = int(wrong.sum())
    found = replace(
        measure_wrongness(comparison),
        location=expectation.location,
        scope=expectation.scope,
        type=str(expectation.type),
        source="" if expectation.source == "the reference" else expectation.source,
    )
    if expectation.rms is not None:
        error = min(measure_rms_error(expectation.rounded, comparison.got), LARGEST_FIGURE)
        found = replace(found, rule="rms", measured=error, limit=expectation.rms)
    elif not count:
        typical, most = (
            measure_typical_usage(expectation, comparison.usage),
            expectation.typical_share,
        )
        worst = _pick_worst(comparison, min(comparison.usage.size, _WORST))
        if expectation.gain_share and typical <= (most or 1):
            gain, signal = fit_gain(comparison.got, expectation.value, expectation.allowed)
            limit = expectation.gain_share / signal
            return replace(found, rule="gain", measured=gain, limit=limit, worst=worst)
        return replace(found, rule="together", measured=typical, limit=most or 0, worst=worst)
    else:
        found = replace(found, region=describe_region(wrong, expectation.layout))
    if not count:
        return found
    pattern, factor = _find_pattern(comparison, wrong, prefilled)
    worst = _pick_worst(comparison, min(count, _WORST))
    return replace(found, pattern=pattern, factor=factor, worst=worst)


def find_conflict(what: str, agreement: Comparison) -> list[Finding]:
    """The findings for values that a spec states, and that its own reference rejects."""
    wrong = find_wrong_values(agreement)
    return [Diagnostic(what, location=wrong.location), drop_location(wrong)]


def describe_region(wrong: Array, layout: str = "") -> str:
    """Such as "all in the last column"; nothing if the wrong elements are everywhere."""
    places = []
    letters = layout or "?" * (wrong.ndim - 2) + "HW"[2 - min(wrong.ndim, 2) :]
    for axis, extent in enumerate(wrong.shape):
        others = tuple(other for other in range(wrong.ndim) if other != axis)
        indices = np.flatnonzero(wrong.any(others))
        noun = "element" if wrong.ndim == 1 else _NOUNS.get(letters[axis], "")
        if 0 < len(indices) < extent and (
            place := _describe_indices(indices, extent, noun or "position")
        ):
            places.append(place if noun else f"{place} of axis {axis}")
    if not places and (border := _measure_border(wrong, letters)):
        return f"all within {border} of the border"
    return "all in " + " and ".join(places) if places else ""


def _describe_indices(indices: Array, extent: int, noun: str) -> str:
    first, last, count = int(indices[0]), int(indices[-1]), len(indices)
    if count == 1:
        return {0: f"the first {noun}", extent - 1: f"the last {noun}"}.get(
            first, f"{noun} {first}"
        )
    if last - first + 1 == count:
        return f"{noun}s {first} to {last}" + (f" (the last {count})" if last == extent - 1 else "")
    if count <= 4:
        return f"{noun}s {', '.join(map(str, indices[:-1]))} and {last}"
    if len(steps := set(np.diff(indices).tolist())) == 1:
        return f"{noun}s {first} to {last} in steps of {steps.pop()}"
    return ""


def _measure_border(wrong: Array, letters: str) -> int:
    spatial = [letter in "DHW" and n > 1 for letter, n in zip(letters, wrong.shape, strict=True)]
    for width in range(1, 5):
        inner = wrong[tuple(slice(width, -width) if cut else slice(None) for cut in spatial)]
        if any(spatial) and inner.size and not inner.any():
            return width
    return 0


def _find_pattern(comparison: Comparison, wrong: Array, prefilled: bool) -> tuple[Pattern, float]:
    """What the wrong elements have in common, and the factor if they are scaled."""
    dtype = comparison.expectation.dtype
    got, value = comparison.got[wrong], comparison.expectation.value[wrong]
    if dtype.is_float and np.isnan(got).all():
        return "nan_as_before" if prefilled else "nan", 1.0
    unwritten = SENTINEL_BYTE if dtype.kind == "bool" else make_prefill(dtype)
    if prefilled and not dtype.is_float and dtype.bits > 4 and (got == unwritten).all():
        return "unwritten", 1.0
    if not got.astype(bool).any():
        return "false" if dtype.kind == "bool" else "zero", 1.0
    with np.errstate(all="ignore"):
        ratios = got.astype(np.float64) / value
        steady = np.allclose(ratios, ratios[0], rtol=0.01, atol=0) and abs(ratios[0] - 1) > 0.05
    if len(ratios) > 1 and steady and np.isfinite(ratios[0]):
        return "scaled", float(ratios[0])
    return "", 1.0


def _pick_worst(comparison: Comparison, count: int) -> tuple[Element, ...]:
    expectation, usage = comparison.expectation, comparison.usage.reshape(-1)
    threshold = np.partition(usage, -count)[-count]
    chosen = np.concatenate([np.flatnonzero(usage > threshold), np.flatnonzero(usage == threshold)])
    allowed = np.broadcast_to(expectation.allowed, comparison.got.shape)
    elements = []
    for position in sorted(chosen[:count], key=lambda position: -usage[position]):
        index = np.unravel_index(position, comparison.got.shape)
        got, value = (
            _format_number(a[index], expectation.dtype) for a in (comparison.got, expectation.value)
        )
        margin = f"±{allowed[index]:.2g}" if allowed[index] else "exact"
        if expectation.admits and allowed[index]:
            margin += ", near-ties only"
        elements.append(Element(tuple(map(int, index)), got, value, margin))
    return tuple(elements)


def _format_number(value: Array, dtype: DType) -> str:
    if not dtype.is_float:
        return str(value).lower()
    digits = {64: 17, 32: 9}.get(dtype.bits, 6)
    return f"{float(value):.{digits}g}"
