"""A spec while it is being written. Each entry is traced at once, which checks and types it."""

import ast
import itertools
import keyword
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opspec.errors import SpecError
from opspec.frontends.yaml.definitions import Definition, Statement, statements
from opspec.frontends.yaml.tracing import Tracer
from opspec.language.document import Entry
from opspec.language.expressions import LITERALS
from opspec.language.printing import format_value
from opspec.program import limits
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


@dataclass(frozen=True)
class Bodies:
    """The definitions of one loop or branch."""

    names: list[str]
    args: str  # the end of its call, with the tensors that they read from outside
    results: int


class Draft:
    def __init__(self, unrolls: bool = False) -> None:
        """`unrolls` says to write each step of a Loop, and no `scan`."""
        self.unrolls = unrolls
        self.has_loops = False  # that could have been unrolled
        self.definitions: dict[str, tuple[list[str], list[DraftEntry]]] = {}
        self._parsed: dict[str, Definition] = {}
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
            statement = _statement(names, text)
            words = _operands(statement.expression.tree)
            refs = {name: self._refs[name] for name in words & self._refs.keys()}
            tracer = Tracer(refs, frozenset(), self._parsed, Path(), names)
            tracer.run([statement])
        except SpecError as error:
            raise Refusal(error.rule) from None
        reads = frozenset(refs.keys() | (words & self._parsed.keys()))
        self.lines.append(DraftEntry(tuple(names), text, reads))
        return [self._declared(name, tracer.names[name].type) for name in names]

    def bodies(
        self,
        functions: Mapping[str, Callable[..., Sequence[DraftTensor]]],
        types: Sequence[TensorType],
    ) -> Bodies:
        """Makes a definition of what each function adds, given tensors of these types."""
        parameters = [self._declared(self.name("given"), type_) for type_ in types]
        made, free = {}, set[str]()
        for stem, function in functions.items():
            outer = set(self.lines)
            results = list(map(str, function(*parameters)))
            require(results, "its subgraph has no output")
            lines = _needed([line for line in self.lines if line not in outer], set(results))
            self.lines = [line for line in self.lines if line in outer]
            if not lines or list(lines[-1].names) != results:
                text = f"[{', '.join(results)}]" if results[1:] else results[0]
                lines.append(DraftEntry((self.name("results"),), text, frozenset(results)))
            own = {*map(str, parameters), *(name for line in lines for name in line.names)}
            free.update(name for line in lines for name in (line.reads & self._refs.keys()) - own)
            made[self.name(stem)] = lines
        header = [*map(str, parameters), *sorted(free)]
        for name, lines in made.items():
            self.definitions[name] = header, lines
            body = [_statement(line.names, line.text) for line in lines]
            self._parsed[name] = Definition(dict.fromkeys(header), body, body[0].entry, Path())
        args = f", args=[{', '.join(sorted(free))}]" if free else ""
        return Bodies(list(made), args, len(results))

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
        needed = set(outputs)
        self.lines = _needed(self.lines, needed)
        for name, (_, lines) in reversed(self.definitions.items()):  # an inner one is made first
            if name in needed:
                needed.update(*(line.reads for line in lines))
        self.definitions = {name: d for name, d in self.definitions.items() if name in needed}
        for name, ceiling in self._ceilings.items():
            self.inputs[name] = f"integers({self.inputs[name]}, 0, {ceiling - 1})"
        self.inputs = {name: data for name, data in self.inputs.items() if name in needed}
        self.constants = {name: data for name, data in self.constants.items() if name in needed}

    def _origins_of(self, value: DraftTensor) -> set[str]:
        return self._origins.get(str(value), {str(value)})

    def _declared(self, name: str, type_: TensorType) -> DraftTensor:
        self._refs[name] = Ref(name, type_)
        return DraftTensor(self._refs[name])


def _needed(lines: Sequence[DraftEntry], names: set[str]) -> list[DraftEntry]:
    """The entries that these names come from. It adds what they read to the names."""
    kept = []
    for line in reversed(lines):
        if names.intersection(line.names):
            names |= line.reads
            kept.append(line)
    return kept[::-1]


def _statement(names: Sequence[str], text: str) -> Statement:
    return statements({", ".join(names): Entry(text, Location(""), text)})[0]


def _operands(tree: ast.expr) -> set[str]:
    """A tensor may share its name with a function, such as `shape`, that is only called."""
    called = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in called}


def type_of(array: Array) -> TensorType:
    dtype = dtype_of(array)
    assert dtype, "arrays are checked as they are read"
    return TensorType(dtype, array.shape)


def type_text(dtype: DType, shape: Sequence[Any]) -> str:
    return f"{dtype}{format_value(list(shape))}" if len(shape) else str(dtype)
