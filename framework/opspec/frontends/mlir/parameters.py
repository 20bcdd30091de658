"""Data for the weights that a module does not hold: parameters, and elided constants."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from opspec.errors import SpecError
from opspec.frontends.mlir.editing import mapped, with_texts
from opspec.mlir.syntax import Module, Op
from opspec.mlir.types import parse_type
from opspec.program import limits
from opspec.program.data import Source
from opspec.program.held import hold_array
from opspec.program.mlir import PARAMETER, Parameter
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.errors import RuleError, abridged, require, suggestion

_ELIDED = re.compile(r"dense_resource<([^>]*)> : (tensor<.*>)")
_FORMATS = ("irpa", "safetensors", "gguf")


@dataclass(frozen=True)
class ParameterFile:
    scope: str
    path: Path

    @classmethod
    def parse(cls, text: str, folder: Path = Path()) -> "ParameterFile":
        """Of `SCOPE=FILE`, or of `FILE` for the parameters that have no scope."""
        scope, _, file = text.partition("=") if "=" in text else ("", "", text)
        return cls(scope, folder / file)


def with_weights(module: Module, files: Sequence[ParameterFile]) -> Module:
    """With no file, parameters without data are generated. It is the same module if none lacks."""
    module = _fill_elided_constants(module)
    named = [(op, found) for op in module.root.nested() for found in _match_texts(op, PARAMETER)]
    if not named or (module.resources.parameters and not files):
        return module
    entries: dict[Parameter, Any] = {}
    sources = {}
    for op, found in named:
        name, text = Parameter.of(found), found.string[found.end() :].removeprefix(" : ")
        try:
            entries = entries or _read_entries(files)
            source = _find_source(entries, name, text) if files else _generate_source(text)
        except RuleError as error:
            raise SpecError(op.location, f"the parameter {name}: {error}") from None
        sources[name] = source
    return replace(module, resources=replace(module.resources, parameters=sources))


def _match_texts(op: Op, pattern: re.Pattern[str]) -> Iterator[re.Match[str]]:
    return filter(None, map(pattern.match, (*op.properties.values(), *op.attributes.values())))


def _read_entries(files: Sequence[ParameterFile]) -> dict[Parameter, Any]:
    entries: dict[Parameter, Any] = {}
    for file in files:
        from iree.runtime import ParameterIndex

        path, index = file.path, ParameterIndex()
        require(path.is_file(), f"there is no file {path}")
        kind = path.suffix.lower()[1:]
        require(kind in _FORMATS, f"{path.name} is not one of .{', .'.join(_FORMATS)}")
        try:
            index.load(str(path), format=kind)
        except (ValueError, RuntimeError, IndexError, OSError) as error:
            why = str(error).rpartition("; ")[2]
            raise RuleError(f"{path} is not a whole .{kind} file: {why}") from None
        for key, entry in index.items():
            entries.setdefault(Parameter(file.scope, key), (index, entry))
    return entries


def _find_source(entries: dict[Parameter, Any], name: Parameter, text: str) -> Source:
    if name not in entries:
        scopes = sorted({f"'{each.scope}'" for each in entries})
        if f"'{name.scope}'" not in scopes:
            why = f"no file is given for the scope '{name.scope}', only for {abridged(scopes, 4)}"
            raise RuleError(f"{why}; write {name.scope}=FILE" if name.scope else why)
        keys = (each.key for each in entries if each.scope == name.scope)
        raise RuleError(f"no file has it{suggestion(name.key, keys)}")
    (_, entry), tensor = entries[name], _read_type(text)
    why = f"a {text} has {tensor.nbytes:,} bytes, and its file has {entry.length:,}"
    require(entry.length == tensor.nbytes, why)
    data = np.frombuffer(entry.splat_pattern if entry.is_splat else entry.file_view, np.uint8)
    data = np.tile(data, entry.length // data.size) if entry.is_splat else data
    return hold_array(data.view(tensor.dtype.numpy).reshape(tensor.shape))


def _read_type(text: str) -> TensorType:
    type_ = parse_type(text)
    if type_.dtype is None or type_.extents is None or None in type_.extents:
        raise RuleError(f"opspec has no data for a {text}")
    return TensorType(type_.dtype, type_.shape([]))


def _generate_source(text: str) -> Source:
    tensor = _read_type(text)
    if not tensor.dtype.is_float:
        why = "opspec generates only floats and bytes, since others may be sizes or indices"
        require(tensor.dtype.bits == 8, why)
        return Source("default", tensor)
    # A vector may be a variance, and a matrix of this size keeps a layer's values near 1.
    reach = (max(tensor.shape, default=1) / max(tensor.size, 1)) ** 0.5
    return Source("uniform", tensor, (0.5, 1.0) if tensor.rank < 2 else (-reach, reach))


def _fill_elided_constants(module: Module) -> Module:
    numbers = itertools.count()

    def list_missing(op: Op) -> list[re.Match[str]]:
        return [each for each in _match_texts(op, _ELIDED) if each[1] not in module.resources]

    def generate(op: Op, text: str) -> str:
        try:
            source = _generate_source(text)
            require(2 * source.type.nbytes <= limits.MLIR_BYTES, "it is too large to generate")
        except RuleError as error:
            why = f"the data of this {text} is elided, and {error}"
            raise SpecError(op.location, why) from None
        return f'dense<"0x{source.array(f"elided{next(numbers)}", 0).tobytes().hex()}"> : {text}'

    def fill(op: Op) -> Op:
        data = {each[0]: generate(op, each[2]) for each in list_missing(op)}
        return with_texts(op, lambda text: data.get(text, text)) if data else op

    if not any(map(list_missing, module.root.nested())):
        return module
    return replace(module, root=mapped(module.root, fill))
