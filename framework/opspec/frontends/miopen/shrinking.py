"""Fits a problem to --max-macs. Only the batch and the image change."""

import dataclasses
import math

from opspec.frontends.miopen.problem import Problem
from opspec_lowering.graph.errors import RuleError

# A depthwise or 1x1 convolution reaches the limit only with tensors of gigabytes.
_MACS_FOR_AN_ELEMENT = 100
_ELEMENTS_ALWAYS_ALLOWED = 1 << 16
# The least batch and output extent, tried in turn: a batch of two still tests its index, and an
# output of eight still has an inside.
_FLOORS = ((2, math.inf), (2, 8), (1, 8), (1, 1))


def shrink_problem(problem: Problem, max_macs: float) -> Problem:
    """Raises RuleError."""
    most = max(max_macs / _MACS_FOR_AN_ELEMENT, _ELEMENTS_ALWAYS_ALLOWED)

    def fits(each: Problem) -> bool:
        x, _, y = map(math.prod, each.shapes)
        return each.macs <= max_macs and max(x, y) <= most

    for batch, extent in _FLOORS:
        while not fits(problem) and (smaller := _halve_problem(problem, batch, extent)):
            problem = smaller
    if problem.macs > max_macs:
        raise RuleError(
            f"at its smallest it needs {problem.macs:,} multiply-adds, "
            f"over --max-macs {max_macs:,.0f}"
        )
    return problem


def _halve_problem(problem: Problem, least_batch: int, least_out: float) -> Problem | None:
    if problem.batch > least_batch:
        return dataclasses.replace(problem, batch=max(problem.batch // 2, least_batch))
    for axis in sorted(range(len(problem.image)), key=lambda axis: -problem.out[axis]):
        # By whole strides, so that as much input is left unread as before.
        size, step = problem.image[axis], 1 if problem.is_transposed else problem.stride[axis]
        cut = max(size // 2 // step, 1)
        while cut:
            image = (*problem.image[:axis], size - cut * step, *problem.image[axis + 1 :])
            smaller = dataclasses.replace(problem, image=image)
            if image[axis] >= 1 and smaller.out[axis] >= least_out:
                return smaller
            cut //= 2
    return None
