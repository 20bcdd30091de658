"""The checks that a program makes of its own outputs, as an MLIR function's `check` ops do."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from opspec.program.mlir import Check
from opspec.program.program import Program
from opspec.reference.bounded import Bounded, abs_or_zero
from opspec.result.findings import Diagnostic, Finding
from opspec.result.outcome import GIVEN
from opspec.verdict.comparison import Expectation, compare
from opspec.verdict.report import find_conflict
from opspec.verdict.semantics import find_semantics


def _list_checks(program: Program) -> list[Check]:
    checks = find_semantics(program).checks
    return [each for each in checks if program.data_set == GIVEN or not each.is_quoted]


def list_checked_outputs(program: Program) -> set[str]:
    checks = _list_checks(program)
    return {
        name for each in checks for name in (each.output, each.expected) if isinstance(name, str)
    }


def expect_checks(
    program: Program, derived: Sequence[Expectation], has_undefined: bool
) -> tuple[list[Expectation], list[Finding]]:
    """What the function's own checks ask of the device, and where its meaning breaks them.

    `has_undefined` says that the program leaves some of its results to the implementation.
    """
    is_converted = bool(program.mlir_file and program.mlir_file.converted)
    by_name, expectations, conflicts = {each.name: each for each in derived}, [], list[Finding]()
    for check in _list_checks(program):
        own, slack = by_name[check.output], np.zeros(())
        if isinstance(check.expected, str):
            value, slack = by_name[check.expected].value, by_name[check.expected].allowed
        else:
            value = Bounded(program.array(check.output, check.expected), own.dtype).value
        if value.shape not in ((), own.value.shape):
            shapes = f"{list(own.value.shape)} with {list(value.shape)}"
            why = f"the check compares the shape {shapes}"
            conflicts.append(Diagnostic(why, location=own.location))
            continue
        value = np.broadcast_to(value, own.value.shape)
        allowed = np.asarray(check.atol + check.rtol * abs_or_zero(value * 1.0) + 2 * slack)
        # Measured values and the device may lie on opposite sides of the meaning.
        derived_slack = np.where(np.isinf(own.allowed) & (not has_undefined), 0, 2 * own.allowed)
        wide = allowed + derived_slack if check.is_measured else allowed
        source = "--expected_output" if check.is_quoted else "the check"
        expectations.append(
            Expectation(own.name, own.dtype, value, wide, None, source, location=own.location)
        )
        either = dataclasses.replace(
            own, allowed=own.allowed + allowed, typical_share=None, gain_share=None
        )
        # If IREE's conversion gave the meaning, the fault may be there: the device will show it.
        if not is_converted and not (agreement := compare(either, value)).ok:
            what = f"{source}'s values (as got) are not what the function means"
            conflicts += find_conflict(what, agreement)
    return expectations, conflicts
