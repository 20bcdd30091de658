"""`opspec.define_compiler`, and the checks of its arguments."""

import fnmatch
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from opspec.backends import registry
from opspec.backends.liberties import ByOp
from opspec.errors import OpspecError
from opspec.extension.compilers.backend import Compiler, OwnCompiler
from opspec.extension.targets import check_target_name
from opspec.program.liberties import STRICT, liberties_named
from opspec.run.user_code.definitions import Definition, add_definition, find_origin
from opspec_lowering.graph.errors import suggestion
from opspec_lowering.ops import OPS

_OLDEST_OPSET = 19  # the emitter's, which cannot be imported without the onnx package


def define_compiler(
    target: str,
    function: Callable[..., Callable[[dict[str, Any]], Any]],
    *,
    version: str | None = None,
    opset: int | None = None,
    allow: str | Iterable[str] | Mapping[str, Iterable[str]] = (),
    device: str = "cpu",
) -> None:
    """Makes a target on which every spec can run, of anything that takes an ONNX model.

    The function gets an `onnx.ModelProto`, and the target's flags by name. It returns a callable
    that maps a dict of input arrays to a list of output arrays, or raises `opspec.Unsupported`.

    `version` is the release that reports and known failures go by, and `opset` the newest that the
    compiler reads. `allow` lists the liberties that it takes, or maps each to the ops that take it.
    """
    name = check_target_name(target, "compiler")
    if not callable(function):
        raise OpspecError(f"the compiler of {target} must be a function, got {function!r}")
    if opset is not None and not (type(opset) is int and opset >= _OLDEST_OPSET):
        raise OpspecError(f"opset must be a number from {_OLDEST_OPSET} on, got {opset!r}")
    release = _read_version(version)
    in_ops = _read_liberties_by_op(allow) if isinstance(allow, Mapping) else ()
    everywhere = STRICT if isinstance(allow, Mapping) else liberties_named(allow)
    origin = find_origin()
    file = (origin.file if origin else Path(sys._getframe(1).f_code.co_filename)).resolve()
    # A notebook's cell may be run again, under another file name.
    if (earlier := _find_compiler(name)) and earlier.file != file and earlier.file.is_file():
        raise OpspecError(f"{earlier.file} has defined the compiler '{target}' already")
    definition = add_definition(f"{name}:compiler:", f"the compiler {name}", function, name)
    compiler = Compiler(definition, file, release, opset, everywhere, in_ops, str(device))
    registry.register(name, type(name, (OwnCompiler,), {"title": target, "compiler": compiler}))


def find_compiler_definition(kind: str) -> Definition | None:
    compiler = _find_compiler(kind)
    return compiler.definition if compiler else None


def _find_compiler(kind: str) -> Compiler | None:
    backend = registry.find_registered(kind)
    return backend.compiler if backend and issubclass(backend, OwnCompiler) else None


def _read_version(version: object) -> str:
    """Without what follows its numbers, as in `2026.5.1-23908-1b2c3d`."""
    if version is None:
        return "unknown"
    if not (found := isinstance(version, str) and re.match(r"v?(\d+(\.\d+)*)", version, re.ASCII)):
        raise OpspecError(f"version must be a text that starts as '2.15' does, got {version!r}")
    return found[1]


def _read_liberties_by_op(allow: Mapping[str, Iterable[str]]) -> ByOp:
    listed = {key: (ops,) if isinstance(ops, str) else tuple(ops) for key, ops in allow.items()}
    for op in (op for ops in listed.values() for op in ops if not fnmatch.filter(OPS, str(op))):
        raise OpspecError(f"allow: '{op}' is no op{suggestion(str(op), OPS)}")
    return tuple((name, ops) for key, ops in listed.items() for name in liberties_named(key))
