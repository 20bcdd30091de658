"""The indexing maps of linalg's named ops. Their bodies are in the IR."""

import re

from opspec.mlir.affine import Expression, Map, maps_of, projection, variable
from opspec.mlir.literals import integers
from opspec.mlir.syntax import Op
from opspec.mlir.types import type_of

_PRODUCTS = {
    "dot": "k,k,",
    "matvec": "mk,k,m",
    "vecmat": "k,kn,n",
    "matmul": "mk,kn,mn",
    "matmul_transpose_a": "km,kn,mn",
    "matmul_transpose_b": "mk,nk,mn",
    "batch_matvec": "bmk,bk,bm",
    "batch_vecmat": "bk,bkn,bn",
    "batch_matmul": "bmk,bkn,bmn",
    "batch_matmul_transpose_a": "bkm,bkn,bmn",
    "batch_matmul_transpose_b": "bmk,bnk,bmn",
    "batch_reduce_matmul": "bmk,bkn,mn",
    "quantized_matmul": "mk,kn,,,mn",
    "quantized_batch_matmul": "bmk,bkn,,,bmn",
    "mmt4d": "mkac,nkec,mnae",
    "batch_mmt4d": "bmkac,bnkec,bmnae",
}
_ELEMENTWISE = {
    *("fill", "copy", "map", "elementwise", "elemwise_unary", "elemwise_binary", "select"),
    *("add", "sub", "mul", "div", "div_unsigned", "max", "min", "powf", "exp", "log", "abs"),
    *("ceil", "floor", "negf", "reciprocal", "round", "sqrt", "rsqrt", "square", "tanh", "erf"),
}
_CONVOLUTION = re.compile(r"(depthwise_)?conv_(\d)d(?:_([a-z]+)_([a-z]+))?(_q)?")
_POOLING = re.compile(r"pooling_([a-z]+)_(?:sum|max|min)(?:_unsigned)?")
_SPATIAL = "dhw"


def indexing_maps(op: Op) -> list[Map] | None:
    """None for an op that we do not know."""
    if written := op.get("indexing_maps"):
        return maps_of(written)
    name = op.name.removeprefix("linalg.")
    ranks = [len(type_of(each).extents or ()) for each in op.operand_types]
    loops, count = max(ranks), len(op.results)
    every, listed = range(loops), integers(op.get("dimensions"))
    rest = [loop for loop in every if loop not in listed]
    if name in _ELEMENTWISE:
        return [projection(loops, range(rank)) for rank in ranks]
    if name == "transpose":
        order = integers(op.get("permutation"))
        return [projection(loops, [order.index(axis) for axis in every]), projection(loops, every)]
    if name == "broadcast":
        return [projection(loops, rest), projection(loops, every)]
    if name == "reduce":
        return [projection(loops, every)] * count + [projection(loops, rest)] * count
    if name in _PRODUCTS:
        return _lettered(op, _PRODUCTS[name].split(","), slides=False)
    if found := _POOLING.fullmatch(name):
        window = "".join(letter for letter in found[1] if letter in _SPATIAL)
        return _lettered(op, [found[1], window, found[1]], slides=True)
    if found := _CONVOLUTION.fullmatch(name):
        image, filters = (each or _SPATIAL[-int(found[2]) :] for each in found.group(3, 4))
        result = image + ("m" if "m" in filters else "") if found[1] else image.replace("c", "f")
        points = ["", ""] if found[5] else []
        return _lettered(op, [image, filters, *points, result], slides=True)
    return None


def _lettered(op: Op, words: list[str], slides: bool) -> list[Map]:
    """Where a window slides, the second operand's spatial letters are its taps."""
    spatial = [letter for letter in words[0] if slides and letter in _SPATIAL]
    words[1] = "".join(letter.upper() if letter in spatial else letter for letter in words[1])
    letters = list(dict.fromkeys(words[-1] + "".join(words)))
    strides, dilations = (
        integers(op.get(key)) or [1] * len(spatial) for key in ("strides", "dilations")
    )

    def read(letter: str) -> Expression:
        own = variable(letters.index(letter))
        if letter not in spatial:
            return own
        axis, tap = spatial.index(letter), variable(letters.index(letter.upper()))
        return "+", ("*", own, strides[axis]), ("*", tap, dilations[axis])

    others = (projection(len(letters), list(map(letters.index, word))) for word in words[1:])
    return [Map(len(letters), tuple(map(read, words[0]))), *others]
