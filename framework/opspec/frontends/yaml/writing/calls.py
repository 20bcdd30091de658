"""One node as an expression, with no more arguments than a person would write."""

import ast
import contextlib
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from opspec.language.expressions import LITERALS
from opspec.language.printing import NO_EXTENTS, Extents, format_value, shorten_number
from opspec_lowering.graph import Node, Number, Ref
from opspec_lowering.graph.attributes import LAYOUT, PLAIN_LAYOUT
from opspec_lowering.graph.dtypes import BOOL, F32
from opspec_lowering.graph.extents import is_dynamic
from opspec_lowering.ops import OPS
from opspec_lowering.ops.record import REQUIRED, Parameter

_ARITHMETIC: dict[str, type[ast.operator]]
_ARITHMETIC = {"add": ast.Add, "subtract": ast.Sub, "multiply": ast.Mult, "divide": ast.Div}
_ARITHMETIC |= {"matmul": ast.MatMult, "pow": ast.Pow}
_COMPARISONS: dict[str, type[ast.cmpop]]
_COMPARISONS = {"less": ast.Lt, "greater": ast.Gt, "less_equal": ast.LtE, "greater_equal": ast.GtE}
_COMPARISONS |= {"equal": ast.Eq, "not_equal": ast.NotEq}
_PER_AXIS = ("window", "stride", "padding", "dilation", "output_padding")


def make_atom(text: str) -> ast.expr:
    """Text that `ast.unparse` prints as it is. That function knows where brackets are needed."""
    return ast.UnaryOp(ast.USub(), ast.Name(text[1:])) if text[0] == "-" else ast.Name(text)


def format_node(node: Node) -> str:
    return ast.unparse(express_node(node, lambda ref: make_atom(ref.name)))


def express_node(
    node: Node,
    express_tensor: Callable[[Ref], ast.expr],
    names: Collection[str] = (),
    extents: Extents = NO_EXTENTS,
) -> ast.expr:
    """`names` are those of the spec's tensors, which would hide an attribute's bare word."""
    parameters = OPS[node.op].parameters

    def express(parameter: Parameter, value: Any) -> ast.expr:
        if isinstance(value, ast.expr):  # the name of a body's definition
            return value
        if isinstance(value, Ref):
            return express_tensor(value)
        if isinstance(value, Number):
            return make_atom(format_value(_unround_number(value), extents))
        if isinstance(value, tuple) and any(isinstance(item, Ref | Number) for item in value):
            return ast.List([express(parameter, item) for item in value])
        if _is_word(parameter, value) and value not in names:
            return make_atom(value)
        return make_atom(format_value(_shorten_list(parameter, value), extents))

    if node.op == "getitem":
        index = ", ".join(format_value(item, extents) for item in node.arguments["index"])
        return ast.Subscript(
            express(parameters["x"], node.arguments["x"]), ast.Name(index or "...")
        )
    arguments = {name: _merge_axes(node, name) for name in parameters}
    given = {
        name: express(parameter, arguments[name])
        for name, parameter in parameters.items()
        if not _is_same(arguments[name], parameter.default)
    }
    return _express_as_operator(node, list(given.values())) or _express_as_call(node, given)


def _express_as_operator(node: Node, given: list[ast.expr]) -> ast.expr | None:
    operands = list(node.operands)
    if len(given) != len(operands) or not any(isinstance(each, Ref) for each in operands):
        return None
    match given:
        case [x] if node.op == "negative":
            return ast.UnaryOp(ast.USub(), x)
        case [a, b] if node.op in _ARITHMETIC:
            return ast.BinOp(a, _ARITHMETIC[node.op](), b)
        case [a, b] if node.op in _COMPARISONS:
            return ast.Compare(a, [_COMPARISONS[node.op]()], [b])
    return None


def _express_as_call(node: Node, given: dict[str, ast.expr]) -> ast.expr:
    positional = []
    for name, parameter in OPS[node.op].parameters.items():
        kind = parameter.kind
        if name not in given or (kind and (kind.choices or parameter.default is not REQUIRED)):
            break
        positional.append(given.pop(name))
    call = ast.Call(ast.Name(node.op), positional, [ast.keyword(*each) for each in given.items()])
    return ast.Subscript(call, ast.Constant(0)) if _gives_list_of_one(node) else call


def _unround_number(number: Number) -> float:
    """As it may have been written. Written bare again, it gets the same dtype and value."""
    dtype = number.type.dtype
    if dtype == F32 and isinstance(number.value, float):
        return shorten_number(np.array(number.value, np.float32), dtype)
    return bool(number.value) if dtype == BOOL else number.written


def _is_word(parameter: Parameter, value: Any) -> bool:
    """Whether it may stand without quotes, as `NHWC` and `same_upper` do."""
    kind = parameter.kind
    if not (kind and isinstance(value, str) and value.isidentifier()) or value in LITERALS:
        return False
    return bool(kind.choices) or kind in (LAYOUT, PLAIN_LAYOUT)


def _is_same(a: Any, b: Any) -> bool:
    """Stricter than ==, which takes -0.0 for 0.0 and a dynamic extent for its value."""
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_is_same, a, b))
    if a != b or is_dynamic(a) or is_dynamic(b):
        return False
    return str(a).startswith("-") == str(b).startswith("-")


def _merge_axes(node: Node, name: str) -> Any:
    """An argument, but with one value where a window has the same on each axis."""
    value = node.arguments[name]
    is_per_axis = name in _PER_AXIS and "stride" in node.arguments and isinstance(value, tuple)
    return value[:1] if is_per_axis and _is_uniform(value) else value


def _shorten_list(parameter: Parameter, value: Any) -> Any:
    """Such as 1 for [[1, 1]], or [0, 3] for [[0, 0], [3, 3]], if the attribute reads it alike."""
    if not (parameter.kind and isinstance(value, tuple)) or parameter.name in ("shape", "sizes"):
        return value
    rows = tuple(row[0] if _is_uniform(row) else row for row in value)
    flat = value if any(isinstance(row, tuple) for row in rows) else rows
    forms = [flat[0], flat] if len(flat) == 1 else [flat]
    return next((form for form in forms if _is_same(parameter.kind.read(form), value)), value)


def _is_uniform(items: Any) -> bool:
    return isinstance(items, tuple) and bool(items) and all(_is_same(n, items[0]) for n in items)


def _gives_list_of_one(node: Node) -> bool:
    if len(node.results) != 1:
        return False
    with contextlib.suppress(Exception):  # a node whose rule raises is written to show just that
        return isinstance(OPS[node.op].result_types(node.arguments), list)
    return False
