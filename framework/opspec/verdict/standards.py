"""From a program to the standard that its outputs are judged by."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

import numpy as np

from opspec.errors import SpecError
from opspec.program.liberties import STRICT, Liberties, has_narrow_sums, with_split_sums
from opspec.program.program import Program
from opspec.program.rounding import nearest, spacing
from opspec.program.tolerance import Tolerance
from opspec.reference.bounded import ZERO, Bounded, finite_size
from opspec.reference.evaluation import Evaluation, Output, evaluate
from opspec.result.outcome import GIVEN, Gap, Verdict
from opspec.verdict import mlir
from opspec.verdict.comparison import Expectation, compare
from opspec.verdict.datasets.further import (
    Choice,
    Choose,
    DataSet,
    choose_by_readers,
    choose_data_sets,
    choose_redraws,
)
from opspec.verdict.datasets.naming import FOR_NARROW_SUMS, REDRAWN, RETRIES, SUPPLEMENTARY, named
from opspec.verdict.datasets.probing import has_undefined_cast
from opspec.verdict.gaps import count_unchecked, is_too_large, pool_gaps
from opspec.verdict.hints import Hint
from opspec.verdict.judgement import Standard
from opspec.verdict.report import find_conflict
from opspec.verdict.strength import rms_size, weakness
from opspec_lowering.graph import Array, Graph, Ref

_RULES = {"scale", "atol", "rtol", "rms"}
_ENOUGH = 64  # elements, for their errors to say anything together


@dataclasses.dataclass(frozen=True)
class Derivation:
    """All that a judge takes from the reference. It may be kept in the cache."""

    standard: Standard
    bearing: Liberties
    may_overflow: bool


Derive = Callable[[Program, Liberties], Derivation]


def derive(program: Program, allow: Liberties) -> Derivation:
    if program.has_graph:
        data = program.inputs | program.constants
        evaluation = evaluate(program.graph, data, program.tolerance, allow)
    else:
        evaluation = mlir.evaluation_of(program, allow)
    standard = standard_of(program, evaluation)
    strays = evaluation.may_overflow or bool(evaluation.causes)
    strays = strays or (program.data_set != GIVEN and has_undefined_cast(program))
    return Derivation(standard, evaluation.bearing, strays)


class Judge:
    """A program with one data set, and its standard under each set of liberties."""

    def __init__(self, program: Program, derive: Derive = derive) -> None:
        self.program = program
        self._derive = derive
        self._standards: dict[Liberties, Standard] = {}
        self._gaps: dict[Liberties, Sequence[Gap]] = {}
        self._bearing: set[str] = set()
        self._overflows = False
        self._choice = Choice()
        self._used: dict[Liberties, set[str]] = {}  # the names of its usable data sets

    def standard(self, allow: Liberties = STRICT) -> Standard:
        """`allow` adds to the program's own."""
        allow |= self.program.allow
        if allow not in self._standards:
            self._standards[allow] = self._made(allow)
            self._gaps[allow] = self._standards[allow].gaps
        return self._standards[allow]

    def further(
        self, allowing: Collection[Liberties] = (STRICT,), choose: Choose = choose_data_sets
    ) -> Iterator["Judge"]:
        """One for each further data set that is usable under any of these sets of liberties.

        While too much is unchecked in all of them together, the given data is drawn again.
        """
        gaps = {allow: self._find_gaps(allow) for allow in allowing}

        def pool(judge: Judge) -> dict[Liberties, Sequence[Gap]]:
            usable = filter(judge.is_usable, allowing)
            return gaps | {a: pool_gaps([gaps[a], judge._find_gaps(a)]) for a in usable}

        self._choice = choose(self.program)
        for judge in self._usable(self._choice.data_sets, allowing):
            gaps = pool(judge)
            for allow in filter(judge.is_usable, allowing):
                self._used.setdefault(allow, set()).add(judge.program.data_set)
            yield judge
        for data_set in choose_redraws(self.program, RETRIES):
            if not any(is_too_large(gap) for each in gaps.values() for gap in each):
                break
            for judge in self._usable([data_set], allowing):
                before, gaps = gaps, pool(judge)
                if any(count_unchecked(gaps[a]) < count_unchecked(before[a]) for a in allowing):
                    yield judge

    def warn_of_unreached(self, allow: Liberties = STRICT) -> tuple[str, ...]:
        """Call it once `further` has given all of its data sets."""
        return self._choice.warn_of_unreached(self._used.get(allow, ()))

    def redraw(self, allowing: Collection[Liberties]) -> Iterator["Judge"]:
        """At most one, with new inputs, for the second call of a case with one data set."""
        return self._usable(choose_redraws(self.program, [REDRAWN]), allowing)

    def drop_standards(self) -> None:
        """Frees their memory. `further` does not need them again."""
        self._standards.clear()

    def _find_gaps(self, allow: Liberties) -> Sequence[Gap]:
        known = self._gaps.get(allow | self.program.allow)
        return self.standard(allow).gaps if known is None else known

    def _usable(
        self, data_sets: Iterable[DataSet], allowing: Collection[Liberties]
    ) -> Iterator["Judge"]:
        for data_set in data_sets:
            judge = Judge(data_set.put_into(self.program), self._derive)
            try:
                is_usable = any(map(judge.is_usable, allowing))
            except SpecError:  # a user's op may refuse data that its author did not choose
                continue
            if is_usable:
                yield judge

    def is_usable(self, allow: Liberties) -> bool:
        """Whether a further data set has a verdict to give, and keeps within its dtypes' range."""
        needs_liberty = self.program.data_set in FOR_NARROW_SUMS
        if needs_liberty and not has_narrow_sums(allow | self.program.allow):
            return False
        # One that was made for a single op need not suit the outputs that other ops give.
        enough = any if self.program.data_set in SUPPLEMENTARY else all
        is_checked = enough(each.is_mostly_checked for each in self.standard(allow).coverages)
        return is_checked and not self._overflows

    def verdict(
        self,
        outputs: Mapping[str, Array],
        allow: Liberties = STRICT,
        prefilled: bool = False,
        diagnose: bool = True,
    ) -> Verdict:
        """A failure names its data set and, with `diagnose`, the liberties that would excuse it."""
        verdict = named(self.judge_outputs(outputs, allow, prefilled), self.program.data_set)
        if verdict.status == "inconclusive" and allow - self.program.allow:
            # A kernel that does not take its liberties can still be shown right without them.
            strict = self.verdict(outputs, prefilled=prefilled, diagnose=False)
            is_better = strict.status == "inconclusive" and strict.checked > verdict.checked
            return strict if strict.ok or is_better else verdict
        if verdict.status != "wrong_result" or not diagnose:
            return verdict
        hint = Hint()
        hint.add(self, outputs, allow)
        return dataclasses.replace(verdict, findings=(*verdict.findings, *hint.find_note()))

    def judge_outputs(
        self, outputs: Mapping[str, Array], allow: Liberties, prefilled: bool = False
    ) -> Verdict:
        """A long sum that is wholly in 16 bits leaves nothing to judge, but one in chunks may."""
        verdict, allow = self.standard(allow).judge(outputs, prefilled), allow | self.program.allow
        if verdict.status != "inconclusive" or (chunked := with_split_sums(allow)) == allow:
            return verdict
        in_chunks = self._made(chunked).judge(outputs, prefilled)
        return in_chunks if in_chunks.ok else verdict

    @property
    def bearing(self) -> Liberties:
        """Those that would make a difference to the standards made so far."""
        return frozenset(self._bearing)

    def without_standards(self) -> "Judge":
        """The same judge, before it has made any."""
        return Judge(self.program, self._derive)

    def _made(self, allow: Liberties) -> Standard:
        derived = self._derive(self.program, allow)
        self._bearing |= derived.bearing
        self._overflows |= derived.may_overflow
        return derived.standard


def standard_for(program: Program, allow: Liberties = STRICT) -> Standard:
    return Judge(program).standard(allow)


@np.errstate(all="ignore")
def standard_of(program: Program, evaluation: Evaluation) -> Standard:
    data = program.inputs | program.constants
    special = any(
        source.generator != "default" and _special(data[name])
        for name, source in program.sources.items()
        if name in data
    )
    corners = (array.flat[:256].astype(np.float64) for array in data.values())
    data_size = max(map(rms_size, corners), default=0.0) or 1.0
    expectations, literals, warnings, conflicts = [], [], [], []
    for name, ref in program.graph.outputs.items():
        rule = program.tolerance.get(ref.type.dtype.name, Tolerance())
        # Other indices change no value's size, so the rule fits them as it does the given data.
        expect = _expectation if program.data_set in (GIVEN, "indices") else _rule_or_derived
        expectation = dataclasses.replace(
            expect(name, evaluation.outputs.pop(name), rule),
            layout=_layout(program.graph, ref),
            location=str(program.locations.get(name, program.graph.location)),
            data_size=data_size,
            has_special_inputs=special,
        )
        if program.data_set != GIVEN:
            expectation = _only_in_range(expectation)
        expectations.append(expectation)
        if name not in program.expect:
            is_checked = name in mlir.checked_outputs(program)
            warnings.append("" if is_checked else weakness(expectation))
            continue
        written = program.array(name, program.expect[name])
        agreement = compare(expectation, written)
        if not agreement.ok:
            conflicts += find_conflict("`expect` (as got) disagrees with the reference", agreement)
        literals.append(_literal(expectation, written, rule))
    warnings.append(_hidden_term(program, evaluation.coarse_sum))
    checks, broken = mlir.stated(program, expectations)
    return Standard(
        expectations + literals + checks,
        tuple(filter(None, warnings)),
        (*conflicts, *broken),
        evaluation.causes,
    )


def _hidden_term(program: Program, length: int) -> str:
    if not length or program.data_set != GIVEN:
        return ""
    if any(each.name.startswith(("whole", "sparse")) for each in choose_by_readers(program)):
        return ""
    return (
        f"a sum of {length:,} terms could lose one unseen, as its roundings may come to as much; "
        "it is also tried with exact data if its inputs may hold small whole numbers"
    )


def _only_in_range(expectation: Expectation) -> Expectation:
    """Data that the user did not choose is not to test what happens outside an op's range."""
    if not expectation.dtype.is_float:
        return expectation
    inside = np.abs(expectation.value) <= expectation.dtype.highest
    if inside.all():
        return expectation
    return dataclasses.replace(expectation, allowed=np.where(inside, expectation.allowed, np.inf))


def layered(
    project: Mapping[str, Tolerance], spec: Mapping[str, Tolerance]
) -> dict[str, Tolerance]:
    """The spec's figures over the project's. A pass rule replaces the one under it whole."""
    merged = dict(project)
    for name, own in spec.items():
        replaced = dict.fromkeys(_RULES if own.given(_RULES) else ())
        merged[name] = merged.get(name, Tolerance()).model_copy(update=replaced | own.given())
    return merged


def _special(array: Array) -> bool:
    return not np.isfinite(array).all()


def _expectation(name: str, output: Output, rule: Tolerance) -> Expectation:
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
            admits=y.admits,
            infinities=output.infinities,
            typical_share=output.typical_share,
            gain_share=output.gain_share,
            usual_share=_usual_share(y) if rule.scale is None and rule.rms is None else None,
        )
    value = Bounded(nearest(y.value, y.dtype), y.dtype).value
    return Expectation(name, y.dtype, value, _allclose(value, rule))


def _rule_or_derived(name: str, output: Output, rule: Tolerance) -> Expectation:
    """A pass rule was chosen for the given data's sizes, so with others either one is enough."""
    own = _expectation(name, output, rule)
    if not rule.given(_RULES):
        return own
    derived = _expectation(name, output, Tolerance())
    if rule.rms is not None:
        return dataclasses.replace(own, allowed_suffices=True)
    rounding = finite_size(own.value * 1.0 - derived.value)
    allowed = np.maximum(derived.allowed, own.allowed + rounding)
    return dataclasses.replace(derived, allowed=allowed, typical_share=None, usual_share=None)


def _usual_share(y: Bounded) -> float | None:
    """The RMS of each element's deviation over its radius."""
    if not (y.error and y.dtype.is_float and y.value.size >= _ENOUGH):
        return None
    picked = slice(None, None, y.value.size // 1024 | 1)
    radius, scatter, drift = (
        np.broadcast_to(part, y.shape).flat[picked]
        for part in (y.radius, y.error.scatter, y.error.drift)
    )
    return rms_size(np.hypot(scatter, drift) / radius)


def _allclose(value: Array, rule: Tolerance) -> Array:
    return np.asarray((rule.atol or 0) + (rule.rtol or 0) * finite_size(value * 1.0))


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
        derived,
        value=value,
        allowed=allowed,
        source="`expect`",
        admits=None,
        typical_share=None,
        usual_share=None,
    )


def _layout(graph: Graph, output: Ref) -> str:
    """The layout of the last windowed op, if the output still has its shape."""
    for node in reversed(graph.nodes):
        if "layout" in node.arguments and node.results[0].type.shape == output.type.shape:
            layout = node.arguments.get("out_layout") or node.arguments["layout"]
            letters = str(layout or "NC" + "DHW"[5 - output.type.rank :])
            return letters if len(letters) == output.type.rank else ""
    return ""
