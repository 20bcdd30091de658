"""Ops that are written into the graph as other ops, which are all that a run sees."""

from collections import ChainMap

from opspec.program.rewrites import gradients, recurrent  # noqa: F401  (registers them)
from opspec.program.rewrites.registry import REWRITES, add_call
from opspec_lowering.linalg.ops import OPS

# All that a spec may call. A user's op is in the first, so it wins.
CALLABLE = ChainMap(OPS, REWRITES)

__all__ = ["CALLABLE", "REWRITES", "add_call"]
