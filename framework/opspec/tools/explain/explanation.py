"""All that can be found out about one failure, as text and as files."""

import difflib
import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from opspec.backends.protocol import CompileTask
from opspec.base.markdown import format_code_block
from opspec.base.notices import report_step, show_progress
from opspec.result.outcome import Outcome
from opspec.run.runner import Runner
from opspec.tools.explain.dispatches import find_wrong_dispatch
from opspec.tools.explain.failing import find_failing_pass
from opspec.tools.explain.flags import find_needed_flags
from opspec.tools.explain.passes import Passes
from opspec.tools.explain.subject import MODEL, Conclusion, FailingCase

_SHOWN_LINES, _SHOWN_WIDTH = 60, 400


@dataclass(frozen=True)
class Explanation:
    task: CompileTask  # the form of the case that the findings are about
    mlir: str
    findings: list[Conclusion]

    @property
    def files(self) -> dict[str, str]:
        return {MODEL: self.mlir} | {n: t for each in self.findings for n, t in each.files.items()}

    def paragraphs(self) -> list[str]:
        """The explanation in Markdown. Long IR is cut to what changed, or to its start."""
        parts = []
        for finding in self.findings:
            parts.append(finding.text)
            texts = finding.files
            if len(texts) == 2 and any(text.count("\n") > _SHOWN_LINES for text in texts.values()):
                before, after = (text.splitlines() for text in texts.values())
                change = difflib.unified_diff(before, after, "before", "after", lineterm="")
                parts.append(format_code_block(_shorten_ir("\n".join(change)), "diff"))
            else:
                parts += [
                    format_code_block(f"// {n}\n{_shorten_ir(text)}", "mlir")
                    for n, text in texts.items()
                ]
            parts += [format_code_block(finding.command, "sh")] if finding.command else []
        return parts


def _shorten_ir(text: str) -> str:
    lines = [line[:_SHOWN_WIDTH] + "..." * (len(line) > _SHOWN_WIDTH) for line in text.splitlines()]
    more = len(lines) - _SHOWN_LINES
    return "\n".join(lines[:_SHOWN_LINES] + ([f"// and {more:,} more lines"] if more > 0 else []))


def explain(
    runner: Runner,
    task: CompileTask,
    outcome: Outcome,
    flags: Sequence[str],
    deadline: float = math.inf,
) -> Explanation:
    """Finds the pass, the dispatch and the flags behind a failure.

    `task` has the data with which it failed, and `flags` are those of --flag.
    """
    progress = show_progress("explain", "compiling")
    with tempfile.TemporaryDirectory(prefix="opspec-") as scratch, progress:
        failing = FailingCase(runner, task, outcome, Path(scratch)).simplify()
        if outcome.stage == "compile":
            findings = [find_failing_pass(failing)]
        else:
            finding, module = Passes(failing).finding()
            findings = [finding]
            if module and outcome.status != "timeout":
                findings.append(find_wrong_dispatch(failing, module))
        if outcome.status != "timeout":  # each try would be waited for in full
            report_step("trying the flags")
            findings.append(find_needed_flags(failing, flags, deadline))
        return Explanation(failing.task, failing.mlir, findings)
