"""Imports the installed packages that define ops."""

import importlib
from contextvars import ContextVar
from functools import cache

from opspec.base.installed import find_entry_points
from opspec.errors import OpspecError

GROUP = "opspec.ops"
# The module of the entry point that is being imported.
importing = ContextVar("importing", default="")


@cache
def load_op_packages() -> None:
    for entry in find_entry_points(GROUP):
        token = importing.set(entry.module)
        try:
            importlib.import_module(entry.module)
        except Exception as error:
            package = entry.dist.name if entry.dist else entry.name
            raise OpspecError(
                f"the ops of the package {package} did not load from {entry.module}: "
                f"{type(error).__name__}: {error}; mend the package or uninstall it"
            ) from error
        finally:
            importing.reset(token)
