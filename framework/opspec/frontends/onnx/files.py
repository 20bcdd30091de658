"""Finds models under paths, and reads them and their stored tensors. Raises RuleError."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import onnx
from google.protobuf import message as protobuf  # type: ignore[import-untyped, unused-ignore]
from onnx import external_data_helper, numpy_helper

from opspec_lowering.graph import Array
from opspec_lowering.graph.dtypes import DType, dtype_of
from opspec_lowering.graph.errors import RuleError, require

Message = TypeVar("Message", onnx.ModelProto, onnx.TensorProto)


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
    return model


def find_input_files(file: Path, model: onnx.ModelProto) -> set[Path]:
    """The model's file, and those of its external data."""
    return {file, *(file.parent / place for place in _find_external_data(model))}


def _find_external_data(message: Any) -> Iterator[str]:
    if isinstance(message, onnx.TensorProto):
        places = (each.value for each in message.external_data if each.key == "location")
        yield from (place for place in places if "\0" not in place)
        return
    for field, held in message.ListFields():
        if field.type == field.TYPE_MESSAGE:
            for item in [held] if isinstance(held, protobuf.Message) else held:
                yield from _find_external_data(item)


def list_free_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Old models list their weights among the inputs too."""
    weights = {tensor.name for tensor in graph.initializer}
    return [each for each in graph.input if each.name not in weights]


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


def read_array(tensor: onnx.TensorProto, folder: Path) -> Array:
    """`folder` is that of the file that holds the tensor. External data must be inside it."""
    read_dtype(tensor.data_type)
    try:
        if external_data_helper.uses_external_data(tensor):
            for place in (each.value for each in tensor.external_data if each.key == "location"):
                require(
                    (folder / place).resolve().is_relative_to(folder.resolve()),
                    f"its external data, {place!r}, is outside the model's folder",
                )
                require((folder / place).is_file(), f"its external data, {place!r}, is missing")
        require(min(tensor.dims, default=0) >= 0, "it has a negative extent")
        return numpy_helper.to_array(tensor, str(folder.resolve()))
    except (OSError, ValueError, TypeError, RuntimeError, onnx.checker.ValidationError) as error:
        raise RuleError(f"its data is damaged: {error}") from None


def _parse_file(file: Path, message: Message, what: str) -> Message:
    try:
        data = file.read_bytes()
        require(
            not data.startswith(b"version https://git-lfs"),
            f"{file.name} is a Git LFS pointer; fetch the file with `git lfs pull`",
        )
        message.ParseFromString(data)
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
            arrays[name] = read_array(tensor, folder)
        except RuleError as error:
            raise RuleError(f"{folder.name}/{file.name}: {error}") from None
    return arrays


def require_tensor(declared: onnx.ValueInfoProto, kind: str) -> None:
    form = (declared.type.WhichOneof("value") or "tensor").removesuffix("_type")
    require(form == "tensor", f"the {kind} {declared.name!r} is of type {form}, not a tensor")
