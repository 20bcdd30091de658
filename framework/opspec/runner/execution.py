"""Runs a compiled function and judges what it gives. Needs no compiler."""

from collections.abc import Callable, Sequence

import numpy as np

from opspec.iree.devices import Call, Devices
from opspec.iree.targets import Device
from opspec.options import Options
from opspec.outcome import Outcome
from opspec.verdict.judgement import Standard


def only_compiled(device: Device, options: Options) -> Outcome:
    if options.require_device:
        return Outcome("no_device", "run", f"--require-device, but there is {device.description}")
    return Outcome("compiled", "compile", f"compiled, not run: {device.description}")


def execute(
    devices: Devices,
    uri: str,
    call: Call,
    names: Sequence[str],
    standard: Callable[[], Standard],
    twice: bool,
) -> Outcome:
    """Raises Failure. The standard is made once the device has let go of its data."""
    outputs = dict(zip(names, devices.run(uri, call), strict=True))
    verdict = standard().judge(outputs)
    if standard().conflict:
        return Outcome("bad_spec", "spec", standard().conflict, verdict)
    if not verdict.ok:
        return Outcome("wrong_result", "compare", str(verdict), verdict)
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
