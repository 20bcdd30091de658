"""From the outcome of a check to its verdict, in words for a caller who has no spec."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from opspec.checking.inheriting import describe_inherited
from opspec.frontends.traced import Traced
from opspec.program.liberties import Liberties
from opspec.result import findings as f
from opspec.result.outcome import Outcome, Verdict, combine_attempts
from opspec_lowering.graph.dtypes import BF16, F16, F32

_NO_FURTHER_DATA = (
    "the caller's own data passed, but with any other the reference overflows, raises, or has too "
    'wide a tolerance\n  use a smaller function or a wider dtype, or say data="given"'
)
_ROUNDED_OPERANDS = (
    "the reference multiplies matrices in f32. If the kernel first rounds an operand to 16 bits, "
    "as flash attention does its probabilities, write that cast into the reference"
)
_CUDNN_TF32 = (
    "cuDNN uses TF32 in some layouts and not in others, unless torch.backends.cudnn.allow_tf32 is "
    "False"
)
_ADVICE = "check a smaller part of the function, use a wider dtype, or give it other arguments"


@dataclass(frozen=True)
class Circumstances:
    framework: str
    inherited: Liberties
    eager_faults: Mapping[
        str, frozenset[str]
    ]  # by data set, the outputs that the reference has wrong
    has_dropped_data: bool
    without_gradient: Sequence[str]
    training_modes: Sequence[bool]  # of the kernel and the reference, if they are modules
    of_pairing: Sequence[str]  # remarks on how their parameters and buffers were matched
    is_gpu: bool
    warnings: tuple[str, ...]  # about all data sets together


def make_verdict(outcome: Outcome, traced: Traced, circumstances: Circumstances) -> Verdict:
    outcome = _put_blame(outcome, circumstances.eager_faults)
    findings = [_reword(each, traced, circumstances.framework) for each in outcome.findings]
    findings += describe_inherited(circumstances.inherited)
    if outcome.wrong:
        findings += _find_likely_causes(outcome, traced, circumstances)
    if (verdict := outcome.verdict) is None:
        verdict = Verdict("wrong_result", math.inf, checked=0.0)
    if outcome.status == "crash":
        verdict = dataclasses.replace(verdict, status="crash")
    if outcome.status == "passed" and circumstances.has_dropped_data:
        verdict = dataclasses.replace(verdict, status="inconclusive")
        findings.insert(0, f.Diagnostic(_NO_FURTHER_DATA))
    # What makes the caller's own data weak, such as weights of zero, other data may make up for.
    is_weak = all(each.verdict is None or each.verdict.warnings for each in outcome.attempts)
    warnings = verdict.warnings if is_weak else ()
    warnings += circumstances.warnings if verdict.ok else ()
    return dataclasses.replace(verdict, findings=tuple(findings), warnings=warnings)


def _put_blame(outcome: Outcome, eager_faults: Mapping[str, frozenset[str]]) -> Outcome:
    """A failure that is the kernel's alone comes first. If there is none, it is the framework's."""

    def is_shared(part: Outcome) -> bool:
        faults = [each for each in part.findings if each.role == "fault"]
        also_wrong = eager_faults.get(part.data_set, frozenset())
        return bool(part.wrong) and all(
            isinstance(each, f.WrongValues) and each.output in also_wrong for each in faults
        )

    if not is_shared(outcome):
        return outcome
    parts = outcome.attempts
    if any(each.failed and each.status != "inconclusive" and not is_shared(each) for each in parts):
        return combine_attempts(sorted(parts, key=is_shared))
    return dataclasses.replace(outcome, findings=(f.EagerIsWrong(), *outcome.findings))


def _reword(finding: f.Finding, traced: Traced, framework: str) -> f.Finding:
    match finding:
        case f.EagerIsWrong():
            return dataclasses.replace(finding, framework=framework)
        case f.WouldPass():
            return dataclasses.replace(finding, is_argument=True)
        case f.Unchecked():
            return dataclasses.replace(finding, advice=_ADVICE)
        case f.ChangedInput(name) if name in traced.cotangents.values():
            return dataclasses.replace(finding, input=f"{name}, the gradient that its backward got")
    return finding


def _find_likely_causes(
    outcome: Outcome, traced: Traced, circumstances: Circumstances
) -> list[f.Remark]:
    wrong, remarks = {each.output for each in outcome.wrong}, [*circumstances.of_pairing]
    slots = (*traced.arguments.values(), *traced.state.values())
    lost = {s.label for s in slots if s.gradient in wrong} & set(circumstances.without_gradient)
    if lost:
        remarks.append(f"its backward gave no gradient for {', '.join(sorted(lost))}")
    if len(set(circumstances.training_modes)) > 1:
        remarks.append("one of the two modules is in training mode, and the other is not")
    hints = (each.liberties for each in outcome.findings if isinstance(each, f.WouldPass))
    has_conv = any(
        node.op.startswith("conv_") or node.op == "conv" for node in traced.program.graph.nodes
    )
    if has_conv and circumstances.is_gpu and any("tf32" in each for each in hints):
        remarks.append(_CUDNN_TF32)
    if _may_round_operands(outcome, traced):
        remarks.append(_ROUNDED_OPERANDS)
    return list(map(f.Remark, remarks))


def _may_round_operands(outcome: Outcome, traced: Traced) -> bool:
    """Whether the errors are of the size that 16-bit operands give to the graph's f32 products."""
    graph = traced.program.graph
    halves = [x.type.dtype for x in graph.inputs if x.type.dtype in (F16, BF16)]
    products = (node for node in graph.nodes if node.op in ("matmul", "einsum", "attention"))
    if not halves or not any(next(node.operands).type.dtype == F32 for node in products):
        return False
    return all(not x.not_finite and x.error < 8 * halves[0].epsilon for x in outcome.wrong)
