"""The test oracle: it judges outputs, and leads on to a case's further data sets."""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from opspec.errors import SpecError
from opspec.program.liberties import (
    STRICT,
    UNBOUNDED_RANGE,
    Liberties,
    has_narrow_sums,
    with_split_sums,
)
from opspec.program.program import Program
from opspec.result.outcome import CoverageGap, Verdict
from opspec.verdict.criteria import PassCriteria
from opspec.verdict.datasets.budget import count_affordable_data_sets
from opspec.verdict.datasets.further import (
    Choice,
    Choose,
    DataSet,
    choose_data_sets,
    choose_redraws,
)
from opspec.verdict.datasets.naming import (
    FOR_NARROW_SUMS,
    REDRAWN,
    RETRIES,
    SUPPLEMENTARY,
    name_data_set,
)
from opspec.verdict.deriving import Derive, derive
from opspec.verdict.gaps import count_unchecked, is_too_large, pool_gaps
from opspec.verdict.hints import Hint
from opspec.verdict.streaming import judge_in_blocks
from opspec_lowering.graph import Array

# The elements of a case's outputs, beyond which they are first judged in blocks, and always.
LEAST_STREAMED, MOST_KEPT = 1 << 22, 1 << 25


class Oracle:
    """Says whether outputs are right for one program with one data set.

    What is right depends on the liberties that a kernel may take. So it derives `PassCriteria` for
    each set of liberties that it is asked about, and keeps them.
    """

    def __init__(self, program: Program, derive: Derive = derive) -> None:
        self.program = program
        self._derive = derive
        self._criteria: dict[Liberties, PassCriteria] = {}
        self._gaps: dict[Liberties, Sequence[CoverageGap]] = {}
        self._bearing: set[str] = set()
        self.may_overflow = False  # on the way to an output, by the criteria made so far
        self._has_avoidable_overflow = False
        # Whether layers judge what the whole graph leaves unchecked, so that any data will do.
        self.has_layers = False
        self._choice = Choice()
        self._used: dict[Liberties, set[str]] = {}  # the names of its usable data sets

    def get_criteria(self, allow: Liberties = STRICT) -> PassCriteria:
        """They are derived on first use. `allow` adds to the program's own liberties."""
        allow |= self.program.allow
        if allow not in self._criteria:
            self._criteria[allow] = self._derive_criteria(allow)
            self._gaps[allow] = self._criteria[allow].gaps
        return self._criteria[allow]

    def vary_data(
        self, allowing: Collection[Liberties] = (STRICT,), choose: Choose = choose_data_sets
    ) -> Iterator["Oracle"]:
        """An oracle for each further data set that is usable under any of these sets of liberties.

        While too much is unchecked in all of them together, the given data is drawn again.
        """
        gaps = {allow: self._find_gaps(allow) for allow in allowing}

        def pool(oracle: Oracle) -> dict[Liberties, Sequence[CoverageGap]]:
            usable = filter(oracle.is_usable, allowing)
            return gaps | {a: pool_gaps([gaps[a], oracle._find_gaps(a)]) for a in usable}

        self._choice = choose(self.program)
        for oracle in self._keep_usable(self._choice.data_sets, allowing):
            gaps = pool(oracle)
            for allow in filter(oracle.is_usable, allowing):
                self._used.setdefault(allow, set()).add(oracle.program.data_set)
            yield oracle
        for tried, data_set in enumerate(choose_redraws(self.program, RETRIES)):
            if self.has_layers or not any(
                is_too_large(gap) for each in gaps.values() for gap in each
            ):
                break
            if len(self._choice.data_sets) + tried >= count_affordable_data_sets(self.program):
                break
            for oracle in self._keep_usable([data_set], allowing):
                before, gaps = gaps, pool(oracle)
                if any(count_unchecked(gaps[a]) < count_unchecked(before[a]) for a in allowing):
                    yield oracle

    def vary_for_narrow_sums(self, allow: Liberties) -> Iterator["Oracle"]:
        """Call it after `vary_data`, for the data sets that it leaves out without that liberty."""
        data_sets = (each for each in self._choice.data_sets if each.name in FOR_NARROW_SUMS)
        return self._keep_usable(data_sets, [allow])

    def warn_of_unreached(
        self, allow: Liberties = STRICT, skipped: Iterable[str] = ()
    ) -> tuple[str, ...]:
        """Call it once `vary_data` has given all its data sets, of which `skipped` did not run."""
        return self._choice.warn_of_unreached(self._used.get(allow, set()).difference(skipped))

    def redraw_data(self, allowing: Collection[Liberties]) -> Iterator["Oracle"]:
        """At most one oracle, with new inputs, for the second call of a case with one data set."""
        return self._keep_usable(choose_redraws(self.program, [REDRAWN]), allowing)

    def drop_criteria(self) -> None:
        """Frees the memory of the criteria. `vary_data` does not need them again."""
        self._criteria.clear()

    def _find_gaps(self, allow: Liberties) -> Sequence[CoverageGap]:
        known = self._gaps.get(allow | self.program.allow)
        return self.get_criteria(allow).gaps if known is None else known

    def _keep_usable(
        self, data_sets: Iterable[DataSet], allowing: Collection[Liberties]
    ) -> Iterator["Oracle"]:
        for data_set in data_sets:
            oracle = Oracle(data_set.put_into(self.program), self._derive)
            oracle.has_layers = self.has_layers
            try:
                is_usable = any(map(oracle.is_usable, allowing))
            except SpecError:  # a user's op may refuse data that its author did not choose
                continue
            if is_usable:
                yield oracle

    def is_usable(self, allow: Liberties, may_overflow: bool = False) -> bool:
        """Whether a further data set has a verdict to give, and keeps within its dtypes' range."""
        needs_liberty = self.program.data_set in FOR_NARROW_SUMS
        if needs_liberty and not has_narrow_sums(allow | self.program.allow):
            return False
        # One that was made for a single op need not suit the outputs that other ops give.
        enough = any if self.program.data_set in SUPPLEMENTARY else all
        is_checked = enough(each.is_mostly_checked for each in self.get_criteria(allow).coverages)
        return (is_checked or self.has_layers) and (may_overflow or not self.may_overflow)

    def judge(
        self,
        outputs: Mapping[str, Array],
        allow: Liberties = STRICT,
        prefilled: bool = False,
        diagnose: bool = True,
    ) -> Verdict:
        """A failure names its data set and, with `diagnose`, the liberties that would excuse it."""
        verdict = name_data_set(self.judge_values(outputs, allow, prefilled), self.program.data_set)
        if verdict.status == "inconclusive" and allow - self.program.allow:
            # A kernel that does not take its liberties can still be shown right without them.
            strict = self.judge(outputs, prefilled=prefilled, diagnose=False)
            is_better = strict.status == "inconclusive" and strict.checked > verdict.checked
            return strict if strict.ok or is_better else verdict
        if verdict.status != "wrong_result" or not diagnose:
            return verdict
        hint = Hint()
        hint.add(self, outputs, allow)
        return dataclasses.replace(verdict, findings=(*verdict.findings, *hint.find_note()))

    def judge_values(
        self, outputs: Mapping[str, Array], allow: Liberties, prefilled: bool = False
    ) -> Verdict:
        """The verdict on the values alone, with no hint and no data set's name.

        A long sum that is wholly in 16 bits leaves nothing to judge, but one in chunks may.
        """
        allow |= self.program.allow
        if (verdict := self._judge_in_blocks(outputs, allow)) is not None:
            return verdict
        verdict = self.get_criteria(allow).judge(outputs, prefilled)
        if not verdict.ok and self._has_avoidable_overflow:
            # A stable formula gives the true value where the written one gives Inf or NaN.
            stable = self.get_criteria(allow | {UNBOUNDED_RANGE}).judge(outputs, prefilled)
            if stable.ok:
                return stable
        if verdict.status != "inconclusive" or (chunked := with_split_sums(allow)) == allow:
            return verdict
        in_chunks = self._derive_criteria(chunked).judge(outputs, prefilled)
        return in_chunks if in_chunks.ok else verdict

    def _judge_in_blocks(self, outputs: Mapping[str, Array], allow: Liberties) -> Verdict | None:
        """A plain pass of large outputs needs no criteria. A second call keeps them, if it can."""
        size = sum(y.type.size for y in self.program.graph.outputs.values())
        most = MOST_KEPT if allow in self._gaps else LEAST_STREAMED
        if size <= most or allow in self._criteria:
            return None
        if not (found := judge_in_blocks(self.program, allow, outputs)):
            return None
        self._gaps[allow] = ()
        self._bearing |= found[1]
        return found[0]

    @property
    def bearing(self) -> Liberties:
        """The liberties that would make a difference to the criteria made so far."""
        return frozenset(self._bearing)

    def copy_without_criteria(self) -> "Oracle":
        """The same oracle, before it has made any."""
        return Oracle(self.program, self._derive)

    def _derive_criteria(self, allow: Liberties) -> PassCriteria:
        derived = self._derive(self.program, allow)
        self._bearing |= derived.bearing
        self.may_overflow |= derived.may_overflow
        self._has_avoidable_overflow |= derived.has_avoidable_overflow
        return derived.criteria
