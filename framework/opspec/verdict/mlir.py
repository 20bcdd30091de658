"""What the verdict needs of a program whose reference is its MLIR's own meaning."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from opspec.program import limits
from opspec.program.data import Source
from opspec.program.liberties import Liberties
from opspec.program.program import Program
from opspec.reference.bounded import Bounded, finite_size
from opspec.reference.evaluation import Evaluation
from opspec.result.findings import Diagnostic, Finding
from opspec.verdict.comparison import Expectation, compare
from opspec.verdict.datasets import drawing
from opspec.verdict.report import find_conflict
from opspec_lowering.graph import Shape

_SOURCE = "the check"
# For each further data set: the ops whose inputs it replaces, and how it draws them.
_FURTHER: dict[str, tuple[set[str], tuple[Any, ...]]] = {
    "whole": ({"einsum", "reduce_sum", "cumsum", "pow", "pown"}, (drawing.draw_whole, 3)),
    "wide": ({"exp", "exp2", "tanh", "erf", "attention"}, (drawing.draw_log_uniform, 1 / 8, 64.0)),
    "negative": ({"reduce_max"}, (drawing.draw_uniform, -126, -110)),
    "ties": ({"less"}, (drawing.draw_steps, -4, 4, 0.5)),
    "halves": ({"floor", "ceil", "round", "trunc"}, (drawing.draw_halves, -64, 64, np.ones(()))),
}


def evaluation_of(program: Program, allow: Liberties) -> Evaluation:
    from opspec.mlir.interpreter import find_interpreter  # most runs have no MLIR file

    outputs = {name: ref.type for name, ref in program.graph.outputs.items()}
    return find_interpreter(program).evaluate(program.inputs, outputs, program.tolerance, allow)


def choose_for_mlir(program: Program) -> Iterator[tuple[str, Mapping[str, Source]]]:
    from opspec.mlir.interpreter import find_interpreter

    assert program.mlir_file
    floats = {name: s for name, s in program.sources.items() if s.type.dtype.is_float}
    if program.mlir_file.quotes_its_inputs and floats:
        floats = {name: Source("default", source.type) for name, source in floats.items()}
        yield "random", floats
    bare = {name: s.type for name, s in floats.items() if s.generator == "default" and s.type.size}
    if not bare:
        return
    readers = find_interpreter(program).explore(program.inputs, limits.MLIR_STEPS)[1].readers
    for data_set, (ops, draw) in _FURTHER.items():
        read = set[str]().union(*(readers.get(op, ()) for op in ops))
        if chosen := {
            n: drawing.make_source(data_set, t, *draw) for n, t in bare.items() if n in read
        }:
            yield data_set, chosen


def resize(program: Program) -> Iterator[tuple[Mapping[str, Source], Mapping[str, Shape]]]:
    """Inputs with other dynamic extents, and the outputs' shapes with them."""
    from opspec.mlir.extents import ExtentSearch
    from opspec.mlir.interpreter import find_interpreter

    assert program.mlir_file
    types, axes = {x.name: x.type for x in program.graph.inputs}, program.mlir_file.open_extents
    for sources, shapes in ExtentSearch(
        find_interpreter(program), types, axes, program.seed
    ).resize():
        yield sources, dict(zip(program.graph.outputs, shapes, strict=True))


def list_checked_outputs(program: Program) -> set[str]:
    checks = program.mlir_file.checks if program.mlir_file else ()
    return {
        name for each in checks for name in (each.output, each.expected) if isinstance(name, str)
    }


def expect_checks(
    program: Program, derived: Sequence[Expectation]
) -> tuple[list[Expectation], list[Finding]]:
    """What the function's own checks ask of the device, and where its meaning breaks them."""
    by_name, expectations, conflicts = {each.name: each for each in derived}, [], list[Finding]()
    for check in program.mlir_file.checks if program.mlir_file else ():
        own, slack = by_name[check.output], np.zeros(())
        if isinstance(check.expected, str):
            value, slack = by_name[check.expected].value, by_name[check.expected].allowed
        else:
            value = Bounded(program.array(check.output, check.expected), own.dtype).value
        if value.shape not in ((), own.value.shape):
            shapes = f"{list(own.value.shape)} with {list(value.shape)}"
            why = f"the check compares the shape {shapes}"
            conflicts.append(Diagnostic(why, location=own.location))
            continue
        value = np.broadcast_to(value, own.value.shape)
        allowed = np.asarray(check.atol + check.rtol * finite_size(value * 1.0) + 2 * slack)
        expectations.append(
            Expectation(own.name, own.dtype, value, allowed, None, _SOURCE, location=own.location)
        )
        either = dataclasses.replace(own, allowed=own.allowed + allowed, typical_share=None)
        if not (agreement := compare(either, value)).ok:
            what = "the check's values (as got) are not what the function means"
            conflicts += find_conflict(what, agreement)
    return expectations, conflicts
