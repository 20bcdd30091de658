"""Ops in terms of others, for a system that lacks them. Narrow floats go through f32."""

from opspec_lowering.translation.formulas import (  # noqa: F401  (registers them)
    control,
    elementwise,
    movement,
    resizing,
    sums,
    windows,
)
