"""Reduces a case that has an MLIR file, by that file's own meaning."""

import dataclasses
import itertools
import math
import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from opspec.errors import SpecError
from opspec.frontends.mlir.boundary import adapted
from opspec.frontends.mlir.functions import Function, functions_in
from opspec.frontends.mlir.programs import build_program
from opspec.frontends.yaml.writing import format_spec, self_contained
from opspec.mlir import inputs, reading
from opspec.mlir.meaning import meaning_in, meaning_of
from opspec.mlir.syntax import ENTRY, Module
from opspec.mlir.types import Type, type_of
from opspec.program import limits
from opspec.program.data import Source
from opspec.program.program import Program
from opspec.program.rounding import nearest
from opspec.tools.reduce.editing import holding
from opspec.tools.reduce.examiner import OutOfTime, case_of
from opspec.tools.reduce.mlir_moves import MOVES, Edit, Move, returning
from opspec.tools.reduce.search import REPEATS, Reduction
from opspec_lowering.graph import Array, TensorType

_FILE = "reduced.mlir"


def op_count(program: Program) -> int:
    """Of its MLIR file: those that compute something."""
    return sum(bool(op.results) for op in _function(program).isolated.root.nested())


def op_names(program: Program) -> list[str]:
    body = _function(program).isolated.symbols[ENTRY].body
    names = [op.name for op in body.ops if op.results and op.operands]
    return list(dict.fromkeys(name for name in names if name not in ("linalg.fill", "tensor.dim")))


def _function(program: Program) -> Function:
    own = program.mlir_file
    assert own
    return Function(own.file, own.source, own.function)


def _complexity(program: Program) -> tuple[int, ...]:
    graph, types = program.graph, _function(program).isolated.root.nested()
    extents = (type_of(text).extents or () for op in types for text in op.result_types)
    elements = sum(math.prod(n or 1 for n in each) for each in extents)
    elements += sum(ref.type.size for ref in graph.inputs)
    listed = sum(source.generator in ("values", "load") for source in program.sources.values())
    return op_count(program), len(graph.outputs), len(graph.inputs), elements, listed


def _undefined(program: Program) -> bool:
    return bool(meaning_in(program).explore(program.inputs, limits.MLIR_STEPS)[1].undefined)


@dataclass
class MlirReduction(Reduction):
    # Whether it fails only beside its graph, which leaves nothing to judge a smaller one by.
    needs_graph: bool = False
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    def run(self) -> None:
        try:
            self._run()
            self.is_minimal = True
        except OutOfTime:
            pass

    def examine(self) -> None:
        if self.outcome.status != "timeout":
            repeats = [self._again(self.target) for _ in range(REPEATS)]
            self.is_flaky |= not all(map(self.is_same, repeats))

    def _run(self) -> None:
        module = _function(self.best).isolated
        own = {name: self.best.sources[name] for name in self.best.inputs}
        if not self._adopts(self._candidate(module, list(own.values())), always=True):
            self.needs_graph = self.best.has_graph
            if self.needs_graph:
                return
        while sum(map(self._exhaust_move, MOVES)):
            pass
        types = [source.type for source in self.best.sources.values()]
        plain = [Source("default", type_) for type_ in types]
        self._adopts(self._candidate(_function(self.best).isolated, plain))

    def _exhaust_move(self, move: Move) -> bool:
        """Whether it helped."""
        refused, start = set[Hashable](), self.best
        while self._improves(move, refused):
            pass
        return self.best is not start

    def _improves(self, move: Move, refused: set[Hashable]) -> bool:
        module = _function(self.best).isolated
        for edit in move(module):
            if edit.key in refused:
                continue
            self.on_progress(self, move.__name__.replace("_", " "))
            for sources in self._data(module, edit):
                if self._adopts(self._candidate(edit.module, sources)):
                    return True
            refused.add(edit.key)
        return False

    def _data(self, module: Module, edit: Edit) -> Iterator[list[Source]]:
        """What the arguments held, cut to size. A new one gets fresh data, then its op's values."""
        old = dict(zip(module.symbols[ENTRY].body.arguments, self.best.inputs, strict=False))
        declared = edit.module.symbols[ENTRY].body.arguments
        try:
            types = adapted(edit.module).arguments
        except SpecError:
            return
        known = {name: self.best.sources[old[name]] for name in declared if name in old}
        arrays = {name: self.best.inputs[old[name]] for name in known}
        pairs = list(zip(declared, types, strict=False))
        yield [self._fitted(type_, known.get(name), arrays.get(name)) for name, type_ in pairs]
        if edit.cut and self.outcome.stage != "compile":
            arrays |= self._values(module, edit)
            yield [self._fitted(type_, known.get(name), arrays.get(name)) for name, type_ in pairs]

    def _values(self, module: Module, edit: Edit) -> Mapping[str, Array]:
        upstream = returning(module, edit.cut)
        data = dict(
            zip(module.symbols[ENTRY].body.arguments, self.best.inputs.values(), strict=False)
        )
        try:
            record = Function(_FILE, upstream.text(False), ENTRY).record
            given = {name: data[name] for name in upstream.symbols[ENTRY].body.arguments}
            results, _ = meaning_of(record.text, _FILE).explore(given, limits.MLIR_STEPS)
        except SpecError:
            return {}
        return {f"%cut{n}": nearest(y.value, y.dtype) for n, y in enumerate(results)}

    def _fitted(self, type_: Type, source: Source | None, array: Array | None) -> Source:
        if source and inputs.fits(source.type, type_):
            return source
        if array is None:
            return inputs.from_signature({"": type_})[""]
        assert type_.dtype
        extents = zip(type_.extents or (), array.shape, strict=True)
        shape = tuple(own if n is None else n for n, own in extents)
        tensor = TensorType(source.type.dtype if source else type_.dtype, shape)
        if source and source.generator in ("default", "integers"):  # indices get their range anew
            return Source("default", tensor)
        return holding(array[tuple(map(slice, shape))], tensor, self.folder)

    def _candidate(self, module: Module, sources: Sequence[Source]) -> Program | None:
        """None unless it is valid, and brings in no poison or read out of range."""
        if time.monotonic() > self.deadline:
            raise OutOfTime
        best = self.best
        try:
            text = reading.printed(module, _FILE)[0]
            (function,) = functions_in(text, _FILE).values()
            given = {f"arg{number}": source for number, source in enumerate(sources)}
            program = build_program(function, given, best.seed, best.graph.location)
            program = dataclasses.replace(program, tolerance=best.tolerance, allow=best.allow)
            if self.outcome.stage != "compile" and _undefined(program) and not _undefined(best):
                return None
        except SpecError:
            return None
        return program

    def _adopts(self, program: Program | None, always: bool = False) -> bool:
        """If it fails in the same way and, unless `always`, is simpler."""
        if program is None or not (always or _complexity(program) < _complexity(self.best)):
            return False
        assert program.mlir_file
        if (
            key := program.mlir_file.source + repr(list(map(vars, program.sources.values())))
        ) in self._tried:
            return False
        self._tried.add(key)
        program = self_contained(program, self.folder / f"{next(self._numbers)}.npz")
        case = case_of(format_spec(program, self.folder), self.folder)
        (outcome,) = self.examiner.outcomes([case], self.target, self.deadline)
        self.attempts += 1
        if self.is_same(outcome):
            self.best, self.outcome = program, outcome
        return self.best is program
