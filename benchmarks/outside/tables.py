"""Prints the results: totals first, then each one that needs a look."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

from library_faults import FAULTS

import result
from result import Result


def table(
    title: str,
    results: Sequence[Result],
    outcomes: Sequence[str],
    row: Callable[[Result], str] = lambda each: each.group,
) -> None:
    rows = {name: [r for r in results if row(r) == name] for name in sorted(set(map(row, results)))}
    print(f"\n{title:28}  total  " + "  ".join(outcomes))
    for name, members in (rows | {"all": results}).items():
        counts = Counter(each.outcome for each in members)
        cells = "  ".join(f"{counts[outcome] or '.':>{len(outcome)}}" for outcome in outcomes)
        print(f"{name:28}  {len(members):5}  {cells}")


def listing(title: str, results: Sequence[Result], outcome: str) -> None:
    chosen = [each for each in results if each.outcome == outcome]
    if chosen:
        print(f"\n{title}")
    for each in sorted(chosen, key=lambda each: (each.group, each.way, each.problem)):
        kernel = f"{each.group}, {each.way}" if each.right else each.way
        data_set = f" [{each.data_set}]" if each.data_set else ""
        print(f"  {kernel} | {each.problem}{data_set} | {each.detail}")


def tally(title: str, keys: Sequence[str]) -> None:
    if keys:
        print(f"\n{title}")
    for key, count in sorted(Counter(keys).items()):
        print(f"  {count:4}  {key}")


def print_right(results: Sequence[Result]) -> None:
    judged = (result.PASSED, result.LIBERTY, result.LIBRARY, result.UNEXPLAINED)
    table("Right results", results, (*judged, result.INCONCLUSIVE, result.NOT_RUN))
    print(f"{sum(each.warned for each in results)} of the passes have a warning.")
    tally(
        "Passed under the liberty that the report names",
        [f"{r.detail}: {r.group}" for r in results if r.outcome == result.LIBERTY],
    )
    evidence = {fault.title: fault.evidence for fault in FAULTS}
    tally(
        "The library's fault",
        [f"{r.detail}. {evidence[r.detail]}" for r in results if r.outcome == result.LIBRARY],
    )
    tally(
        "Not run",
        [f"{r.group}, {r.way}: {r.detail[:150]}" for r in results if r.outcome == result.NOT_RUN],
    )
    listing("Inconclusive", results, result.INCONCLUSIVE)
    listing("Unexplained rejections", results, result.UNEXPLAINED)


def print_wrong(results: Sequence[Result]) -> None:
    passes = (result.HIDDEN, result.WITHIN, result.WARNED, result.MISSED)
    outcomes = (result.CAUGHT, result.INCONCLUSIVE, *passes)
    table("Wrong results", results, outcomes)
    table("By data", results, outcomes, lambda each: "bare types" if each.bare else "the spec's")
    bare = [each for each in results if each.bare]
    beyond = [each for each in results if each.outcome not in (result.HIDDEN, result.WITHIN)]
    print("\n'Same bits': no data set tells the kernel from the right one.")
    for title, among in (
        ("all", results),
        ("those for which opspec chose the data", bare),
        ("those beyond a right kernel's error", beyond),
    ):
        caught = sum(each.outcome == result.CAUGHT for each in among)
        print(f"Caught of {title}: {caught} of {len(among)} ({caught / max(len(among), 1):.1%})")
    listing("Beyond a right kernel's error, passed with a warning", results, result.WARNED)
    listing("True misses: beyond a right kernel's error, and no warning", results, result.MISSED)


def print_shares(parts: Mapping[str, Sequence[Result]]) -> None:
    """What opspec and `torch.testing.assert_close` reject of each part's results."""

    def share(rejected: Iterable[bool]) -> str:
        marks = list(rejected)
        return f"{sum(marks):,} ({sum(marks) / len(marks):.1%})"

    judges = "opspec | with the named liberty | assert_close | with every data set"
    print(f"\n| Rejected of | Count | {judges} |\n" + "|---" * 6 + "|")
    for name, results in parts.items():
        for right in (False, True):
            among = [r for r in results if r.right == right and r.outcome != result.NOT_RUN]
            if not among:
                continue
            fails = [
                r.outcome != result.PASSED if right else r.outcome == result.CAUGHT for r in among
            ]
            excused = (r.outcome == result.LIBERTY for r in among)
            cells = [
                f"{name}, {'right' if right else 'wrong'}",
                f"{len(among):,}",
                share(fails),
                share(f and not e for f, e in zip(fails, excused, strict=True)) if right else "",
                share(not r.is_close for r in among),
                share(not r.is_always_close for r in among),
            ]
            print(f"| {' | '.join(cells)} |")
