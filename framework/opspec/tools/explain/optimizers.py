"""The optimizers of ONNX Runtime's without which a failure is gone."""

import time
from collections.abc import Callable, Collection, Sequence

from opspec.backends.onnxruntime.backend import CPU, OnnxRuntime, choose_flags
from opspec.backends.onnxruntime.flags import DISABLED, LEVEL
from opspec.backends.onnxruntime.optimizers import list_rules, list_transformers
from opspec.result.outcome import Outcome
from opspec.tools.explain.subject import NOT_AGAIN, SCRIPT, Conclusion, FailingCase, is_mended

_HOLDS_RULES = "_RuleBasedTransformer"
_ALL_OFF = f"{LEVEL}=disable_all"


def find_optimizers(failing: FailingCase, backend: OnnxRuntime, deadline: float) -> Conclusion:
    """Raises TimeoutError at the deadline."""
    if not failing.is_same(failing.attempt(failing.task)):
        return Conclusion(NOT_AGAIN)
    plain = failing.attempt(failing.with_flags([*failing.target.flags, _ALL_OFF]))
    if failing.is_same(plain):
        where = "a kernel" if failing.target.device.uri == CPU else "the execution provider"
        text = (
            f"The fault stays with all optimizers off (`{_ALL_OFF}`). So it is in {where}, or in "
            "a step that cannot be switched off, such as its adding and merging of casts. "
            "`opspec reduce` finds the node."
        )
        return _conclude(failing, backend, text)
    search = _Search(failing, backend, deadline)
    if not (causes := search.find_causes()):
        text = f"No optimizer that can be named is at fault, but with `{_ALL_OFF}` it "
        return _conclude(failing, backend, f"{text}{_describe_end(plain)}.")
    if not is_mended(ended := search.attempt_without(removed := search.choose_removal(causes))):
        text = (
            f"{_describe_causes(causes)} Without {_list_names(removed)} it {_describe_end(ended)}."
        )
        return _conclude(failing, backend, text, removed)
    return _conclude(failing, backend, search.describe(causes, removed), removed)


class _Search:
    """Finds a least set of optimizers that fails with all others off, which is a cause.

    If the failure outlasts the removal of a cause's members, there is a further cause.
    """

    def __init__(self, failing: FailingCase, backend: OnnxRuntime, deadline: float) -> None:
        self._failing, self._deadline = failing, deadline
        flags, provider = choose_flags(failing.task), str(failing.target.device.uri)
        self._given = flags.disabled
        self._transformers = list_transformers(backend.folder, provider, flags.entries)
        names = dict.fromkeys([*self._transformers, *list_rules(backend.folder)])
        self._names = [name for name in names if name not in self._given]
        self._outcomes: dict[frozenset[str], Outcome] = {frozenset(): failing.outcome}

    def attempt_without(self, names: Collection[str]) -> Outcome:
        if (key := frozenset(names)) not in self._outcomes:
            if time.monotonic() > self._deadline:
                raise TimeoutError
            flag = f"{DISABLED}={','.join([*self._given, *sorted(key)])}"
            task = self._failing.with_flags([*self._failing.target.flags, flag])
            self._outcomes[key] = self._failing.attempt(task)
        return self._outcomes[key]

    def _fails_with_only(self, names: Collection[str]) -> bool:
        return self._failing.is_same(self.attempt_without(set(self._names).difference(names)))

    def find_causes(self) -> list[list[str]]:
        causes: list[list[str]] = []
        left = self._names
        while not self._fails_with_only([]) and self._fails_with_only(left):
            cause = _find_least(left, self._fails_with_only)
            # A rule runs only inside its transformer.
            if not set(cause) <= set(self._transformers):
                cause = [name for name in cause if not name.endswith(_HOLDS_RULES)]
            causes.append(cause)
            if self._list_menders(cause):
                break
            left = [name for name in left if name != cause[-1]]
        return causes

    def _list_menders(self, cause: Sequence[str]) -> list[str]:
        return [name for name in cause if is_mended(self.attempt_without([name]))]

    def choose_removal(self, causes: Sequence[Sequence[str]]) -> list[str]:
        if menders := self._list_menders(causes[-1]):
            return menders[-1:]
        removed = [cause[-1] for cause in causes]
        return _find_least(removed, lambda names: is_mended(self.attempt_without(names)))

    def describe(self, causes: Sequence[Sequence[str]], removed: Sequence[str]) -> str:
        if removed[1:]:
            text = f"Removing one optimizer does not mend it; removing {_list_names(removed)} does."
            return f"{text} {_describe_causes(causes)}"
        (name,) = removed
        kind = "optimizer" if name in self._transformers else "rewrite rule"
        text = f"Without the {kind} `{name}` the fault is gone."
        if name.endswith(_HOLDS_RULES):
            text += " Which of its rules is at fault was not found."
        if others := [each for each in self._list_menders(causes[-1]) if each != name]:
            text += f" It is also gone without {' or '.join(f'`{each}`' for each in others)}."
        return f"{text} {_describe_causes(causes)}"


def _find_least(names: Sequence[str], holds: Callable[[Sequence[str]], bool]) -> list[str]:
    """A part of `names` of which `holds` is still true. It drops ever shorter runs of them."""
    kept, size = list(names), len(names)
    while size > 1:
        size, start = (size + 1) // 2, 0
        while start < len(kept):
            if holds(fewer := kept[:start] + kept[start + size :]):
                kept = fewer
            else:
                start += size
    return kept


def _list_names(names: Sequence[str]) -> str:
    return " and ".join(f"`{name}`" for name in names)


def _describe_causes(causes: Sequence[Sequence[str]]) -> str:
    each = (_list_names(cause) + " together" * (len(cause) > 1) for cause in causes)
    return f"With all others off, it fails with {', and also with '.join(each)}."


def _describe_end(outcome: Outcome) -> str:
    return "is gone" if is_mended(outcome) else f"ends otherwise ({outcome.headline})"


def _conclude(
    failing: FailingCase, backend: OnnxRuntime, text: str, removed: Sequence[str] = ()
) -> Conclusion:
    script = backend.write_script(failing.task, failing.compute_expected(), removed)
    if not removed:
        return Conclusion(text, {SCRIPT: script})
    names = [*choose_flags(failing.task).disabled, *removed]
    text += f"\nTo opspec that is `--flag={DISABLED}={','.join(names)}`, and to ONNX Runtime:"
    line = f"session = onnxruntime.InferenceSession(model, options, {DISABLED}={names})"
    return Conclusion(text, {SCRIPT: script}, line, "python")
