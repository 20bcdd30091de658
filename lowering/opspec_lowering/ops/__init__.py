"""What each op is, whatever it is emitted as: a file for each family, and a record for each op."""

import importlib
import pkgutil

from opspec_lowering.ops.record import OPS, has_trait, list_stage_fusions
from opspec_lowering.ops.traits import Trait

for _family in pkgutil.iter_modules(__path__):  # importing a family registers its ops
    importlib.import_module(f"{__name__}.{_family.name}")

__all__ = ["OPS", "Trait", "has_trait", "list_stage_fusions"]
