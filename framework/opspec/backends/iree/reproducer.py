"""The steps of a bug report, with IREE's stock tools."""

import shlex
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from opspec.backends.iree.devices import format_signature
from opspec.backends.protocol import CompileTask
from opspec.backends.weights import WEIGHTS_FILE, list_parameters
from opspec.base.markdown import format_code_block
from opspec.result.status import Stage
from opspec.verdict.report import make_prefill
from opspec_lowering.graph import Array, TensorType
from opspec_lowering.graph.packing import carrier, to_carrier
from opspec_lowering.graph.weights import SCOPE

_INLINE_ELEMENTS = 512


def write_steps(
    task: CompileTask,
    mlir: str,
    stage: Stage,
    expected: Callable[[], Mapping[str, Array]],
    spec: str,
) -> list[str]:
    program, target = task.program, task.target
    commands = [_format_command("iree-compile model.mlir -o model.vmfb", target.flags)]
    notes = []
    if stage != "compile":
        outputs = program.graph.outputs
        inputs = [
            _format_tensor(ref.type, program.inputs[ref.name])
            or f"{format_signature(ref.type)}=@{file}"
            for position, ref in enumerate(program.graph.inputs)
            for file in [f"input_{position}.bin"]
        ]
        if any("=@" in each for each in inputs):
            notes.append(f"`opspec export {spec} -o DIR` writes the input files.")
        for ref in task.buffered_outputs.values():
            inputs.append(
                f"{format_signature(ref.type)}={_format_elements(make_prefill(carrier(ref.type).dtype))}"
            )
        driver = str(target.device.uri).partition("://")[0]  # the rest is this machine's
        start = f"iree-run-module --module=model.vmfb --device={driver}"
        if not program.mlir_file and list_parameters(task):
            start += f" --parameters={SCOPE}={WEIGHTS_FILE}"
            notes.append(f"`opspec export {spec} -o DIR` writes `{WEIGHTS_FILE}`.")
        commands.append(_format_command(start, [f"--input={each}" for each in inputs]))
        texts = [_format_tensor(outputs[name].type, array) for name, array in expected().items()]
        if all(texts):
            notes += ["Expected:", format_code_block("\n".join(texts))]
    shown = [format_code_block(mlir, "mlir"), format_code_block("\n".join(commands), "sh")]
    return ["Save this as `model.mlir`:", *shown, *notes]


def _format_command(start: str, arguments: Sequence[str]) -> str:
    return " \\\n  ".join([start, *map(shlex.quote, arguments)])


def _format_tensor(type_: TensorType, array: Array) -> str:
    """As iree-run-module reads it; nothing if it is too long to paste."""
    return (
        f"{format_signature(type_)}={_format_elements(array)}"
        if array.size <= _INLINE_ELEMENTS
        else ""
    )


def _format_elements(array: Array) -> str:
    flat = to_carrier(array).reshape(-1)
    if flat.dtype.kind in "biu":  # MLIR's integers have no sign, and IREE reads them as signed
        return " ".join(map(str, flat.view(f"i{flat.itemsize}")))
    shortest = map(str, flat.astype(np.float64 if flat.itemsize == 8 else np.float32))
    return " ".join(text.removesuffix(".0") for text in shortest)
