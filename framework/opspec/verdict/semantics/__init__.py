"""What a program means. Only this package knows whether a graph or an MLIR function says so."""

from opspec.program.program import Program
from opspec.verdict.semantics.graph import GraphSemantics
from opspec.verdict.semantics.mlir import MlirSemantics
from opspec.verdict.semantics.protocol import Semantics
from opspec.verdict.semantics.translated import TranslatedSemantics


def find_semantics(program: Program) -> Semantics:
    if program.translate:
        return TranslatedSemantics(program)
    return GraphSemantics(program) if program.has_graph else MlirSemantics(program)
