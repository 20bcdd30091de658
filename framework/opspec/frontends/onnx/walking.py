"""Translates a model's nodes in order, inlining functions and subgraphs."""

import itertools
import re
from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import onnx

from opspec.frontends.onnx.files import hold_weight, read_array
from opspec.frontends.onnx.node import Schema, read_attribute
from opspec.frontends.onnx.table import (
    MALFORMED,
    check_signature,
    find_schema,
    has_translator,
    translate_op,
)
from opspec.frontends.onnx.translation import Translation
from opspec.program import limits
from opspec_lowering.graph.errors import RuleError, require
from opspec_lowering.ops.tensor import Tensor

_MOST_NODES = 100_000


@dataclass(frozen=True)
class Frame:
    """What a graph or a function sees. An operand that the caller left out is None."""

    opsets: Mapping[str, int]
    values: MutableMapping[str, Tensor | None] = field(default_factory=dict)
    attributes: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)  # the caller's
    depth: int = 0


class Walker:
    """Its methods raise RuleError, with a line for each reason."""

    def __init__(self, model: onnx.ModelProto, path: Path, translation: Translation) -> None:
        self.values: dict[str, Tensor | None] = {}  # the top-level ones
        self._model = model
        self._path = path
        self._translation = translation
        self._functions = {(_normalize(f.domain), f.name, f.overload): f for f in model.functions}
        self._visited = 0

    def walk_model(self, inputs: Mapping[str, Tensor]) -> list[Tensor]:
        """Gives the model's outputs. An input wins over an initializer of its name."""
        self.values.update(inputs)
        return self._walk_graph(self._model.graph, Frame(_read_opsets(self._model), self.values))

    def _walk_graph(self, graph: onnx.GraphProto, frame: Frame) -> list[Tensor]:
        require(not graph.sparse_initializer, "sparse initializers are not supported")
        for tensor in graph.initializer:
            if frame.depth or tensor.name not in frame.values:
                try:
                    weight = self._translation.add_constant(hold_weight(tensor, self._path))
                except RuleError as error:
                    raise RuleError(f"the initializer {tensor.name!r}: {error}") from None
                self._translation.set_name(weight, tensor.name)
                frame.values[tensor.name] = weight
        self._walk_nodes(graph.node, frame)
        outputs = []
        for name in (each.name for each in graph.output):
            if (value := frame.values.get(name)) is None:
                raise RuleError(f"nothing computes the output {name!r}")
            outputs.append(value)
        return outputs

    def _walk_subgraph(
        self, graph: onnx.GraphProto, outer: Frame, arguments: Sequence[Tensor]
    ) -> list[Tensor]:
        own: dict[str, Tensor | None] = {
            each.name: x for each, x in zip(graph.input, arguments, strict=True)
        }
        values = ChainMap(own, outer.values)
        return self._walk_graph(
            graph, Frame(outer.opsets, values, outer.attributes, outer.depth + 1)
        )

    def _walk_nodes(self, nodes: Sequence[onnx.NodeProto], frame: Frame) -> None:
        """Goes on after an error, so that one run names every op that is missing."""
        require(frame.depth <= limits.CALL_DEPTH, f"calls nest over {limits.CALL_DEPTH} deep")
        reasons: dict[tuple[str, str], str] = {}
        builder = self._translation.builder
        lost: set[str] = set()
        computed: set[str] = set()
        for proto in nodes:
            self._visited += 1
            require(self._visited < _MOST_NODES, f"it inlines to over {_MOST_NODES:,} nodes")
            try:
                callee = self._find_callee(proto, frame)
                require(computed.isdisjoint(proto.output), "another node computes its output too")
                computed.update(filter(None, proto.output))
                has_subgraph = any(each.HasField("g") for each in proto.attribute)
                if lost.isdisjoint(proto.input) and not (lost and has_subgraph):
                    with builder.within(self._choose_scope(proto, frame) or builder.scope):
                        self._add_node(_bind_attributes(proto, frame), callee, frame)
                    continue
            except (RuleError, *MALFORMED) as error:
                why = error.rule if isinstance(error, RuleError) else f"it is malformed ({error})"
                op = ".".join(filter(None, [_normalize(proto.domain), str(proto.op_type)]))
                for line in why.splitlines():
                    reasons.setdefault((op, line), f"{op} {name_node(proto)!r}: {line}")
            lost.update(filter(None, proto.output))
        require(not reasons, "\n".join(reasons.values()))

    def _choose_scope(self, proto: onnx.NodeProto, frame: Frame) -> str:
        if not self._translation.keeps_model:
            return find_scope(proto)
        return "" if frame.depth else name_node(proto)

    def _find_callee(self, proto: onnx.NodeProto, frame: Frame) -> onnx.FunctionProto | Schema:
        domain = _normalize(proto.domain)
        function = self._functions.get((domain, proto.op_type, proto.overload))
        return function or find_schema(proto.op_type, frame.opsets.get(domain, 0), domain)

    def _add_node(
        self, proto: onnx.NodeProto, callee: onnx.FunctionProto | Schema, frame: Frame
    ) -> None:
        for name in filter(None, proto.input):
            require(name in frame.values, f"no earlier node computes its input {name!r}")
        inputs = [frame.values[name] if name else None for name in proto.input]
        if isinstance(callee, onnx.FunctionProto):
            outputs = self._call_function(proto, callee, callee.attribute_proto, inputs, frame)
        else:
            outputs = self._add_op(proto, callee, inputs, frame)
        for position, name in enumerate(proto.output):
            if name:
                y = outputs[position] if position < len(outputs) else None
                if y is None:
                    raise RuleError(f"its output {position} is not supported")
                # An exporter's name for a number says less than the number, which is then printed.
                if not (proto.op_type == "Constant" and "Constant" in name and y.rank == 0):
                    self._translation.set_name(y, name)
                frame.values[name] = y

    def _add_op(
        self, proto: onnx.NodeProto, schema: Schema, inputs: Sequence[Tensor | None], frame: Frame
    ) -> Sequence[Tensor | None]:
        for each in (each for each in proto.attribute if each.name in schema.attributes):
            kind = schema.attributes[each.name].type
            require(each.type == int(kind), f"its '{each.name}' must be {kind.name}")
        opset = frame.opsets.get(schema.domain, 0)
        attributes = {each.name: self._read_attribute(each, frame) for each in proto.attribute}
        if has_translator(schema):
            wanted = [bool(name) for name in proto.output]
            return translate_op(
                self._translation, proto.op_type, opset, attributes, inputs, wanted, schema.domain
            )
        check_signature(self._translation, schema, attributes, inputs)
        defaults = [each.default_value for each in schema.attributes.values()]
        function = _expand_op(proto, schema, opset, inputs)
        return self._call_function(proto, function, defaults, inputs, frame)

    def _read_attribute(self, attribute: onnx.AttributeProto, frame: Frame) -> Any:
        value = read_attribute(attribute)
        if isinstance(value, onnx.GraphProto):
            return partial(self._walk_subgraph, value, frame)
        return read_array(value, self._path) if isinstance(value, onnx.TensorProto) else value

    def _call_function(
        self,
        proto: onnx.NodeProto,
        function: onnx.FunctionProto,
        defaults: Sequence[onnx.AttributeProto],
        inputs: Sequence[Tensor | None],
        frame: Frame,
    ) -> Sequence[Tensor | None]:
        require(len(inputs) <= len(function.input), f"it takes {len(function.input)} inputs")
        values = dict(itertools.zip_longest(function.input, inputs))
        attributes = {each.name: each for each in (*defaults, *proto.attribute) if each.type}
        opsets = {**frame.opsets, **_read_opsets(function)}
        self._walk_nodes(function.node, Frame(opsets, values, attributes, frame.depth + 1))
        outputs = [values.get(name) for name in function.output]
        for name, y in zip(proto.output, outputs, strict=False):
            if name and y is not None and not any(y is x for x in inputs):
                self._translation.set_name(y, name, overwrite=True)  # the caller's says more
        return outputs


def name_node(proto: onnx.NodeProto) -> str:
    return str(proto.name or next(filter(None, proto.output), ""))


def find_scope(proto: onnx.NodeProto) -> str:
    """The module that a node came from: `layers.3.mlp` for one called `/layers.3/mlp/MatMul`."""
    for each in proto.metadata_props:
        if each.key == "pkg.torch.onnx.name_scopes":  # the modules, then the node's own name
            modules: list[str] = re.findall(r"'([^']*)'", each.value)[:-1]
            return modules[-1] if modules else ""
    parts = [part for part in proto.name.split("/")[:-1] if part]
    # PyTorch writes /layer1/layer1.0/conv1 for layer1.0.conv1.
    pairs = itertools.pairwise([*parts, ""])
    return ".".join(part for part, after in pairs if not after.startswith(f"{part}."))


def _normalize(domain: str) -> str:
    return "" if domain == "ai.onnx" else str(domain)


def _read_opsets(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {_normalize(each.domain): each.version for each in owner.opset_import}


def _bind_attributes(proto: onnx.NodeProto, frame: Frame) -> onnx.NodeProto:
    """The node, with the caller's attributes in place of references to them."""
    if not any(each.ref_attr_name for each in proto.attribute):
        return proto
    bound = onnx.NodeProto()
    bound.CopyFrom(proto)
    del bound.attribute[:]
    for each in proto.attribute:
        if source := frame.attributes.get(each.ref_attr_name) if each.ref_attr_name else each:
            bound.attribute.append(source)
            bound.attribute[-1].name = each.name
    return bound


def _expand_op(
    proto: onnx.NodeProto, schema: Schema, opset: int, inputs: Sequence[Tensor | None]
) -> onnx.FunctionProto:
    """ONNX's own definition of an op in terms of others."""
    fixed, typed = schema.function_opset_versions, schema.context_dependent_function_opset_versions
    version = max((v for v in (*fixed, *typed) if v <= opset), default=min((*fixed, *typed)))
    if version in fixed:
        body = schema.get_function_with_opset_version(version)
    else:
        types = [_make_type_proto(each).SerializeToString() for each in inputs]
        body = schema.get_context_dependent_function_with_opset_version(
            version, proto.SerializeToString(), types
        )
    require(body, "ONNX defines no function body for these operands")
    function = onnx.FunctionProto()
    function.ParseFromString(body)
    return function


def _make_type_proto(x: Tensor | None) -> onnx.TypeProto:
    if x is None:
        return onnx.TypeProto()
    code = onnx.helper.np_dtype_to_tensor_dtype(x.dtype.numpy)
    return onnx.helper.make_tensor_type_proto(code, [int(extent) for extent in x.shape])
