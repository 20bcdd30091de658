"""All that can be found out about one failure, as text and as files."""

import difflib
import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from opspec.backends.protocol import Task
from opspec.base.markdown import fenced
from opspec.result.outcome import Outcome
from opspec.run.pool import Runner
from opspec.tools.explain.dispatches import wrong_dispatch
from opspec.tools.explain.failing import failing_pass
from opspec.tools.explain.flags import needed_flags
from opspec.tools.explain.passes import Passes
from opspec.tools.explain.subject import MODEL, Finding, Subject

_SHOWN_LINES, _SHOWN_WIDTH = 60, 400


@dataclass(frozen=True)
class Explanation:
    task: Task  # the form of the case that the findings are about
    mlir: str
    findings: list[Finding]

    @property
    def files(self) -> dict[str, str]:
        return {MODEL: self.mlir} | {n: t for each in self.findings for n, t in each.files.items()}

    def paragraphs(self) -> list[str]:
        """Of Markdown. Long IR is cut to what changed, or to its start."""
        parts = []
        for finding in self.findings:
            parts.append(finding.text)
            texts = finding.files
            if len(texts) == 2 and any(text.count("\n") > _SHOWN_LINES for text in texts.values()):
                before, after = (text.splitlines() for text in texts.values())
                change = difflib.unified_diff(before, after, "before", "after", lineterm="")
                parts.append(fenced(_shortened("\n".join(change)), "diff"))
            else:
                parts += [
                    fenced(f"// {n}\n{_shortened(text)}", "mlir") for n, text in texts.items()
                ]
            parts += [fenced(finding.command, "sh")] if finding.command else []
        return parts


def _shortened(text: str) -> str:
    lines = [line[:_SHOWN_WIDTH] + "..." * (len(line) > _SHOWN_WIDTH) for line in text.splitlines()]
    more = len(lines) - _SHOWN_LINES
    return "\n".join(lines[:_SHOWN_LINES] + ([f"// and {more:,} more lines"] if more > 0 else []))


def explain(
    runner: Runner, task: Task, outcome: Outcome, flags: Sequence[str], deadline: float = math.inf
) -> Explanation:
    """`task` has the data with which it failed, and `flags` are those of --flag."""
    with tempfile.TemporaryDirectory(prefix="opspec-") as scratch:
        subject = Subject(runner, task, outcome, Path(scratch)).plainest()
        if outcome.stage == "compile":
            findings = [failing_pass(subject)]
        else:
            finding, module = Passes(subject).finding()
            findings = [finding]
            if module and outcome.status != "timeout":
                findings.append(wrong_dispatch(subject, module))
        if outcome.status != "timeout":  # each try would be waited for in full
            findings.append(needed_flags(subject, flags, deadline))
        return Explanation(subject.task, subject.mlir, findings)
