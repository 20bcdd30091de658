"""From a program to the standard that its outputs are judged by."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from opspec.reference.bounded import ZERO, Bounded
from opspec.reference.evaluation import evaluate
from opspec.rounding import nearest, spacing
from opspec.spec.program import Program
from opspec.spec.schema import Tolerance
from opspec.verdict.comparison import Expectation, compare
from opspec.verdict.judgement import Standard, weakness
from opspec.verdict.report import describe
from opspec_lowering.graph import Array, Graph, Ref

_RULES = {"scale", "atol", "rtol", "rms"}


def standard_for(program: Program) -> Standard:
    data = program.inputs | program.constants
    results = evaluate(program.graph, data, program.tolerance)
    special = any(
        source.generator != "default" and _special(data[name])
        for name, source in program.sources.items()
        if name in data
    )
    expectations, literals, warnings, conflicts = [], [], [], []
    with np.errstate(all="ignore"):
        for name, ref in program.graph.outputs.items():
            rule = program.tolerance.get(ref.type.dtype.name, Tolerance())
            expectation = dataclasses.replace(
                _expectation(name, results.pop(name), rule),
                layout=_layout(program.graph, ref),
                location=str(program.locations.get(name, program.graph.location)),
            )
            expectations.append(expectation)
            if name not in program.expect:
                warnings.append(weakness(expectation, special))
                continue
            written = program.array(name, program.expect[name])
            agreement = compare(expectation, written)
            if not agreement.ok:
                conflicts.append(
                    f"{expectation.location}: `expect` (as got) disagrees with the reference\n"
                    + describe(agreement)
                )
            literals.append(_literal(expectation, written, rule))
    return Standard(expectations + literals, tuple(filter(None, warnings)), "\n".join(conflicts))


def layered(
    project: Mapping[str, Tolerance], spec: Mapping[str, Tolerance]
) -> dict[str, Tolerance]:
    """The spec's figures over the project's. A pass rule replaces the one under it whole."""
    merged = dict(project)
    for name, own in spec.items():
        changes = own.model_dump(exclude_none=True)
        replaced = _RULES if _RULES & changes.keys() else set()
        under = merged.get(name, Tolerance()).model_dump(exclude=replaced)
        merged[name] = Tolerance(**under | changes)
    return merged


def _special(array: Array) -> bool:
    return not np.isfinite(array).all()


def _expectation(name: str, y: Bounded, rule: Tolerance) -> Expectation:
    if rule.atol is None and rule.rtol is None:
        allowed = y.error.radius if y.error else ZERO
        if rule.scale is not None:
            allowed = np.where(np.isinf(allowed), np.inf, allowed * rule.scale)
        return Expectation(name, y.dtype, y.value, allowed, rule.rms, admits=y.admits)
    value = Bounded(nearest(y.value, y.dtype), y.dtype).value
    return Expectation(name, y.dtype, value, _allclose(value, rule))


def _allclose(value: Array, rule: Tolerance) -> Array:
    size = np.where(np.isfinite(value), np.abs(value * 1.0), 0)
    return np.asarray((rule.atol or 0) + (rule.rtol or 0) * size)


def _literal(derived: Expectation, written: Array, rule: Tolerance) -> Expectation:
    """`expect` settles what the reference leaves open, such as the side of a jump."""
    value = Bounded(written, derived.dtype).value
    if rule.atol is not None or rule.rtol is not None:
        allowed = _allclose(value, rule)
    elif derived.dtype.is_float:  # what is written was rounded too
        own = np.where(np.isfinite(value), spacing(value, derived.dtype) / 2, 0)
        # It may come from another correct device, on the other side of the reference.
        gap = np.nan_to_num(np.abs(value - derived.value), posinf=0)
        allowed = np.where(np.isinf(derived.allowed), 16 * own, derived.allowed + np.fmax(own, gap))
        allowed = np.where(derived.allowed == 0, 0, allowed)
    else:
        allowed = ZERO
    return dataclasses.replace(
        derived, value=value, allowed=allowed, source="`expect`", admits=None
    )


def _layout(graph: Graph, output: Ref) -> str:
    """The layout of the last windowed op, if the output still has its shape."""
    for node in reversed(graph.nodes):
        if "layout" in node.arguments and node.results[0].type.shape == output.type.shape:
            layout = node.arguments.get("out_layout") or node.arguments["layout"]
            letters = str(layout or "NC" + "DHW"[5 - output.type.rank :])
            return letters if len(letters) == output.type.rank else ""
    return ""
