"""Which of the flags in force a failure needs."""

import dataclasses
import time
from collections.abc import Sequence

from opspec.backends.iree.recipes import flag_name
from opspec.backends.protocol import CompileTask
from opspec.errors import OpspecError
from opspec.result.symptom import classify_failure
from opspec.run.targets import resolve_targets
from opspec.tools.explain.subject import Conclusion, FailingCase

# Without these there is nothing to compile for.
_CHOOSING = (
    *("iree-hal-target-device", "iree-hal-local-target-device-backends"),
    *("iree-hal-target-backends", "iree-rocm-target", "iree-hip-target"),
)


def find_needed_flags(failing: FailingCase, given: Sequence[str], deadline: float) -> Conclusion:
    """Tries the case without each flag in turn. `given` are those of --flag."""
    flags = failing.target.flags
    optional = [flag for flag in flags if flag_name(flag) not in _CHOOSING or flag in given]
    fewest = failing.with_flags([flag for flag in flags if flag not in optional])
    if not optional or (not given and failing.is_same(failing.attempt(fewest))):
        return Conclusion("It needs no flag but those that choose the target.")
    lines, untried = [], []
    for flag in sorted(optional, key=lambda each: each not in given):
        if time.monotonic() > deadline:
            untried.append(flag)
        elif not failing.is_same(outcome := failing.attempt(_drop_flag(failing, flag, given))):
            other = f"ends otherwise ({classify_failure(outcome) or outcome.status})"
            how = {"passed": "passes", "compiled": "compiles"}.get(outcome.status, other)
            lines.append(f"It needs the flag `{flag}`: without that it {how}.")
    if untried:
        lines.append(f"The time ran out (--time) before these were tried: {' '.join(untried)}.")
    return Conclusion(
        " ".join(lines) or "It needs no one flag: it fails without each of them in turn."
    )


def _drop_flag(failing: FailingCase, flag: str, given: Sequence[str]) -> CompileTask:
    """A flag of the user's may have replaced one of the target's own, which then comes back."""
    target, rest = failing.target, [each for each in given if each != flag]
    if flag in given:
        try:
            settings, release = failing.runner.options.settings, target.backend.choice
            (other,) = resolve_targets(
                [target.name], settings, rest, release, target.via, target.fusion
            )
            other = dataclasses.replace(other, takes_models=target.takes_models)
            return dataclasses.replace(failing.task, target=other)
        except OpspecError:
            pass  # the other flags need it, which the compiler will say
    return failing.with_flags([each for each in target.flags if each != flag])
