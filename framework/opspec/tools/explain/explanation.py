"""All that can be found out about one failure, as text and as files."""

import difflib
import math
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from opspec.backends.failure import Failure
from opspec.backends.iree.backend import Iree
from opspec.backends.onnxruntime.backend import OnnxRuntime
from opspec.backends.protocol import CompileTask, Target
from opspec.backends.torch.backend import PyTorch
from opspec.base.markdown import format_code_block
from opspec.base.notices import report_step, show_progress
from opspec.result.outcome import Outcome
from opspec.run.runner import Runner
from opspec.tools.explain.dispatches import find_wrong_dispatch
from opspec.tools.explain.failing import find_failing_pass
from opspec.tools.explain.flags import find_needed_flags
from opspec.tools.explain.optimizers import find_optimizers
from opspec.tools.explain.passes import Passes
from opspec.tools.explain.subject import MODEL, SCRIPT, Conclusion, FailingCase
from opspec.tools.explain.subsystems import find_subsystem

_SHOWN_LINES, _SHOWN_WIDTH = 60, 400


@dataclass(frozen=True)
class Explanation:
    findings: list[Conclusion]
    sources: Mapping[str, str] = field(default_factory=dict)  # what the compiler was given

    @property
    def files(self) -> dict[str, str]:
        return {**self.sources, **{n: t for each in self.findings for n, t in each.files.items()}}

    def paragraphs(self) -> list[str]:
        """The explanation in Markdown. Long IR is cut to what changed, or to its start."""
        parts = []
        for finding in self.findings:
            parts.append(finding.text)
            texts = {name: text for name, text in finding.files.items() if name != SCRIPT}
            if len(texts) == 2 and any(text.count("\n") > _SHOWN_LINES for text in texts.values()):
                before, after = (text.splitlines() for text in texts.values())
                change = difflib.unified_diff(before, after, "before", "after", lineterm="")
                parts.append(format_code_block(_shorten_ir("\n".join(change)), "diff"))
            else:
                parts += [
                    format_code_block(f"// {n}\n{_shorten_ir(text)}", "mlir")
                    for n, text in texts.items()
                ]
            parts += (
                [format_code_block(finding.command, finding.language)] if finding.command else []
            )
        return parts


def _shorten_ir(text: str) -> str:
    lines = [line[:_SHOWN_WIDTH] + "..." * (len(line) > _SHOWN_WIDTH) for line in text.splitlines()]
    more = len(lines) - _SHOWN_LINES
    return "\n".join(lines[:_SHOWN_LINES] + ([f"// and {more:,} more lines"] if more > 0 else []))


def can_explain(target: Target) -> bool:
    return isinstance(target.backend, Iree | OnnxRuntime) or target.kind == "inductor"


def explain(
    runner: Runner,
    task: CompileTask,
    outcome: Outcome,
    flags: Sequence[str],
    deadline: float = math.inf,
) -> Explanation:
    """Finds the part of the compiler that is behind a failure, on a target that allows that.

    `task` has the data with which it failed, and `flags` are those of --flag.
    """
    progress, backend = show_progress("explain", "compiling"), task.target.backend
    with tempfile.TemporaryDirectory(prefix="opspec-") as scratch, progress:
        failing = FailingCase(runner, task, outcome, Path(scratch))
        if isinstance(backend, Iree):
            return _explain_on_iree(failing.simplify(), flags, deadline)
        try:
            if isinstance(backend, OnnxRuntime):
                return Explanation([find_optimizers(failing, backend, deadline)])
            assert isinstance(backend, PyTorch)
            return Explanation([find_subsystem(failing, backend, deadline)])
        except TimeoutError:
            return Explanation([Conclusion("The time ran out (--time) before the search ended.")])
        except Failure as failure:
            return Explanation([Conclusion(f"The search could not go on: {failure}")])


def _explain_on_iree(failing: FailingCase, flags: Sequence[str], deadline: float) -> Explanation:
    """The pass, the dispatch and the flags."""
    outcome = failing.outcome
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
    return Explanation(findings, {MODEL: failing.mlir})
