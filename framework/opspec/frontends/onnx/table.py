"""Translates one ONNX op, whether it stands in a model or in MLIR's `torch.operator "onnx.*"`."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from opspec.frontends.onnx import ops  # noqa: F401  (fills the table)
from opspec.frontends.onnx.contrib import MICROSOFT, SCHEMAS, qualify_op
from opspec.frontends.onnx.domains import note_domain
from opspec.frontends.onnx.folding import list_moved_operands, plan_fold
from opspec.frontends.onnx.node import TRANSLATORS, OnnxNode, Schema
from opspec.frontends.onnx.translation import Translation
from opspec.frontends.onnx.weights import choose_generator
from opspec_lowering.graph.errors import RuleError, require
from opspec_lowering.ops.tensor import Tensor, as_tuple

# What a translator raises on operands that ONNX does not allow, such as those of a wrong rank.
MALFORMED = (IndexError, KeyError, TypeError, ValueError, ArithmeticError, RecursionError)
_REASONS = {
    op: reason
    for reason, listed in {
        "the shape of its result depends on data": "NonMaxSuppression NonZero Unique",
        "its result is random": "Bernoulli Multinomial RandomNormal RandomNormalLike "
        "RandomUniform RandomUniformLike",
        "specs have no sequences": "ConcatFromSequence SequenceAt SequenceConstruct SequenceEmpty "
        "SequenceErase SequenceInsert SequenceLength SequenceMap SplitToSequence",
    }.items()
    for op in listed.split()
}
_DOMAIN_REASONS = {
    MICROSOFT: "the importer has no translation for this op",
    f"{MICROSOFT}.nchwc": "its layout depends on the CPU that optimized the model; "
    "save that at the level ORT_ENABLE_EXTENDED",
}


def translate_op(
    translation: Translation,
    op_type: str,
    opset: int,
    attributes: Mapping[str, Any],
    inputs: Sequence[Tensor | None],
    wanted: Sequence[bool] = (True,),
    domain: str = "",
) -> list[Tensor]:
    """Adds an op that has a translator. Raises RuleError.

    An attribute is a number, a str, a list of those, an array or a `Subgraph`. An operand that is
    left out is None. `wanted` has a flag for each output; the unwanted at the end may be absent.
    """
    schema = find_schema(op_type, opset, domain)
    require(has_translator(schema), "ONNX defines it only by other ops")
    check_signature(translation, schema, attributes, inputs)
    node = OnnxNode(translation, schema, attributes, inputs, wanted)
    if translation.random_weights:
        inputs = [
            x if x is None else translation.replace_weight(x, choose_generator(node, position, x))
            for position, x in enumerate(inputs)
        ]
        node = OnnxNode(translation, schema, attributes, inputs, wanted)
    try:
        made = TRANSLATORS[qualify_op(op_type, domain)](node)
    except MALFORMED as error:
        raise RuleError(f"it is malformed ({error})") from None
    node.require_all_read()
    outputs = list(as_tuple(made))[: len(wanted)]
    if qualify_op(op_type, domain) in SCHEMAS:  # ONNX's evaluator cannot fold it
        return outputs
    if translation.keeps_model and outputs:
        note_domain(node, outputs[0])
    for position, y in enumerate(outputs):
        if moved := list_moved_operands(node):
            translation.note_move(y, moved)
        if foldable := translation.find_foldable(y) or plan_fold(node, opset, position, y):
            translation.set_foldable(y, foldable)
    return outputs


def find_schema(op_type: str, opset: int, domain: str = "") -> Schema:
    """Of an op that has a translator, or else a function body. Raises RuleError."""
    if own := SCHEMAS.get(qualify_op(op_type, domain)):
        return own
    require(domain not in _DOMAIN_REASONS, _DOMAIN_REASONS.get(domain, ""))
    if op_type == "LayerNormalization":  # ONNX Runtime's optimizer writes it into older opsets
        opset = max(opset, 17)
    try:
        schema: Schema = onnx.defs.get_schema(op_type, opset, domain)
    except onnx.defs.SchemaError:
        raise RuleError("it is not an op of the model's ONNX opset, nor a function") from None
    if not has_translator(schema):
        require(op_type not in _REASONS, _REASONS.get(op_type, ""))
        has_body = schema.has_function or schema.has_context_dependent_function
        require(has_body, "the importer has no translation for this op")
    return schema


def has_translator(schema: Schema) -> bool:
    return qualify_op(schema.name, schema.domain) in TRANSLATORS


def check_signature(
    translation: Translation,
    schema: Schema,
    attributes: Mapping[str, object],
    inputs: Sequence[Tensor | None],
) -> None:
    """Raises RuleError unless the op takes these operands, and attributes of these names."""
    require(len(inputs) <= schema.max_input, f"it takes at most {schema.max_input} inputs")
    firsts: dict[str, Tensor] = {}  # of each type variable
    for position in range(max(len(inputs), schema.min_input)):
        formal = schema.inputs[min(position, len(schema.inputs) - 1)]
        x = inputs[position] if position < len(inputs) else None
        if x is None:
            require(formal.option.name == "Optional", f"its input {formal.name} is missing")
        elif formal.is_homogeneous and not formal.type_str.startswith("tensor("):
            # Our ops would promote these, where ONNX has no meaning for them.
            first = firsts.setdefault(formal.type_str, x)
            a, b = map(translation.find_name, (first, x))
            require(
                first.dtype == x.dtype,
                f"'{a}' and '{b}' must have one dtype, got {first.dtype} and {x.dtype}",
            )
    for name in attributes:
        require(name in schema.attributes, f"it has no attribute {name!r} in this opset")
    for name, declared in schema.attributes.items():
        require(name in attributes or not declared.required, f"its attribute '{name}' is missing")
