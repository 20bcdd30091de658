"""Nodes and initializers, and the model that holds them."""

import dataclasses
import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from opspec_lowering.emit.emission import Emission, GivenData
from opspec_lowering.emit.translator import COMMON_DTYPES, Statement, Translator
from opspec_lowering.emit.walker import Table
from opspec_lowering.graph import Array, Graph, Ref, TensorType
from opspec_lowering.graph.dtypes import F64, I4, I64, U4, DType
from opspec_lowering.graph.extents import Dynamic, is_dynamic
from opspec_lowering.ops.record import Inexpressible, need
from opspec_lowering.ops.tensor import Tensor

# A model declares the lowest opset that has its ops and dtypes, so that old releases read it.
OLDEST_OPSET, NEWEST_OPSET = 19, min(29, onnx.defs.onnx_opset_version())
_MOST_BYTES = 2**31 - 2**24  # protobuf's limit, less room for the nodes

entry = Table()


@dataclass(frozen=True)
class _Node:
    op: str
    inputs: Sequence[str]  # it also reads what its subgraphs take from outside
    attributes: Mapping[str, Any]
    opset: int


@dataclass(frozen=True)
class Scope:
    """The main graph, or one that is a node's attribute."""

    name: str
    inputs: Sequence[Tensor]
    statements: Sequence[Statement[_Node | Array]]
    outputs: Sequence[Tensor]


class Onnx(Translator[_Node | Array]):
    system, table, dtypes = "ONNX", entry, (*COMMON_DTYPES, I4, U4)

    def __init__(self, graph: Graph, data: GivenData, newest: int) -> None:
        super().__init__(data)
        self.newest = newest
        self._given = {ref.name: ref for ref in graph.inputs}
        self._taken = {*self._given, *(ref.name for ref in graph.constants), *graph.outputs}
        self._count = itertools.count(1)

    def fresh(self, stem: str) -> str:
        names = (f"{stem}_{n}" for n in self._count)
        return next(name for name in names if name not in self._taken)

    def name_input(self, ref: Ref) -> str:
        return ref.name

    def store(self, array: Array, name: str) -> str:
        name = name or self.fresh("constant")
        self.statements.append(Statement([name], [], array))
        return name

    def spell_number(self, array: Array) -> str:
        return self.store(array, "")

    def extent(self, extent: int) -> Tensor:
        if not isinstance(extent, Dynamic) or not extent.is_bound:
            return self.literal(int(extent), I64)
        if extent.formula not in self.computed_extents:
            self.computed_extents[extent.formula] = self._compute_extent(*extent.origin)
        return self.computed_extents[extent.formula]

    def _compute_extent(self, how: str, first: Any, second: Any) -> Tensor:
        scalar = TensorType(I64)
        if how == "dim":
            x = Tensor(self._given[first].type, self, first)
            shape = self.node("Shape", x, type=TensorType(I64, (x.rank,)))
            return self.node("Gather", shape, self.constant(second), type=scalar)
        a, b = self.extent(first), self.extent(second)
        if how == "floordiv":  # Div truncates
            a = self.node("Sub", a, self.node("Mod", a, b, type=scalar), type=scalar)
        return self.node("Div" if how == "floordiv" else how.capitalize(), a, b, type=scalar)

    def extents(self, extents: Sequence[int]) -> Tensor:
        """As a vector."""
        if not any(map(is_dynamic, extents)):
            return self.constant(list(extents))
        parts = (
            self.unsqueeze(self.extent(n), 0) if is_dynamic(n) else self.constant([n])
            for n in extents
        )
        return self.node("Concat", *parts, type=TensorType(I64, (len(extents),)), axis=0)

    def write_body(self, body: Graph, args: Sequence[Tensor]) -> Scope:
        """Its inputs are those of the body that `args`, which come last, leave open."""
        open_ = body.inputs[: len(body.inputs) - len(args)]
        inputs = [Tensor(ref.type, self, self.fresh("given")) for ref in open_]
        with self.apart():
            made = self.inline(body, [*inputs, *args])
            outputs = [self.node("Identity", y, type=y.type) for y in made]
            return Scope(self.fresh("body"), inputs, self.find_live(outputs), outputs)

    def has(self, op: str, *inputs: Tensor, since: int = OLDEST_OPSET) -> bool:
        """Whether an opset that the reader knows has the op for these operands."""
        opset = _find_opset(op, tuple(x.dtype for x in inputs), None, since)
        return opset is not None and opset <= self.newest

    def node(self, op: str, *inputs: Tensor | None, type: Any = None, **attributes: Any) -> Tensor:
        """Its result has the type of our op's, unless another is given."""
        return self.nodes(op, inputs, [type or self.result], **attributes)[0]

    def nodes(
        self,
        op: str,
        inputs: Sequence[Tensor | None],
        types: Sequence[TensorType],
        since: int = OLDEST_OPSET,
        **attributes: Any,
    ) -> list[Tensor]:
        """`since` is for an attribute that is newer than its op."""
        dtypes = tuple(None if each is None else each.dtype for each in inputs)
        if (opset := _find_opset(op, dtypes, types[0].dtype, since)) is None:
            named = dict.fromkeys(map(str, filter(None, dtypes)))
            raise Inexpressible(f"{op} of {', '.join(named)}")
        need(opset <= self.newest, f"{op} before opset {opset}")
        given = {name: _plain(each) for name, each in attributes.items() if each is not None}
        for name, number in given.items():
            if isinstance(number, float):
                need(abs(number) < 3e38 or not math.isfinite(number), f"`{name}` beyond f32")
                need(F64 not in dtypes or float(np.float32(number)) == number, f"`{name}` in f64")
        reads = ["" if each is None else each.value for each in inputs]
        while reads and not reads[-1]:
            reads.pop()
        writes = [self.fresh(op.lower()) for _ in types]
        scopes = (each for each in given.values() if isinstance(each, Scope))
        inner = [name for scope in scopes for each in scope.statements for name in each.reads]
        self.statements.append(Statement(writes, reads + inner, _Node(op, reads, given, opset)))
        return [Tensor(type_, self, name) for name, type_ in zip(writes, types, strict=True)]


def _plain(attribute: Any) -> Any:
    if isinstance(attribute, list | tuple):
        return [_plain(item) for item in attribute]
    return int(attribute) if isinstance(attribute, int) else attribute


def element_type(dtype: DType) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype.numpy)


@cache
def _find_opset(
    op: str, inputs: tuple[DType | None, ...], output: DType | None, since: int
) -> int | None:
    for opset in range(since, NEWEST_OPSET + 1):
        if onnx.defs.has(op, opset):
            schema = onnx.defs.get_schema(op, opset)
            formal = itertools.chain(schema.inputs, itertools.repeat(schema.inputs[-1]))
            pairs = [*zip(inputs, formal, strict=False), (output, schema.outputs[0])]
            if all(not dtype or _type_name(dtype) in slot.types for dtype, slot in pairs):
                return opset
    return None


def _type_name(dtype: DType) -> str:
    return f"tensor({onnx.TensorProto.DataType.Name(element_type(dtype)).lower()})"


def to_onnx(
    graph: Graph, data: GivenData, newest: int = NEWEST_OPSET, external: Collection[Ref] = ()
) -> Emission[onnx.ModelProto]:
    """Raises Inexpressible. `newest` is the last opset that the model's reader knows.

    The `external` constants are marked as external data, whose place the caller has yet to give.
    """
    need(not graph.in_place, "ONNX is not given outputs in place")
    size = sum(ref.type.nbytes for ref in set(graph.constants).difference(external))
    need(size < _MOST_BYTES, "an ONNX model holds at most 2 GiB of constants")
    given = (*graph.inputs, *graph.outputs.values())
    need(
        all(ref.type.dtype.bits >= 8 for ref in given), "ONNX is given 4-bit data only as constants"
    )
    t = Onnx(graph, data, newest)
    outputs, renamed = _name_outputs(t, graph, t.translate(graph, entry))
    inputs = [Tensor(ref.type, t, ref.name) for ref in graph.inputs]
    main = Scope("main", inputs, t.find_live(outputs), outputs)
    opsets = [helper.make_opsetid("", max(_list_opsets(main), default=OLDEST_OPSET))]
    body = _make_graph(main, renamed, {ref.name: ref.type for ref in external})
    version = helper.find_min_ir_version_for(opsets)
    return t.finish(
        helper.make_model(body, opset_imports=opsets, ir_version=version, producer_name="opspec")
    )


def _list_opsets(scope: Scope) -> Iterator[int]:
    for node in (each.code for each in scope.statements if isinstance(each.code, _Node)):
        yield node.opset
        for inner in (each for each in node.attributes.values() if isinstance(each, Scope)):
            yield from _list_opsets(inner)


def _make_graph(
    scope: Scope, renamed: Mapping[str, str], external: Mapping[str, TensorType]
) -> onnx.GraphProto:
    nodes, initializers = [], []
    for statement in scope.statements:
        writes = [renamed.get(name, name) for name in statement.writes]
        if isinstance(code := statement.code, _Node):
            reads = [renamed.get(name, name) for name in code.inputs]
            attributes: dict[str, Any] = {
                name: _make_graph(each, renamed, {}) if isinstance(each, Scope) else each
                for name, each in code.attributes.items()
            }
            nodes.append(helper.make_node(code.op, reads, writes, writes[0], **attributes))
        elif type_ := external.get(writes[0]):
            tensor = onnx.TensorProto(name=writes[0], data_location=onnx.TensorProto.EXTERNAL)
            tensor.dims[:], tensor.data_type = type_.shape, element_type(type_.dtype)
            initializers.append(tensor)
        else:
            initializers.append(numpy_helper.from_array(code, writes[0]))
    inputs, outputs = (
        [_declare(renamed.get(x.value, x.value), x.type) for x in tensors]
        for tensors in (scope.inputs, scope.outputs)
    )
    return helper.make_graph(nodes, scope.name, inputs, outputs, initializers)


def _name_outputs(
    t: Onnx, graph: Graph, made: Sequence[Tensor]
) -> tuple[list[Tensor], dict[str, str]]:
    """Each as a node's result of its own, and the name that it is to have."""
    computed = {name for each in t.statements if each.reads for name in each.writes}
    given = {ref.name for ref in (*graph.inputs, *graph.constants)}
    outputs, renamed = [], dict[str, str]()
    for (name, ref), y in zip(graph.outputs.items(), made, strict=True):
        if y.value not in computed or y.value in renamed:
            y = t.node("Identity", y, type=ref.type)
        renamed[y.value] = t.fresh(name) if name in given else name
        outputs.append(dataclasses.replace(y, type=ref.type))
    return outputs, renamed


def _declare(name: str, type_: TensorType) -> onnx.ValueInfoProto:
    def dimension(extent: int) -> int | str | None:
        if not isinstance(extent, Dynamic):
            return extent
        return "{1}_{2}".format(*extent.origin) if extent.origin[:1] == ("dim",) else None

    shape = list(map(dimension, type_.shape))
    return helper.make_tensor_value_info(name, element_type(type_.dtype), shape)
