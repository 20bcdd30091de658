"""What each op is lowered to, for the manual. Fills, casts and reshapes on the way are left out."""

_GENERIC = "linalg.generic"
_PRODUCTS = ("linalg.matmul", "linalg.batch_matmul")
_RESHAPES = ("tensor.collapse_shape", "tensor.expand_shape")
_CONVOLUTIONS = ("linalg.conv_*", "linalg.depthwise_conv_*", _GENERIC, *_PRODUCTS)

# An op that is not listed is one linalg.generic, or a few.
_DEFAULT = {
    "matmul": (*_PRODUCTS, "linalg.matvec", "linalg.vecmat", "linalg.dot", _GENERIC),
    "gemm": ("linalg.matmul", _GENERIC),
    "matmul_integer": ("linalg.quantized_*matmul", *_PRODUCTS, _GENERIC),
    "matmul_nbits": (*_PRODUCTS, "linalg.vecmat", _GENERIC),
    "attention": (*_PRODUCTS, _GENERIC),
    "rotary_embedding": (_GENERIC, "tensor.concat"),
    **dict.fromkeys(("conv", "conv_transpose", "conv_block"), _CONVOLUTIONS),
    **dict.fromkeys(("conv_backward_data", "conv_backward_weights"), _CONVOLUTIONS),
    "max_pool": ("linalg.pooling_*_max", _GENERIC),
    **dict.fromkeys(("avg_pool", "lp_pool"), ("linalg.pooling_*_sum", _GENERIC)),
    **dict.fromkeys(("scatter_elements", "scatter_nd"), ("tensor.pad", "iree_linalg_ext.scatter")),
    **dict.fromkeys(("sort", "argsort"), ("iree_linalg_ext.sort",)),
    "top_k": ("iree_linalg_ext.topk",),
    **dict.fromkeys(("cumsum", "cumprod"), ("iree_linalg_ext.scan",)),
    **dict.fromkeys(("reshape", "flatten", "squeeze", "unsqueeze"), _RESHAPES),
    **dict.fromkeys(("concat", "stack"), ("tensor.concat",)),
    "getitem": ("tensor.extract_slice", _GENERIC),
    "split": ("tensor.extract_slice",),
    "pad": ("tensor.pad", _GENERIC),
    "relayout": (_GENERIC, "tensor.pad"),
    "bitcast": (_GENERIC, "iree_tensor_ext.bitcast"),
    "scan": ("scf.for",),
    "cond": ("scf.if",),
    "barrier": ("util.optimization_barrier",),
}
# Under `lowering=native`.
_NATIVE = {
    "attention": "iree_linalg_ext.attention",
    "softmax": "linalg.softmax",
    **dict.fromkeys(("gather", "gather_elements", "gather_nd"), "iree_linalg_ext.gather"),
    **dict.fromkeys(("scatter_elements", "scatter_nd"), "iree_linalg_ext.scatter"),
    **dict.fromkeys(("argmax", "argmin"), "iree_linalg_ext.arg_compare"),
    "top_k": "iree_linalg_ext.topk_v2",
    "cumsum": "iree_linalg_ext.scan",
}


def forms_of(op: str) -> tuple[str, ...]:
    """The MLIR ops that it may become, by its arguments. A `*` stands for any layout or rank."""
    return _DEFAULT.get(op, (_GENERIC,))


def native_form_of(op: str) -> str | None:
    return _NATIVE.get(op)
