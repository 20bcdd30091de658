"""Schemas for ONNX Runtime's own ops. `onnx` has none, and `onnxruntime` may not be installed."""

from collections.abc import Callable
from typing import Any

import onnx
from onnx.defs import OpSchema

from opspec.frontends.onnx.node import OnnxNode, Registered, Schema, translates
from opspec_lowering.graph.errors import require

MICROSOFT = "com.microsoft"
SCHEMAS: dict[str, Schema] = {}  # by `qualify_op`
_OPTIONS = {"?": "Optional", "*": "Variadic"}
_KINDS = {int: "INT", float: "FLOAT", str: "STRING", list[int]: "INTS", list[float]: "FLOATS"}


def qualify_op(op_type: str, domain: str) -> str:
    return f"{domain}.{op_type}" if domain else op_type


def translates_contrib(
    op_type: str, inputs: str, required: str = "", domain: str = MICROSOFT, **attributes: Any
) -> Callable[[Registered], Registered]:
    """Declares an op, and registers its translator.

    An input is `NAME` or `NAME:TYPE`, where those of one type share a dtype. A `?` after it makes
    it optional, and a `*` repeats it. An attribute is given by its default, or else by its type.
    """
    formals = [_declare_input(text) for text in inputs.split()]
    declared = [
        OpSchema.Attribute(
            name, getattr(OpSchema.AttrType, _KINDS[given]), required=name in required.split()
        )
        if given in _KINDS
        else OpSchema.Attribute(name, onnx.helper.make_attribute(name, given))
        for name, given in attributes.items()
    ]
    types: Any = [(name, [], "") for name in {each.type_str for each in formals}]
    key = qualify_op(op_type, domain)
    SCHEMAS[key] = OpSchema(
        op_type, domain, 1, inputs=formals, type_constraints=types, attributes=declared
    )
    return translates(key)


def _declare_input(text: str) -> OpSchema.FormalParameter:
    name, _, type_ = text.rstrip("?*").partition(":")
    option = getattr(OpSchema.FormalParameterOption, _OPTIONS.get(text[-1], "Single"))
    is_one = text[-1] != "*"
    return OpSchema.FormalParameter(name, type_ or "T", param_option=option, is_homogeneous=is_one)


def refuse_inputs(node: OnnxNode, *names: str) -> None:
    """Raises RuleError if the node has one of these optional inputs."""
    for formal, x in zip(node.schema.inputs, node.slots, strict=False):
        require(x is None or formal.name not in names, f"its input {formal.name} is not supported")
