"""Parses the small part of Python's syntax that specs are written in."""

import ast
import keyword
import re
import warnings
from dataclasses import dataclass
from functools import cached_property

from opspec.errors import SpecError
from opspec.language.document import Entry
from opspec.program import limits
from opspec_lowering.graph import Location

LITERALS = {"true": True, "false": False, "inf": float("inf"), "nan": float("nan"), "none": None}
_ALLOWED = (
    *(ast.Constant, ast.Name, ast.Attribute, ast.List, ast.Tuple, ast.Starred, ast.Slice),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Subscript, ast.Call),
)


@dataclass(frozen=True, eq=False)
class Expression:
    """A Python syntax tree, which is never given to `eval`, and where its text starts."""

    tree: ast.expr
    location: Location

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(node.id for node in ast.walk(self.tree) if isinstance(node, ast.Name))

    def at(self, node: ast.expr) -> Location:
        start = self.location
        line = start.line + getattr(node, "lineno", 1) - 1
        return Location(start.file, line, start.column + getattr(node, "col_offset", 0))


def parse(entry: Entry) -> Expression:
    """A scalar is an expression; a YAML list is a list of them."""
    return Expression(_build_tree(entry, entry.location), entry.location)


def parse_text(text: str, location: Location) -> Expression:
    return parse(Entry(text, location, text))


def _build_tree(entry: Entry, origin: Location) -> ast.expr:
    tree: ast.expr
    if isinstance(entry.value, list):
        tree = ast.List([_build_tree(item, origin) for item in entry.value], ast.Load())
    elif isinstance(entry.value, str):
        tree = _parse_scalar(entry)
    elif isinstance(entry.value, dict) or entry.value is None:
        got = "a mapping; quote an expression that holds ': '" if entry.value else "nothing"
        raise entry.error(f"expected a value or an expression, got {got}")
    else:
        tree = ast.Constant(entry.value)
    if entry.location != origin and isinstance(entry.value, str):
        for node in ast.walk(tree):
            if isinstance(node, ast.expr):
                node.lineno += entry.location.line - origin.line
                node.col_offset += entry.location.column - origin.column
    return tree


def _parse_scalar(entry: Entry) -> ast.expr:
    text = entry.value.replace("\n", " ").strip()
    if len(text) > limits.EXPRESSION_CHARACTERS:
        raise entry.error(f"the expression is over {limits.EXPRESSION_CHARACTERS:,} characters")
    too_deep = entry.error(
        f"the expression nests deeper than the limit of {limits.EXPRESSION_DEPTH}"
    )
    try:
        with warnings.catch_warnings(action="ignore"):
            expression = Expression(ast.parse(text, mode="eval").body, entry.location)
    except (SyntaxError, ValueError) as error:
        raise _explain_syntax_error(entry, text, error) from None
    except (RecursionError, MemoryError):
        raise too_deep from None
    pending: list[tuple[ast.AST, int]] = [(expression.tree, 1)]
    while pending:
        node, depth = pending.pop()
        if depth > limits.EXPRESSION_DEPTH:
            raise too_deep
        if isinstance(node, ast.expr) and not _is_allowed(node):
            part = text.encode()[node.col_offset : node.end_col_offset].decode()[:60]
            raise SpecError(expression.at(node), f"`{part}` is not part of the spec language")
        pending += [(child, depth + 1) for child in ast.iter_child_nodes(node)]
    return expression.tree


def _is_allowed(node: ast.expr) -> bool:
    match node:
        case ast.Constant(value):
            return not isinstance(value, bytes | complex)
        case ast.Attribute(value):
            return isinstance(value, ast.Name | ast.Attribute)
        case ast.Call(keywords=keywords):
            return all(each.arg for each in keywords)
    return isinstance(node, _ALLOWED)


def _explain_syntax_error(entry: Entry, text: str, error: Exception) -> SpecError:
    start = entry.location
    offset = max((getattr(error, "offset", None) or len(text) + 1) - 1, 0)
    reserved = set(re.findall(r"\w+", text)) & set(keyword.kwlist)
    reserved -= {"and", "or", "not", "if", "else", "True", "False", "None"}
    hint = f"; '{min(reserved)}' is a Python keyword and cannot be a name" if reserved else ""
    if scalar := re.search(r"\b(\w+)\[\s*\]", text):  # without \b, quadratic in a long word
        hint = f"; a type of rank 0 is written {scalar[1]}, with no brackets"
    return SpecError(
        Location(start.file, start.line, start.column + offset),
        f"cannot read `{text[:80]}`: {getattr(error, 'msg', error)}{hint}",
    )


def parse_names(key: str, entry: Entry) -> tuple[str, ...]:
    """The names that a key such as `a, b` defines."""
    names = tuple(name.strip() for name in key.split(","))
    for name in names:
        parts = name.split(".")
        if name.lower() in LITERALS or any(map(keyword.iskeyword, parts)):
            raise entry.key_error(f"'{name}' is a keyword and cannot be a name; try '{name}_'")
        if not all(part.isidentifier() for part in parts):
            raise entry.key_error(
                f"'{name}' cannot be a name: use letters, digits and _, and start with a letter"
            )
    return names
