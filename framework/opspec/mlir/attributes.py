"""What becomes of each attribute that an op defines: it is honoured, has no effect, or is refused.

An attribute that is in neither table is refused, so a new release cannot add one unnoticed. Those
that an op does not define are discardable, which MLIR itself takes to change no value.
"""

import re
from functools import lru_cache

from opspec.errors import SpecError
from opspec.mlir.syntax import Op

_SLICE = "static_offsets static_sizes static_strides"
_EXT = r"iree_linalg_ext\."
# By a pattern of op names, the attributes that the evaluator reads.
HONOURED = {
    ".*": "operandSegmentSizes operand_segment_sizes sym_name",
    r"(arith|math)\..*": "fastmath",
    r"arith\.(add|sub|mul|div|trunc|convert|scaling_trunc)f|math\.fma": "roundingmode",
    r"arith\.(addi|subi|muli|shli|trunci)": "overflowFlags",
    r"arith\.(div|shr)[su]i": "isExact",
    r"arith\.(extui|index_castui|uitofp)": "nonNeg",
    r"arith\.cmp[fi]": "predicate",
    r".*constant|ml_program\.global": "value",
    r"affine\.(apply|min|max)": "map",
    r"affine\.(de)?linearize_index": "static_basis",
    r"affine\.linearize_index": "disjoint",
    r"\w+\.call": "callee",
    r"(util\.global\.|ml_program\.global_).*": "global",
    r"util\.global": "initial_value",
    r"util\.assume\.int": "assumptions",
    r"scf\.(for|parallel)": "unsignedCmp",
    r"scf\.forall": "staticLowerBound staticUpperBound staticStep",
    r"scf\.index_switch": "cases",
    r"tensor\.collapse_shape": "reassociation",
    r"tensor\.expand_shape": "static_output_shape",
    r"tensor\.concat|\w+\.index": "dim",
    r"tensor\.\w+_slice|\w+\.dispatch\.tensor\.(load|store)": _SLICE,
    r"tensor\.pad": "static_low static_high",
    r"tensor\.gather": "gather_dims unique",
    r"tensor\.scatter": "scatter_dims unique",
    r"\w+\.(un)?pack": "inner_dims_pos outer_dims_perm",
    r"linalg\..*": "indexing_maps",
    r"linalg\..*(conv|pooling)_.*": "strides dilations",
    r"linalg\.(broadcast|reduce)": "dimensions",
    r"linalg\.transpose": "permutation",
    rf"linalg\.softmax|{_EXT}(scan|sort|topk|topk_v2|arg_compare)": "dimension",
    f"{_EXT}scan": "inclusive",
    f"{_EXT}sort": "is_stable",
    f"{_EXT}topk_v2": "is_sorted",
    f"{_EXT}(gather|scatter)": "dimension_map",
    f"{_EXT}scatter": "unique_indices",
    f"{_EXT}attention": "indexing_maps is_causal",
    f"{_EXT}online_attention": "indexing_maps decomposition_config",
    f"{_EXT}exp_reduction": "indexing_maps exp_reduced_operands",
    f"{_EXT}(de)?quantize_affine": "indexing_maps quant_min quant_max zp_unsigned",
    f"{_EXT}dequantize_affine": "input_unsigned",
    r"flow\.dispatch": "entry_points",
    r"flow\.dispatch(\.workgroups)?": "tied_operands",
    r"hal\.buffer_view\.dim": "index",
}
WITHOUT_EFFECT = {
    # They repeat what the types, the indexing maps or the body say.
    r"\w+\.(func|initializer)": "function_type",
    r"\w+\.global": "type is_mutable",
    r"tensor\.expand_shape": "reassociation",
    r"\w+\.(un)?pack": "static_inner_tiles",
    rf"linalg\.generic|{_EXT}exp_reduction": "iterator_types",
    r"linalg\..*": "cast kind fun",
    r"ub\.poison": "value",
    f"{_EXT}quantize_affine": "storage_unsigned",  # quant_min and quant_max are plain numbers
    # They guide the compiler's choices, or its messages.
    r"\w+\.(func|initializer|global|call|execute_region)": "sym_visibility arg_attrs res_attrs "
    "no_inline inlining_policy tied_operands dlti",
    r"util\.global\.load": "is_immutable",
    r"cf\.assert": "msg",
    r"cf\.cond_br": "branch_weights",
    r"scf\.forall": "mapping",
    r"tensor\.pad": "nofold",
    r"linalg\.generic": "doc library_call",
    f"{_EXT}attention": "decomposition_config",
    r".*\.workload\.ordinal": "ordinal",
    r"iree_tensor_ext\.compute_barrier": "direction flags",
    # They say where a tensor lies, and how its caller knows it.
    r"flow\.tensor\.(barrier|transfer)": "target",
    r"flow\.tensor\.trace": "key",
    r"hal\.tensor\..*": "affinity name consume source_encoding target_encoding",
    r"hal\.fence\..*": "flags",
}


@lru_cache(1024)
def list_known_attributes(name: str) -> frozenset[str]:
    """Those that an op of this name may have."""
    rows = (*HONOURED.items(), *WITHOUT_EFFECT.items())
    return frozenset(key for ops, keys in rows if re.fullmatch(ops, name) for key in keys.split())


def require_known_attributes(op: Op) -> None:
    for key in sorted(op.properties.keys() - list_known_attributes(op.name)):
        raise SpecError(op.location, f"{op.name}: the evaluator cannot honour its attribute {key}")
