"""Evaluates a spec's tensors and graph at one point, recording each op as a node."""

import ast
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from opspec.errors import SpecError
from opspec.frontends.yaml.definitions import RESULT, Definition, Statement
from opspec.frontends.yaml.scopes import find_scope
from opspec.frontends.yaml.sweep import explain_early_use
from opspec.language.evaluation import Evaluator, is_tensor
from opspec.language.expressions import Expression
from opspec.language.helpers import HELPERS, call_plain
from opspec.program import limits
from opspec.program.bodies import body_parameters
from opspec.program.builder import GraphBuilder, NotATensor
from opspec.program.calls import bind, bind_to_op
from opspec.program.data import Load, Source, Strided
from opspec.program.tracing import add_call
from opspec_lowering.graph import GradientStep, Location, Ref
from opspec_lowering.graph.attributes import DTYPE, PLAIN_KINDS, Kind, shown
from opspec_lowering.graph.errors import RuleError, require
from opspec_lowering.ops import OPS

GRADIENT_STEP = "gradient_step"


class Tracer(Evaluator):
    """An evaluator in which a call of an op adds a node to the graph, as in JAX's tracing."""

    names: dict[str, Any]

    def __init__(
        self,
        variables: Mapping[str, Any],
        words: frozenset[str],
        definitions: Mapping[str, Definition],
        folder: Path,
        written: Iterable[str],
        scopes: Mapping[str, str] | None = None,
    ) -> None:
        """`written` are the names in the spec, which made-up names must avoid."""
        super().__init__(dict(variables), words)
        self.builder = GraphBuilder(written, folder, limits.NODES)
        self._variables = variables
        self._scopes = scopes or {}
        self._definitions = definitions
        self._body: Sequence[Statement] = ()
        self._path = self.builder.path  # the entry being evaluated, then one in each open call
        self._open: list[tuple[Statement, Counter[str]]] = []  # those entries, with their calls

    def read_source(self, statement: Statement) -> Source:
        value = self.evaluate(statement.expression)
        with self._blame_tensor(statement):
            return self.builder.source(value)

    def declare(self, statement: Statement, is_input: bool) -> None:
        value, name = self.evaluate(statement.expression), statement.names[0]
        with self._blame_tensor(statement):
            if is_input and isinstance(value, Strided):
                ref = self.builder.strided_input(name, value, statement.entry.location)
            else:
                declared = self.builder.input if is_input else self.builder.constant
                ref = declared(name, self.builder.source(value))
        self._define(statement, name, ref)

    @contextmanager
    def _blame_tensor(self, statement: Statement) -> Iterator[None]:
        try:
            require(len(statement.names) == 1, "a tensor has one name")
            yield
        except RuleError as error:
            raise statement.entry.error(f"'{statement.names[0]}': {error}") from None

    def run(self, body: Sequence[Statement]) -> Any:
        """Evaluates the entries in order, and gives the last one's value."""
        outer, self._body, value = self._body, body, None
        for statement in body:
            self._path.append(statement.names[0])
            self._open.append((statement, Counter()))
            count = len(self.builder.nodes)
            prefix = find_scope(statement.names[0], self._scopes) if len(self._path) == 1 else ""
            with self.builder.within(prefix or self.builder.scope):
                value = self.evaluate(statement.expression)
            try:
                values = self._unpack_results(statement, value)
            except RuleError as error:
                raise statement.entry.error(f"'{', '.join(statement.names)}': {error}") from None
            self._path.pop()
            self._open.pop()
            if len(self.builder.nodes) > count and self.builder.nodes[-1].results == values:
                values = self._rename_results(statement.names)
            for name, each in zip(statement.names, values, strict=True):
                self._define(statement, name, each)
            value = values if len(values) > 1 else values[0]
        self._body = outer
        return value

    def list_callables(self) -> Iterable[str]:
        return [*self._definitions, *super().list_callables()]

    def explain_unknown_name(self, word: str, kind: Kind | None) -> str:
        for statement in self._body:
            if word in statement.names:
                return explain_early_use(word, statement.entry)
        return super().explain_unknown_name(word, kind)

    def call(self, name: str, arguments: list[Any], keywords: dict[str, Any], at: Location) -> Any:
        is_op = name in OPS and (any(map(is_tensor, arguments)) or name not in HELPERS)
        if not self._path or not (is_op or name in self._definitions):
            return super().call(name, arguments, keywords, at)
        if name not in self._definitions:
            return self.apply(name, arguments, keywords, at)
        with self._blame_entry(name), self.builder.within(self._name_scope(name)):
            return self._expand_definition(name, arguments, keywords, at)

    def _name_scope(self, definition: str) -> str:
        """An entry's name, and which call this is where the entry has several: y.block_2."""
        statement, calls = self._open[-1]
        nodes = (each for each in ast.walk(statement.expression.tree) if isinstance(each, ast.Call))
        called = [name for e in nodes if (name := getattr(e.func, "id", "")) in self._definitions]
        calls[definition] += 1
        is_repeated = called.count(definition) > 1 or calls[definition] > 1
        call = f"{definition}_{calls[definition]}" if is_repeated else definition
        outer = self.builder.scope if len(self._open) > 1 else ""
        entry = "" if outer and statement.names == (RESULT,) else statement.names[0]
        is_plain = entry and len(called) < 2 and not is_repeated
        return ".".join(filter(None, [outer, entry, "" if is_plain else call]))

    def apply(self, op: str, arguments: list[Any], keywords: dict[str, Any], at: Location) -> Any:
        if not self._path:
            return super().apply(op, arguments, keywords, at)
        with self._blame_entry(op):
            try:
                given = bind_to_op(OPS[op], arguments, keywords)
                for name in body_parameters(OPS[op]):
                    given[name] = self._make_body(given[name], at)
                made = add_call(self.builder, OPS[op], [], given, at)
            except NotATensor as error:
                word = error.value
                if isinstance(word, str) and any(word in each.names for each in self._body):
                    raise RuleError(self.explain_unknown_name(word, None)) from None
                raise
            self.spend_steps(len(made) if isinstance(made, tuple) else 1)
            return made

    def _evaluate_call(self, node: ast.Call, within: Expression) -> Any:
        """`gradient_step` marks the nodes of its first argument, so it evaluates that one last."""
        name = getattr(node.func, "id", "")
        if name != GRADIENT_STEP or name in self.list_callables():
            return super()._evaluate_call(node, within)
        require(node.args, f"{name} takes an expression, an op's name and a dtype")
        arguments = self._evaluate_items(node.args[1:], within, None)
        keywords = {
            str(each.arg): self._evaluate_node(each.value, within, None) for each in node.keywords
        }
        with self.builder.marking(call_plain(name, _read_gradient_step, arguments, keywords)):
            return self._evaluate_node(node.args[0], within, None)

    def _make_body(self, name: Any, at: Location) -> Any:
        """For a body: the definition or op of this name. Anything else is for the op to refuse."""
        if not isinstance(name, str) or name not in self.list_callables():
            return name

        def trace_body(*arguments: Any) -> Any:
            with self.builder.marking(None):  # a loop's mark is not that of the nodes in it
                return self.call(name, list(arguments), {}, at)

        return trace_body

    @contextmanager
    def _blame_entry(self, name: str) -> Iterator[None]:
        try:
            yield
        except RuleError as error:
            raise RuleError(str(error), f"{name} '{self._path[-1]}'") from None

    def _define(self, statement: Statement, name: str, value: Any) -> None:
        if name in self.names and not (self._path and name in self._variables):
            what = "a variable" if name in self._variables else "defined"
            raise statement.entry.key_error(f"'{name}' is already {what}; choose another name")
        self.names[name] = value

    def _unpack_results(self, statement: Statement, value: Any) -> tuple[Any, ...]:
        count = len(statement.names)
        if count == 1:
            return (self.builder.operand(value) if isinstance(value, Source | Load) else value,)
        fits = isinstance(value, tuple) and len(value) == count
        require(fits, f"{count} names need {count} results, got {shown(value)}")
        return tuple(value)

    def _rename_results(self, names: Sequence[str]) -> tuple[Ref, ...]:
        """Gives the last node's results the names of the entry that it ends."""
        own = [
            self.builder.fresh("__".join([*self._path, name])) if self._path else name
            for name in names
        ]
        return self.builder.rename_last(own)

    def _expand_definition(
        self, name: str, arguments: list[Any], keywords: dict[str, Any], at: Location
    ) -> Any:
        definition = self._definitions[name]
        require(
            len(self._path) <= limits.CALL_DEPTH,
            f"calls nest deeper than the limit of {limits.CALL_DEPTH}; is there a cycle?",
        )
        self.spend_steps(50)
        defaults = definition.parameters
        required = [parameter for parameter, default in defaults.items() if default is None]
        bound = bind(list(defaults), required, arguments, keywords)
        outer = self.names, self.builder.folder
        self.names, self.builder.folder = {**self._variables, **bound}, definition.file.parent
        try:
            for parameter, default in defaults.items():
                if parameter not in bound and default:
                    self.names[parameter] = self.evaluate(default)
            return self.run(definition.body)
        except SpecError as error:
            called = f"\n  in {name}, called at {at}"
            rule = error.rule if called in error.rule else error.rule + called
            raise SpecError(error.location, rule, error.subject) from None
        finally:
            self.names, self.builder.folder = outer


def _read_gradient_step(op: Any, dtype: Any, may_round: Any = True) -> GradientStep:
    step = GradientStep(
        PLAIN_KINDS[str]("op", op), DTYPE("dtype", dtype), PLAIN_KINDS[bool]("may_round", may_round)
    )
    require(step.dtype.is_float, f"dtype must be a float, got {dtype}")
    return step
