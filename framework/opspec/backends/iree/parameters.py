"""Hands IREE's runtime the weights that a module names."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from opspec.backends.protocol import CompileTask
from opspec.backends.weights import Weights, list_parameters, share_weights
from opspec_lowering.emit.linalg.bindings import ir
from opspec_lowering.emit.linalg.module import create_parameter
from opspec_lowering.graph import Array

Parameters = Mapping[str, Weights]  # by scope


def name_last_arguments(module: Any, names: Sequence[str]) -> None:
    """Those of the function in a module of the torch dialect become parameters of these names."""
    function = module.regions[0].blocks[0].operations[0]
    block = function.regions[0].blocks[0]
    kept = len(block.arguments) - len(names)
    with module.context, function.location, ir.InsertionPoint.at_block_begin(block):
        for name, argument in zip(names, list(block.arguments)[kept:], strict=True):
            shape, element = re.findall(r"\[(.*)\],(?:[su](?=i))?(\w+)", str(argument.type))[0]
            type_ = ir.Type.parse(f"tensor<{shape.replace(',', 'x')}x{element}>")
            stored = [create_parameter(name, type_)]
            cast = ir.Operation.create("torch_c.from_builtin_tensor", [argument.type], stored)
            argument.replace_all_uses_with(cast.result)
        for _ in names:
            block.erase_argument(kept)
        signature = ir.FunctionType.get(function.type.inputs[:kept], function.type.results)
        function.attributes["function_type"] = ir.TypeAttr.get(signature)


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
