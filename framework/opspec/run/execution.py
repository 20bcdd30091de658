"""Runs a compiled function and judges what it gives. Needs no compiler."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from opspec.backends.iree.devices import Call, Devices
from opspec.backends.iree.targets import Device
from opspec.run.options import Options
from opspec.run.outcome import Outcome, Stage
from opspec.verdict.judgement import Verdict
from opspec_lowering.graph import Array

_LAVAPIPE_TURNS = 65_535
# One thread may work through several elements, and the cap is on all of its loops together.
_NEAR_THE_CAP = _LAVAPIPE_TURNS // 16


def with_loop_cap_note(outcome: Outcome, device: Device, longest_loop: int) -> Outcome:
    on_lavapipe = "llvmpipe" in device.description
    if outcome.status != "wrong_result" or not on_lavapipe or longest_loop <= _NEAR_THE_CAP:
        return outcome
    note = (
        f"note: lavapipe ends a kernel's loops after {_LAVAPIPE_TURNS:,} turns in all, and one "
        f"element here may take {longest_loop:,}; try a smaller size, or another device"
    )
    return dataclasses.replace(outcome, message=f"{outcome.message}\n{note}")


def only_compiled(device: Device, options: Options) -> Outcome:
    if options.require_device:
        return Outcome("no_device", "run", f"--require-device, but there is {device.description}")
    return Outcome("compiled", "compile", f"compiled, not run: {device.description}")


def execute(
    devices: Devices,
    uri: str,
    call: Call,
    names: Sequence[str],
    judge: Callable[[Mapping[str, Array]], Verdict],
    twice: bool,
) -> Outcome:
    """Raises Failure."""
    outputs = dict(zip(names, devices.run(uri, call), strict=True))
    verdict = judge(outputs)
    if not verdict.ok:
        stage: Stage = "spec" if verdict._failure == "bad_spec" else "compare"
        return Outcome(verdict._failure, stage, verdict._report, verdict)
    for (name, first), second in zip(
        outputs.items(), devices.run(uri, call) if twice else (), strict=False
    ):
        bits = f"u{first.itemsize}"
        if changed := np.count_nonzero(first.view(bits) != second.view(bits)):
            why = (
                f"{name}: {changed:,} of {first.size:,} elements differ between two runs (--twice)"
            )
            return Outcome("wrong_result", "compare", why)
    return Outcome("passed", "compare", "", verdict)
