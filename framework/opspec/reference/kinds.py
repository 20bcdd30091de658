"""Which ops do what to the errors of their operands."""

import dataclasses

from opspec.reference.registry import REFERENCES
from opspec_lowering.graph import Node

PRODUCTS = frozenset(
    {"matmul", "gemm", "einsum", "matmul_integer", "conv", "conv_transpose", "conv_block"}
    | {"conv_backward_data", "conv_backward_weights", "scaled_matmul"}
)
SUMS = frozenset(
    {"reduce_sum", "reduce_mean", "reduce_l1", "reduce_sum_square", "cumsum", "avg_pool"}
    | {"conv_backward_bias"}
)
CENTRING = frozenset({"layer_norm", "instance_norm", "group_norm"})
GATHERS = frozenset({"gather", "gather_elements", "gather_nd"})
SCATTERS = frozenset({"scatter_elements", "scatter_nd"})
RANKING = frozenset({"argmax", "argmin", "hardmax", "top_k", "sort", "argsort"})
COMPARISONS = frozenset({"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"})
ROUNDINGS = frozenset({"floor", "ceil", "round", "trunc"})
DIVISIONS = frozenset({"divide", "floor_divide", "mod", "fmod"})
# No value has a say in where an element goes.
REARRANGEMENTS = frozenset(
    {"transpose", "reshape", "broadcast", "unsqueeze", "squeeze", "flatten", "flip", "tile"}
    | {"depth_to_space", "space_to_depth", "split", "stack", "concat", "barrier", "getitem", "pad"}
    | {"relayout", "upsample", "tril", "triu"}
)
# Each element of the result is one of an operand's, wherever its place says.
MOVES = REARRANGEMENTS | GATHERS | {"scan", "cond"}
# The values choose among an operand's elements or whole numbers, so nothing is rounded.
SELECTIONS = (
    RANKING
    | ROUNDINGS
    | {"where", "maximum", "minimum", "clip", "relu", "reduce_max", "reduce_min", "max_pool"}
    | {"negative", "abs", "sign", "eye", "iota", "one_hot"}
)

# Their result is finite wherever their operands are, however uncertain those are.
WITHOUT_POLES = CENTRING | GATHERS | SCATTERS | {"rms_norm", "attention", "reduce_log_sum_exp"}
# A result comes from many elements, whose errors may cancel.
MIXING = PRODUCTS | SUMS | WITHOUT_POLES | {"reduce_l2", "lp_pool", "lrn", "resize", "log_softmax"}
# The errors of two operands may cancel.
CANCELLING = frozenset({"add", "subtract", "multiply", "divide", "where", "batch_norm"})
# A result may stay put, or move smoothly, up to an edge that few samples reach.
_JUMPING = (
    RANKING
    | COMPARISONS
    | ROUNDINGS
    | {
        *("convert", "quantize_linear", "sign", "floor_divide", "mod", "fmod", "arctan2", "shrink"),
        *("thresholded_relu", "relu", "clip", "maximum", "minimum", "hard_sigmoid", "activation"),
    }
)


def is_users(op: str) -> bool:
    """Of a user's op nothing is known, even if it has taken the name of one of ours."""
    return op in REFERENCES and not REFERENCES[op].__module__.startswith(__package__)


def by_kind(node: Node) -> Node:
    """The node as these tables may see it: a user's op has no name."""
    return dataclasses.replace(node, op="") if is_users(node.op) else node


def can_jump(op: str) -> bool:
    """`op` is from `by_kind`."""
    return op in _JUMPING or not op
