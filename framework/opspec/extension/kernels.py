"""`opspec.define_kernel`: a user's function as a target."""

import inspect
import itertools
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from opspec.backends import registry
from opspec.errors import OpspecError
from opspec.run.hosting.definitions import DEFINITIONS, Definition, add_definition, find_origin
from opspec.run.hosting.startup import current_supervision, is_worker
from opspec.run.known.matching import is_named

Arrays = Literal["numpy", "torch"]


@dataclass(frozen=True, eq=False)
class Kernel:
    target: str
    spec: str
    function: Callable[..., Any]
    arrays: Arrays
    device: str
    folder: Path
    definition: Definition

    @property
    def runs_here(self) -> bool:
        """Whether it stays in this process, where the caller's debugger can reach it."""
        return is_worker() or (not current_supervision() and self.definition.is_callers)

    def implements(self, spec: Path) -> bool:
        path = spec.resolve()
        path = path.with_name(path.name.replace(".reduced.", "."))
        folder = self.folder if path.is_relative_to(self.folder) else path.parent
        return is_named(self.spec, folder, path)


KERNELS: list[Kernel] = []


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
    """
    from opspec.extension.kernel_backend import OwnKernels

    if not (isinstance(target, str) and re.fullmatch(r"[A-Za-z0-9_][\w.+-]*", target, re.ASCII)):
        raise OpspecError(f"a target's name is letters, digits and _ . + -, got {target!r}")
    name = target.lower()
    if name in registry.kinds() and registry.backend_of(name) is not OwnKernels:
        raise OpspecError(f"'{target}' is a compiler's target; give your kernel's another name")
    if not (isinstance(spec, str) and spec):
        raise OpspecError(f"spec must be a spec's name, such as 'softmax', got {spec!r}")
    if not callable(function):
        raise OpspecError(f"the kernel for '{spec}' must be a function, got {function!r}")
    if arrays not in ("numpy", "torch"):
        raise OpspecError(f"arrays must be 'numpy' or 'torch', got {arrays!r}")
    if arrays == "numpy" and device != "cpu":
        raise OpspecError(f"NumPy has no device {device!r}; give arrays='torch'")
    origin = find_origin()
    file = (origin.file if origin else Path(sys._getframe(1).f_code.co_filename)).resolve()
    keys = (f"{name}:{spec}:{file}:{n}" for n in itertools.count())
    key = next(each for each in keys if each not in DEFINITIONS)
    definition = add_definition(key, f"the kernel of {name} for '{spec}'", function, name)
    KERNELS.append(Kernel(name, spec, function, arrays, str(device), file.parent, definition))
    registry.register(name, OwnKernels)


def kernel_for(target: str, spec: Path) -> Kernel | None:
    """The nearest conftest.py's, and its last. A caller's own comes before any of those."""
    found = [each for each in KERNELS if each.target == target and each.implements(spec)]
    if is_supervised := bool(current_supervision()):
        found = [each for each in found if each.definition.author != "test"]

    def rank(kernel: Kernel) -> tuple[bool, int]:
        is_own = not is_supervised and (kernel.runs_here or not kernel.definition.is_from_startup)
        is_above = spec.resolve().is_relative_to(kernel.folder)
        return is_own, len(kernel.folder.parts) if is_above and not is_own else 0

    return max(reversed(found), key=rank, default=None)


def parameters_of(function: Callable[..., Any], offered: list[str]) -> list[str]:
    """Those of the offered names that it takes. Raises TypeError if it needs another."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # a builtin with no signature
        raise TypeError("it has no named parameters; wrap it in a lambda") from None
    named = [
        each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    for each in named:
        if each.default is each.empty and each.name not in offered:
            raise TypeError(f"it takes '{each.name}', and the spec has {', '.join(offered)}")
    if any(each.kind == each.VAR_KEYWORD for each in parameters):
        return offered
    return [each.name for each in named if each.name in offered]
