"""What a user may change about how a dtype's results are judged."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from opspec.base.models import Model

Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Tolerance(Model):
    """One dtype's pass rule, and changes to its row of the precision table."""

    scale: Amount | None = Field(default=None, description="Times the derived bound")
    atol: Amount | None = Field(default=None, description="With rtol, NumPy's allclose")
    rtol: Amount | None = None
    rms: Amount | None = Field(
        default=None, description="The most for RMS error over peak magnitude"
    )
    unit_roundoff: Amount | None = None
    smallest_normal: Amount | None = None
    flushes_subnormals: bool | None = None
    divide_ulps: Amount | None = None
    math_ulps: Amount | None = None
    math_absolute: Amount | None = None

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        allclose = self.atol is not None or self.rtol is not None
        if allclose + (self.scale is not None) + (self.rms is not None) > 1:
            raise ValueError("choose one of {scale}, {atol, rtol} and {rms}")
        return self
