"""The faults that compilers and drivers are known for, which the known-failures.yaml here lists.

`run` and `reduce` name them. The reducer must not slip from another fault into one that is easy
to hit, and the fuzzer must not spend its time on those.
"""

import ast
from collections.abc import Container
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from opspec.backends.protocol import Target
from opspec.language.document import read_file, validate_keys
from opspec.language.expressions import parse
from opspec.program.program import Program
from opspec.reference.kinds import MOVES
from opspec.result.outcome import Outcome
from opspec.run.known.coverage import find_covered, is_on_device
from opspec.run.known.entries import FILE_NAME, KnownFailure, WrittenEntry, build_entry
from opspec.run.known.matching import is_for_release, is_on_target
from opspec.tools.reduce.suspects import ProgramFacts
from opspec_lowering.graph import Node


class _WrittenFault(WrittenEntry):
    spec: list[str] | str = "*"
    node: str = ""
    telling: bool = False


@dataclass(frozen=True)
class KnownFault:
    entry: KnownFailure
    patterns: tuple[ast.expr, ...]  # that a node must fit to be a suspect
    is_telling: bool  # whether a node that fits them is all but sure to fail

    @property
    def name(self) -> str:
        return self.entry.reason

    def find_suspects(self, facts: ProgramFacts) -> list[Node]:
        nodes = facts.program.graph.nodes
        return [node for node in nodes if all(facts.fits(node, each) for each in self.patterns)]

    def fits(self, outcome: Outcome) -> bool:
        return bool(find_covered(self.entry, outcome.attempts))

    def is_on(self, target: Target) -> bool:
        device = target.device.description
        return is_on_target(self.entry, target) and is_on_device(self.entry, device)


@cache
def load_known_faults() -> list[KnownFault]:
    path, faults = Path(__file__).with_name(FILE_NAME), []
    for written in read_file(path, str(path)).several("failures"):
        record = validate_keys(_WrittenFault, written)
        patterns = tuple(parse(each).tree for each in written.several("node"))
        faults.append(KnownFault(build_entry(path, record, written), patterns, record.telling))
    return faults


def list_known_faults(target: Target, iree_version: str) -> list[KnownFault]:
    return [
        f for f in load_known_faults() if f.is_on(target) and is_for_release(f.entry, iree_version)
    ]


def suggest_known_faults(
    program: Program, target: Target, outcome: Outcome, iree_version: str
) -> list[str]:
    """The known faults that could make the program fail in this way, and in those layers."""
    faults = list_known_faults(target, iree_version)
    wrong = {op for layer in outcome.layers if layer.status == "wrong_result" for op in layer.ops}
    # A layer does not list its moves.
    return _name_matches(program, outcome, faults, wrong | MOVES if wrong else None)


def find_pitfalls(program: Program, target: Target, outcome: Outcome) -> set[str]:
    """The known faults that a reducer could slip into, of any release: to avoid them is cheap."""
    faults = [fault for fault in load_known_faults() if fault.is_telling and fault.is_on(target)]
    return set(_name_matches(program, outcome, faults))


def _name_matches(
    program: Program, outcome: Outcome, faults: list[KnownFault], ops: Container[str] | None = None
) -> list[str]:
    """With `ops`, no node of another op is a suspect."""
    facts = ProgramFacts(program)

    def has_suspect(fault: KnownFault) -> bool:
        return any(ops is None or node.op in ops for node in fault.find_suspects(facts))

    return list(dict.fromkeys(f.name for f in faults if f.fits(outcome) and has_suspect(f)))
