"""Nodes and initializers, and the model that holds them."""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from opspec_lowering.emit.translator import COMMON_DTYPES, Statement, Translator
from opspec_lowering.emit.walker import Table
from opspec_lowering.graph import Array, Graph, Ref, TensorType
from opspec_lowering.graph.dtypes import F64, I4, I64, U4, DType
from opspec_lowering.graph.extents import Dynamic, is_dynamic
from opspec_lowering.ops.record import Inexpressible, need
from opspec_lowering.ops.tensor import Tensor

# A model declares the lowest opset that has its ops and dtypes, so that old releases read it.
OLDEST_OPSET, NEWEST_OPSET = 19, 23
_MOST_BYTES = 2**31 - 2**24  # protobuf's limit, less room for the nodes

entry = Table()


@dataclass(frozen=True)
class _Node:
    op: str
    attributes: Mapping[str, Any]
    opset: int


class Onnx(Translator[_Node | Array]):
    system, table, dtypes = "ONNX", entry, (*COMMON_DTYPES, I4, U4)

    def __init__(self, graph: Graph, newest: int) -> None:
        super().__init__()
        self._newest = newest
        self._given = {ref.name: ref for ref in graph.inputs}
        self._taken = {*self._given, *(ref.name for ref in graph.constants), *graph.outputs}
        self._count = itertools.count(1)
        self._extents: dict[str, Tensor] = {}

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
        if extent.formula not in self._extents:
            self._extents[extent.formula] = self._compute_extent(*extent.origin)
        return self._extents[extent.formula]

    def _compute_extent(self, how: str, first: Any, second: Any) -> Tensor:
        scalar = TensorType(I64)
        if how == "dim":
            x = Tensor(self._given[first].type, self, first, nonfinite=False)
            shape = self.node("Shape", x, type=TensorType(I64, (x.rank,)))
            return self.node("Gather", shape, self.constant(second), type=scalar)
        a, b = self.extent(first), self.extent(second)
        if how == "floordiv":  # Div truncates
            a -= self.node("Mod", a, b, type=scalar)
        return self.node("Div" if how == "floordiv" else how.capitalize(), a, b, type=scalar)

    def extents(self, extents: Sequence[int]) -> Tensor:
        """As a vector."""
        if not any(map(is_dynamic, extents)):
            return self.constant(list(extents))
        return self.concat(
            [
                self.unsqueeze(self.extent(n), 0) if is_dynamic(n) else self.constant([n])
                for n in extents
            ]
        )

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
        opset = _lowest_opset(op, dtypes, types[0].dtype, since)
        need(opset <= self._newest, f"{op} before opset {opset}")
        given = {name: _plain(each) for name, each in attributes.items() if each is not None}
        for name, number in given.items():
            if isinstance(number, float):
                need(abs(number) < 3e38 or not math.isfinite(number), f"`{name}` beyond f32")
                need(F64 not in dtypes or float(np.float32(number)) == number, f"`{name}` in f64")
        reads = ["" if each is None else each.value for each in inputs]
        while reads and not reads[-1]:
            reads.pop()
        writes = [self.fresh(op.lower()) for _ in types]
        self.statements.append(Statement(writes, reads, _Node(op, given, opset)))
        nonfinite = any(each.nonfinite for each in inputs if each is not None)
        return [
            Tensor(type_, self, name, nonfinite=nonfinite)
            for name, type_ in zip(writes, types, strict=True)
        ]


def _plain(attribute: Any) -> Any:
    if isinstance(attribute, list | tuple):
        return [_plain(item) for item in attribute]
    return int(attribute) if isinstance(attribute, int) else attribute


def element_type(dtype: DType) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype.numpy)


@cache
def _lowest_opset(op: str, inputs: tuple[DType | None, ...], output: DType, since: int) -> int:
    for opset in range(since, NEWEST_OPSET + 1):
        if onnx.defs.has(op, opset):
            schema = onnx.defs.get_schema(op, opset)
            formal = itertools.chain(schema.inputs, itertools.repeat(schema.inputs[-1]))
            pairs = [*zip(inputs, formal, strict=False), (output, schema.outputs[0])]
            if all(not dtype or _type_name(dtype) in slot.types for dtype, slot in pairs):
                return opset
    raise Inexpressible(f"{op} of {', '.join(dict.fromkeys(map(str, filter(None, inputs))))}")


def _type_name(dtype: DType) -> str:
    return f"tensor({onnx.TensorProto.DataType.Name(element_type(dtype)).lower()})"


def to_onnx(graph: Graph, data: Mapping[str, Array], newest: int = NEWEST_OPSET) -> onnx.ModelProto:
    """Raises Inexpressible. `data` is as for `Translator.translate`, and `newest` is an opset."""
    need(not graph.in_place, "ONNX is not given outputs in place")
    size = sum(ref.type.nbytes for ref in graph.constants)
    need(size < _MOST_BYTES, "an ONNX model holds at most 2 GiB of constants")
    given = (*graph.inputs, *graph.outputs.values())
    need(
        all(ref.type.dtype.bits >= 8 for ref in given), "ONNX is given 4-bit data only as constants"
    )
    t = Onnx(graph, newest)
    outputs, renamed = _name_outputs(t, graph, t.translate(graph, data))
    nodes, initializers, opset = [], [], OLDEST_OPSET
    for statement in t.find_live(outputs):
        reads, writes = (
            [renamed.get(name, name) for name in names]
            for names in (statement.reads, statement.writes)
        )
        if isinstance(code := statement.code, _Node):
            nodes.append(helper.make_node(code.op, reads, writes, writes[0], **code.attributes))
            opset = max(opset, code.opset)
        else:
            initializers.append(numpy_helper.from_array(code, writes[0]))
    body = helper.make_graph(
        nodes,
        "main",
        [_declare(ref.name, ref.type) for ref in graph.inputs],
        [_declare(renamed[each.value], each.type) for each in outputs],
        initializers,
    )
    opsets = [helper.make_opsetid("", opset)]
    version = helper.find_min_ir_version_for(opsets)
    return helper.make_model(body, opset_imports=opsets, ir_version=version, producer_name="opspec")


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
