"""Translates a graph's nodes in order, inlining functions and subgraphs."""

import dataclasses
from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import onnx

from opspec.program import limits
from opspec.tools.importers.onnx import weights
from opspec.tools.importers.onnx.draft import Draft, DraftTensor
from opspec.tools.importers.onnx.errors import Refusal, require
from opspec.tools.importers.onnx.files import array_of
from opspec.tools.importers.onnx.folding import known_output, moved_operands
from opspec.tools.importers.onnx.node import TRANSLATORS, OnnxNode
from opspec.tools.importers.onnx.ops import REASONS

# What a translator raises on operands that ONNX does not allow, such as those of a wrong rank.
_MALFORMED = (IndexError, KeyError, TypeError, ValueError, ArithmeticError, RecursionError)
_MOST_NODES = 20 * limits.NODES
Schema: TypeAlias = Any  # an OpSchema, whose stub lacks all that concerns functions


@dataclass(frozen=True)
class Scope:
    """A graph's or a function's own view. An operand that the caller left out is None."""

    opsets: Mapping[str, int]
    values: MutableMapping[str, DraftTensor | None] = field(default_factory=dict)
    names: Mapping[str, str] = field(default_factory=dict)  # spec names that are set aside
    attributes: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)
    depth: int = 0


def opsets_of(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {_domain(each.domain): each.version for each in owner.opset_import}


class Walker:
    def __init__(
        self, model: onnx.ModelProto, folder: Path, random_weights: bool, draft: Draft
    ) -> None:
        self.draft = draft
        self._folder = folder
        self._functions = {(_domain(f.domain), f.name, f.overload): f for f in model.functions}
        self._random_weights = random_weights
        self._generated: dict[str, DraftTensor] = {}
        self._visited = 0

    def graph(self, graph: onnx.GraphProto, scope: Scope) -> list[DraftTensor]:
        require(not graph.sparse_initializer, "sparse initializers are not supported")
        for tensor in graph.initializer:
            if scope.depth or tensor.name not in scope.values:
                try:
                    array = array_of(tensor, self._folder)
                except Refusal as refusal:
                    raise Refusal(f"the initializer {tensor.name!r}: {refusal}") from None
                scope.values[tensor.name] = self.draft.constant(self.draft.name(tensor.name), array)
        self._nodes(graph.node, scope)
        outputs = []
        for name in (each.name for each in graph.output):
            if (value := scope.values.get(name)) is None:
                raise Refusal(f"nothing computes the output {name!r}")
            outputs.append(value)
        return outputs

    def _nodes(self, nodes: Sequence[onnx.NodeProto], scope: Scope) -> None:
        """Goes on after a refusal, so that one run names every op that is missing."""
        require(scope.depth <= limits.CALL_DEPTH, f"calls nest over {limits.CALL_DEPTH} deep")
        reasons: dict[tuple[str, str], str] = {}
        lost: set[str] = set()
        for proto in nodes:
            self._visited += 1
            require(self._visited < _MOST_NODES, f"it inlines to over {_MOST_NODES:,} nodes")
            try:
                schema = self._schema(proto, scope)
                if lost.isdisjoint(proto.input) and not (lost and _has_subgraph(proto)):
                    self._node(_bound(proto, scope), schema, scope)
                    continue
            except (Refusal, *_MALFORMED) as error:
                why = str(error) if isinstance(error, Refusal) else f"it is malformed ({error})"
                op = ".".join(filter(None, [_domain(proto.domain), str(proto.op_type)]))
                label = proto.name or next(iter(proto.output), "")
                for line in why.splitlines():
                    reasons.setdefault((op, line), f"{op} {label!r}: {line}")
            lost.update(filter(None, proto.output))
        require(not reasons, "\n".join(reasons.values()))

    def _schema(self, proto: onnx.NodeProto, scope: Scope) -> Schema | None:
        """None for a call of one of the model's own functions."""
        domain = _domain(proto.domain)
        if (domain, proto.op_type, proto.overload) in self._functions:
            return None
        try:
            schema: Schema = onnx.defs.get_schema(
                proto.op_type, scope.opsets.get(domain, 0), domain
            )
        except onnx.defs.SchemaError:
            raise Refusal("it is not an op of the model's ONNX opset, nor a function") from None
        if domain or proto.op_type not in TRANSLATORS:
            require(proto.op_type not in REASONS, REASONS.get(proto.op_type, ""))
            require(
                schema.has_function or schema.has_context_dependent_function,
                "the importer has no translation for this op",
            )
        return schema

    def _node(self, proto: onnx.NodeProto, schema: Schema | None, scope: Scope) -> None:
        for name in filter(None, proto.input):
            require(name in scope.values, f"no earlier node computes its input {name!r}")
        inputs = [scope.values[name] if name else None for name in proto.input]
        outputs: Sequence[DraftTensor | None]
        if schema is None:
            function = self._functions[_domain(proto.domain), proto.op_type, proto.overload]
            outputs = self._call(proto, function, function.attribute_proto, inputs, scope)
        else:
            _require_signature(proto, schema, inputs)
            if schema.domain or proto.op_type not in TRANSLATORS:
                defaults = [each.default_value for each in schema.attributes.values()]
                function = _body(proto, schema, scope.opsets[schema.domain], inputs)
                outputs = self._call(proto, function, defaults, inputs, scope)
            else:
                outputs = self._translate(proto, schema, inputs, scope)
        for position, name in enumerate(proto.output):
            if name:
                made = position < len(outputs) and outputs[position]
                require(made, f"its output {position} is not supported")
                scope.values[name] = outputs[position]

    def _translate(
        self,
        proto: onnx.NodeProto,
        schema: Schema,
        inputs: Sequence[DraftTensor | None],
        scope: Scope,
    ) -> list[DraftTensor | None]:
        def name_output(position: int) -> str:
            name = proto.output[position]
            return scope.names.get(name) or self.draft.name(name or "unused")

        def inline(graph: onnx.GraphProto, arguments: Sequence[DraftTensor]) -> list[DraftTensor]:
            own: dict[str, DraftTensor | None] = {
                each.name: value for each, value in zip(graph.input, arguments, strict=True)
            }
            values = ChainMap(own, scope.values)
            inner = Scope(scope.opsets, values, {}, scope.attributes, scope.depth + 1)
            return self.graph(graph, inner)

        node = OnnxNode(proto, schema, inputs, name_output, self.draft, self._folder, inline)
        if self._random_weights:
            inputs = [each and self._weight(node, n, each) for n, each in enumerate(inputs)]
            node = OnnxNode(proto, schema, inputs, name_output, self.draft, self._folder, inline)
        made = TRANSLATORS[proto.op_type](node)
        node.require_all_read()
        outputs: list[DraftTensor | None] = []
        for position, term in enumerate([made] if isinstance(made, str | DraftTensor) else made):
            if term is None or not node.wants(position):
                outputs.append(None)
                continue
            value = node.result(term, position) if isinstance(term, str) else term
            if moved := moved_operands(proto.op_type, inputs):
                self.draft.note_moved(value, moved)
            known = value.known or known_output(proto, scope.opsets, inputs, position, value)
            outputs.append(dataclasses.replace(value, known=known))
        return outputs

    def _weight(self, node: OnnxNode, position: int, value: DraftTensor) -> DraftTensor:
        """An input and not a constant, so that the module stays small."""
        name = str(value)
        if name not in self._generated:
            generator = weights.generator_for(node, position, value)
            if generator is None:
                return value
            own = name if self.draft.forget(name) else self.draft.name(f"{name}_random")
            self._generated[name] = self.draft.input(own, value.ref.type, generator)
        return self._generated[name]

    def _call(
        self,
        proto: onnx.NodeProto,
        function: onnx.FunctionProto,
        defaults: Sequence[onnx.AttributeProto],
        inputs: Sequence[DraftTensor | None],
        scope: Scope,
    ) -> list[DraftTensor | None]:
        require(len(inputs) <= len(function.input), f"it takes {len(function.input)} inputs")
        values: dict[str, DraftTensor | None] = dict.fromkeys(function.input)
        values.update(zip(function.input, inputs, strict=False))
        names = {
            inner: scope.names.get(outer) or self.draft.name(outer)
            for inner, outer in zip(function.output, proto.output, strict=False)
            if outer
        }
        attributes = {each.name: each for each in (*defaults, *proto.attribute) if each.type}
        opsets = {**scope.opsets, **opsets_of(function)}
        self._nodes(function.node, Scope(opsets, values, names, attributes, scope.depth + 1))
        return [values.get(name) for name in function.output]


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else str(name)


def _has_subgraph(proto: onnx.NodeProto) -> bool:
    return any(each.HasField("g") for each in proto.attribute)


def _bound(proto: onnx.NodeProto, scope: Scope) -> onnx.NodeProto:
    """With the caller's attributes in place of references to them."""
    if not any(each.ref_attr_name for each in proto.attribute):
        return proto
    bound = onnx.NodeProto()
    bound.CopyFrom(proto)
    del bound.attribute[:]
    for each in proto.attribute:
        if source := scope.attributes.get(each.ref_attr_name) if each.ref_attr_name else each:
            bound.attribute.append(source)
            bound.attribute[-1].name = each.name
    return bound


def _require_signature(
    proto: onnx.NodeProto, schema: Schema, inputs: Sequence[DraftTensor | None]
) -> None:
    require(len(inputs) <= schema.max_input, f"it takes at most {schema.max_input} inputs")
    dtypes: dict[str, DraftTensor] = {}
    for position in range(max(len(inputs), schema.min_input)):
        formal = schema.inputs[min(position, len(schema.inputs) - 1)]
        value = inputs[position] if position < len(inputs) else None
        require(value or formal.option.name == "Optional", f"its input {formal.name} is missing")
        # A spec would promote these, where ONNX has no meaning for them.
        if value and formal.is_homogeneous:
            first = dtypes.setdefault(formal.type_str, value)
            require(
                first.dtype == value.dtype or formal.type_str.startswith("tensor("),
                f"'{first}' and '{value}' must have one dtype, got {first.dtype} and {value.dtype}",
            )
    given = {each.name: each.type for each in proto.attribute}
    for name in given:
        require(name in schema.attributes, f"it has no attribute {name!r} in this opset")
    for name, declared in schema.attributes.items():
        require(name in given or not declared.required, f"its attribute '{name}' is missing")
        kind = declared.type
        require(given.get(name, int(kind)) == int(kind), f"its '{name}' must be {kind.name}")


def _body(
    proto: onnx.NodeProto, schema: Schema, opset: int, inputs: Sequence[DraftTensor | None]
) -> onnx.FunctionProto:
    """ONNX's own definition of an op in terms of others."""
    fixed, typed = schema.function_opset_versions, schema.context_dependent_function_opset_versions
    version = max((v for v in (*fixed, *typed) if v <= opset), default=min((*fixed, *typed)))
    if version in fixed:
        body = schema.get_function_with_opset_version(version)
    else:
        types = [_type_proto(each).SerializeToString() for each in inputs]
        body = schema.get_context_dependent_function_with_opset_version(
            version, proto.SerializeToString(), types
        )
    require(body, "ONNX defines no function body for these operands")
    function = onnx.FunctionProto()
    function.ParseFromString(body)
    return function


def _type_proto(value: DraftTensor | None) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    code = onnx.helper.np_dtype_to_tensor_dtype(value.dtype.numpy)
    return onnx.helper.make_tensor_type_proto(code, [int(extent) for extent in value.shape])
