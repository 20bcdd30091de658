"""Applies a region of scalars to whole tensors, and tells the regions that we have an op for."""

from collections.abc import Mapping, Sequence

import numpy as np

from opspec.frontends.mlir.translation import Translation, read_dtype
from opspec.mlir.syntax import Block
from opspec_lowering.graph import Node, Number, Ref, TensorType
from opspec_lowering.graph.dtypes import BOOL, DType
from opspec_lowering.graph.extents import broadcast_shape
from opspec_lowering.ops.tensor import Tensor

_COMMUTATIVE = {"add", "multiply", "maximum", "minimum", "equal", "not_equal"}
_COMMUTATIVE |= {"bitwise_and", "bitwise_or"}
_ON_BOOL = {"add": "maximum", "bitwise_or": "maximum"}
_ON_BOOL |= {"multiply": "minimum", "bitwise_and": "minimum"}
_DEEPEST = 6


def list_dtypes(block: Block) -> list[DType]:
    return [read_dtype(text) for text in block.arguments.values()]


def map_region(
    t: Translation, block: Block, arguments: Sequence[Tensor], wanted: Sequence[str] | None = None
) -> list[Tensor]:
    """What it yields for each element of the arguments, which broadcast."""
    shape = broadcast_shape(*(x.shape for x in arguments))
    given = [x.to(dtype) for x, dtype in zip(arguments, list_dtypes(block), strict=True)]
    outer, t.is_mapping = t.is_mapping, True
    try:
        return [t.broadcast(y, shape) for y in t.run(block, given, wanted)]
    finally:
        t.is_mapping = outer


def make_placeholder(t: Translation, type_: TensorType) -> Tensor:
    """An argument for a region that is translated only to be looked at."""
    return t.ops.tensor(Ref(t.builder.fresh(), type_))


def trace_region(
    t: Translation, block: Block, letters: Sequence[str], wanted: Sequence[str] | None = None
) -> tuple[list[str], list[Node]]:
    """A formula for each result, such as `add(a, b)` with these letters, and the nodes."""
    with t.builder.apart() as nodes:
        arguments = [make_placeholder(t, TensorType(dtype)) for dtype in list_dtypes(block)]
        results = map_region(t, block, arguments, wanted)
    names = {x.value.name: letter for x, letter in zip(arguments, letters, strict=True)}
    return [_spell(t, y.value, names, _DEEPEST) for y in results], nodes


def _spell(t: Translation, x: object, letters: Mapping[str, str], depth: int) -> str:
    """Two spellings are equal only if the values are."""
    if isinstance(x, Number):
        return repr(x.value)
    if not isinstance(x, Ref):
        return repr(x)
    if (number := t.find_number(t.ops.tensor(x))) is not None:
        return repr(number)
    node = t.builder.makers.get(x.name)
    if node is None or not depth:
        return letters.get(x.name, x.name)
    parts = [_spell(t, each, letters, depth - 1) for each in node.arguments.values()]
    return f"{node.op}({', '.join(sorted(parts) if node.op in _COMMUTATIVE else parts)})"


def name_combiners(t: Translation, block: Block) -> list[str]:
    """For a region of n old values and n new ones: for each result, the op that gives it from its
    own two alone, or `old` or `new` for one of those, or else nothing."""
    count = len(block.yielded)
    formulas, _ = trace_region(t, block, [f"{side}{n}" for side in "ab" for n in range(count)])
    names = []
    for n, (formula, dtype) in enumerate(zip(formulas, list_dtypes(block), strict=False)):
        known = {f"{op}(a{n}, b{n})": op for op in (*_COMMUTATIVE, "subtract")}
        name = (known | {f"a{n}": "old", f"b{n}": "new"}).get(formula, "")
        names.append(_ON_BOOL.get(name, name) if dtype == BOOL else name)
    return names


def is_associative(t: Translation, block: Block) -> bool:
    """By some samples. A region that reads an input of the function is taken to be."""
    random, dtypes = np.random.default_rng(0), list_dtypes(block)[: len(block.yielded)]

    def draw(dtype: DType) -> Tensor:
        return t.ops.constant(random.integers(0 if dtype == BOOL else 1, 5, 32), dtype)

    with t.builder.apart():
        a, b, c = ([*map(draw, dtypes)] for _ in range(3))
        left = map_region(t, block, [*map_region(t, block, [*a, *b]), *c])
        right = map_region(t, block, [*a, *map_region(t, block, [*b, *c])])
    return all(
        np.allclose(t.fold(x) * 1.0, t.fold(y) * 1.0, rtol=2**-5, equal_nan=True)
        for x, y in zip(left, right, strict=True)
        if t.is_constant(x) and t.is_constant(y)
    )
