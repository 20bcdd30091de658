"""Draws integers that choose among classes or places."""

import math

import numpy as np

from opspec_lowering.graph import Array, Shape


def draw_class_labels(
    random: "np.random.Generator", shape: Shape, classes: int, hole: int, share: float
) -> Array:
    """A share of them is `hole`. The last class and the first are among the rest, if they fit."""
    size = math.prod(shape)
    labels = random.integers(0, classes, size)
    labels[:2] = [classes - 1, 0][:size]
    holes = size if share == 1 else min(math.ceil(share * size), size - 1)
    labels[size - holes :] = hole
    return random.permutation(labels).reshape(shape)


def draw_page_table(random: "np.random.Generator", shape: Shape, pages: int) -> Array:
    """Distinct pages in any order. The last is among them: its address takes the most bits."""
    others = random.choice(pages - 1, max(math.prod(shape) - 1, 0), replace=False)
    return random.permutation(np.append(others, pages - 1))[: math.prod(shape)].reshape(shape)
