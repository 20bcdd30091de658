"""One ONNX node as its translator sees it, and the table of translators."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
import onnx

from opspec.frontends.onnx.translation import Translation
from opspec_lowering.graph import Array
from opspec_lowering.graph.dtypes import F64
from opspec_lowering.graph.errors import require
from opspec_lowering.ops.tensor import Tensor

Schema: TypeAlias = Any  # an OpSchema, whose stub lacks all that concerns functions
# The value of an attribute that is a graph: it adds that graph's nodes, and gives its outputs.
Subgraph = Callable[[Sequence[Tensor]], list[Tensor]]


def read_attribute(attribute: onnx.AttributeProto) -> Any:
    """With str for bytes. A tensor or a graph stays a message."""
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, list):
        return [
            each.decode(errors="replace") if isinstance(each, bytes) else each for each in value
        ]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


class OnnxNode:
    """An op of some opset, with its attributes and its operands. It holds no protobuf message."""

    def __init__(
        self,
        translation: Translation,
        schema: Schema,
        attributes: Mapping[str, Any],
        slots: Sequence[Tensor | None],
        wanted: Sequence[bool],
    ) -> None:
        """`slots` has None for an operand that is left out; `wanted` has a flag for each output."""
        self.translation = translation
        self.ops = translation.ops
        self.schema = schema
        self.op: str = schema.name
        self.version: int = schema.since_version
        self.attributes = attributes
        self.slots = slots
        self.inputs = [each for each in slots if each is not None]
        self.wanted = wanted
        self._read = {"consumed_inputs"}  # a hint on memory, in the oldest opsets

    @property
    def x(self) -> Tensor:
        return self.inputs[0]

    def __getitem__(self, name: str) -> Any:
        """An attribute, else its default in the node's version of the op, else None."""
        self._read.add(name)
        value = self.attributes.get(name, self._find_default(name))
        return [*map(self._shorten, value)] if isinstance(value, list) else self._shorten(value)

    def ignore(self, *attributes: str) -> None:
        self._read.update(attributes)

    def require_all_read(self) -> None:
        """An attribute that no translator looked at must not be dropped in silence."""
        for name in sorted(self.attributes.keys() - self._read):
            default = self._find_default(name)
            is_default = default is not None and default == self.attributes[name]
            require(is_default, f"its attribute '{name}' is not supported")

    def find_input(self, position: int) -> Tensor | None:
        return self.slots[position] if position < len(self.slots) else None

    def with_first_operand(self, x: Tensor) -> "OnnxNode":
        """A view for another op's translator. What that reads counts as read here."""
        view = copy.copy(self)
        view.slots, view.inputs = [x, *self.slots[1:]], [x, *self.inputs[1:]]
        return view

    def fold_setting(self, name: str, default: Any = None) -> Any:
        """A shape-valued operand as a number or a list; in older opsets, the attribute."""
        names = [each.name for each in self.schema.inputs]
        if name not in names:
            return default if self[name] is None else self[name]
        x = self.find_input(names.index(name))
        return default if x is None else self.translation.fold(x, name).tolist()

    def fold_number(self, name: str, default: Any = None) -> Any:
        """A setting of one element, which exporters store at rank 0 or 1."""
        found = self.fold_setting(name, default)
        if isinstance(found, list):
            require(len(found) == 1, f"its {name} must be one number, got {len(found)}")
            return found[0]
        return found

    def normalize_axis(self, axis: int, rank: int | None = None) -> int:
        rank = self.x.rank if rank is None else rank
        require(-rank <= axis < rank, f"axis {axis} is outside a tensor of rank {rank}")
        return axis % rank

    def label(self, role: str, x: Tensor) -> Tensor:
        """Names a step on the way to the outputs, such as `lpnormalization_norm`."""
        self.translation.set_label(x, f"{self.op.lower()}_{role}")
        return x

    def add_table(self, role: str, array: Array) -> Tensor:
        """A constant that the translation itself needs."""
        return self.label(role, self.translation.add_constant(array))

    def _find_default(self, name: str) -> Any:
        declared = self.schema.attributes.get(name)
        has_default = declared and declared.default_value.type
        return read_attribute(declared.default_value) if has_default else None

    def _shorten(self, value: Any) -> Any:
        """Attributes are f32, and a person wrote 1e-05 where one holds 9.999999747378752e-06."""
        is_narrow = isinstance(value, float) and all(each.dtype != F64 for each in self.inputs)
        return float(str(np.float32(value))) if is_narrow else value


def align_vector(x: Tensor, axis: int, rank: int) -> Tensor:
    """Shapes it to broadcast along one axis of a tensor of that rank."""
    return x.reshape([*x.shape, *[1] * (rank - 1 - axis)]) if x.rank else x


# It gives each output, or the only one. It may leave out those that are not wanted.
Translator = Callable[[OnnxNode], Tensor | Sequence[Tensor]]
TRANSLATORS: dict[str, Translator] = {}
Registered = TypeVar("Registered", bound=Translator)


def translates(*ops: str) -> Callable[[Registered], Registered]:
    def register(translator: Registered) -> Registered:
        assert not TRANSLATORS.keys() & ops
        TRANSLATORS.update(dict.fromkeys(ops, translator))
        return translator

    return register
