"""MLIR's types, and the dtypes that hold their elements."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache

from opspec.mlir.parsing import split_list
from opspec.mlir.syntax import Block, Op
from opspec_lowering.graph import Shape
from opspec_lowering.graph.dtypes import BOOL, DTYPES, DType
from opspec_lowering.graph.errors import RuleError

Extents = tuple[int | None, ...]  # None is `?`

_TENSOR = re.compile(r"(?:!\w+\.dispatch\.tensor<\w+:(?=tensor)(.*)>)|tensor<.*>", re.S)
# Tests hide their data from the compiler with these.
_HIDING = ("optimization_barrier", "unfoldable_constant", "dynamic_constant")
_TORCH = re.compile(r"!torch\.v?tensor<\[(.*)\], ?(\w+)>")
_FLOATS = {dtype.mlir: dtype for dtype in DTYPES.values() if dtype.is_float}


@dataclass(frozen=True)
class Type:
    element: str
    extents: Extents | None  # None for what is not a tensor
    encoding: str = ""

    @property
    def bits(self) -> int:
        if self.element == "index":
            return 64
        found = re.match(r"(?:[su]?i|b?f)(\d+)", self.element)
        if not found:
            raise self._make_unknown_error()
        return int(found[1])

    @property
    def is_integer(self) -> bool:
        return bool(re.fullmatch(r"index|[su]?i\d+", self.element))

    @property
    def held(self) -> DType:
        """MLIR's integers have no sign and any width: they are held signed, in whole bytes."""
        if self.element in _FLOATS:
            return _FLOATS[self.element]
        if not self.is_integer or not 0 < self.bits <= 64:
            raise self._make_unknown_error()
        if self.bits == 1:
            return BOOL
        return DTYPES[f"i{max(8, 1 << (self.bits - 1).bit_length())}"]

    @property
    def dtype(self) -> DType | None:
        """Ours of exactly this element type, if there is one that a call can pass."""
        name = self.element.replace("ui", "u").replace("si", "i")
        if self.is_integer:
            found = BOOL if name == "i1" else DTYPES.get(name)
        else:
            found = _FLOATS.get(self.element)
        return found if found and found.bits > 4 else None

    def shape(self, dynamic: list[int]) -> Shape:
        """Takes an extent from the front of `dynamic` for each `?`."""
        return tuple(dynamic.pop(0) if n is None else n for n in self.extents or ())

    def with_element(self, element: str) -> str:
        if self.extents is None:
            return element
        extents = "".join(f"{'?' if n is None else n}x" for n in self.extents)
        return f"tensor<{extents}{element}>"

    def _make_unknown_error(self) -> RuleError:
        return RuleError(f"the evaluator has no type {self.element}")


@lru_cache(4096)
def parse_type(text: str) -> Type:
    if torch := _TORCH.fullmatch(text):
        return Type(torch[2], _parse_extents(re.findall(r"\d+|\?", torch[1])))
    tensor = _TENSOR.fullmatch(text)
    if not tensor or text.startswith("tensor<*"):
        return Type(text, None)
    shaped, *encoding = split_list((tensor[1] or text).removeprefix("tensor"))
    found = re.fullmatch(r"((?:(?:\d+|\?)x)*)(.*)", shaped, re.S)
    assert found
    return Type(found[2], _parse_extents(found[1].split("x")[:-1]), "".join(encoding))


def measure_largest_tensor(root: Op) -> int:
    """How many elements the largest tensor has, counting 1 for a dynamic extent."""
    types = {text for op in root.nested() for text in (*op.operand_types, *op.result_types)}
    return max(map(_count_elements, types), default=0)


def measure_live_tensors(root: Op) -> int:
    """The most elements that any block has computed and still needs at one time.

    What only constants go into is left out, since it is a weight in another form.
    """
    blocks = (block for op in root.nested() for region in op.regions for block in region)
    return max(map(_measure_live_in, blocks), default=0)


def _measure_live_in(block: Block) -> int:
    last_use = {name: op for op in block.ops for name in op.uses}
    varying, live, total, peak = set(block.arguments), dict[str, int](), 0, 0
    for op in block.ops:
        if op.name.endswith(_HIDING) or not varying.isdisjoint(op.uses):
            varying.update(op.results)
            live |= zip(op.results, map(_count_elements, op.result_types), strict=True)
            peak = max(peak, total := total + sum(live[name] for name in op.results))
        total -= sum(live.pop(x, 0) for x in (*op.uses, *op.results) if last_use.get(x, op) is op)
    return peak


def _count_elements(text: str) -> int:
    return math.prod(1 if n is None else n for n in parse_type(text).extents or ())


def _parse_extents(words: list[str]) -> Extents:
    return tuple(None if word == "?" else int(word) for word in words)
