"""What became of one kernel on one problem."""

from dataclasses import dataclass

INCONCLUSIVE = "inconclusive"
# Of a right kernel.
PASSED, LIBERTY, LIBRARY, UNEXPLAINED, NOT_RUN = (
    "passed",
    "by liberty",
    "library's fault",
    "unexplained",
    "not run",
)
# Of a wrong one. HIDDEN is within a right kernel's error too: it gave the plain kernel's very bits.
CAUGHT, HIDDEN, WITHIN, WARNED, MISSED = "caught", "same bits", "within error", "warned", "missed"


@dataclass(frozen=True)
class Result:
    problem: str
    bare: bool  # whether opspec chose any of the data
    right: bool
    group: str  # the library, or the kind of mistake
    way: str
    outcome: str
    data_set: str = ""  # the one that decided
    detail: str = ""
    warned: bool = False
    report: str = ""
    # Whether torch.testing.assert_close accepts it with the given data, and with every data set.
    is_close: bool = True
    is_always_close: bool = True
