"""The sizes and the data that a model's inputs get where nobody has chosen them."""

import dataclasses
import re
from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from opspec.program.data import Source
from opspec.program.held import hold_array
from opspec.program.onnx import list_free_inputs
from opspec_lowering.graph import Array

BATCH_SIZES = (2, 3)
OTHER_SIZES = (32, 64)  # which the strides of most networks divide
# As Hugging Face's exporters name a decoder's extents. The mask's is the sum of the other two.
_PAST, _NEW = "past_sequence_length", "sequence_length"
_TOTAL = re.compile(rf"total_sequence_length|{_PAST} ?\+.*")
_MASK = re.compile(r"(attention|attn|input)_?mask", re.IGNORECASE)


def read_extents(declared: onnx.ValueInfoProto) -> list[int | str]:
    """An extent with neither a size nor a name is named after its input and axis."""
    return [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else (re.search(r"\w", dim.dim_param) and dim.dim_param) or f"{declared.name}_{axis}"
        for axis, dim in enumerate(declared.type.tensor_type.shape.dim)
    ]


def find_open_extents(model: onnx.ModelProto) -> dict[str, Sequence[int]]:
    """The symbolic extents of the inputs, with their default sizes."""
    found: dict[str, Sequence[int]] = {}
    for declared in list_free_inputs(model.graph):
        for axis, extent in enumerate(read_extents(declared)):
            if isinstance(extent, str):
                found.setdefault(extent, OTHER_SIZES if axis else BATCH_SIZES)
    return found | {name: n for name, n in _choose_decoder_sizes(model).items() if name in found}


def _choose_decoder_sizes(model: onnx.ModelProto) -> dict[str, Sequence[int]]:
    """A prompt and a decoding step: GroupQueryAttention takes a batch in no other way."""
    graph = model.graph
    node = next((each for each in graph.node if each.op_type == "GroupQueryAttention"), None)
    if node is None:
        return {}
    sizes: dict[str, Sequence[int]] = {_NEW: (OTHER_SIZES[0], 1), _PAST: (0, OTHER_SIZES[0])}
    # onnxruntime-genai leaves the width of a head open in the cache, but not in the result.
    widths = {
        each.name: extents[-1]
        for each in (*graph.input, *graph.value_info, *graph.output)
        if (extents := read_extents(each))
    }
    cache, hidden = (widths.get("".join(names)) for names in (node.input[3:4], node.output[:1]))
    heads = next((each.i for each in node.attribute if each.name == "num_heads"), 0)
    if isinstance(cache, str) and isinstance(hidden, int) and heads > 0:
        sizes[cache] = (hidden // heads,)
    return sizes


def choose_sizes(
    model: onnx.ModelProto, chosen: Mapping[str, Sequence[int]]
) -> list[dict[str, int]]:
    """A row for each case. Lists of sizes go side by side, and a short one repeats its last."""
    sizes = {name: chosen.get(name, own) for name, own in find_open_extents(model).items()}
    totals = [name for name in sizes if _TOTAL.fullmatch(name) and name not in chosen]
    totals = totals if {_PAST, _NEW} <= sizes.keys() else []
    count = max((len(each) for name, each in sizes.items() if name not in totals), default=1)
    rows = [{name: n[min(row, len(n) - 1)] for name, n in sizes.items()} for row in range(count)]
    for row in rows if totals else ():
        row |= dict.fromkeys(totals, row[_PAST] + row[_NEW])
    return rows


def imitate_tokenizer(sources: Mapping[str, Source]) -> dict[str, Source]:
    """Masks and positions in place of generated ones, which a transformer was never meant for."""
    made: dict[str, Array] = {}
    total = 0
    has_cache = any(name.startswith("past") for name in sources)
    for name, source in sources.items():
        if _MASK.search(name) and source.type.rank == 2 and source.arguments in ((), (0, 1)):
            batch, total = map(int, source.type.shape)
            # The first row is whole, and the others are padded at the end, by up to a half.
            lengths = total - np.arange(batch) * total * (not has_cache) // (2 * batch)
            made[name] = np.arange(total) < lengths[:, None]
    if (ids := sources.get("position_ids")) and ids.type.rank == 2:
        count = int(ids.type.shape[1])
        made["position_ids"] = np.arange(count) + max(total - count, 0)
    return {name: _hold_as(array, sources[name]) for name, array in made.items()}


def _hold_as(array: Array, source: Source) -> Source:
    held = hold_array(np.broadcast_to(array, source.type.shape).astype(source.type.dtype.numpy))
    return dataclasses.replace(held, type=source.type)
