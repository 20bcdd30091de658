"""`opspec.define_kernel`: a user's function as a target."""

import itertools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from opspec.backends import registry
from opspec.errors import OpspecError
from opspec.extension.kernels.backend import OwnKernels
from opspec.extension.kernels.binding import is_torch_op
from opspec.extension.kernels.registry import KERNELS, Arrays, Kernel
from opspec.extension.targets import check_target_name
from opspec.harness.modules import is_module
from opspec.run.user_code.definitions import DEFINITIONS, add_definition, find_origin


def define_kernel(
    target: str,
    spec: str,
    function: Callable[..., Any],
    *,
    arrays: Arrays = "numpy",
    device: str = "cpu",
) -> None:
    """Makes the function that target's implementation of that spec, named as in known failures.

    It gets, by name, the inputs, constants and variables that it has parameters for. It returns
    the output, or the outputs as a tuple or a dict. `arrays="torch"` gives it tensors on `device`.

    It may also be a `torch.nn.Module`, whose parameters and buffers become the spec's tensors, or
    an op of `torch.ops`. Those take tensors, and take them in order where the names differ.
    """
    name = check_target_name(target, "kernel")
    if not (isinstance(spec, str) and spec):
        raise OpspecError(f"spec must be a spec's name, such as 'softmax', got {spec!r}")
    if not callable(function):
        raise OpspecError(f"the kernel for '{spec}' must be a function, got {function!r}")
    if arrays not in ("numpy", "torch"):
        raise OpspecError(f"arrays must be 'numpy' or 'torch', got {arrays!r}")
    if is_module(function) or is_torch_op(function):
        arrays = "torch"
    if arrays == "numpy" and device != "cpu":
        raise OpspecError(f"NumPy has no device {device!r}; give arrays='torch'")
    origin = find_origin()
    file = (origin.file if origin else Path(sys._getframe(1).f_code.co_filename)).resolve()
    keys = (f"{name}:kernel:{spec}:{file}:{n}" for n in itertools.count())
    key = next(each for each in keys if each not in DEFINITIONS)
    definition = add_definition(key, f"the kernel of {name} for '{spec}'", function, name)
    KERNELS.append(Kernel(name, spec, function, arrays, str(device), file.parent, definition))
    registry.register(name, OwnKernels)
