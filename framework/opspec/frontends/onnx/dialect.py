"""Takes MLIR's `torch.operator "onnx.*"`, which `iree-import-onnx` writes, through the table."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from onnx import defs, helper

from opspec.frontends.mlir import translation as mlir
from opspec.frontends.mlir.undefined import mark_undefined
from opspec.frontends.onnx.contrib import MICROSOFT, SCHEMAS, qualify_op
from opspec.frontends.onnx.node import Schema
from opspec.frontends.onnx.table import find_schema, has_translator, translate_op
from opspec.frontends.onnx.translation import Foldable, Translation
from opspec.frontends.onnx.walking import Walker
from opspec.frontends.stablehlo.table import parse_attribute
from opspec.mlir.literals import parse_elements, parse_integers
from opspec.mlir.syntax import Op
from opspec_lowering.graph.errors import require
from opspec_lowering.ops.tensor import Tensor

_PREFIX = "torch.onnx."


class _Translation(Translation):
    """It adds to the graph of an MLIR function, which knows by itself what is constant."""

    def __init__(self, outer: mlir.Translation) -> None:
        super().__init__(outer.op.location)
        self.builder, self.ops, self._outer = outer.builder, outer.ops, outer

    def find_foldable(self, x: Tensor) -> Foldable | None:
        return Foldable(partial(self._outer.fold, x)) if self._outer.is_constant(x) else None


def translate_operator(t: mlir.Translation, op: Op, operands: list[Any]) -> list[Any]:
    """Raises RuleError."""
    op_type = op.get("name").strip('"').removeprefix("onnx.")
    texts = {k.removeprefix(_PREFIX): v for k, v in op.attributes.items() if k.startswith(_PREFIX)}
    if op_type == "Constant" and "tensor<" in texts.get("value", ""):
        return [t.add_literal(texts["value"]).to(t.get_result_dtype())]
    version = op.get("torch.onnx_meta.version") or t.function.get("torch.onnx_meta.opset_version")
    require(version, "its function has no torch.onnx_meta.opset_version")
    opset = parse_integers(version)[0]
    # The importer drops the domain.
    is_contrib = qualify_op(op_type, MICROSOFT) in SCHEMAS and not defs.has(op_type, opset)
    schema = find_schema(op_type, opset, MICROSOFT if is_contrib else "")
    attributes = {name: _read_attribute(t, text) for name, text in texts.items()}
    # The importer gives the subgraphs as regions, in the order of their names.
    graphs = sorted(name for name, each in schema.attributes.items() if each.type.name == "GRAPH")
    for name, region in zip(graphs, op.regions, strict=True):
        attributes[name] = partial(t.run, region[0])
    wanted, start = [*map(t.is_read, op.results)], len(t.builder.nodes)
    if has_translator(schema):
        ys = translate_op(
            _Translation(t), op_type, opset, attributes, operands, wanted, schema.domain
        )
    else:
        ys = _expand_op(t, schema, opset, attributes, operands, len(wanted))
    require(not any(wanted[len(ys) :]), f"opspec has no meaning for its output {len(ys)}")
    ys = ys if graphs else mark_undefined(t, t.builder.nodes[start:], ys, counts_back=True)
    return [*ys, *[None] * (len(op.results) - len(ys))]


def _read_attribute(t: mlir.Translation, text: str) -> Any:
    if not text.startswith("dense"):
        return parse_attribute(text)
    array, type_ = parse_elements(text, t.module.resources)
    return array.view(mlir.read_dtype(type_.element).numpy)


def _expand_op(
    t: mlir.Translation,
    schema: Schema,
    opset: int,
    attributes: dict[str, Any],
    operands: Sequence[Tensor | None],
    count: int,
) -> list[Tensor]:
    """An op that ONNX defines by other ops, as a model of one node."""
    names = ["" if x is None else f"in{n}" for n, x in enumerate(operands)]
    outputs = [f"out{n}" for n in range(count)]
    node = helper.make_node(schema.name, names, outputs, **attributes)
    graph = helper.make_graph(
        [node], "op", [], [*map(helper.make_empty_tensor_value_info, outputs)]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    inputs = {name: x for name, x in zip(names, operands, strict=True) if x is not None}
    return Walker(model, Path(), _Translation(t)).walk_model(inputs)
