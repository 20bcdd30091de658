"""ONNX Runtime's attention ops. Where its manual is silent, they follow its CPU kernels."""

import math
from typing import Any

from opspec.frontends.onnx.contrib import refuse_inputs, translates_contrib
from opspec.frontends.onnx.node import OnnxNode
from opspec.frontends.onnx.ops.fused import add_bias
from opspec.frontends.onnx.ops.integer_products import multiply_quantized
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import F32, I32
from opspec_lowering.graph.errors import RuleError, require
from opspec_lowering.ops.tensor import Tensor

_MASKING: dict[str, Any] = {"num_heads": int, "scale": 0.0, "unidirectional": 0}
_MASKING |= {"mask_filter_value": -10000.0}
# No translator reads these, so any other value is refused.
_UNREAD: dict[str, Any] = {"do_rotary": 0, "past_present_share_buffer": 0}


def _split_heads(x: Tensor | None, heads: int) -> Tensor:
    """[batch, sequence, hidden] as [batch, heads, sequence, hidden / heads]."""
    if x is None:
        raise RuleError("it needs a key and a value, or neither")
    require(
        x.rank == 3 and heads > 0 and x.shape[2] % heads == 0,
        f"needs [batch, sequence, hidden] for {heads} heads, got {x}",
    )
    return _swap_heads(x.reshape([*x.shape[:2], heads, x.shape[2] // heads]))


def _swap_heads(x: Tensor) -> Tensor:
    return x.ops.transpose(x, [0, 2, 1, 3])


def _join_heads(x: Tensor) -> Tensor:
    batch, heads, length, width = x.shape
    return _swap_heads(x).reshape([batch, length, heads * width])


def _count_to(node: OnnxNode, length: int) -> Tensor:
    return node.ops.iota(TensorType(I32, (length,)))


def _find_kept_keys(node: OnnxNode, mask: Tensor, batch: int, length: int, total: int) -> Tensor:
    """Each kind of mask, as bools that broadcast to [batch, heads, length, total]."""
    if mask.rank == 1:
        count = mask.shape[0]
        require(
            count in (batch, 2 * batch, 3 * batch + 2),
            f"a mask of lengths needs B, 2·B or 3·B + 2 of them for a batch of {batch}, got {mask}",
        )
        node.translation.limit_indices(mask, total + 1)
        key, bounds = _count_to(node, total), mask[:, None, None, None]
        kept = key < bounds[:batch]
        return kept & (key >= bounds[batch:]) if count == 2 * batch else kept
    node.translation.limit_indices(mask, 2)
    if mask.rank == 4:  # made once for the longest sequence
        require(not node["unidirectional"], "a mask of rank 4 excludes unidirectional")
        return mask[:, :, total - length : total, :total] > 0
    require(mask.rank in (2, 3), f"its mask must have one to four axes, got {mask}")
    return (mask[:, None, None] if mask.rank == 2 else mask[:, None]) > 0


def _attend(
    node: OnnxNode, qkv: list[Tensor], past: list[Any], mask: Tensor | None, bias: Tensor | None
) -> list[Tensor]:
    """The output, and the keys and values with the past ones before them."""
    ops, (q, k, v), start = node.ops, qkv, 0
    require((past[0] is None) == (past[1] is None), "it needs past keys and values, or neither")
    if past[0] is not None:
        k, v, start = ops.concat([past[0], k], 2), ops.concat([past[1], v], 2), past[0].shape[2]
    filler = node["mask_filter_value"]
    if mask is not None:
        # It is added, so a query whose keys are all masked still sees them all.
        kept = _find_kept_keys(node, mask, q.shape[0], q.shape[2], k.shape[2])
        addend = node.label("mask", ops.where(kept, ops.literal(0, F32), filler))
        bias = addend if bias is None else addend + bias.to(F32)
    causal = bool(node["unidirectional"])
    require(  # else the CPU's kernel and CUDA's disagree on where a query stands
        not causal or k.shape[2] == start + q.shape[2],
        "unidirectional needs as many new keys as queries",
    )
    offset = ops.literal(start, I32) if causal and past[0] is not None else None
    y = ops.attention(q, k, v, bias, causal, node["scale"] or None, offset)
    return [_join_heads(y), k, v]


def _attend_to_projection(
    node: OnnxNode, projected: Tensor, mask: Tensor | None, past: Tensor | None, bias: Tensor | None
) -> list[Tensor]:
    """For the ops that hold keys and values in one tensor."""
    ops, sizes = node.ops, node["qkv_hidden_sizes"] or [projected.shape[-1] // 3] * 3
    require(len(sizes) == 3, f"it needs three qkv_hidden_sizes, got {len(sizes)}")
    parts = ops.split(node.label("qkv", projected), axis=-1, sizes=sizes)
    qkv = [_split_heads(each, node["num_heads"]) for each in parts]
    y, k, v = _attend(node, qkv, [None] * 2 if past is None else [past[0], past[1]], mask, bias)
    return [y, ops.concat([k[None], v[None]], 0)] if any(node.wanted[1:]) else [y]


@translates_contrib(
    "Attention",
    "input weights bias? mask_index:M? past? attention_bias? past_sequence_length:M?",
    "num_heads",
    qkv_hidden_sizes=list[int],
    rotary_embedding_dim=0,
    **_MASKING,
    **_UNREAD,
)
def attention(node: OnnxNode) -> list[Tensor]:
    refuse_inputs(node, "past_sequence_length")
    projected = add_bias(node.x @ node.inputs[1], node.find_input(2))
    return _attend_to_projection(node, projected, *map(node.find_input, (3, 4, 5)))


@translates_contrib(
    "QAttention",
    "input:A weight:B bias input_scale weight_scale mask_index:M? input_zero_point:A? "
    "weight_zero_point:B? past?",
    "num_heads",
    **_MASKING,
    **_UNREAD,
)
def quantized_attention(node: OnnxNode) -> list[Tensor]:
    x, w, bias, x_scale, w_scale = node.inputs[:5]
    mask, x_zero, w_zero, past = map(node.find_input, range(5, 9))
    projected = multiply_quantized(node, (x, x_scale, x_zero), (w, w_scale, w_zero), bias)
    return _attend_to_projection(node, projected, mask, past, None)


@translates_contrib(
    "MultiHeadAttention",
    "query key? value? bias? key_padding_mask:M? attention_bias? past_key? past_value? "
    "past_sequence_length:M? cache_indirection:M?",
    "num_heads",
    **_MASKING,
)
def multi_head_attention(node: OnnxNode) -> list[Tensor]:
    refuse_inputs(node, "past_sequence_length", "cache_indirection")
    heads, (key, value, bias, mask, addend, *past) = (
        node["num_heads"],
        map(node.find_input, range(1, 8)),
    )
    parts = [part for x in (node.x, key, value) if x is not None for part in _unpack_heads(x)]
    require(len(parts) == 3, "it needs a query, a key and a value, each by itself or packed")
    # Keys and values of rank 4 are from a cache: they have their heads apart, and their bias.
    sizes = [x.shape[2] if x.rank == 3 else x.shape[1] * x.shape[3] for x in parts]
    biases = [None] * 3 if bias is None else node.ops.split(bias, sizes=sizes)
    qkv = [
        x if x.rank == 4 else _split_heads(add_bias(x, own), heads)
        for x, own in zip(parts, biases, strict=True)
    ]
    return _attend(node, qkv, past, mask, addend)


def _unpack_heads(x: Tensor) -> list[Tensor]:
    """The two or three tensors in one of [batch, sequence, heads, count, width]."""
    if x.rank != 5:
        return [x]
    batch, length, heads, count, width = x.shape
    return [x[:, :, :, n].reshape([batch, length, heads * width]) for n in range(count)]


def _rotate(
    node: OnnxNode, x: Tensor, positions: Tensor, caches: list[Any], interleaved: int
) -> Tensor:
    """Turns x, whose heads are apart, by the angles of positions [batch or 1, sequence]."""
    require(all(each is not None for each in caches), "it needs a cos_cache and a sin_cache")
    cos, sin = (node.ops.gather(each, positions)[:, None] for each in caches)
    return node.ops.rotary_embedding(x, cos, sin, bool(interleaved))


@translates_contrib(
    "RotaryEmbedding",
    "input position_ids:M cos_cache sin_cache",
    interleaved=0,
    num_heads=0,
    rotary_embedding_dim=0,
    is_packed_batching=0,
    scale=1.0,
)
def rotary_embedding(node: OnnxNode) -> Tensor:
    x, positions, *caches = node.inputs
    (longest, pairs), heads = caches[0].shape, node["num_heads"]
    if x.rank != 4:
        x = _split_heads(x, heads or x.shape[-1] // (2 * pairs))
    turned, length = node["rotary_embedding_dim"] or x.shape[3], x.shape[2]
    require(turned == 2 * pairs, f"it turns {turned} elements, but has a cache of {caches[0]}")
    if positions.rank < 2:  # that of the first token
        require(length <= longest, f"it has {longest} positions for a sequence of {length}")
        node.translation.limit_indices(positions, longest - length + 1)
        positions = positions.reshape([1, 1]) + _count_to(node, length)
    node.translation.limit_indices(positions, longest)
    y = _rotate(node, x, positions, caches, node["interleaved"])
    return y if node.x.rank == 4 else _join_heads(y)


@translates_contrib(
    "GroupQueryAttention",
    "query key? value? past_key:C? past_value:C? seqlens_k:M total_sequence_length:M cos_cache? "
    "sin_cache? position_ids:P? attention_bias? head_sink? k_scale:S? v_scale:S? q_norm_weight? "
    "k_norm_weight? query_seqlens:M?",
    "num_heads kv_num_heads",
    num_heads=int,
    kv_num_heads=int,
    scale=0.0,
    softcap=0.0,
    causal=1,
    local_window_size=-1,
    do_rotary=0,
    rotary_interleaved=0,
    smooth_softmax=-1,
    qk_output=0,
    qk_norm_epsilon=1e-6,
    sliding_window_cache=0,
    k_quant_type="NONE",
    v_quant_type="NONE",
)
def group_query_attention(node: OnnxNode) -> list[Tensor]:
    refuse_inputs(node, "k_scale", "v_scale", "query_seqlens")
    ops, (q, k, v), (past_k, past_v) = node.ops, _split_groups(node), node.slots[3:5]
    cos, sin, positions, bias, sink = map(node.find_input, range(7, 12))
    length, held = q.shape[2], 0 if past_k is None else past_k.shape[2]
    total, ends = _read_lengths(node, length, held)
    # A first prompt may be padded on the right. Later tokens stand at the end of their sequence.
    starts = node.label("starts", ops.full(ends.type, 0) if total == length else ends - length)
    interleaved = node["rotary_interleaved"]
    if node["do_rotary"]:
        if positions is None:
            positions = starts + _count_to(node, length)
        elif cos is not None:
            node.translation.limit_indices(positions, cos.shape[0] - length + 1)
            if total == length:  # only a first prompt's first position counts
                positions = positions[:1, :1] + _count_to(node, length)
        q, k = (_rotate(node, x, positions, [cos, sin], interleaved) for x in (q, k))
    room = max(total, held)
    k, v = (_append_to_cache(node, *pair, starts, room) for pair in ((past_k, k), (past_v, v)))
    mask = _count_to(node, total) < ends[:, None, None]
    if bias is not None:
        mask = ops.where(mask, bias.narrow(-1, 0, total), -math.inf)
    causal, window = bool(node["causal"]), node["local_window_size"]
    require(window == -1 or (causal and window > 0), f"its local_window_size is {window}")
    is_smooth = node["smooth_softmax"] == 1 or sink is not None
    made: Any = ops.attention(
        q,
        *(x if room == total else x.narrow(2, 0, total) for x in (k, v)),
        node.label("mask", mask),
        causal,
        node["scale"] or None,
        starts if causal else None,
        window if window > 0 else None,
        node["softcap"] or None,
        return_lse=is_smooth,
    )
    if is_smooth:  # the softmax's divisor has one more term: exp(sink), or 1
        y, lse = made
        share = ops.sigmoid(lse if sink is None else lse - sink[:, None].to(lse.dtype))
        made = (y.wide() * share[..., None]).to(y.dtype)
    return [_join_heads(made), k, v]


def _split_groups(node: OnnxNode) -> list[Tensor]:
    """The queries, keys and values with their heads apart, and normalized if there are weights."""
    counts = [node["num_heads"], *[node["kv_num_heads"]] * 2]
    if node.slots[1] is None and node.slots[2] is None:
        qkv = list(node.ops.split(_split_heads(node.x, sum(counts)), axis=1, sizes=counts))
    else:
        qkv = [*map(_split_heads, node.slots, counts)]
    epsilon = node["qk_norm_epsilon"]
    for n, weight in enumerate(node.slots[14:16]):
        if weight is not None:
            qkv[n] = node.ops.rms_norm(qkv[n], weight, epsilon=epsilon)
    return qkv


def _read_lengths(node: OnnxNode, length: int, held: int) -> tuple[int, Tensor]:
    """The longest sequence's count of tokens, new ones included, and each one's: [batch, 1].

    Generated inputs are kept to lengths that the op defines.
    """
    translation, (lasts, longest) = node.translation, node.slots[5:7]
    assert lasts is not None and longest is not None
    takes_past = length == 1 or node.x.shape[0] == 1
    total = held + length if takes_past else length
    if not translation.limit_range(longest, total, total):
        total = node.fold_number("total_sequence_length")
    require(takes_past or total == length, "several tokens after a past need a batch of 1")
    require(
        length <= total <= held + length,
        f"its total_sequence_length is {total}, for {held} past tokens and {length} new ones",
    )
    if not translation.limit_range(lasts, length - 1, total - 1):
        translation.fill_masks(lasts)
    return total, node.label("lengths", lasts.reshape([node.x.shape[0], 1]) + 1)


def _append_to_cache(
    node: OnnxNode, past: Tensor | None, new: Tensor, starts: Tensor, room: int
) -> Tensor:
    """Each sequence's past rows up to its start, then the new ones, then zeros."""
    if past is None:
        return new
    ops, (batch, heads, length, width), held = node.ops, new.shape, past.shape[2]
    require(past.dtype == new.dtype, f"a cache in {past.dtype} is not supported")
    require(past.shape[3] == width, f"its heads are {width} wide, but its cache is {past}")
    rows = ops.concat([past, new, ops.full(TensorType(new.dtype, (batch, heads, 1, width)), 0)], 2)
    place = _count_to(node, room)
    taken = ops.where(place < starts, place, held + ops.minimum(place - starts, length))
    taken = ops.broadcast(taken[:, None, :, None], [batch, heads, room, width])
    return ops.gather_elements(rows, node.label("rows", taken), 2)
