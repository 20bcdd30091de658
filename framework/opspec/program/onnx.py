"""A user's ONNX model, as a part of a program. Only a program that has one needs `onnx`."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import astuple, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opspec_lowering.emit.emission import Assumption
from opspec_lowering.graph import Array, Graph, TensorType
from opspec_lowering.graph.dtypes import BY_NUMPY_NAME

if TYPE_CHECKING:
    import onnx

WRITTEN = "Written by opspec."  # the doc string of a copy
UNFITTING = "gets a float that does not fit"  # said of a cast to integers
_MOST_IN_A_MESSAGE = (2 << 30) - (1 << 20)
_ALIGNMENT = 64


@dataclass(frozen=True, eq=False)
class UsersOnnx:
    """The program's graph is our import of this model, and has its free inputs in their order."""

    path: Path  # external data is beside it
    # Never changed. A large weight that the file holds is external data here, in that very file.
    model: "onnx.ModelProto"
    tensors: Mapping[str, str]  # for top-level values of the model, in order: our graph's tensor
    outputs: Mapping[str, str]  # for each output of our graph as it was imported, the model's
    # The inputs that our graph has as attributes, such as a shape. No data set may change them.
    fixed_inputs: frozenset[str] = frozenset()
    # The values that follow from shapes and constants alone, each with a function that gives it.
    folded: Mapping[str, Callable[[], Array]] = field(default_factory=dict)
    # Of the data on which ONNX defines its nodes, each with what happens on other data.
    assumptions: Mapping[Assumption, str] = field(default_factory=dict)
    is_edited: bool = False  # whether `model` is no longer what the file holds

    @cached_property
    def values(self) -> dict[str, str]:
        """For each tensor of our graph that is a top-level value, the model's first name for it."""
        return {ours: theirs for theirs, ours in reversed(list(self.tensors.items()))}

    def name_inputs(self, graph: Graph) -> list[str]:
        """The model's names for the graph's inputs. An old model lists its weights as well."""
        return [self.values[x.name] for x in graph.inputs]

    def name_outputs(self, graph: Graph) -> list[str]:
        """The same for its outputs, to which any of `values` may have been added."""
        own = ((self.outputs.get(key, ""), y.name) for key, y in graph.outputs.items())
        return [name if self.tensors.get(name) == y else self.values[y] for name, y in own]

    def is_as_saved(self, graph: Graph) -> bool:
        """Whether the file at `path` is just what `build_model` would give."""
        declared = [each.name for each in self.model.graph.output]
        return not self.is_edited and self.name_outputs(graph) == declared

    def build_model(self, graph: Graph, loads_external_data: bool = False) -> "onnx.ModelProto":
        """A copy of the user's model whose outputs are the graph's, in order.

        Unless its external data is loaded, that stays in the folder of `path`.
        """
        model = self.build_outline(graph)
        for tensor in find_external_tensors(model):
            if loads_external_data or read_place(tensor).file == self.path.name:
                load_tensor(tensor, self.path.parent)
        return model

    def build_outline(self, graph: Graph) -> "onnx.ModelProto":
        """As `build_model`, but it is small, since every large weight is external data."""
        import onnx

        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        own, names = self.model.graph, self.name_outputs(graph)
        ranked = (each for each in own.value_info if each.type.tensor_type.HasField("shape"))
        declared = {each.name: each for each in (*ranked, *own.input, *own.output)}
        # Shape inference would refine only one of two declarations, and importers want them equal.
        added = {*names} - {each.name for each in own.output}
        del model.graph.value_info[:]
        model.graph.value_info.extend(each for each in own.value_info if each.name not in added)
        del model.graph.output[:]
        for number, (name, y) in enumerate(zip(names, graph.outputs.values(), strict=True)):
            if name in names[:number]:
                copy = f"{name}__output_{number}"
                model.graph.node.append(onnx.helper.make_node("Identity", [name], [copy]))
                name = copy
            model.graph.output.append(declared.get(name) or declare_value(name, y.type, False))
        return model

    def save(self, graph: Graph, path: Path) -> None:
        """A copy that needs nothing outside its folder. Past protobuf's limit on size, its weights
        go to `name_data_file(path)`."""
        model = self.build_outline(graph)
        model.doc_string = WRITTEN
        tensors = list(find_external_tensors(model))
        if self.fits_one_message:
            for tensor in tensors:
                load_tensor(tensor, self.path.parent)
        else:
            with name_data_file(path).open("wb") as file:
                for tensor in tensors:
                    data = read_tensor_bytes(tensor, self.path.parent)
                    start = file.seek(-file.tell() % _ALIGNMENT, os.SEEK_CUR)
                    write_place(tensor, Place(name_data_file(path).name, start, file.write(data)))
        path.write_bytes(model.SerializeToString())

    @cached_property
    def fits_one_message(self) -> bool:
        """Whether it can be serialized with all of its weights in it."""
        outside = sum(map(count_bytes, find_external_tensors(self.model)))
        return int(self.model.ByteSize()) + outside < _MOST_IN_A_MESSAGE


def list_free_inputs(graph: "onnx.GraphProto") -> list["onnx.ValueInfoProto"]:
    """Old models list their weights among the inputs too."""
    weights = {tensor.name for tensor in graph.initializer}
    return [each for each in graph.input if each.name not in weights]


def name_data_file(model: Path) -> Path:
    return model.with_name(f"{model.name}.data")


def declare_value(name: str, type_: TensorType, is_static: bool = True) -> "onnx.ValueInfoProto":
    from onnx import helper

    shape = [int(n) if is_static else None for n in type_.shape]
    return helper.make_tensor_value_info(name, find_element_type(type_), shape)


def find_element_type(type_: TensorType) -> int:
    from onnx import helper

    return int(helper.np_dtype_to_tensor_dtype(type_.dtype.numpy))


@dataclass(frozen=True)
class Place:
    """Where a tensor's external data is."""

    file: str
    offset: int
    length: int | None


def read_place(tensor: "onnx.TensorProto") -> Place:
    """Raises ValueError."""
    entries = {each.key: each.value for each in tensor.external_data}
    length = int(entries["length"]) if entries.get("length") else None
    return Place(entries.get("location", ""), int(entries.get("offset") or 0), length)


def write_place(tensor: "onnx.TensorProto", place: Place) -> None:
    tensor.ClearField("raw_data")
    tensor.ClearField("external_data")
    tensor.data_location = tensor.EXTERNAL
    for key, value in zip(("location", "offset", "length"), astuple(place), strict=True):
        tensor.external_data.add(key=key, value=str(value))


def find_external_tensors(message: Any) -> Iterator["onnx.TensorProto"]:
    """At any depth of a model or of a part of one."""
    if message.DESCRIPTOR.name == "TensorProto":
        yield from [message] if message.data_location == message.EXTERNAL else []
        return
    for described, held in message.ListFields():
        if described.type == described.TYPE_MESSAGE:
            for item in [held] if hasattr(held, "ListFields") else held:
                yield from find_external_tensors(item)


def read_tensor_bytes(tensor: "onnx.TensorProto", folder: Path) -> bytes:
    """Its external data, which the import has checked."""
    place = read_place(tensor)
    with (folder / place.file).open("rb") as file:
        file.seek(place.offset)
        return file.read(count_bytes(tensor))


def load_tensor(tensor: "onnx.TensorProto", folder: Path) -> None:
    tensor.raw_data = read_tensor_bytes(tensor, folder)
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")


def count_bytes(tensor: "onnx.TensorProto") -> int:
    from onnx import helper

    dtype = BY_NUMPY_NAME[helper.tensor_dtype_to_np_dtype(tensor.data_type).name]
    return TensorType(dtype, tuple(tensor.dims)).nbytes
