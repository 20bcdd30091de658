"""The indexing maps of linalg's named ops. Their bodies are in the IR."""

import re

from opspec.mlir.affine import AffineMap, Expression, make_projection, make_variable, parse_maps
from opspec.mlir.literals import parse_integers
from opspec.mlir.syntax import Op
from opspec.mlir.types import parse_type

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


def find_indexing_maps(op: Op) -> list[AffineMap] | None:
    """None for an op that we do not know."""
    if written := op.get("indexing_maps"):
        return parse_maps(written)
    name = op.name.removeprefix("linalg.")
    ranks = [len(parse_type(each).extents or ()) for each in op.operand_types]
    loops, count = max(ranks), len(op.results)
    every, listed = range(loops), parse_integers(op.get("dimensions"))
    rest = [loop for loop in every if loop not in listed]
    if name in _ELEMENTWISE:
        return [make_projection(loops, range(rank)) for rank in ranks]
    if name == "transpose":
        order = parse_integers(op.get("permutation"))
        return [
            make_projection(loops, [order.index(axis) for axis in every]),
            make_projection(loops, every),
        ]
    if name == "broadcast":
        return [make_projection(loops, rest), make_projection(loops, every)]
    if name == "reduce":
        return [make_projection(loops, every)] * count + [make_projection(loops, rest)] * count
    if name in _PRODUCTS:
        return _build_maps_from_name(op, _PRODUCTS[name].split(","), slides=False)
    if found := _POOLING.fullmatch(name):
        window = "".join(letter for letter in found[1] if letter in _SPATIAL)
        return _build_maps_from_name(op, [found[1], window, found[1]], slides=True)
    if found := _CONVOLUTION.fullmatch(name):
        image, filters = (each or _SPATIAL[-int(found[2]) :] for each in found.group(3, 4))
        result = image + ("m" if "m" in filters else "") if found[1] else image.replace("c", "f")
        points = ["", ""] if found[5] else []
        return _build_maps_from_name(op, [image, filters, *points, result], slides=True)
    return None


def _build_maps_from_name(op: Op, words: list[str], slides: bool) -> list[AffineMap]:
    """Where a window slides, the second operand's spatial letters are its taps."""
    spatial = [letter for letter in words[0] if slides and letter in _SPATIAL]
    words[1] = "".join(letter.upper() if letter in spatial else letter for letter in words[1])
    letters = list(dict.fromkeys(words[-1] + "".join(words)))
    strides, dilations = (
        parse_integers(op.get(key)) or [1] * len(spatial) for key in ("strides", "dilations")
    )

    def read(letter: str) -> Expression:
        own = make_variable(letters.index(letter))
        if letter not in spatial:
            return own
        axis, tap = spatial.index(letter), make_variable(letters.index(letter.upper()))
        return "+", ("*", own, strides[axis]), ("*", tap, dilations[axis])

    others = (make_projection(len(letters), list(map(letters.index, word))) for word in words[1:])
    return [AffineMap(len(letters), tuple(map(read, words[0]))), *others]
