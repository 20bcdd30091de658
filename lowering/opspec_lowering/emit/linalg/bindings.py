"""MLIR's Python bindings, each imported at its first use: a shape rule needs none of them."""

import importlib
from typing import Any

from opspec_lowering.graph.errors import RuleError


class _Deferred:
    # importlib.util.LazyLoader would import the parents at once, and is not safe under threads.
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        try:
            module = importlib.import_module(f"iree.compiler.{self._module}")
        except ModuleNotFoundError as error:
            if not (error.name or "").startswith("iree"):
                raise
            raise RuleError("MLIR needs IREE's compiler: pip install iree-base-compiler") from None
        setattr(self, name, found := getattr(module, name))
        return found


ir: Any = _Deferred("ir")
arith: Any = _Deferred("dialects.arith")
func: Any = _Deferred("dialects.func")
linalg: Any = _Deferred("dialects.linalg")
tensor: Any = _Deferred("dialects.tensor")
