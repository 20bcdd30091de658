"""What matters in all that a failing compiler prints."""

import re

from opspec.backends.failure import Failure
from opspec.result.findings import Diagnostic, Died

_DIAGNOSTIC_LINES = 8


class CompilerRejection(Failure):
    """The compiler failed. `log` is all that it printed."""

    def __init__(self, code: int, log: str) -> None:
        if code < 0 or "Stack dump" in log or "LLVM ERROR" in log:
            super().__init__("crash", "compile", Died("iree-compile", code, _find_crash_site(log)))
        else:
            super().__init__(
                "compile_error", "compile", *map(_locate, extract_errors(log).splitlines())
            )
        self.log = log


def extract_errors(log: str) -> str:
    """The errors without the dumps of IR, those at a line of the spec first."""
    lines = [line.strip() for line in log.splitlines()]
    errors = [line for line in lines if re.search(r"(^|: )error: ", line)]
    errors.sort(key=lambda line: line.startswith(("<unknown>", "<stdin>")))
    shown = dict.fromkeys(
        line[:300].removeprefix("<unknown>:0: ") for line in errors or lines if line
    )
    return "\n".join(list(shown)[:_DIAGNOSTIC_LINES]) or "iree-compile failed and printed nothing"


def _locate(line: str) -> Diagnostic:
    found = re.fullmatch(r"(.*?:\d+:\d+): (.*)", line)
    return Diagnostic(found[2], location=found[1]) if found else Diagnostic(line)


def _find_crash_site(log: str) -> str:
    telling = re.findall(r"^.*(?:LLVM ERROR|Assertion|UNREACHABLE|error:).*", log, re.M)
    frames = re.findall(r"^ *#\d+ 0x\w+ (\S.*?)(?: \(/.*)?$", log, re.M)
    # The signal handler's frames and libc's nameless ones are the same in every crash.
    named = [frame for frame in frames[3:] if not frame.startswith("(")]
    return "\n".join(line[:200] for line in (telling or named)[:4])
