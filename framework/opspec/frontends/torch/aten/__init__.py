"""What each ATen op means in our ops. Nothing in this package imports PyTorch."""

from opspec.frontends.torch.aten import (  # noqa: F401  (they fill the table)
    activations,
    creation,
    elementwise,
    indexing,
    losses,
    norms,
    products,
    recurrent,
    reductions,
    resizing,
    shapes,
    windows,
)
from opspec.frontends.torch.aten.table import TABLE, translate_call

__all__ = ["TABLE", "translate_call"]
