"""`opspec.define_kernel`: a user's function as a target."""

import inspect
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any, Literal

from opspec.backends import registry
from opspec.errors import OpspecError
from opspec.run.known.matching import is_named

Arrays = Literal["numpy", "torch"]


@dataclass(frozen=True)
class Origin:
    """A module that defines a kernel when it is imported, as a worker can do again."""

    file: Path
    name: str  # empty unless it is in a package


@dataclass(frozen=True, eq=False)
class Kernel:
    target: str
    spec: str
    function: Callable[..., Any]
    arrays: Arrays
    device: str
    folder: Path
    origin: Origin | None

    @property
    def place(self) -> tuple[str, str, Origin | None]:
        """What finds it in another process."""
        return self.target, self.spec, self.origin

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
    caller = sys._getframe(1)
    origin = _origin(caller)
    file = origin.file if origin else Path(caller.f_code.co_filename).resolve()
    KERNELS.append(Kernel(name, spec, function, arrays, str(device), file.parent, origin))
    registry.register(name, OwnKernels)


def _origin(frame: FrameType | None) -> Origin | None:
    """None for a call from a script, a test or a hook, which no import would repeat."""
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    names = frame.f_globals if frame else {}
    if names.get("__name__") in (None, "__main__") or "__file__" not in names:
        return None
    file = Path(names["__file__"]).resolve()
    is_packaged = names.get("__package__") and file.with_name("__init__.py").is_file()
    return Origin(file, names["__name__"] if is_packaged else "")


def kernel_for(target: str, spec: Path) -> Kernel | None:
    """The nearest conftest.py's, and its last."""
    found = [each for each in KERNELS if each.target == target and each.implements(spec)]

    def nearness(kernel: Kernel) -> int:
        return len(kernel.folder.parts) if spec.resolve().is_relative_to(kernel.folder) else 0

    return max(reversed(found), key=nearness, default=None)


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
