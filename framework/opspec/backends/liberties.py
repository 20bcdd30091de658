"""The liberties that each system takes by default, and in which ops. Those have wildcards."""

from collections.abc import Sequence

from opspec.program.liberties import SPLIT_SUMS

InOps = tuple[str, tuple[str, ...]]
ByOp = tuple[InOps, ...]

_MATRIX_PRODUCTS = ("matmul", "gemm", "einsum")
# Their CPU and fallback kernels add each tap's or each sample's part into the result.
_BACKWARD_CONVOLUTIONS = ("conv_transpose", "conv_backward_data", "conv_backward_weights")
_CONVOLUTIONS = ("conv", "conv_block", *_BACKWARD_CONVOLUTIONS)
# An axis that only one operand has is added up, and rounded, before the product.
_IN_EINSUM: InOps = ("narrow", ("einsum",))

# IREE's front ends compute each step of a 16-bit op in 16 bits. Only products get a wide sum.
OF_IREES_FRONT_ENDS: ByOp = (
    ("narrow_sums", ("reduce_*", "*_pool", "*_norm", "*softmax", "lrn", "conv_backward_bias")),
    ("narrow_sums", ("cumsum",)),
    (SPLIT_SUMS, ("einsum",)),
)
# Its matrix instructions flush 16-bit subnormals.
OF_GFX90A: ByOp = (("flush", (*_MATRIX_PRODUCTS, *_CONVOLUTIONS, "attention")),)


def list_torch_liberties(is_compiled: bool, is_gpu: bool, flags: Sequence[str]) -> ByOp:
    taken: list[InOps] = [("narrow", ("conv", "conv_block", "conv_transpose"))]  # before the bias
    taken += [(SPLIT_SUMS, _BACKWARD_CONVOLUTIONS), _IN_EINSUM]
    if not is_compiled:  # these are several kernels, each of which rounds its result
        taken += [("narrow", ("reduce_log_sum_exp", "lrn", "lp_pool"))]
    if is_gpu:
        taken += [("narrow", ("gemm",)), (SPLIT_SUMS, _MATRIX_PRODUCTS)]
        taken += [("tf32", _CONVOLUTIONS), ("winograd", _CONVOLUTIONS)]
    if is_compiled:  # Inductor writes its own code for the rest, in f32
        keeps_casts = "emulate_precision_casts=true" in map(str.lower, flags)
        taken += [] if keeps_casts else [("excess_precision", ("convert",))]
    elif is_gpu:
        taken += [("narrow", ("group_norm",)), ("narrow_sums", ("cumsum",))]
    else:
        taken += [("narrow", ("*softmax", "batch_norm", "instance_norm"))]
    return tuple(taken)


def list_onnx_runtime_liberties(is_gpu: bool) -> ByOp:
    # Its logistic function is accurate only in absolute terms.
    taken: list[InOps] = [("fast_math", ("sigmoid", "swish", "activation")), _IN_EINSUM]
    if is_gpu:
        taken += [("winograd", _CONVOLUTIONS), ("narrow_sums", ("cumsum",))]
        taken += [(SPLIT_SUMS, (*_MATRIX_PRODUCTS, *_BACKWARD_CONVOLUTIONS))]
    return tuple(taken)
