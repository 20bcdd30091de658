"""The linalg forms of ops, in files that are named as their families are."""

import importlib
import pkgutil

for _family in pkgutil.iter_modules(__path__):  # importing a family adds its forms to the table
    importlib.import_module(f"{__name__}.{_family.name}")
