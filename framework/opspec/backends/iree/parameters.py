"""Hands IREE's runtime the weights that a module names."""

from collections.abc import Mapping
from pathlib import Path

from opspec.backends.protocol import CompileTask
from opspec.backends.weights import Weights, share_weights
from opspec.program.data import Source
from opspec.program.held import hold_array
from opspec.program.mlir import Parameter
from opspec_lowering.graph import Array
from opspec_lowering.graph.packing import to_carrier
from opspec_lowering.graph.weights import SCOPE, list_weights

Parameters = Mapping[str, Weights]  # by scope
WEIGHTS_FILE = "weights.safetensors"  # a graph's, in an export


def list_parameters(task: CompileTask) -> Mapping[Parameter, Source]:
    """Those that the task's MLIR names."""
    program = task.program
    if own := program.mlir_file:
        return own.parameters if task.output_buffers else {}
    return {
        Parameter(SCOPE, ref.name): hold_array(to_carrier(program.constants[ref.name]))
        for ref in list_weights(program.graph)
    }


def find_parameters(task: CompileTask) -> Parameters:
    scopes: dict[str, dict[str, Array]] = {}
    for name, source in list_parameters(task).items():
        scopes.setdefault(name.scope, {})[name.key] = name.read(source)
    return {scope: share_weights(arrays) for scope, arrays in scopes.items()}


def link_parameters(parameters: Parameters, folder: Path) -> list[str]:
    """Gives the options with which a stock tool reads them. It tells a format by its suffix."""
    options = []
    for number, (scope, weights) in enumerate(parameters.items()):
        (path := folder / f"scope{number}.safetensors").symlink_to(weights.locate_file())
        options.append(f"--parameters={scope}={path}")
    return options
