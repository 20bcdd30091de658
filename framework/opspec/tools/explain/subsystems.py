"""The part of torch.compile in which a failure arises, by PyTorch's own bisector."""

import dataclasses
import time
from pathlib import Path
from typing import Any

from opspec.backends.liberties import list_torch_liberties
from opspec.backends.protocol import CompileTask
from opspec.backends.torch import backend as torch_backend
from opspec.backends.torch.backend import PyTorch
from opspec.backends.workers import WorkerKind, WorkerPool
from opspec.result.outcome import Outcome
from opspec.tools.explain.subject import NOT_AGAIN, SCRIPT, Conclusion, FailingCase, is_mended

_INDUCTOR = "inductor"
_BACK_ENDS = {
    "eager": "eager PyTorch's own kernels, or Dynamo's tracing; `--target torch` tells which",
    "aot_eager": "AOTAutograd's tracing, before any decomposition",
    "aot_eager_decomp_partition": "the decompositions or the partitioner, before Inductor",
    "aot_eager_decomp_partition_crossref": "a fake tensor's shape, strides or dtype",
    _INDUCTOR: "Inductor",
}
# The back end, the subsystem that is switched off, and how far the search of that has come.
_Step = tuple[str, str | None, str | None]


def find_subsystem(failing: FailingCase, backend: PyTorch, deadline: float) -> Conclusion:
    """Raises TimeoutError at the deadline."""
    files = {SCRIPT: backend.write_script(failing.task, failing.compute_expected())}
    if (task := _choose_task(failing)) is None:
        return Conclusion(NOT_AGAIN, files)
    outcomes: dict[_Step, Outcome] = {}
    kind, answer = _bisect(failing, task, outcomes, deadline)
    if kind == "error" or answer is None:
        why = answer or "the case was right at every step"
        return Conclusion(f"PyTorch's bisector came to no end: {why}", files)
    text, command = _describe_result(outcomes, *answer)
    if unclear := [
        f"`{subsystem or name}`"
        for (name, subsystem, _), outcome in outcomes.items()
        if not is_mended(outcome) and outcome.status != failing.outcome.status
    ]:
        text += f" Steps of {', '.join(dict.fromkeys(unclear))} ended in another way."
    return Conclusion(text, files, command)


def _choose_task(failing: FailingCase) -> CompileTask | None:
    """Most steps run eager kernels, so it gets their liberties too, unless those hide the fault."""
    target = failing.target
    eager = list_torch_liberties(False, target.device.is_gpu, ())
    lenient = dataclasses.replace(target, allow_with=target.allow_with + eager)
    tasks = (dataclasses.replace(failing.task, target=each) for each in (lenient, target))
    return next((task for task in tasks if failing.is_same(failing.attempt(task))), None)


def _bisect(
    failing: FailingCase, task: CompileTask, outcomes: dict[_Step, Outcome], deadline: float
) -> tuple[str, Any]:
    """Gives the bisector's last answer, and fills `outcomes` on the way."""
    state = failing.scratch / "bisection"
    target = dataclasses.replace(task.target, backend=PyTorch(state))
    script = Path(torch_backend.__file__).with_name("bisector.py")
    environment = {"TORCHINDUCTOR_CACHE_DIR": str(failing.scratch / "cache")}
    kind = WorkerKind(script, title="PyTorch's bisector", environment=environment, start_seconds=60)
    pool = WorkerPool(kind, failing.runner.sessions.resources)
    with pool.acquire("bisector", lambda: str(state), fresh=True) as bisector:
        is_right = None
        while (news := bisector.ask("advance", is_right))[0] == "step":
            _, subsystem, phase = step = news[1]
            # Where no subsystem mends it, the bisector goes through them again and again.
            if step not in outcomes or phase == "bisect":
                if time.monotonic() > deadline:
                    raise TimeoutError
                outcomes[step] = failing.attempt(dataclasses.replace(task, target=target))
            # Another kind of failure neither blames a back end nor clears a subsystem.
            is_alike = outcomes[step].status == failing.outcome.status
            is_right = is_mended(outcomes[step]) if subsystem else not is_alike
    return news[0], news[1]


def _describe_result(
    outcomes: dict[_Step, Outcome],
    name: str,
    subsystem: str | None,
    number: int | None,
    detail: str | None,
) -> tuple[str, str]:
    """A text, and commands that show it with the stock tools."""
    place = _BACK_ENDS.get(name, "what that adds to the one before")
    text = (
        f"The first back end of torch.compile that fails is `{name}`, so the fault is in {place}."
    )
    right = [each for (each, part, _), end in outcomes.items() if not part and is_mended(end)]
    run = f"python {SCRIPT}"
    if subsystem and (name, subsystem, "bisect") in outcomes and number is not None:
        culprit = f": `{detail}`" if detail else ""
        text += (
            f"\nPyTorch's bisector names the subsystem `{subsystem}`, and in it step {number}"
            f"{culprit}. The fault is gone with that step and all later ones switched off."
        )
        chosen = f"TORCH_BISECT_BACKEND={name} TORCH_BISECT_SUBSYSTEM={subsystem} TORCH_BISECT_MAX"
        return text, f"{chosen}={number} {run}  # wrong\n{chosen}={number - 1} {run}  # right"
    if subsystem:
        text += f"\nPyTorch's bisector finds that the option `{detail}` mends it."
    elif name == _INDUCTOR:
        text += (
            "\nSwitching off no one of its subsystems mends it, not even all of its lowerings. "
            "`opspec reduce` finds the node."
        )
    lines = [f"TORCH_BISECT_BACKEND={name} {run}  # wrong"]
    lines += [f"TORCH_BISECT_BACKEND={each} {run}  # right" for each in right[-1:]]
    return text, "\n".join(lines)
