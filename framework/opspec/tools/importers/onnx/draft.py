"""A spec while it is being written. Each entry is traced at once, which checks and types it."""

import ast
import itertools
import keyword
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opspec.errors import SpecError
from opspec.program import limits
from opspec.spec.definitions import statements
from opspec.spec.document import Entry
from opspec.spec.expressions import LITERALS
from opspec.spec.tracing import Tracer
from opspec.spec.writing import value_text
from opspec.tools.importers.onnx.errors import Refusal, require
from opspec_lowering.graph import Array, Location, Ref, Shape, TensorType
from opspec_lowering.graph.dtypes import DType, dtype_named, dtype_of
from opspec_lowering.graph.extents import Dynamic, is_dynamic

# Entries that only compute shapes are dropped in the end, so a draft may outgrow a spec.
_MOST_ENTRIES = 10 * limits.NODES
_LONGEST_NAME = 64
# What ONNX's expansion of a function puts before each name, and PyTorch's exporter after.
_FILLER = re.compile(r"^\w+_function_(?=\w)|_output_0$")


@dataclass(frozen=True)
class Foldable:
    """How to get a tensor's elements at import, should an op need them as a shape."""

    elements: Callable[[], Array]
    inputs: frozenset[str] = frozenset()  # the stored inputs that they come from


@dataclass(frozen=True)
class DraftTensor:
    """A tensor of the spec. In an f-string it is its name."""

    ref: Ref
    known: Foldable | None = None

    def __str__(self) -> str:
        return self.ref.name

    @property
    def dtype(self) -> DType:
        return self.ref.type.dtype

    @property
    def rank(self) -> int:
        return self.ref.type.rank

    @property
    def shape(self) -> Shape:
        """A dynamic extent is written as `shape(name)[axis]`, and so is what is computed of it."""
        return tuple(
            Dynamic(extent, ("dim", self.ref.name, axis)) if is_dynamic(extent) else extent
            for axis, extent in enumerate(self.ref.type.shape)
        )

    @property
    def is_constant(self) -> bool:
        return self.known is not None and not self.known.inputs


@dataclass(frozen=True)
class DraftEntry:
    names: tuple[str, ...]
    text: str
    reads: frozenset[str]


class Draft:
    def __init__(self) -> None:
        # A tensor is its elements, or the text of a generator.
        self.inputs: dict[str, Array | str] = {}
        self.constants: dict[str, Array | str] = {}
        self.lines: list[DraftEntry] = []
        self.folded: set[str] = set()  # the stored inputs that became shapes
        self._refs: dict[str, Ref] = {}
        self._ceilings: dict[str, int] = {}
        self._origins: dict[str, set[str]] = {}  # the tensors whose elements a tensor only moves
        self._taken: set[str] = set()

    def name(self, wanted: str) -> str:
        """A valid name near the wanted one, which no later call gives again."""
        words = re.findall(r"[A-Za-z0-9]+", _FILLER.sub("", wanted))
        while words[1:] and len("_".join(words)) > _LONGEST_NAME:
            del words[0]
        stem = "_".join(words)[:_LONGEST_NAME]
        stem = stem if stem[:1].isalpha() else f"t{stem}"
        if keyword.iskeyword(stem) or stem.lower() in (*LITERALS, "null") or dtype_named(stem):
            stem += "_"
        numbered = (f"{stem.rstrip('_')}_{n}" for n in itertools.count(2))
        name = next(n for n in itertools.chain([stem], numbered) if n not in self._taken)
        self._taken.add(name)
        return name

    def input(self, name: str, type_: TensorType, data: Array | str) -> DraftTensor:
        self.inputs[name] = data
        return self._declared(name, TensorType(type_.dtype, DraftTensor(Ref(name, type_)).shape))

    def constant(self, name: str, array: Array) -> DraftTensor:
        self.constants[name] = array
        return DraftTensor(self._declared(name, type_of(array)).ref, Foldable(lambda: array))

    def define(self, names: Sequence[str], text: str) -> list[DraftTensor]:
        require(len(self.lines) < _MOST_ENTRIES, f"it has over {_MOST_ENTRIES:,} entries")
        require(self._refs.keys().isdisjoint(names), "another node computes its output too")
        try:
            (statement,) = statements({", ".join(names): Entry(text, Location(""), text)})
            reads = _operands(statement.expression.tree) & self._refs.keys()
            tracer = Tracer({n: self._refs[n] for n in reads}, frozenset(), {}, Path(), names)
            tracer.run([statement])
        except SpecError as error:
            raise Refusal(re.sub(r"^\w+ '\w+': ", "", error.message)) from None
        self.lines.append(DraftEntry(tuple(names), text, frozenset(reads)))
        return [self._declared(name, tracer.names[name].type) for name in names]

    def note_moved(self, result: DraftTensor, sources: Sequence[DraftTensor]) -> None:
        self._origins[str(result)] = {name for each in sources for name in self._origins_of(each)}

    def keep_below(self, indices: DraftTensor, extent: int) -> None:
        """Keeps the generated inputs that these indices come from in range."""
        for name in self._origins_of(indices):
            dtype = self._refs[name].type.dtype
            if isinstance(self.inputs.get(name), str) and dtype.is_integer and extent:
                most = min(int(extent), int(dtype.highest) + 1)
                self._ceilings[name] = min(most, self._ceilings.get(name, most))

    def forget(self, name: str) -> bool:
        """Frees a tensor's name for another tensor, unless an entry reads it already."""
        if any(
            name in line.reads or (name in line.names and line.names[1:]) for line in self.lines
        ):
            return False
        self.constants.pop(name, None)
        self.lines = [line for line in self.lines if line.names != (name,)]
        return True

    def finish(self, outputs: Sequence[str]) -> None:
        """Drops all that the outputs do not need: what was folded, above all."""
        needed, kept = set(outputs), []
        for line in reversed(self.lines):
            if needed.intersection(line.names):
                needed |= line.reads
                kept.append(line)
        self.lines = kept[::-1]
        for name, ceiling in self._ceilings.items():
            self.inputs[name] = f"integers({self.inputs[name]}, 0, {ceiling - 1})"
        self.inputs = {name: data for name, data in self.inputs.items() if name in needed}
        self.constants = {name: data for name, data in self.constants.items() if name in needed}

    def _origins_of(self, value: DraftTensor) -> set[str]:
        return self._origins.get(str(value), {str(value)})

    def _declared(self, name: str, type_: TensorType) -> DraftTensor:
        self._refs[name] = Ref(name, type_)
        return DraftTensor(self._refs[name])


def _operands(tree: ast.expr) -> set[str]:
    """A tensor may share its name with a function, such as `shape`, that is only called."""
    called = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in called}


def type_of(array: Array) -> TensorType:
    dtype = dtype_of(array)
    assert dtype, "arrays are checked as they are read"
    return TensorType(dtype, array.shape)


def type_text(dtype: DType, shape: Sequence[Any]) -> str:
    return f"{dtype}{value_text(list(shape))}" if len(shape) else str(dtype)
