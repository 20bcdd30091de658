"""Counts of runs of tokens."""

import numpy as np

from opspec.tools.importers.onnx.errors import require
from opspec.tools.importers.onnx.node import OnnxNode, Term, call, converted, translates
from opspec_lowering.graph.dtypes import I64


@translates("TfIdfVectorizer")
def tf_idf_vectorizer(node: OnnxNode) -> Term:
    """Each run of the input is compared with each n-gram of the pool."""
    x = node.let("tokens", converted(node.x, node.x.dtype, I64))
    pool, columns = np.array(node["pool_int64s"] or [], np.int64), np.array(node["ngram_indexes"])
    lengths = range(node["min_gram_length"], node["max_gram_length"] + 1)
    widest, tokens, width = node["max_skip_count"] + 1, int(x.shape[-1]), int(columns.max()) + 1
    total = node.let("counts", call("broadcast", "full(f32, 0)", [*x.shape[:-1], width]))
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
            taken = call("gather", x, node.table("runs", np.array(runs)[:, None]), axis=-1)
            same = f"reduce_all({taken} == {node.table('grams', part.reshape(-1, length))}, -1)"
            found = f"reduce_sum(convert({same}, f32), -2)"
            placed = call("one_hot", node.table("columns", own), width)
            total = node.let("counts", f"{total} + {found} @ {placed}")
    mode, weights = node["mode"], node["weights"]
    require(mode in ("TF", "IDF", "TFIDF"), f"{mode!r} is not a mode")
    counted = f"minimum({total}, 1)" if mode == "IDF" else total
    if mode == "TF" or not weights:
        return counted
    by_column = np.zeros(width, np.float32)
    by_column[node["ngram_indexes"]] = weights  # which are in the pool's order
    return f"{counted} * {node.table('weights', by_column)}"
