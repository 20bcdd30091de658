"""All that a check needs of a framework: a traced reference, and a way to call either function."""

import os
import traceback
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opspec.backends.failure import Failure
from opspec.backends.protocol import CallResult
from opspec.frontends.traced import Traced
from opspec.harness.arguments import GuardedArguments
from opspec.harness.calls import KernelFault, Run, call_guarded
from opspec.result.findings import Remark
from opspec_lowering.graph import Array

_OURS = str(Path(__file__).parents[1])
_QUOTED_FRAMES = 4


class Caller(ABC):
    """One function or module, with guarded copies of the caller's arguments."""

    arguments: GuardedArguments
    without_gradient: Sequence[str] = ()  # the labels of those that its backward left out
    libraries: Sequence[str]  # the framework's folders, which a traceback leaves out
    backward_data_sets: Sequence[str] = ()  # on which it runs the backward pass in another way

    def __init__(self, function: Any, traced: Traced) -> None:
        self._function, self._traced = function, traced

    @abstractmethod
    def _run(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        """Its outputs for these inputs, all by the graph's names. Raises WrongReturn."""

    def _choose_run(self, inputs: Mapping[str, Array], data_set: str) -> Run:
        return self._run

    def call(self, inputs: Mapping[str, Array], data_set: str) -> CallResult:
        """On one data set of the traced program. Raises Failure."""
        types = {name: y.type for name, y in self._traced.program.graph.outputs.items()}
        run = self._choose_run(inputs, data_set)
        try:
            made = call_guarded(self._function, run, self.arguments, inputs, types)
        except KernelFault as fault:
            raise Failure(fault.status, "run", *fault.findings, *self._quote(fault)) from None
        return CallResult([made.outputs[name] for name in types], {**inputs, **made.arguments})

    def _quote(self, fault: KernelFault) -> list[Remark]:
        """The last frames of the kernel's exception, less ours and the framework's."""
        frames = traceback.extract_tb(fault.__cause__.__traceback__) if fault.__cause__ else []
        folders = tuple(f"{each}{os.sep}" for each in (_OURS, *self.libraries))
        own = [each for each in frames if not each.filename.startswith(folders)]
        lines = "".join(traceback.format_list(own[-_QUOTED_FRAMES:])).rstrip()
        return [Remark(f"its traceback ends with\n{lines}")] if own else []


@dataclass(frozen=True)
class Pair:
    framework: str  # as a report names it
    traced: Traced
    kernel: Caller
    reference: Caller
    training_modes: Sequence[bool] = ()  # of the kernel and the reference, if they are modules
    warnings: Sequence[str] = ()  # of what the check leaves out
    remarks: Sequence[str] = ()  # for a failure, on how the parameters and buffers were matched
