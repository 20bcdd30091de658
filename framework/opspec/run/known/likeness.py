"""Whether a wrong result with other data may come from the fault that an entry pins.

Other data changes how often a fault shows, or how much, but seldom both.
"""

from collections.abc import Sequence

from opspec.result.findings import WrongValues

_WIDER = 4  # times the share of wrong elements
# How far data may magnify an error, as large logits do. It does not magnify a wrong factor.
_WORSE, _WORSE_THAN_A_FACTOR = 1000, 4
_SLIGHT = 0.1  # an error of precision, which no data turns into garbage


def may_have_one_cause(
    seen: WrongValues, pinned: Sequence[WrongValues], others: Sequence[WrongValues]
) -> bool:
    """Whether a wrong output could come from the same fault as those that an entry pins.

    `pinned` is what the entry describes in this run, and `others` is all else that is wrong.
    """
    if not (known := [each for each in pinned if each.output == seen.output]):
        return False
    is_wider = seen.count / seen.size > _WIDER * max(each.count / each.size for each in known)
    if _is_of_another_kind(seen, known):
        return not is_wider and any(each.not_finite or each.error > _SLIGHT for each in known)
    # The same count with several data sets shows a fault of position, which no data spreads.
    counts = [each.count for each in others if each.output == seen.output]
    is_fixed = len({each.count for each in known}) == 1 and counts.count(known[0].count) > 1
    return not (is_wider and is_fixed)


def _is_of_another_kind(seen: WrongValues, known: Sequence[WrongValues]) -> bool:
    if seen.not_finite and not any(each.not_finite for each in known):
        return True
    growth = _WORSE_THAN_A_FACTOR if all(each.pattern == "scaled" for each in known) else _WORSE
    return seen.count > seen.not_finite and seen.error > growth * max(each.error for each in known)
