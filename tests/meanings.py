"""MLIR text to its meaning in this process, which is quicker than iree-opt for small functions."""

import textwrap
from functools import cache

from iree.compiler import ir

from opspec.mlir.interpreter import Interpreter
from opspec.mlir.parsing import parse
from opspec.mlir.types import parse_type
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import dtype_of


@cache
def _context():
    context = ir.Context()
    context.enable_multithreading(False)
    return context


def meaning_of_text(text):
    module = ir.Module.parse(textwrap.dedent(text), _context()).operation
    generic = module.get_asm(print_generic_op_form=True, enable_debug_info=True)
    return Interpreter(parse(generic, "test.mlir"))


def tensor(array):
    return f"tensor<{''.join(f'{n}x' for n in array.shape)}{dtype_of(array).mlir}>"


def evaluation(body, result, *arrays):
    """The body reads %a, %b and so on, of the types !a and !b, and leaves its result in %y."""
    types = dict(zip("abcd", map(tensor, arrays), strict=False)) | {"y": result}
    aliases = "".join(f"!{name} = {text}\n" for name, text in types.items())
    arguments = ", ".join(f"%{name}: !{name}" for name in list(types)[:-1])
    text = f"{aliases}func.func @main({arguments}) -> !y {{\n{body}\nreturn %y : !y\n}}"
    type_ = parse_type(result)
    outputs = {"y": TensorType(type_.dtype, type_.extents)}
    return meaning_of_text(text).evaluate(dict(zip("abcd", arrays, strict=False)), outputs, {})


def meaning(body, result, *arrays):
    return evaluation(body, result, *arrays).outputs["y"].bounded


def generic(maps, kinds, operands, body):
    listed = ", ".join(f"affine_map<{each}>" for each in maps)
    iterators = ", ".join({"p": '"parallel"', "r": '"reduction"'}[kind] for kind in kinds)
    return (
        f"%y = linalg.generic {{indexing_maps = [{listed}], iterator_types = [{iterators}]}} "
        f"{operands} {{\n{body}\n}} -> !y"
    )
