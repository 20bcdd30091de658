"""Builds a typed graph, an op at a time. Every graph is made here, whatever describes it."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from opspec.program import data, limits
from opspec.program.calls import bind_to_op, within_limits
from opspec.program.data import Load, Source
from opspec.program.rounding import nearest
from opspec_lowering.graph import GradientStep, Graph, Location, Node, Number, Ref, TensorType
from opspec_lowering.graph.attributes import PLAIN_KINDS, TYPE, shown
from opspec_lowering.graph.dtypes import BOOL, F32, I32, I64, U64, DType, promote
from opspec_lowering.graph.errors import RuleError, require, suggestion
from opspec_lowering.graph.extents import Dynamic, is_dynamic
from opspec_lowering.ops import OPS
from opspec_lowering.ops.record import BUILT_IN, Op, Parameter


class NotATensor(RuleError):
    def __init__(self, parameter: str, value: object) -> None:
        super().__init__(f"{parameter} must be a tensor, got {shown(value)}")
        self.value = value


class GraphBuilder:
    """Its methods raise RuleError. Lists are tuples."""

    def __init__(
        self,
        taken: Iterable[str] = (),
        folder: Path = Path(),
        most_nodes: int = limits.TRACED_NODES,
    ) -> None:
        """Made-up names avoid those that are `taken`, and files are looked for in `folder`."""
        self.inputs: list[Ref] = []
        self.constants: list[Ref] = []
        self.sources: dict[str, Source] = {}
        self.nodes: list[Node] = []
        self.calls: list[Node] = []  # as a graph has them
        self.folder = folder
        self.path: list[str] = []  # what made-up names start with
        self.step: GradientStep | None = None  # what new nodes are marked with
        self.scope = ""  # that of new nodes
        self._most_nodes = most_nodes
        self._taken = set(taken)
        self._made: Counter[str] = Counter()

    def graph(self, outputs: Mapping[str, Ref], location: Location) -> Graph:
        inputs, constants, calls = tuple(self.inputs), tuple(self.constants), tuple(self.calls)
        return Graph(inputs, constants, tuple(self.nodes), outputs, location, calls=calls)

    def source(self, value: Any) -> Source:
        """Of a generator, a file or a type."""
        if isinstance(value, Load):
            return value.source(self.folder)
        if isinstance(value, Source):
            return value
        require(not isinstance(value, data.Strided), "only an input can be strided")
        if type_ := TYPE.read(value):
            return Source("default", type_)
        raise RuleError(f"expected a tensor such as f32[2, 3] or uniform(...), got {shown(value)}")

    def input(self, name: str, source: Source) -> Ref:
        shape = tuple(
            Dynamic(extent, ("dim", name, axis)) if is_dynamic(extent) else extent
            for axis, extent in enumerate(source.type.shape)
        )
        self.inputs.append(Ref(name, within_limits(TensorType(source.type.dtype, shape))))
        self.sources[name] = source
        return self.inputs[-1]

    def strided_input(self, name: str, strided: data.Strided, at: Location) -> Ref:
        """Adds the storage as the input of this name, and gives the view of it."""
        storage, op = self.input(name, strided.storage), BUILT_IN["as_strided"]
        require(
            OPS[op.name] is op, f"it needs the op '{op.name}', whose name one of yours has taken"
        )
        arguments = {"x": storage, "shape": strided.shape, "strides": strided.strides}
        view: Ref = self.add(op, arguments, at, [self.fresh(f"{name}__1")])
        return view

    def constant(self, name: str, source: Source) -> Ref:
        static = TensorType(source.type.dtype, tuple(map(int, source.type.shape)))
        self.constants.append(Ref(name, static))
        self.sources[name] = dataclasses.replace(source, type=static)
        return self.constants[-1]

    def operand(self, value: Any, dtype: DType | None = None) -> Ref | Number:
        """A generator or a list becomes a constant. `dtype` is for a list or a number."""
        if isinstance(value, Ref):
            return value
        if isinstance(value, Source | Load):
            return self.constant(self.fresh(), self.source(value))
        dtype = dtype or _find_common_dtype([value])
        if isinstance(value, tuple):
            type_ = TensorType(dtype, data.flattened(value)[1])
            return self.constant(self.fresh(), data.values(within_limits(type_), value))
        data.fitting(value, dtype)
        if is_dynamic(value):
            return Number(value, TensorType(dtype))
        if dtype.is_float:
            return _round_number(float(value), dtype)
        return Number(int(value), TensorType(dtype))

    def tensor(self, value: Any, at: Location, dtype: DType | None = None, name: str = "") -> Ref:
        """As `operand`, but a number becomes a tensor too. An error calls the value `name`."""
        made = self.operand(self._require_tensor(name, value), dtype)
        if isinstance(made, Ref):
            return made
        if not is_dynamic(value):
            return self.constant(self.fresh(), Source("full", made.type, (made.value,)))
        computed: Ref = self.apply(OPS["convert"], [value, made.type.dtype], {}, at)
        return computed

    def apply(
        self, op: Op, arguments: Sequence[Any], keywords: Mapping[str, Any], at: Location
    ) -> Any:
        """A call as it is written. Gives a Ref, or a tuple of them for an op that gives a list."""
        given = bind_to_op(op, arguments, keywords)
        promoted = {name: x for name, x in given.items() if op.parameters[name].promoted}
        if narrow := _find_outgrown_dtype(promoted.values()):
            return self._apply_in_f32(op, given, promoted, narrow, at)
        return self.add(op, self.complete(op, given, at), at)

    def _apply_in_f32(
        self, op: Op, given: dict[str, Any], promoted: dict[str, Any], narrow: DType, at: Location
    ) -> Ref:
        """As PyTorch computes `x * 65536` for an x in f16: only the result must fit that dtype."""
        tensors = {name: x for name, x in promoted.items() if isinstance(x, Ref)}
        wide = {name: self.apply(OPS["convert"], [x, F32], {}, at) for name, x in tensors.items()}
        y: Ref = self.add(op, self.complete(op, given | wide, at), at)
        if y.type.dtype == F32:
            with self.marking(self.step or GradientStep(op.name, narrow)):  # fused code may skip it
                y = self.apply(OPS["convert"], [y, narrow], {}, at)
        return y

    def complete(self, op: Op, given: dict[str, Any], at: Location) -> dict[str, Any]:
        """Every parameter's value as a node holds it."""
        parameters = op.parameters
        if any(each.by_name for each in parameters.values()):
            given = self._find_named(parameters, given)
        operands = self._promote_operands([parameters[name] for name in given], given, at)
        complete = {}
        for name, parameter in parameters.items():
            if name not in given:
                complete[name] = parameter.default
            else:
                complete[name] = (
                    parameter.kind(name, given[name]) if parameter.kind else operands[name]
                )
        return complete

    def add(
        self, op: Op, arguments: dict[str, Any], at: Location, names: Sequence[str] = ()
    ) -> Any:
        """As `apply`, from every parameter's value as a node holds it."""
        most = self._most_nodes
        require(len(self.nodes) < most, f"the graph is over the limit of {most:,} nodes")
        types = op.result_types(arguments)
        listed = list(map(within_limits, types if isinstance(types, list) else [types]))
        require(len(names) in (0, len(listed)), f"it gives {len(listed)} results")
        results = tuple(map(Ref, names or [self.fresh() for _ in listed], listed))
        self.nodes.append(Node(op.name, arguments, results, at, self.step, self.scope))
        return results if isinstance(types, list) else results[0]

    @contextmanager
    def apart(self) -> Iterator[list[Node]]:
        """The nodes that are added meanwhile go into the list, and not into the graph."""
        outer, self.nodes = self.nodes, []
        try:
            yield self.nodes
        finally:
            self.nodes = outer

    @contextmanager
    def marking(self, step: GradientStep | None) -> Iterator[None]:
        """The nodes that are added meanwhile get this mark."""
        outer, self.step = self.step, step
        try:
            yield
        finally:
            self.step = outer

    @contextmanager
    def within(self, scope: str) -> Iterator[None]:
        """The nodes that are added meanwhile get this scope, such as layers.3.mlp."""
        outer, self.scope = self.scope, scope
        try:
            yield
        finally:
            self.scope = outer

    def rename_last(self, names: Sequence[str]) -> tuple[Ref, ...]:
        """Names the last node's results, which nothing reads yet."""
        node = self.nodes[-1]
        results = tuple(Ref(name, ref.type) for name, ref in zip(names, node.results, strict=True))
        self.nodes[-1] = dataclasses.replace(node, results=results)
        if self.calls:
            call, renamed = self.calls[-1], dict(zip(node.results, results, strict=True))
            given = tuple(renamed.get(y, y) for y in call.results)
            self.calls[-1] = dataclasses.replace(call, results=given)
        return results

    def fresh(self, wanted: str = "") -> str:
        """A constant's data depends on its name, so how these are made must not change."""
        stem, name = "__".join(self.path).replace(".", "_"), wanted
        while not name or name in self._taken:
            self._made[stem] += 1
            name = f"{stem}__{self._made[stem]}"
        self._taken.add(name)
        return name

    def _find_named(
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

    def _promote_operands(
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
            groups[parameter] = [self._require_tensor(parameter.name, item) for item in items]
        promoted = [item for each, items in groups.items() if each.promoted for item in items]
        common = _find_common_dtype(promoted) if promoted else None

        def operand(item: Any, dtype: DType | None) -> Ref | Number:
            made = self.operand(item, dtype)
            if dtype is None or made.type.dtype == dtype:
                return made
            converted: Ref = self.apply(OPS["convert"], [made, dtype], {}, at)
            return converted

        operands = {}
        for parameter, items in groups.items():
            made = tuple(operand(item, common if parameter.promoted else None) for item in items)
            operands[parameter.name] = made if parameter.several else made[0]
        return operands

    def _require_tensor(self, name: str, value: Any) -> Any:
        """A Ref, or a number or nested list of numbers whose dtype is still open."""
        if isinstance(value, Source | Load):
            return self.operand(value)
        if isinstance(value, Ref) or all(
            isinstance(n, int | float) for n in data.flattened(value)[0]
        ):
            return value
        raise NotATensor(name, value)


def _round_number(number: float, dtype: DType) -> Number:
    held, wide = (float(nearest(np.array(number), each)) for each in (dtype, dtype.working))
    return Number(held, TensorType(dtype), number if abs(held - wide) > 0 else None)


def _find_outgrown_dtype(operands: Collection[Any]) -> DType | None:
    """The tensors' narrow float dtype, if a bare number beside them fits only f32."""
    tensors = [each for each in operands if isinstance(each, Ref)]
    dtype = _find_common_dtype(tensors)
    if not dtype.is_float or dtype.is_storage or dtype.bits >= 32:
        return None
    sizes = (abs(each) for each in operands if isinstance(each, int | float))
    large = np.array([size for size in sizes if dtype.highest < size <= F32.highest], np.float64)
    return dtype if large.size and not np.isfinite(nearest(large, dtype)).all() else None


def _find_common_dtype(operands: Sequence[Any]) -> DType:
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
