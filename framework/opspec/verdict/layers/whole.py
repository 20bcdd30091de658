"""What the layers add to the verdict on the whole graph."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from opspec.program.liberties import Liberties
from opspec.program.rounding import spacing
from opspec.result import findings
from opspec.result.outcome import LayerShare, Verdict
from opspec.result.text import format_layers
from opspec.verdict.comparison import Expectation
from opspec.verdict.layers.judging import JudgedLayer
from opspec.verdict.oracle import Oracle
from opspec.verdict.strength import measure_rms
from opspec_lowering.graph import Array

# Two right runs are this many times as far from the reference as each other, at most: by the RMS
# of many elements, and by their worst.
_AS_NEAR, _WORST_AS_NEAR = 2.0, 3.0
# Beyond this share of an output's size, to be as near as another run proves nothing.
_FAR = 1 / 4


def combine_verdicts(
    whole: Verdict, layers: Sequence[JudgedLayer], strays: Sequence[findings.Strays]
) -> Verdict:
    """`strays` are the outputs in which the graph as written is not as near as its layers."""
    verdict = replace(whole, layers=tuple(map(_make_share, layers)))
    used = max(whole.used, *(each.verdict.used for each in layers))
    if wrong := [each for each in layers if each.verdict.status == "wrong_result"]:
        note, first = _name_first_wrong(layers, wrong), wrong[0].verdict
        if whole.status == "wrong_result":
            return _add_findings(verdict, note)
        own = (each for each in first.findings if each.role == "fault")
        context = [each for each in first.findings if each.role == "context"]
        found = (*context, findings.InLayers(), *own, note)
        return replace(first, used=used, findings=found, layers=verdict.layers, _gaps=whole._gaps)
    doubts = [*map(_make_doubt, (each for each in layers if not each.verdict.ok))][:1]
    if whole.status == "wrong_result":
        return _add_findings(verdict, doubts[0] if doubts else findings.NoWrongLayer(len(layers)))
    judged = findings.JudgedByLayers(len(layers), whole.ok)
    if whole.ok:
        return _add_findings(_add_warnings(replace(verdict, used=used), *doubts, *strays), judged)
    if doubts or strays:
        return _add_findings(verdict, *doubts, *strays)
    checked = min(each.verdict.checked for each in layers)
    return Verdict("passed", used, (), checked, (judged,), layers=verdict.layers)


def leave_out_layers(whole: Verdict, why: str) -> Verdict:
    """The verdict on a graph whose layers were called for, and could not be run."""
    return (_add_warnings if whole.ok else _add_findings)(whole, findings.LayersLeftOut(why))


def _add_warnings(verdict: Verdict, *more: findings.OfLayers) -> Verdict:
    return replace(verdict, warnings=(*verdict.warnings, *map(format_layers, more)))


def _add_findings(verdict: Verdict, *more: findings.OfLayers) -> Verdict:
    return replace(verdict, findings=(*verdict.findings, *more))


def _make_share(judged: JudgedLayer) -> LayerShare:
    layer, verdict = judged.layer, judged.verdict
    return LayerShare(layer.name, layer.ops, verdict.status, min(verdict.used, 1e9))


def _name_first_wrong(
    layers: Sequence[JudgedLayer], wrong: Sequence[JudgedLayer]
) -> findings.WrongLayer:
    first = wrong[0]
    number = 1 + next(at for at, each in enumerate(layers) if each is first)
    return findings.WrongLayer(
        first.layer.name,
        first.layer.ops,
        number,
        len(layers),
        min(first.verdict.used, findings.LARGEST_FIGURE),
        tuple(each.layer.name for each in wrong[1:]),
        location=str(first.layer.location),
    )


def _make_doubt(judged: JudgedLayer) -> findings.UncheckedLayer:
    layer, gaps = judged.layer, judged.verdict.findings
    why = next((each.why for each in gaps if isinstance(each, findings.Unchecked)), "")
    return findings.UncheckedLayer(layer.name, layer.ops, why, location=str(layer.location))


def find_strays(
    oracle: Oracle, allow: Liberties, written: Mapping[str, Array], layered: Mapping[str, Array]
) -> list[findings.Strays]:
    """Further outputs change how a graph is fused, so its layers vouch only for a like result."""
    unequal = {name for name, y in written.items() if y.tobytes() != layered[name].tobytes()}
    derived = oracle.get_criteria(allow).expectations[: len(written)] if unequal else ()
    found = (_find_stray(y, written[y.name], layered[y.name]) for y in derived if y.name in unequal)
    return list(filter(None, found))


@np.errstate(all="ignore")
def _find_stray(expectation: Expectation, written: Array, layered: Array) -> findings.Strays | None:
    own, other, value = (
        np.ravel(x).astype(np.float64) for x in (written, layered, expectation.value)
    )
    step = spacing(other, expectation.dtype) if expectation.dtype.is_float else 0.0
    step = np.where(np.isfinite(other), step, 0)
    if (_measure_gaps(own, other) <= step).all():
        return None
    near, far = np.fmax(_measure_gaps(other, value), step / 2), _measure_gaps(own, value)
    told = np.isfinite(near)
    size = measure_rms(value) or 1.0
    slack = 1 + 4 / math.sqrt(value.size)  # a few errors may all be small by chance
    is_near = (
        measure_rms(far) <= min(_AS_NEAR * slack * measure_rms(near), _FAR * size)
        and far[told].max(initial=0) <= _WORST_AS_NEAR * slack * near[told].max(initial=0)
        and np.array_equal(own[~told], other[~told], equal_nan=True)
    )
    if is_near:
        return None
    return findings.Strays(expectation.name, measure_rms(far) / size, measure_rms(near) / size)


def _measure_gaps(a: Array, b: Array) -> Array:
    """Infinite where only one is NaN."""
    same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(same, 0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf))
