"""Digests of what a program's MLIR and its references depend on, for the cache."""

import dataclasses
import hashlib
import struct
import time
from collections.abc import Mapping
from functools import cache
from pathlib import Path, PurePath
from typing import Any

import ml_dtypes
import numpy as np

import opspec_lowering
from opspec.base.models import Model
from opspec.program.program import Program
from opspec.program.sharing import digest_array
from opspec_lowering.graph import Array, Location
from opspec_lowering.graph.dtypes import DType
from opspec_lowering.graph.extents import Dynamic
from opspec_lowering.graph.subgraphs import runs
from opspec_lowering.ops import OPS

_FRAMEWORK, _LOWERING = Path(__file__).parent.parent, Path(opspec_lowering.__file__).parent
# They bear on the MLIR only through the constants, whose values are digested.
_ONLY_FOR_JUDGING = ("sources", "expect", "tolerance", "seed", "locations", "allow", "data_set")
_LISTED = ("values", "load", "held")  # the same elements may come from any of these
_PLAIN = {str, int, bool, type(None), bytes, DType}
_IMPORTED = time.time()


class _Opaque(Exception):
    """A value whose meaning cannot be read from it, such as a function."""


def of_lowering(program: Program, *choices: object) -> str | None:
    """None if code that is not opspec's has a say, which no digest can cover."""
    fields = {k: v for k, v in _fields(program).items() if k not in _ONLY_FOR_JUDGING}
    return _digest(program, (fields, program.constants, choices), ("program",), locations=False)


def of_reference(program: Program) -> str | None:
    """Of all but the inputs' values, which `of_arrays` covers for each data set."""
    literals = {name: program.array(name, source) for name, source in program.expect.items()}
    parts = _fields(program), program.constants, literals
    return _digest(program, parts, ("program", "reference", "verdict"), locations=True)


def digest_program(program: Program) -> str:
    """Equal for programs that run and are judged alike, wherever each was written."""
    sources = [*program.sources.items(), *program.expect.items()]
    data = [
        (name, program.array(name, each) if each.generator in _LISTED else each)
        for name, each in sources
    ]
    mlir = program.mlir_file and program.mlir_file.text
    own = program.onnx_file
    code = own and [node.SerializeToString() for node in own.model.graph.node]
    parts = program.graph, data, program.seed, program.tolerance, program.allow, mlir or code
    return hashlib.sha256(_text(parts, locations=False).encode()).hexdigest()


def of_arrays(arrays: Mapping[str, Array]) -> str:
    return hashlib.sha256(_text(arrays, False).encode()).hexdigest()


def _fields(record: Any) -> dict[str, Any]:
    kind: Any = type(record)
    return {name: getattr(record, name) for name in _field_names(kind)}


@cache
def _field_names(kind: Any) -> list[str]:
    if issubclass(kind, Model):
        return list(kind.model_fields)
    return (
        [each.name for each in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    )


def _digest(
    program: Program, parts: object, packages: tuple[str, ...], locations: bool
) -> str | None:
    is_ours = all(OPS[node.op].is_built_in for node, _ in runs(program.graph.nodes))
    if program.mlir_file or not is_ours or type(program) is not Program:
        return None
    try:
        text = _text(parts, locations)
    except _Opaque:
        return None
    sources = [_source(each) for each in (_LOWERING, *(_FRAMEWORK / name for name in packages))]
    facts = sources, np.__version__, ml_dtypes.__version__, text
    return hashlib.sha256(repr(facts).encode()).hexdigest() if all(sources) else None


@cache
def _source(folder: Path) -> str | None:
    """None if a file has been edited since, and so may not be the code that runs."""
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*.py")):
        if _IMPORTED < path.stat().st_mtime <= time.time():
            return None
        digest.update(path.read_bytes() + b"\0")
    return digest.hexdigest()


def _text(value: Any, locations: bool) -> str:
    """Equal only for values that mean the same: unlike `repr`, it leaves nothing out."""
    kind: Any = type(value)
    if kind in _PLAIN:
        return repr(value)
    if kind is Location:
        return repr(value) if locations else ""
    if kind in (tuple, list):
        return f"({','.join([_text(each, locations) for each in value])})"
    if names := _field_names(kind):
        return f"{kind.__name__}{_text([getattr(value, name) for name in names], locations)}"
    if isinstance(value, Mapping):
        return f"mapping{_text(list(value.items()), locations)}"
    if isinstance(value, np.ndarray | np.generic):
        return f"array({value.dtype},{value.shape},{digest_array(np.asarray(value))})"
    return _rare_text(value, locations)


def _rare_text(value: Any, locations: bool) -> str:
    if isinstance(value, Dynamic):
        return f"dynamic({int(value)},{value.formula})"
    if isinstance(value, float):
        return f"float({struct.pack('d', value).hex()})"
    if isinstance(value, slice):
        return f"slice{_text([value.start, value.stop, value.step], locations)}"
    if isinstance(value, frozenset):
        return f"set({','.join(sorted(_text(each, locations) for each in value))})"
    if value is Ellipsis or isinstance(value, PurePath):
        return repr(value)
    raise _Opaque
