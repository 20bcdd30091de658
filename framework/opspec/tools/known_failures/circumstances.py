"""Whether a run tested an entry under the conditions for which it was written."""

import ast
from collections.abc import Iterator, Sequence

from opspec.result.format import Result
from opspec.result.outcome import GIVEN
from opspec.run.known.entries import KnownFailure
from opspec.tools.known_failures.results import LastRun


def describe_other_conditions(entry: KnownFailure, run: LastRun, results: Sequence[Result]) -> str:
    """What the run had that the entry does not ask for, and that could hide its failure."""
    return " ".join(_list_differences(entry, run, results))


def _list_differences(
    entry: KnownFailure, run: LastRun, results: Sequence[Result]
) -> Iterator[str]:
    via = run.targets[results[0].target].via
    vias = {run.via_of(each) if entry.vias else run.targets[each.target].via for each in results}
    if len(vias) > 1 or len(set(map(run.release_of, results))) > 1:
        yield "several releases or front ends"
    elif via != "linalg" and not entry.vias:
        yield f"--via={via}"
    yield from (f"--flag={flag}" for flag in run.flags if flag not in entry.flags)
    if run.fusion != "auto" and not entry.fusions:
        yield f"--fusion={run.fusion}"
    # A developer's build has a release's number, but not its faults.
    iree = run.option("iree")
    if iree and not (entry.release and iree[0].isdigit() and "/" not in iree):
        yield f"--iree={iree}"
    elif entry.release and not run.release_of(results[0]):
        yield "an IREE with no version"
    if _is_for_other_seeds(entry, run.seed):
        yield f"--seed={run.seed}"
    if entry.stage in (None, "compare") and run.option("allow"):
        yield f"--allow={run.option('allow')}"
    if entry.stage != "compile" and run.option("data") == GIVEN and entry.data != (GIVEN,):
        yield f"--data={GIVEN}"
    if "timeout" in entry.message.pattern.lower() and run.option("timeout"):
        yield f"--timeout={run.option('timeout')}"


def _is_for_other_seeds(entry: KnownFailure, seed: int) -> bool:
    if not any("seed" in condition.names for condition in entry.where):
        return seed != 0
    return f"seed == {seed}" not in map(ast.unparse, entry.demands)
