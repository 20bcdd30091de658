"""The kernels that have been defined, and which of them implements a spec."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from opspec.run.known.matching import is_named
from opspec.run.user_code.definitions import Definition
from opspec.run.user_code.startup import current_supervision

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

    def implements(self, spec: Path) -> bool:
        path = spec.resolve()
        path = path.with_name(path.name.replace(".reduced.", "."))
        folder = self.folder if path.is_relative_to(self.folder) else path.parent
        return is_named(self.spec, folder, path)


KERNELS: list[Kernel] = []


def find_kernel(target: str, spec: Path) -> Kernel | None:
    """The last one defined in the nearest conftest.py, unless the calling script defined one."""
    found = [each for each in KERNELS if each.target == target and each.implements(spec)]
    if is_supervised := bool(current_supervision()):
        found = [each for each in found if each.definition.author != "test"]

    def rank(kernel: Kernel) -> tuple[bool, int]:
        made = kernel.definition
        is_own = not is_supervised and (made.runs_here or not made.is_from_startup)
        is_above = spec.resolve().is_relative_to(kernel.folder)
        return is_own, len(kernel.folder.parts) if is_above and not is_own else 0

    return max(reversed(found), key=rank, default=None)
