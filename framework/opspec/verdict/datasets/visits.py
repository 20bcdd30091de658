"""What the search sees of an op as it is evaluated, and what it asks of the values there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from opspec_lowering.graph import Array
from opspec_lowering.graph.dtypes import DType


@dataclass(frozen=True)
class Operand:
    value: Array
    dtype: DType
    origins: frozenset[str]  # the inputs that it is computed from

    @cached_property
    def constant(self) -> float | None:
        """Its one value, if no input has a say in it."""
        is_constant = not self.origins and self.value.size and self.value.min() == self.value.max()
        return self.value.flat[0].item() if is_constant else None


@dataclass(frozen=True)
class Visit:
    """An op as the reference met it. `op` is the reference's name, for MLIR's ops too."""

    op: str
    operands: Sequence[Operand]
    result: Operand
    attributes: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Goal:
    """A condition on what arrives at one op, such as that a comparison is false somewhere."""

    kind: str  # the name of a data set that is made for it
    label: str  # which of the op's goals it is
    is_met: bool | np.bool
    origins: frozenset[str] = frozenset()  # the inputs that bear on it, if not all of the op's
    edge: float | None = None  # a value that meets it, if it arrives unchanged
    # What a warning says of the op if no data meets it. Without one it is only worth a try.
    warning: str = ""

    @property
    def needs_non_finite(self) -> bool:
        """Whether it takes a NaN or an infinity, which other data is to avoid."""
        return self.edge is not None and not np.isfinite(self.edge)
