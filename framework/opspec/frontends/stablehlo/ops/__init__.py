"""Importing this registers every op."""

from opspec.frontends.stablehlo.ops import (  # noqa: F401
    chlo,
    control,
    elementwise,
    indexing,
    products,
    reductions,
    shapes,
    sorting,
)
