"""The least liberties under which the reference's own eager result is right."""

import fnmatch
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

from opspec.backends.liberties import InOps, list_torch_liberties
from opspec.program.liberties import LIBERTIES, SPLIT_SUMS, Liberties, limit_to_op, with_split_sums
from opspec.reference.kinds import mask_user_op
from opspec.result.findings import Inherited
from opspec.verdict.hints import Hint
from opspec.verdict.oracle import Oracle
from opspec_lowering.graph import Array
from opspec_lowering.graph.subgraphs import runs

_MEANINGS = LIBERTIES | {SPLIT_SUMS: "round to 16 bits between the chunks of a sum"}
_LOOSEST_FIRST = ("narrow_sums", "winograd", SPLIT_SUMS, "tf32", "narrow")


def find_needed_liberties(
    oracle: Oracle, outputs: Mapping[str, Array], allow: Liberties, is_gpu: bool
) -> Liberties | None:
    """For outputs that are wrong under `allow`. Each is limited to an op. None if no liberty helps.

    So a reference whose convolution uses TF32 does not excuse a kernel whose matmul does.
    """

    @functools.cache
    def excuses(more: Liberties) -> bool:
        return (
            oracle.copy_without_criteria().judge_values(outputs, allow | more).status
            != "wrong_result"
        )

    ops = sorted({mask_user_op(node).op for node, _ in runs(oracle.program.graph.nodes)})
    # What PyTorch is known to do is the likeliest cause, and takes the fewest evaluations to show.
    usual = [
        limit_to_op(name, op)
        for name, patterns in sorted(list_torch_liberties(False, is_gpu, ()), key=_rank)
        for pattern in patterns
        for op in fnmatch.filter(ops, pattern)
    ]
    if (usual := [each for each in usual if each not in allow]) and excuses(frozenset(usual)):
        return _shrink(usual, excuses)
    hint = Hint()
    hint.add(oracle, outputs, allow)
    names = frozenset(hint.find_least_liberties())
    if not names:  # a hint leaves out those that make the result inconclusive
        bearing = [name for name in reversed(LIBERTIES) if name in oracle.bearing - allow]
        if not (bearing and excuses(frozenset(bearing))):
            return None
        names = _shrink(bearing, excuses)
    if with_split_sums(names) != names and excuses(with_split_sums(names)):
        names = with_split_sums(names)
    limited = [limit_to_op(name, op) for name in sorted(names) for op in ops]
    return _shrink(limited, excuses) if excuses(frozenset(limited)) else names


def describe_inherited(liberties: Liberties) -> Iterator[Inherited]:
    parts = [each.partition("@") for each in sorted(liberties)]
    for name in dict.fromkeys(name for name, _, _ in parts):
        ops = tuple(op or "every op" for other, _, op in parts if other == name)
        yield Inherited(name, _MEANINGS[name], ops)


def _rank(taken: InOps) -> int:
    name, _ = taken
    return _LOOSEST_FIRST.index(name) if name in _LOOSEST_FIRST else -1


def _shrink(
    names: Sequence[str], excuses: Callable[[Liberties], bool], kept: Liberties = frozenset()
) -> Liberties:
    """Those of the names that are needed beside `kept`, by halving. The later are preferred."""
    if kept and excuses(kept):
        return frozenset()
    if len(names) == 1:
        return frozenset(names)
    first, second = names[: len(names) // 2], names[len(names) // 2 :]
    needed = _shrink(first, excuses, kept.union(second))
    return needed | _shrink(second, excuses, kept | needed)
