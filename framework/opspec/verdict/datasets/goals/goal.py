"""A condition on the values that arrive at an op."""

from dataclasses import dataclass

import numpy as np

from opspec_lowering.graph import Array

# This share of the elements is enough for a mistake in them to show.
_SHARE = 1 / 64


@dataclass(frozen=True)
class Goal:
    """A condition on what arrives at one op, such as that a comparison is false somewhere."""

    kind: str  # the name of a data set that is made for it
    label: str  # which of the op's goals it is
    is_met: bool | np.bool
    origins: frozenset[str] = frozenset()  # the inputs that bear on it, if not all of the op's
    edge: float | None = None  # a value that meets it, if it arrives unchanged
    span: tuple[int, int] | None = None  # the ends of a range of integers that does
    # What a warning says of the op if no data meets it. Without one it is only worth a try.
    warning: str = ""
    is_overdone: bool | np.bool = False  # whether the values are so large that a right kernel fails

    @property
    def needs_non_finite(self) -> bool:
        """Whether it takes a NaN or an infinity, which other data is to avoid."""
        return self.edge is not None and not np.isfinite(self.edge)


def is_common(marks: Array, share: float = _SHARE) -> bool:
    return bool(np.count_nonzero(marks) >= marks.size * share)
