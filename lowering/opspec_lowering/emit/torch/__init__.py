"""A graph as the source of a PyTorch module. Writing it does not need PyTorch."""

from opspec_lowering.emit.torch import (  # noqa: F401  (the table)
    elementwise,
    gradients,
    movement,
    recurrent,
    sums,
    windows,
)
from opspec_lowering.emit.torch.source import Script, to_torch

__all__ = ["Script", "to_torch"]
