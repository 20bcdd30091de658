"""Every problem, by name."""

import activations
import attention
import convolutions
import gradients
import indexing
import networks
import norms
import pools
import products
import quantization
import resizes
import softmaxes
import sums
from tensors import DTYPES

# The slowest come first, so that the processes end together.
FAMILIES = (
    *(networks, attention, gradients, products, convolutions, norms, softmaxes),
    *(sums, indexing, resizes, activations, pools, quantization),
)
PROBLEMS = {
    problem.name: problem
    for family in FAMILIES
    for dtype in DTYPES
    for problem in family.problems(dtype)
}
