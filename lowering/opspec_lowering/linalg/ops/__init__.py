"""Every op, a family a file. Importing a family registers its ops."""

import importlib
import pkgutil

from opspec_lowering.linalg.registry import OPS, stage_fusions

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")

__all__ = ["OPS", "stage_fusions"]
