"""One ONNX node as its translator sees it, and the table of translators."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import onnx

from opspec.language.printing import format_value
from opspec.tools.importers.onnx.draft import Draft, DraftTensor, type_text
from opspec.tools.importers.onnx.errors import Refusal, require
from opspec.tools.importers.onnx.files import array_of
from opspec_lowering.graph import Array, TensorType
from opspec_lowering.graph.dtypes import F64, DType
from opspec_lowering.ops import OPS

# An expression, or a tensor that is already there.
Term = str | DraftTensor
# Inlines a subgraph on arguments, and gives its outputs.
Inliner = Callable[[onnx.GraphProto, Sequence[DraftTensor]], list[DraftTensor]]


class OnnxNode:
    def __init__(
        self,
        proto: onnx.NodeProto,
        schema: onnx.defs.OpSchema,
        inputs: Sequence[DraftTensor | None],
        name_output: Callable[[int], str],
        draft: Draft,
        folder: Path,
        inline: Inliner,
    ) -> None:
        self.op = proto.op_type
        self.version = schema.since_version
        self.inputs = [each for each in inputs if each is not None]
        self.output_count = len(proto.output)
        self.name_output = name_output
        self.draft = draft
        self.inline = inline
        self._proto = proto
        self._schema = schema
        self._slots = inputs
        self._folder = folder
        self._given = {each.name: each for each in proto.attribute}
        self._read = {"consumed_inputs"}  # a hint on memory, in the oldest opsets

    @property
    def x(self) -> DraftTensor:
        return self.inputs[0]

    def optional(self, position: int) -> DraftTensor | None:
        return self._slots[position] if position < len(self._slots) else None

    def wants(self, position: int) -> bool:
        return position < self.output_count and bool(self._proto.output[position])

    def __getitem__(self, name: str) -> Any:
        """An attribute, else its default in the node's version of the op, else None."""
        self._read.add(name)
        declared = self._schema.attributes.get(name)
        attribute = self._given.get(name) or (declared and declared.default_value)
        if not attribute or not attribute.type:
            return None
        return self._plain(onnx.helper.get_attribute_value(attribute))

    def has(self, attribute: str) -> bool:
        return attribute in self._given

    def ignore(self, *attributes: str) -> None:
        self._read.update(attributes)

    def setting(self, name: str, default: Any = None) -> Any:
        """A shape-valued operand as a number or a list; in older opsets, the attribute."""
        names = [each.name for each in self._schema.inputs]
        if name not in names:
            return default if self[name] is None else self[name]
        value = self.optional(names.index(name))
        return default if value is None else self.fold(value, name).tolist()

    def number(self, name: str, default: Any = None) -> Any:
        """A `setting` of one element, which exporters store at rank 0 or 1."""
        found = self.setting(name, default)
        if isinstance(found, list):
            require(len(found) == 1, f"its {name} must be one number, got {len(found)}")
            return found[0]
        return found

    def fold(self, value: DraftTensor, role: str) -> Array:
        if value.known is None:
            raise Refusal(f"its {role} must be known at import, but '{value}' depends on data")
        self.draft.folded |= value.known.inputs
        return value.known.elements()

    def axis(self, axis: int, rank: int | None = None) -> int:
        rank = self.x.rank if rank is None else rank
        require(-rank <= axis < rank, f"axis {axis} is outside a tensor of rank {rank}")
        return axis % rank

    def let(self, role: str, text: Term) -> DraftTensor:
        """A step on the way to the outputs, as an entry of its own."""
        if isinstance(text, DraftTensor):
            return text
        return self.draft.define([self.draft.name(f"{self.op.lower()}_{role}")], text)[0]

    def table(self, role: str, array: Array) -> DraftTensor:
        """A constant that the translation itself needs."""
        return self.draft.constant(self.draft.name(f"{self.op.lower()}_{role}"), array)

    def result(self, text: str, position: int = 0) -> DraftTensor:
        """An output that the other outputs are computed from."""
        return self.draft.define([self.name_output(position)], text)[0]

    def results(self, text: str) -> list[DraftTensor]:
        """All outputs, from an op that gives a list."""
        names = [self.name_output(n) for n in range(self.output_count)]
        return self.draft.define(names, f"{text}[0]" if len(names) == 1 else text)

    def require_all_read(self) -> None:
        """An attribute that no translator looked at must not be dropped in silence."""
        for name in sorted(self._given.keys() - self._read):
            default = self._schema.attributes[name].default_value
            given = onnx.helper.get_attribute_value(self._given[name])
            require(
                default.type and onnx.helper.get_attribute_value(default) == given,
                f"its attribute '{name}' is not supported",
            )

    def _plain(self, value: Any) -> Any:
        match value:
            case list():
                return [self._plain(each) for each in value]
            case bytes():
                return value.decode(errors="replace")
            case onnx.TensorProto():
                return array_of(value, self._folder)
            case float() if all(each.dtype != F64 for each in self.inputs):
                return float(str(np.float32(value)))  # 1e-05, and not 9.999999747378752e-06
        return value


Translator = Callable[[OnnxNode], Term | Sequence[Term | None]]
TRANSLATORS: dict[str, Translator] = {}
Registered = TypeVar("Registered", bound=Translator)


def translates(*ops: str) -> Callable[[Registered], Registered]:
    """A translator gives an expression for each output, or for the only one."""

    def register(translator: Registered) -> Registered:
        assert not TRANSLATORS.keys() & ops
        TRANSLATORS.update(dict.fromkeys(ops, translator))
        return translator

    return register


def call(op: str, *arguments: Any, **keywords: Any) -> str:
    """An op's call as text, less the keywords that are None or at their defaults."""
    parameters = OPS[op].parameters

    def text(name: str, value: Any) -> str:
        if isinstance(value, TensorType):
            return type_text(value.dtype, value.shape)
        if parameters[name].kind:
            return format_value(value)
        if isinstance(value, list):
            return f"[{', '.join(text(name, each) for each in value)}]"
        return str(value) if isinstance(value, Term) else format_value(value)

    def is_default(name: str, value: Any) -> bool:
        kind = parameters[name].kind
        normal = kind and kind.read(tuple(value) if isinstance(value, list) else value)
        return value is None or (normal is not None and normal == parameters[name].default)

    given = [(n, value) for n, value in zip(parameters, arguments, strict=False)]
    while given and given[-1][1] is None:
        given.pop()
    parts = [text(name, value) for name, value in given]
    parts += [f"{n}={text(n, value)}" for n, value in keywords.items() if not is_default(n, value)]
    return f"{op}({', '.join(parts)})"


def converted(term: Term, source: DType, target: DType) -> Term:
    return term if source == target else call("convert", term, target)


def reshaped(x: DraftTensor, shape: Sequence[int]) -> Term:
    return x if format_value(x.shape) == format_value(shape) else call("reshape", x, shape)


def along(x: DraftTensor, axis: int, rank: int) -> Term:
    """A vector, shaped to broadcast along one axis of a tensor of that rank."""
    return x if x.rank == 0 else reshaped(x, [*x.shape, *[1] * (rank - 1 - axis)])


def sliced(x: Term, axis: int, item: int | slice) -> str:
    return f"{x}{format_value([*[slice(None)] * axis, item])}"
