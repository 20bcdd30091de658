"""Matrix products."""

import numpy as np

from opspec.reference.bounded import Bounded
from opspec.reference.registry import reference
from opspec.reference.sums import accumulation, contracted, finished
from opspec_lowering.dtypes import DType


@reference
def matmul(
    a: Bounded, b: Bounded, accumulate: DType | None = None, out: DType | None = None
) -> Bounded:
    total, result = accumulation(a.dtype, accumulate, out)
    return finished(contracted(np.matmul, a, b, a.shape[-1], total), result)
