"""Numerical tests for ML compilers and kernels, written as short YAML specs.

PYTEST_DONT_REWRITE: `opspec run` imports this package before pytest starts.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opspec.api import Case, Spec, load, trace
    from opspec.backends.failure import Unsupported
    from opspec.checking.api import assert_matches, check
    from opspec.errors import OpspecError, SpecError, WeakPassWarning
    from opspec.extension.compilers.define import define_compiler
    from opspec.extension.kernels.define import define_kernel
    from opspec.extension.ops.define import define_op
    from opspec.result.outcome import Outcome, Verdict

__all__ = [
    "Case",
    "OpspecError",
    "Outcome",
    "Spec",
    "SpecError",
    "Unsupported",
    "Verdict",
    "WeakPassWarning",
    "assert_matches",
    "check",
    "define_compiler",
    "define_kernel",
    "define_op",
    "load",
    "trace",
]


def __getattr__(name: str) -> Any:
    # Every pytest run imports this package for its plugin, so nothing else loads until it is used.
    if name not in __all__:
        raise AttributeError(f"module 'opspec' has no attribute '{name}'")
    homes = {
        "Case": "api",
        "Spec": "api",
        "load": "api",
        "trace": "api",
        "assert_matches": "checking.api",
        "check": "checking.api",
        "define_compiler": "extension.compilers.define",
        "define_kernel": "extension.kernels.define",
        "define_op": "extension.ops.define",
        "Unsupported": "backends.failure",
        "Outcome": "result.outcome",
        "Verdict": "result.outcome",
    }
    return getattr(importlib.import_module(f"opspec.{homes.get(name, 'errors')}"), name)
