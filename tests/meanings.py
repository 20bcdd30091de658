"""MLIR text to its meaning in this process, which is quicker than iree-opt for small functions."""

import textwrap
from functools import cache

from iree.compiler import ir

from opspec.mlir.interpreter import Interpreter
from opspec.mlir.parsing import parse


@cache
def _context():
    context = ir.Context()
    context.enable_multithreading(False)
    return context


def meaning_of_text(text):
    module = ir.Module.parse(textwrap.dedent(text), _context()).operation
    generic = module.get_asm(print_generic_op_form=True, enable_debug_info=True)
    return Interpreter(parse(generic, "test.mlir"))
