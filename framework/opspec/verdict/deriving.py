"""From the reference's values and error bounds to the criteria that outputs must meet."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import cache, partial

import numpy as np

from opspec.program.liberties import STRICT, Liberties
from opspec.program.program import Program
from opspec.program.rounding import nearest, spacing
from opspec.program.tolerance import Tolerance
from opspec.reference.bounded import ZERO, Bounded, abs_or_zero
from opspec.reference.walks import Evaluation, Output
from opspec.result.outcome import GIVEN
from opspec.verdict.checks import expect_checks, list_checked_outputs
from opspec.verdict.comparison import Expectation, compare
from opspec.verdict.criteria import PassCriteria
from opspec.verdict.datasets.further import (
    choose_by_readers,
)
from opspec.verdict.report import find_conflict
from opspec.verdict.semantics import find_semantics
from opspec.verdict.strength import measure_rms, warn_of_weakness
from opspec_lowering.graph import Array, Graph, Ref

_RULES = {"scale", "atol", "rtol", "rms"}
_ENOUGH = 64  # elements, for their errors to say anything together


@dataclasses.dataclass(frozen=True)
class Derivation:
    """All that an `Oracle` takes from the reference. It may be kept in the cache."""

    criteria: PassCriteria
    bearing: Liberties
    may_overflow: bool
    has_avoidable_overflow: bool


Derive = Callable[[Program, Liberties], Derivation]


def derive(program: Program, allow: Liberties) -> Derivation:
    evaluation = find_semantics(program).evaluate(allow)
    criteria = build_criteria(program, evaluation)
    strays = evaluation.may_overflow or bool(evaluation.causes)
    return Derivation(criteria, evaluation.bearing, strays, evaluation.has_avoidable_overflow)


def derive_criteria(program: Program, allow: Liberties = STRICT) -> PassCriteria:
    return derive(program, allow | program.allow).criteria


@np.errstate(all="ignore")
def build_criteria(program: Program, evaluation: Evaluation) -> PassCriteria:
    data = program.inputs | program.constants
    has_special_data = cache(partial(_has_special_data, program))
    corners = (array.flat[:256].astype(np.float64) for array in data.values())
    data_size = max(map(measure_rms, corners), default=0.0) or 1.0
    scopes = {y.name: node.scope for node in program.graph.nodes for y in node.results}
    expectations, literals, warnings, conflicts = [], [], [], []
    for name, ref in program.graph.outputs.items():
        output = evaluation.outputs.pop(name)
        expectation = expect_output(program, name, output)
        rule = _get_rule(program, name)
        expectation = dataclasses.replace(
            expectation,
            usual_share=None if rule.given(_RULES) else _estimate_usual_share(output.bounded),
            layout=_find_layout(program.graph, ref),
            location=str(program.locations.get(name, program.graph.location)),
            scope=scopes.get(ref.name, ""),
            data_size=data_size,
            has_special_inputs=not expectation.is_in_range and has_special_data(),
        )
        if program.data_set != GIVEN:
            expectation = _excuse_out_of_range(expectation)
        expectations.append(expectation)
        if name not in program.expect:
            is_checked = name in list_checked_outputs(program)
            warnings.append("" if is_checked else warn_of_weakness(expectation))
            continue
        written = program.array(name, program.expect[name])
        agreement = compare(expectation, written)
        if not agreement.ok:
            conflicts += find_conflict("`expect` (as got) disagrees with the reference", agreement)
        literals.append(_expect_written(expectation, written, rule))
    warnings.append(_warn_of_hidden_term(program, evaluation.coarse_sum))
    checks, broken = expect_checks(program, expectations, bool(evaluation.causes))
    return PassCriteria(
        expectations + literals + checks,
        tuple(filter(None, warnings)),
        (*conflicts, *broken),
        evaluation.causes,
    )


def expect_output(program: Program, name: str, output: Output) -> Expectation:
    """What an output, or any piece of one, should be by the program's pass rule."""
    # Other indices change no value's size, so the rule fits them as it does the given data.
    expect = _expect_by_rule if program.data_set in (GIVEN, "indices") else _expect_by_either
    return expect(name, output, _get_rule(program, name))


def _get_rule(program: Program, name: str) -> Tolerance:
    return program.tolerance.get(program.graph.outputs[name].type.dtype.name, Tolerance())


def _warn_of_hidden_term(program: Program, length: int) -> str:
    if not length or program.data_set != GIVEN:
        return ""
    if any(each.name.startswith(("whole", "sparse")) for each in choose_by_readers(program)):
        return ""
    return (
        f"a sum of {length:,} terms could lose one unseen, as its roundings may come to as much; "
        "it is also tried with exact data if its inputs may hold small whole numbers"
    )


def _excuse_out_of_range(expectation: Expectation) -> Expectation:
    """Data that the user did not choose is not to test what happens outside an op's range."""
    if expectation.is_in_range:
        return expectation
    inside = np.abs(expectation.value) <= expectation.dtype.highest
    return dataclasses.replace(expectation, allowed=np.where(inside, expectation.allowed, np.inf))


def merge_tolerances(
    project: Mapping[str, Tolerance], spec: Mapping[str, Tolerance]
) -> dict[str, Tolerance]:
    """The spec's figures over the project's. A pass rule replaces the one under it whole."""
    merged = dict(project)
    for name, own in spec.items():
        replaced = dict.fromkeys(_RULES if own.given(_RULES) else ())
        merged[name] = merged.get(name, Tolerance()).model_copy(update=replaced | own.given())
    return merged


def _has_special_data(program: Program) -> bool:
    data = program.inputs | program.constants
    return any(
        source.generator != "default" and not np.isfinite(data[name]).all()
        for name, source in program.sources.items()
        if name in data
    )


def _expect_by_rule(name: str, output: Output, rule: Tolerance) -> Expectation:
    y = output.bounded
    if rule.atol is None and rule.rtol is None:
        allowed = y.error.radius if y.error else ZERO
        if rule.scale is not None:
            allowed = np.where(np.isinf(allowed), np.inf, allowed * rule.scale)
        return Expectation(
            name,
            y.dtype,
            y.value,
            allowed,
            rule.rms,
            admits=y.ties,
            infinities=output.infinities,
            typical_share=output.typical_share,
            gain_share=output.gain_share,
        )
    value = Bounded(nearest(y.value, y.dtype), y.dtype).value
    return Expectation(name, y.dtype, value, _compute_allclose_margin(value, rule))


def _expect_by_either(name: str, output: Output, rule: Tolerance) -> Expectation:
    """A pass rule was chosen for the given data's sizes, so with others either one is enough."""
    own = _expect_by_rule(name, output, rule)
    if not rule.given(_RULES):
        return own
    derived = _expect_by_rule(name, output, Tolerance())
    if rule.rms is not None:
        return dataclasses.replace(own, allowed_suffices=True)
    rounding = abs_or_zero(own.value * 1.0 - derived.value)
    allowed = np.maximum(derived.allowed, own.allowed + rounding)
    return dataclasses.replace(derived, allowed=allowed, typical_share=None, gain_share=None)


def _estimate_usual_share(y: Bounded) -> float | None:
    """The RMS of each element's deviation over its radius."""
    if not (y.error and y.dtype.is_float and y.value.size >= _ENOUGH):
        return None
    picked = slice(None, None, y.value.size // 1024 | 1)
    radius, scatter, drift = (
        np.broadcast_to(part, y.shape).flat[picked]
        for part in (y.radius, y.error.scatter, y.error.drift)
    )
    return measure_rms(np.hypot(scatter, drift) / radius)


def _compute_allclose_margin(value: Array, rule: Tolerance) -> Array:
    return np.asarray((rule.atol or 0) + (rule.rtol or 0) * abs_or_zero(value * 1.0))


def _expect_written(derived: Expectation, written: Array, rule: Tolerance) -> Expectation:
    """`expect` settles what the reference leaves open, such as the side of a jump."""
    value = Bounded(written, derived.dtype).value
    if rule.atol is not None or rule.rtol is not None:
        allowed = _compute_allclose_margin(value, rule)
    elif derived.dtype.is_float:  # what is written was rounded too
        own = np.where(np.isfinite(value), spacing(value, derived.dtype) / 2, 0)
        # It may come from another correct device, on the other side of the reference.
        gap = np.nan_to_num(np.abs(value - derived.value), posinf=0)
        allowed = np.where(np.isinf(derived.allowed), 16 * own, derived.allowed + np.fmax(own, gap))
        allowed = np.where(derived.allowed == 0, 0, allowed)
    else:
        allowed = ZERO
    return dataclasses.replace(
        derived,
        value=value,
        allowed=allowed,
        source="`expect`",
        admits=None,
        typical_share=None,
        gain_share=None,
        usual_share=None,
    )


def _find_layout(graph: Graph, output: Ref) -> str:
    """The layout of the last windowed op, if the output still has its shape."""
    for node in reversed(graph.nodes):
        if "layout" in node.arguments and node.results[0].type.shape == output.type.shape:
            layout = node.arguments.get("out_layout") or node.arguments["layout"]
            letters = str(layout or "NC" + "DHW"[5 - output.type.rank :])
            return letters if len(letters) == output.type.rank else ""
    return ""
