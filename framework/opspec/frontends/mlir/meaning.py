"""Gives a function in an input dialect a meaning of our own, so that IREE's front end is judged."""

import contextlib
import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from opspec.errors import SpecError
from opspec.frontends.mlir.abi import add_results
from opspec.frontends.mlir.boundary import Boundary
from opspec.frontends.mlir.editing import Typed, with_entry
from opspec.frontends.mlir.inlining import inline_calls, unroll_loops
from opspec.frontends.mlir.translation import Translation
from opspec.mlir.reading import FRONT_ENDS, print_module
from opspec.mlir.syntax import ENTRY, Module
from opspec.program import limits
from opspec.program.mlir import UsersMlir
from opspec.program.program import Program
from opspec.reference.kinds import count_products
from opspec.verdict.semantics.translated import find_unfinished_loop
from opspec_lowering.graph import Graph, Ref
from opspec_lowering.graph.errors import RuleError
from opspec_lowering.graph.subgraphs import runs

# By dialect, the package that registers its ops. It is imported when a file needs it.
_PACKAGES = {
    "stablehlo": "opspec.frontends.stablehlo.ops",
    "chlo": "opspec.frontends.stablehlo.ops",
    "torch": "opspec.frontends.torch.dialect",
    "torch_c": "opspec.frontends.torch.dialect",
}
_TURNS = (16, 128, 1024)
# Enough for a model's stack of blocks. A long recurrence would take minutes by layers.
_MOST_UNROLLED_TURNS, _MOST_UNROLLED_PRODUCTS = 64, 1024


def has_input_dialect(module: Module) -> bool:
    """Whether one of IREE's front ends has work to do in it."""
    return any(
        op.name.startswith(FRONT_ENDS) or "!torch." in op.get("function_type")
        for op in module.root.nested()
    )


class Translator:
    """Gives the graph of one function for inputs of any sizes."""

    def __init__(self, boundary: Boundary, most_turns: int) -> None:
        self._boundary, self._most_turns = boundary, most_turns

    @lru_cache(4)  # noqa: B019 (it keeps at most four of them alive)
    def __call__(self, inputs: Sequence[Ref]) -> Program:
        """Raises SpecError."""
        module = self._boundary.module
        dialects = {op.name.partition(".")[0] for op in module.root.nested()}
        for dialect in dialects & _PACKAGES.keys():
            importlib.import_module(_PACKAGES[dialect])
        t, made = self._translate(module, inputs)
        with contextlib.suppress(SpecError):  # written out, it may be past a limit
            while (flat := _flatten(t, made.graph)) is not t.module:
                t, made = self._translate(flat, inputs)
        return replace(made, inner_values=_InnerValues(t.module, t.outermost))

    def _translate(self, module: Module, inputs: Sequence[Ref]) -> tuple[Translation, Program]:
        boundary, function = self._boundary, module.symbols[ENTRY]
        t = Translation(module, inputs, self._most_turns)
        try:
            # An unsigned input also fits an argument whose integers have no sign.
            pairs = zip(t.inputs, boundary.arguments, strict=True)
            arguments = [x.to(type_.dtype or x.dtype) for x, type_ in pairs]
            results = t.call(function, arguments)
        except RuleError as error:
            raise SpecError(function.location, str(error)) from error
        return t, t.finish(dict(zip(boundary.results, results, strict=True)), function.location)


def _flatten(t: Translation, graph: Graph) -> Module:
    """Only a value of `main` itself can become a result, so that is where layers must stand."""
    module, wanted = t.module, t.with_products
    loops = {op: n for op, n in t.turns.items() if op in wanted and n <= _MOST_UNROLLED_TURNS}
    if loops and _can_unroll(graph):
        module = unroll_loops(module, loops)
    return inline_calls(module, wanted.__contains__)


def _can_unroll(graph: Graph) -> bool:
    nodes = sum(times for _, times in runs(graph.nodes))
    return nodes <= limits.NODES and count_products(graph.nodes) <= _MOST_UNROLLED_PRODUCTS


@dataclass(frozen=True, eq=False)
class _InnerValues:
    module: Module
    names: Mapping[str, Typed]

    def add_results(self, own: UsersMlir, names: Sequence[str]) -> UsersMlir:
        function = add_results(self.module.symbols[ENTRY], (), [self.names[n] for n in names])
        text, located = print_module(with_entry(self.module, function), own.file)
        return replace(own, text=text, text_with_locations=located, written_form=None)


def build_with_enough_turns(build: Callable[[int], Program]) -> Program:
    """A graph gives a fixed number of turns to a loop whose length depends on data. `build` takes
    that number, and gets larger ones until the given data needs no more. Raises SpecError."""
    for turns in _TURNS:
        program = build(turns)
        if (loop := find_unfinished_loop(program)) is None:
            return program
    raise SpecError(loop or program.graph.location, f"the loop takes over {turns:,} turns")
