"""Gives an expression its value. Lists are tuples, and a word is a str."""

import ast
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from opspec.errors import SpecError
from opspec.language.expressions import LITERALS, Expression
from opspec.language.helpers import HELPERS, call_plain, make_tensor_type
from opspec.program import limits
from opspec.program.data import GENERATORS, Load, Source
from opspec_lowering.graph import Location, Ref
from opspec_lowering.graph.attributes import LAYOUT, Kind, shown
from opspec_lowering.graph.dtypes import DTYPES, DType, dtype_named
from opspec_lowering.graph.errors import RuleError, require, suggestion
from opspec_lowering.ops import OPS

# Each operator on numbers, and the op that it is on tensors.
_OPERATORS: dict[type[ast.AST], tuple[str, Callable[..., Any], str]] = {
    ast.Add: ("+", operator.add, "add"),
    ast.Sub: ("-", operator.sub, "subtract"),
    ast.Mult: ("*", operator.mul, "multiply"),
    ast.Div: ("/", operator.truediv, "divide"),
    ast.FloorDiv: ("//", operator.floordiv, "floor_divide"),
    ast.Mod: ("%", operator.mod, "mod"),
    ast.Pow: ("**", operator.pow, "pow"),
    ast.MatMult: ("@", operator.matmul, "matmul"),
    ast.BitAnd: ("&", operator.and_, "bitwise_and"),
    ast.BitOr: ("|", operator.or_, "bitwise_or"),
    ast.BitXor: ("^", operator.xor, "bitwise_xor"),
    ast.LShift: ("<<", operator.lshift, "left_shift"),
    ast.RShift: (">>", operator.rshift, "right_shift"),
    ast.Lt: ("<", operator.lt, "less"),
    ast.LtE: ("<=", operator.le, "less_equal"),
    ast.Gt: (">", operator.gt, "greater"),
    ast.GtE: (">=", operator.ge, "greater_equal"),
    ast.Eq: ("==", operator.eq, "equal"),
    ast.NotEq: ("!=", operator.ne, "not_equal"),
    ast.In: ("in", lambda item, items: item in items, ""),
    ast.NotIn: ("not in", lambda item, items: item not in items, ""),
    ast.USub: ("-", operator.neg, "negative"),
    ast.UAdd: ("+", operator.pos, ""),
    ast.Invert: ("~", operator.invert, "invert"),
}
_HELPERS_ON_TENSORS = {"abs": "abs", "min": "minimum", "max": "maximum"}
_PLAIN_CALLS = HELPERS | GENERATORS
_LIKE_A_DTYPE = re.compile(r"([iuf]|[bt]f|b?fp|u?int|b?float|complex)\d\w*", re.IGNORECASE)


def is_tensor(value: object) -> bool:
    """A generator counts: in a graph it becomes a constant."""
    return isinstance(value, Ref | Source | Load)


class Evaluator:
    """Evaluates all but ops, which need a graph to go in: see `Tracer`."""

    def __init__(self, names: Mapping[str, Any], words: frozenset[str] = frozenset()) -> None:
        self.names = names
        self.words = words
        self._steps = 0

    def evaluate(self, expression: Expression) -> Any:
        return self._evaluate_node(expression.tree, expression, None)

    def holds(self, expression: Expression) -> bool:
        try:
            return _read_bool(self.evaluate(expression))
        except RuleError as error:
            raise SpecError(expression.location, str(error)) from None

    def call(self, name: str, arguments: list[Any], keywords: dict[str, Any], at: Location) -> Any:
        if name in _PLAIN_CALLS:
            return call_plain(name, _PLAIN_CALLS[name], arguments, keywords)
        if name in OPS:
            return self.apply(name, arguments, keywords, at)
        if dtype_named(name):
            raise RuleError(f"a type takes square brackets, as in {name}[2, 3]")
        hint = suggestion(name, self.list_callables()) or "; `opspec ops` lists the ops"
        if f"reduce_{name}" in OPS:
            hint = f"; did you mean 'reduce_{name}'?"
        raise RuleError(f"unknown op or function '{name}'{hint}")

    def apply(self, op: str, arguments: list[Any], keywords: dict[str, Any], at: Location) -> Any:
        """The op itself, even where a `define` has taken its name: operators keep their meaning."""
        raise RuleError(f"the op '{op}' can only be called in `graph`")

    def list_callables(self) -> Iterable[str]:
        return [*OPS, *_PLAIN_CALLS]

    def explain_unknown_name(self, word: str, kind: Kind | None) -> str:
        if kind and kind.choices:
            return f"'{word}' is not {kind.description}{suggestion(word, kind.choices)}"
        hint = suggestion(word, self.names) or suggestion(
            word, [*DTYPES, *self.words, *self.list_callables()]
        )
        if not hint and _LIKE_A_DTYPE.fullmatch(word):
            hint = f"; the dtypes are {', '.join(DTYPES)}"
        return f"unknown name '{word}'{hint}"

    def spend_steps(self, steps: int) -> None:
        self._steps += steps
        if self._steps > limits.EXPRESSION_STEPS:
            raise RuleError(
                f"over the limit of {limits.EXPRESSION_STEPS:,} steps and list elements"
            )

    def _evaluate_node(self, node: ast.expr, within: Expression, kind: Kind | None) -> Any:
        """`kind` is that of the attribute that the value is given to."""
        try:
            self.spend_steps(1)
            return self._dispatch_node(node, within, kind)
        except RuleError as error:
            raise SpecError(within.at(node), error.rule, error.subject) from None

    def _dispatch_node(self, node: ast.expr, within: Expression, kind: Kind | None) -> Any:
        match node:
            case ast.Name() | ast.Attribute():
                return self._look_up_word(_join_dotted_name(node), kind)
            case ast.Constant(value):
                return _check_number(value)
            case ast.Call():
                return self._evaluate_call(node, within)
            case ast.List(items) | ast.Tuple(items):
                return self._charge_list(tuple(self._evaluate_items(items, within, kind)))
            case ast.IfExp(test, body, otherwise):
                chosen = body if _read_bool(self._evaluate_node(test, within, None)) else otherwise
                return self._evaluate_node(chosen, within, kind)
            case ast.Subscript(base, index):
                whole, chosen = (self._evaluate_node(part, within, None) for part in (base, index))
                listed = is_tensor(whole) and isinstance(index, ast.List)
                require(not listed, "a tensor takes no list of indices; use gather")
                return self._apply_subscript(whole, chosen, within.at(node))
            case ast.Slice(lower, upper, step):
                return slice(
                    *(n and self._evaluate_node(n, within, None) for n in (lower, upper, step))
                )
        return self._evaluate_operation(node, within)

    def _evaluate_operation(self, node: ast.expr, within: Expression) -> Any:
        def value(part: ast.expr) -> Any:
            return self._evaluate_node(part, within, None)

        match node:
            case ast.BinOp(left, sign, right):
                return self._apply_operator(sign, [value(left), value(right)], node, within)
            case ast.UnaryOp(ast.Not(), operand):
                return not _read_bool(value(operand))
            case ast.UnaryOp(unary, operand):
                return self._apply_operator(unary, [value(operand)], node, within)
            case ast.BoolOp(joiner, parts):
                combine = all if isinstance(joiner, ast.And) else any
                return combine(_read_bool(value(part)) for part in parts)
            case ast.Compare(first, signs, others):
                previous, result = value(first), True
                for comparison, other in zip(signs, others, strict=True):
                    if not _read_bool(result):
                        break
                    current = value(other)
                    result = self._apply_operator(comparison, [previous, current], node, within)
                    previous = current
                return result
        raise RuleError("* unpacks only inside a list, a type or a call")

    def _look_up_word(self, word: str, kind: Kind | None) -> Any:
        if word in self.names:
            return self.names[word]
        if word.lower() in LITERALS:
            return LITERALS[word.lower()]
        if kind and word.lower() in kind.choices:
            return word.lower()
        if dtype := dtype_named(word):
            return dtype
        if word in self.words or word in self.list_callables() or LAYOUT.read(word):
            return word
        raise RuleError(self.explain_unknown_name(word, kind))

    def _evaluate_items(
        self, nodes: list[ast.expr], within: Expression, kind: Kind | None
    ) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                inner = self._evaluate_node(node.value, within, kind)
                require(isinstance(inner, tuple), f"* needs a list, got {shown(inner)}")
                self.spend_steps(len(inner))
                items += inner
            else:
                items.append(self._evaluate_node(node, within, kind))
        return items

    def _charge_list(self, value: Any) -> Any:
        """Counts a list with all that it holds: lists that share parts can be vast and cheap."""
        pending = [(value, 1)] if isinstance(value, tuple) else []
        while pending:
            items, depth = pending.pop()
            require(depth <= limits.YAML_DEPTH, f"lists nest deeper than {limits.YAML_DEPTH}")
            self.spend_steps(len(items))
            pending += [(item, depth + 1) for item in items if isinstance(item, tuple)]
        return value

    def _evaluate_call(self, node: ast.Call, within: Expression) -> Any:
        name: Any
        if isinstance(node.func, ast.Name | ast.Attribute):
            name = _join_dotted_name(node.func)
            held = self.names.get(name)
            # A tensor or a number that shares an op's name does not hide the op.
            name = held if isinstance(held, str) else name
        else:
            name = self._evaluate_node(node.func, within, None)
            require(isinstance(name, str), f"{shown(name)} cannot be called")
        if name not in self.list_callables():
            name = name.lower() if name.lower() in self.list_callables() else name
            if name not in self.list_callables():
                return self.call(name, [], {}, within.at(node))
        kinds = {n: p.kind for n, p in OPS[name].parameters.items()} if name in OPS else {}
        arguments: list[Any] = []
        for argument in node.args:
            kind = next(iter(list(kinds.values())[len(arguments) :]), None)
            arguments += self._evaluate_items([argument], within, kind)
        keywords = {
            str(each.arg): self._evaluate_node(each.value, within, kinds.get(str(each.arg)))
            for each in node.keywords
        }
        require(len(keywords) == len(node.keywords), f"{name}: an argument is given twice")
        if name in _HELPERS_ON_TENSORS and any(map(is_tensor, arguments)):
            return self.apply(_HELPERS_ON_TENSORS[name], arguments, keywords, within.at(node))
        return self._charge_list(self.call(name, arguments, keywords, within.at(node)))

    def _apply_subscript(self, base: Any, index: Any, at: Location) -> Any:
        if is_tensor(base):
            return self.apply("getitem", [base, index], {}, at)
        if isinstance(base, DType):
            return make_tensor_type(base, index if isinstance(index, tuple) else (index,))
        if not isinstance(base, tuple):
            hint = suggestion(base, DTYPES) if isinstance(base, str) else ""
            raise RuleError(
                f"only a dtype, a list or a tensor takes [...], got {shown(base)}{hint}"
            )
        try:
            return self._charge_list(base[index])
        except (IndexError, TypeError, ValueError):
            raise RuleError(f"{shown(base)} has no item {shown(index)}") from None

    def _apply_operator(
        self, sign: ast.AST, values: list[Any], node: ast.expr, within: Expression
    ) -> Any:
        require(type(sign) in _OPERATORS, "`is` is not part of the spec language; use ==")
        symbol, function, op = _OPERATORS[type(sign)]
        if op and any(map(is_tensor, values)):
            return self.apply(op, values, {}, within.at(node))
        try:
            self._refuse_large_work(symbol, values)
            return self._charge_list(_check_number(function(*values)))
        except (TypeError, ValueError, ArithmeticError) as error:
            written = f" {symbol} ".join(map(shown, values))
            written = symbol + written if len(values) == 1 else written
            why = ": division by zero" if isinstance(error, ZeroDivisionError) else ""
            raise RuleError(f"cannot compute {written}{why}") from None

    def _refuse_large_work(self, symbol: str, values: list[Any]) -> None:
        """Refuses work that would be too large, before it starts."""
        left, right = values[0], values[-1]
        if symbol in ("+", "*", "%") and str in (type(left), type(right)):
            raise TypeError
        if symbol == "*" and isinstance(left, tuple) != isinstance(right, tuple):
            items, times = (left, right) if isinstance(left, tuple) else (right, left)
            self.spend_steps(max(len(items) * times, 0))
        elif symbol in ("**", "<<") and isinstance(left, int) and isinstance(right, int):
            grows = abs(left) > 1 or symbol == "<<"
            require(not grows or right <= limits.INTEGER_BITS, _TOO_LARGE)
        elif isinstance(right, tuple):
            self._charge_list(right)


_TOO_LARGE = f"the number is over the limit of {limits.INTEGER_BITS} bits"


def _check_number(value: Any) -> Any:
    if isinstance(value, complex):
        raise ValueError
    if isinstance(value, int) and value.bit_length() > limits.INTEGER_BITS:
        raise RuleError(_TOO_LARGE)
    return value


def _join_dotted_name(node: ast.expr) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_join_dotted_name(node.value)}.{node.attr}"
    assert isinstance(node, ast.Name)
    return node.id


def _read_bool(value: object) -> bool:
    if is_tensor(value):
        raise RuleError("a tensor is not true or false; use where, logical_and or logical_not")
    if not isinstance(value, int):
        raise RuleError(f"expected true or false, got {shown(value)}")
    return bool(value)
