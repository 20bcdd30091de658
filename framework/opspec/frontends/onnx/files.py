"""Finds models under paths, and reads them and their stored tensors. Raises RuleError."""

import mmap
import re
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import onnx
from google.protobuf import message as protobuf  # type: ignore[import-untyped, unused-ignore]
from onnx import external_data_helper, numpy_helper

from opspec.frontends.onnx.ordering import sort_nodes
from opspec.program.data import Source
from opspec.program.held import Held
from opspec.program.onnx import (
    Place,
    count_bytes,
    find_external_tensors,
    list_free_inputs,
    read_place,
    write_place,
)
from opspec_lowering.graph import Array, TensorType
from opspec_lowering.graph.dtypes import DType, dtype_of
from opspec_lowering.graph.errors import RuleError, require

Message = TypeVar("Message", onnx.ModelProto, onnx.TensorProto)

_LFS_POINTER = b"version https://git-lfs"
_LEAST_MAPPED = 1 << 16  # bytes
_mapped = weakref.WeakValueDictionary[tuple[int, ...], mmap.mmap]()


@dataclass(frozen=True)
class StoredData:
    """The tensors of one test_data_set_N folder, by the graph's names for them."""

    number: int
    inputs: dict[str, Array]
    outputs: dict[str, Array]


def find_models(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return [
        file
        for file in sorted(path.rglob("*"))
        if file.suffix.lower() == ".onnx"
        and not file.is_dir()
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
    ]


def is_test_model(file: Path, given: Path) -> bool:
    """Whether the model is that of a test folder, whose name and data sets it takes."""
    alone = sum(each.suffix.lower() == ".onnx" for each in file.parent.iterdir()) == 1
    if any(_find_numbered(file.parent, r"test_data_set_(\d+)")):
        return alone or file.stem.lower() == "model"
    return alone and file.stem.lower() == "model" and given.is_dir()


def read_model(file: Path) -> onnx.ModelProto:
    model = _parse_file(file, onnx.ModelProto(), "model")
    require(
        model.graph.output and model.opset_import,
        f"{file.name} is not a whole ONNX model: it has no outputs or no opset",
    )
    newest = onnx.defs.onnx_opset_version()
    for version in (each.version for each in model.opset_import if each.domain in ("", "ai.onnx")):
        require(
            version <= newest,
            f"it is in opset {version}, and onnx {onnx.__version__} knows up to {newest}; "
            "pip install --upgrade onnx",
        )
    sort_nodes(model.graph)
    return _leave_weights_in_file(model, file)


def find_input_files(file: Path, model: onnx.ModelProto) -> set[Path]:
    """The model's file, and those of its external data."""
    entries = (each for tensor in find_external_tensors(model) for each in tensor.external_data)
    places = {each.value for each in entries if each.key == "location"}
    return {file, *(file.parent / place for place in places if "\0" not in place)}


def read_data_sets(folder: Path, graph: onnx.GraphProto) -> list[StoredData]:
    data_sets = []
    for number, path in sorted(_find_numbered(folder, r"test_data_set_(\d+)")):
        inputs = _read_tensors(path, "input", list_free_inputs(graph), graph.input)
        outputs = _read_tensors(path, "output", graph.output, graph.output)
        data_sets.append(StoredData(number, inputs, outputs))
    return data_sets


def read_dtype(code: int) -> DType:
    require(code and code in onnx.TensorProto.DataType.values(), f"{code} is not an ONNX dtype")
    dtype = dtype_of(np.empty(0, onnx.helper.tensor_dtype_to_np_dtype(code)))
    if dtype is None:
        raise RuleError(f"specs have no dtype for {onnx.TensorProto.DataType.Name(code)}")
    return dtype


def read_array(tensor: onnx.TensorProto, file: Path) -> Array:
    """`file` holds the tensor. External data must be in its folder, and is mapped."""
    dtype = read_dtype(tensor.data_type)
    require(min(tensor.dims, default=0) >= 0, "it has a negative extent")
    try:
        if not external_data_helper.uses_external_data(tensor):
            return numpy_helper.to_array(tensor)
        data = _map_external_data(tensor, file)
        if dtype.bits >= 8:
            return np.frombuffer(data, dtype.numpy).reshape(tuple(tensor.dims))
        packed = onnx.TensorProto(
            dims=tensor.dims, data_type=tensor.data_type, raw_data=bytes(data)
        )
        return numpy_helper.to_array(packed)
    except (OSError, ValueError, TypeError, RuntimeError, onnx.checker.ValidationError) as error:
        raise RuleError(f"its data is damaged: {error}") from None


def hold_weight(tensor: onnx.TensorProto, file: Path) -> Source:
    """With no copy."""
    array = read_array(tensor, file)
    array.flags.writeable = False
    return Held("held", TensorType(read_dtype(tensor.data_type), array.shape), (array,))


def _map_external_data(tensor: onnx.TensorProto, file: Path) -> memoryview:
    place, size = read_place(tensor), count_bytes(tensor)
    path, what = file.parent / place.file, f"its external data, {place.file!r},"
    # In Hugging Face's cache, the model and its data are links into one other folder.
    folders = file.parent.resolve(), file.resolve().parent
    require(
        any(map(path.resolve().is_relative_to, folders)), f"{what} is outside the model's folder"
    )
    require(path.is_file(), f"{what} is missing")
    require(place.length in (None, size), f"{what} is {place.length} bytes, and should be {size}")
    whole, end = _map_file(path), place.offset + size
    _require_fetched(whole, place.file)
    require(
        place.offset >= 0 and end <= len(whole),
        f"{what} is cut short: it has {len(whole):,} bytes, and this tensor ends at {end:,}",
    )
    return whole[place.offset : end]


def _map_file(path: Path) -> memoryview:
    """A mapping keeps its file open, so all of a file's tensors share one."""
    status = path.stat()
    if not status.st_size:
        return memoryview(b"")
    key = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
    if (mapped := _mapped.get(key)) is None:
        with path.open("rb") as file:
            mapped = _mapped[key] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return memoryview(mapped)


def _leave_weights_in_file(model: onnx.ModelProto, file: Path) -> onnx.ModelProto:
    """A copy in which each large weight is external data, at the place that it has in the file."""
    whole, start = _map_file(file), 0
    assert isinstance(whole.obj, mmap.mmap)
    for tensor in model.graph.initializer:
        if tensor.external_data or len(raw := tensor.raw_data) < _LEAST_MAPPED:
            continue
        at = whole.obj.find(raw[:256], start)
        if at >= 0 and whole.obj[at : at + len(raw)] == raw:
            write_place(tensor, Place(file.name, at, len(raw)))
            start = at + len(raw)
    # protobuf frees nothing of a message until all of it goes.
    return onnx.ModelProto.FromString(model.SerializeToString()) if start else model


def _require_fetched(data: memoryview, name: str) -> None:
    require(
        data[: len(_LFS_POINTER)] != _LFS_POINTER,
        f"{name} is a Git LFS pointer; fetch the file with `git lfs pull`",
    )


def _parse_file(file: Path, message: Message, what: str) -> Message:
    try:
        _require_fetched(data := _map_file(file), file.name)
        message.ParseFromString(data)  # type: ignore[arg-type, unused-ignore]
        _require_text(message)
    except OSError as error:
        raise RuleError(f"cannot read {file.name}: {error.strerror}") from None
    except (protobuf.DecodeError, UnicodeDecodeError):
        raise RuleError(f"{file.name} is damaged, or is not an ONNX {what}") from None
    return message


def _require_text(message: Any) -> None:
    """protobuf hands over a name that is not UTF-8 as bytes, and raises nothing."""
    for field, held in message.ListFields():
        if field.type == field.TYPE_MESSAGE:
            for item in [held] if isinstance(held, protobuf.Message) else held:
                _require_text(item)
        elif field.type == field.TYPE_STRING and field.name != "doc_string":
            for text in [held] if isinstance(held, str | bytes) else held:
                if isinstance(text, bytes):
                    text.decode()


def _find_numbered(folder: Path, pattern: str) -> Iterator[tuple[int, Path]]:
    for path in folder.iterdir():
        if match := re.fullmatch(pattern, path.name, re.IGNORECASE):
            yield int(match[1]), path


def _read_tensors(
    folder: Path,
    kind: str,
    needed: Sequence[onnx.ValueInfoProto],
    allowed: Sequence[onnx.ValueInfoProto],
) -> dict[str, Array]:
    """Files count by the names that their tensors carry if those fit, else by their numbers."""
    require(folder.is_dir(), f"{folder.name} is not a folder")
    for each in needed:
        require_tensor(each, kind)
    files = sorted(_find_numbered(folder, rf"{kind}_(\d+)\.pb"))
    tensors = [_parse_file(file, onnx.TensorProto(), "tensor") for _, file in files]
    names, wanted = [tensor.name for tensor in tensors], [each.name for each in needed]
    if len(set(names)) < len(names) or not {*wanted} <= {*names} <= {e.name for e in allowed}:
        names = wanted
        absent = sorted(set(range(len(wanted))) - {number for number, _ in files})
        for number in absent:
            raise RuleError(f"{folder.name} has no {kind}_{number}.pb, for {wanted[number]!r}")
        require(
            len(files) == len(wanted),
            f"{folder.name} has {len(files)} {kind} files, for {len(wanted)} {kind}s",
        )
    arrays = {}
    for name, tensor, (_, file) in zip(names, tensors, files, strict=True):
        try:
            require(tensor.data_type, "it holds no tensor")
            arrays[name] = read_array(tensor, file)
        except RuleError as error:
            raise RuleError(f"{folder.name}/{file.name}: {error}") from None
    return arrays


def require_tensor(declared: onnx.ValueInfoProto, kind: str) -> None:
    form = (declared.type.WhichOneof("value") or "tensor").removesuffix("_type")
    require(form == "tensor", f"the {kind} {declared.name!r} is of type {form}, not a tensor")
