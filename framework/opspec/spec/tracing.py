"""Evaluates a spec's tensors and graph at one point, recording each op as a node."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from opspec.errors import SpecError
from opspec.program import data, limits
from opspec.program.data import Load, Source
from opspec.program.rounding import nearest
from opspec.spec.definitions import Definition, Statement
from opspec.spec.evaluation import Evaluator, is_tensor
from opspec.spec.helpers import HELPERS, bind, within_limits
from opspec.spec.sweep import used_early
from opspec_lowering.graph import Location, Node, Number, Ref, TensorType
from opspec_lowering.graph.attributes import PLAIN_KINDS, TYPE, Kind, shown
from opspec_lowering.graph.dtypes import BOOL, F32, I32, I64, U64, DType, promote
from opspec_lowering.graph.errors import RuleError, require, suggestion
from opspec_lowering.graph.extents import Dynamic, is_dynamic
from opspec_lowering.linalg.ops import OPS
from opspec_lowering.linalg.registry import REQUIRED, Op, Parameter


class Tracer(Evaluator):
    names: dict[str, Any]

    def __init__(
        self,
        variables: Mapping[str, Any],
        words: frozenset[str],
        definitions: Mapping[str, Definition],
        folder: Path,
        written: Iterable[str],
    ) -> None:
        """`written` are the names in the spec, which made-up names must avoid."""
        super().__init__(dict(variables), words)
        self.inputs: list[Ref] = []
        self.constants: list[Ref] = []
        self.sources: dict[str, Source] = {}
        self.nodes: list[Node] = []
        self._variables = variables
        self._definitions = definitions
        self._folder = folder
        self._taken = set(written)
        self._made: Counter[str] = Counter()
        self._body: Sequence[Statement] = ()
        self._path: list[str] = []  # the entry being evaluated, then one in each open call

    def source(self, statement: Statement) -> Source:
        value = self.evaluate(statement.expression)
        try:
            require(len(statement.names) == 1, "a tensor has one name")
            return self._source(value)
        except RuleError as error:
            raise statement.entry.error(f"'{statement.names[0]}': {error}") from None

    def declare(self, statement: Statement, is_input: bool) -> None:
        source, name = self.source(statement), statement.names[0]
        if not is_input:
            return self._define(statement, name, self._constant(name, source))
        shape = tuple(
            Dynamic(extent, ("dim", name, axis)) if is_dynamic(extent) else extent
            for axis, extent in enumerate(source.type.shape)
        )
        self.inputs.append(Ref(name, TensorType(source.type.dtype, shape)))
        self.sources[name] = source
        return self._define(statement, name, self.inputs[-1])

    def run(self, body: Sequence[Statement]) -> Any:
        """Evaluates the entries in order, and gives the last one's value."""
        outer, self._body, value = self._body, body, None
        for statement in body:
            self._path.append(statement.names[0])
            count = len(self.nodes)
            value = self.evaluate(statement.expression)
            try:
                values = self._unpacked(statement, value)
            except RuleError as error:
                raise statement.entry.error(f"'{', '.join(statement.names)}': {error}") from None
            self._path.pop()
            if len(self.nodes) > count and self.nodes[-1].results == values:
                values = self._renamed(statement.names)
            for name, each in zip(statement.names, values, strict=True):
                self._define(statement, name, each)
            value = values if len(values) > 1 else values[0]
        self._body = outer
        return value

    def callables(self) -> Iterable[str]:
        return [*self._definitions, *super().callables()]

    def unknown(self, word: str, kind: Kind | None) -> str:
        for statement in self._body:
            if word in statement.names:
                return used_early(word, statement.entry)
        return super().unknown(word, kind)

    def call(self, name: str, arguments: list[Any], keywords: dict[str, Any], at: Location) -> Any:
        is_op = name in OPS and (any(map(is_tensor, arguments)) or name not in HELPERS)
        if not self._path or not (is_op or name in self._definitions):
            return super().call(name, arguments, keywords, at)
        if name not in self._definitions:
            return self.apply(name, arguments, keywords, at)
        with self._blaming(name):
            return self._expand(name, arguments, keywords, at)

    def apply(self, op: str, arguments: list[Any], keywords: dict[str, Any], at: Location) -> Any:
        if not self._path:
            return super().apply(op, arguments, keywords, at)
        with self._blaming(op):
            return self._apply(OPS[op], arguments, keywords, at)

    @contextmanager
    def _blaming(self, name: str) -> Iterator[None]:
        try:
            yield
        except RuleError as error:
            raise RuleError(f"{name} '{self._path[-1]}': {error}") from None

    def _define(self, statement: Statement, name: str, value: Any) -> None:
        if name in self.names and not (self._path and name in self._variables):
            what = "a variable" if name in self._variables else "defined"
            raise statement.entry.key_error(f"'{name}' is already {what}; choose another name")
        self.names[name] = value

    def _unpacked(self, statement: Statement, value: Any) -> tuple[Any, ...]:
        count = len(statement.names)
        if count == 1:
            return (self._operand(value, None) if isinstance(value, Source | Load) else value,)
        fits = isinstance(value, tuple) and len(value) == count
        require(fits, f"{count} names need {count} results, got {shown(value)}")
        return tuple(value)

    def _renamed(self, names: Sequence[str]) -> tuple[Ref, ...]:
        """Gives the last node's results the names of the entry that it ends."""
        own = [
            self._fresh("__".join([*self._path, name])) if self._path else name for name in names
        ]
        node = self.nodes[-1]
        results = tuple(Ref(name, ref.type) for name, ref in zip(own, node.results, strict=True))
        self.nodes[-1] = dataclasses.replace(node, results=results)
        return results

    def _fresh(self, name: str = "") -> str:
        stem = "__".join(self._path).replace(".", "_")
        while not name or name in self._taken:
            self._made[stem] += 1
            name = f"{stem}__{self._made[stem]}"
        self._taken.add(name)
        return name

    def _source(self, value: Any) -> Source:
        if isinstance(value, Load):
            return value.source(self._folder)
        if isinstance(value, Source):
            return value
        if type_ := TYPE.read(value):
            return Source("default", type_)
        raise RuleError(f"expected a tensor such as f32[2, 3] or uniform(...), got {shown(value)}")

    def _constant(self, name: str, source: Source) -> Ref:
        static = TensorType(source.type.dtype, tuple(map(int, source.type.shape)))
        self.constants.append(Ref(name, static))
        self.sources[name] = dataclasses.replace(source, type=static)
        return self.constants[-1]

    def _expand(
        self, name: str, arguments: list[Any], keywords: dict[str, Any], at: Location
    ) -> Any:
        definition = self._definitions[name]
        require(
            len(self._path) <= limits.CALL_DEPTH,
            f"calls nest deeper than the limit of {limits.CALL_DEPTH}; is there a cycle?",
        )
        self.spend(50)
        defaults = definition.parameters
        required = [parameter for parameter, default in defaults.items() if default is None]
        bound = bind(list(defaults), required, arguments, keywords)
        outer = self.names, self._folder
        self.names, self._folder = {**self._variables, **bound}, definition.folder
        try:
            for parameter, default in defaults.items():
                if parameter not in bound and default:
                    self.names[parameter] = self.evaluate(default)
            return self.run(definition.body)
        except SpecError as error:
            called = f"\n  in {name}, called at {at}"
            raise SpecError(
                error.location, error.message + called * (called not in error.message)
            ) from None
        finally:
            self.names, self._folder = outer

    def _apply(self, op: Op, arguments: list[Any], keywords: dict[str, Any], at: Location) -> Any:
        parameters = op.parameters
        required = [name for name, each in parameters.items() if each.default is REQUIRED]
        written = bind(list(parameters), required, arguments, keywords)
        given = {
            name: value for name, value in written.items() if value is not None or name in required
        }
        if any(each.by_name for each in parameters.values()):
            given = self._with_named(parameters, given)
        operands = self._operands([parameters[name] for name in given], given, at)
        complete = {}
        for name, parameter in parameters.items():
            if name not in given:
                complete[name] = parameter.default
            else:
                complete[name] = (
                    parameter.kind(name, given[name]) if parameter.kind else operands[name]
                )
        return self._record(op, complete, at)

    def _with_named(
        self, parameters: Mapping[str, Parameter], given: Mapping[str, Any]
    ) -> dict[str, Any]:
        """The arguments with the tensors found by name in the place of `file`."""
        found, text = dict(given), PLAIN_KINDS[str]
        stem, file = text("name", found["name"]), found.pop("file", None)
        # A file's weights take the data's dtype, so that one file serves every precision.
        dtype = next((each.type.dtype for each in given.values() if isinstance(each, Ref)), None)
        declared = {ref.name: ref for ref in (*self.inputs, *self.constants)}
        for key in (key for key, each in parameters.items() if each.by_name and key not in given):
            name = f"{stem}.{key}"
            if file is not None:
                found[key] = Load(text("file", file), name, dtype)
            elif name in declared:
                found[key] = declared[name]
            else:
                hint = suggestion(name, declared) or f"; declare it, or give `{key}` or a `file`"
                raise RuleError(f"there is no constant or input '{name}'{hint}")
        return found

    def _record(self, op: Op, arguments: dict[str, Any], at: Location) -> Any:
        require(
            len(self.nodes) < limits.NODES, f"the graph is over the limit of {limits.NODES:,} nodes"
        )
        types = op.result_types(arguments)
        listed = types if isinstance(types, list) else [types]
        self.spend(len(listed))
        results = tuple(Ref(self._fresh(), within_limits(type_)) for type_ in listed)
        self.nodes.append(Node(op.name, arguments, results, at))
        return results if isinstance(types, list) else results[0]

    def _operands(
        self, parameters: Sequence[Parameter], given: Mapping[str, Any], at: Location
    ) -> dict[str, Any]:
        """The tensor arguments, with those that promote in their common dtype."""
        groups: dict[Parameter, list[Any]] = {}
        for parameter in (each for each in parameters if each.kind is None):
            value = given[parameter.name]
            if parameter.several:
                listed = isinstance(value, tuple) and value
                require(listed, f"{parameter.name} must be a list of tensors, got {shown(value)}")
            items = value if parameter.several else [value]
            groups[parameter] = [self._checked(parameter.name, item) for item in items]
        promoted = [item for each, items in groups.items() if each.promoted for item in items]
        common = _common_dtype(promoted) if promoted else None

        def operand(item: Any, dtype: DType | None) -> Ref | Number:
            made = self._operand(item, dtype)
            if dtype is None or made.type.dtype == dtype:
                return made
            converted: Ref = self._apply(OPS["convert"], [made, dtype], {}, at)
            return converted

        operands = {}
        for parameter, items in groups.items():
            made = tuple(operand(item, common if parameter.promoted else None) for item in items)
            operands[parameter.name] = made if parameter.several else made[0]
        return operands

    def _checked(self, name: str, value: Any) -> Any:
        """A Ref, or a number or nested list of numbers whose dtype is still open."""
        if isinstance(value, Source | Load):
            return self._operand(value, None)
        if isinstance(value, Ref) or all(
            isinstance(n, int | float) for n in data.flattened(value)[0]
        ):
            return value
        early = isinstance(value, str) and any(value in each.names for each in self._body)
        raise RuleError(
            self.unknown(value, None) if early else f"{name} must be a tensor, got {shown(value)}"
        )

    def _operand(self, value: Any, dtype: DType | None) -> Ref | Number:
        if isinstance(value, Ref):
            return value
        if isinstance(value, Source | Load):
            return self._constant(self._fresh(), self._source(value))
        dtype = dtype or _common_dtype([value])
        if isinstance(value, tuple):
            type_ = TensorType(dtype, data.flattened(value)[1])
            return self._constant(self._fresh(), data.values(within_limits(type_), value))
        data.fitting(value, dtype)
        if is_dynamic(value):
            return Number(value, TensorType(dtype))
        if dtype.is_float:
            return Number(float(nearest(np.array(float(value)), dtype)), TensorType(dtype))
        return Number(int(value), TensorType(dtype))


def _common_dtype(operands: Sequence[Any]) -> DType:
    """Bare numbers take the tensors' dtype, unless it cannot hold their kind of number."""
    dtypes = [each.type.dtype for each in operands if isinstance(each, Ref)]
    numbers = [n for each in operands if not isinstance(each, Ref) for n in data.flattened(each)[0]]
    common = reduce(promote, dtypes) if dtypes else BOOL
    if not common.is_float and any(isinstance(n, float) for n in numbers):
        return F32
    counts = any(type(n) is not bool for n in numbers) or not (dtypes or numbers)
    if common == BOOL and counts:
        fits = (t for t in (I32, I64) if all(t.lowest <= n <= t.highest for n in numbers))
        return next(fits, U64)
    return common
