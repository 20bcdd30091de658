"""Counts of runs of tokens."""

import numpy as np

from opspec.frontends.onnx.node import OnnxNode, translates
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import F32, I64
from opspec_lowering.graph.errors import require
from opspec_lowering.ops.tensor import Tensor


@translates("TfIdfVectorizer")
def tf_idf_vectorizer(node: OnnxNode) -> Tensor:
    """Each run of the input is compared with each n-gram of the pool."""
    ops, x = node.ops, node.label("tokens", node.x.to(I64))
    pool, columns = np.array(node["pool_int64s"] or [], np.int64), np.array(node["ngram_indexes"])
    lengths = range(node["min_gram_length"], node["max_gram_length"] + 1)
    widest, tokens, width = node["max_skip_count"] + 1, int(x.shape[-1]), int(columns.max()) + 1
    total = node.label(
        "counts",
        ops.full(
            TensorType(
                F32,
                (
                    *x.shape[:-1],
                    width,
                ),
            ),
            0,
        ),
    )
    for length, part in enumerate(np.split(pool, node["ngram_counts"])[1:], 1):
        require(part.size % length == 0, f"its pool holds a part of a {length}-gram")
        own, columns = np.split(columns, [part.size // length])
        if length not in lengths or not own.size:
            continue
        runs = [
            range(start, start + length * step, step)
            for step in range(1, 2 if length == 1 else min(widest, tokens) + 1)
            for start in range(tokens - (length - 1) * step)
        ]
        if runs:
            taken = ops.gather(x, node.add_table("runs", np.array(runs)[:, None]), axis=-1)
            same = ops.reduce_all(taken == node.add_table("grams", part.reshape(-1, length)), -1)
            found = node.label("found", ops.reduce_sum(same.to(F32), -2))
            placed = ops.one_hot(node.add_table("columns", own), width)
            total = node.label("counts", total + found @ placed)
    mode, weights = node["mode"], node["weights"]
    require(mode in ("TF", "IDF", "TFIDF"), f"{mode!r} is not a mode")
    counts = ops.minimum(total, 1) if mode == "IDF" else total
    if mode == "TF" or not weights:
        return counts
    by_column = np.zeros(width, np.float32)
    by_column[node["ngram_indexes"]] = weights  # which are in the pool's order
    return counts * node.add_table("weights", by_column)
