"""What a user may change about how a dtype's results are judged."""

from collections.abc import Container
from typing import Any, Self

from pydantic import Field, model_validator

from opspec.base.models import Model

PASS_RULES = frozenset({"scale", "atol", "rtol", "rms"})


def _amount(description: str | None = None) -> Any:
    return Field(None, description=description, ge=0, allow_inf_nan=False)


class Tolerance(Model):
    """One dtype's pass rule, and changes to its row of the precision table."""

    scale: float | None = _amount("Times the derived bound")
    atol: float | None = _amount("With rtol, NumPy's allclose")
    rtol: float | None = _amount()
    rms: float | None = _amount("The most for RMS error over peak magnitude")
    unit_roundoff: float | None = _amount()
    smallest_normal: float | None = _amount()
    flushes_subnormals: bool | None = None
    divide_ulps: float | None = _amount()
    math_ulps: float | None = _amount()
    math_absolute: float | None = _amount()

    @model_validator(mode="after")
    def _check_one_rule(self) -> Self:
        allclose = self.atol is not None or self.rtol is not None
        if allclose + (self.scale is not None) + (self.rms is not None) > 1:
            raise ValueError("choose one of {scale}, {atol, rtol} and {rms}")
        return self

    @property
    def has_pass_rule(self) -> bool:
        return bool(self.given(PASS_RULES))

    def drop_pass_rule(self) -> Self:
        return self.model_copy(update=dict.fromkeys(PASS_RULES))

    def given(self, among: Container[str] | None = None) -> dict[str, Any]:
        """The figures that are set."""
        figures = {name: value for name, value in vars(self).items() if value is not None}
        return {name: value for name, value in figures.items() if among is None or name in among}
