"""All that iree-compile loads or starts, whatever its flags."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from opspec.backends.binaries import digest_files, has_text, list_parts
from opspec.base.cache import digest_bytes

_VARIABLES = ("IREE_", "LLVM_", "MLIR_", "LLD_", "LD_AUDIT")
_RUNTIMES_VARIABLES = ("IREE_HIP_DYLIB_PATH", "IREE_PY_RUNTIME")
_LINKERS = ("iree-lld", "lld", "ld.lld")
# Where it looks for one before PATH, from the folder of its program and of its library.
_LINKER_FOLDERS = (".", "../tools", "../bin", "../llvm-project/bin")


def identify_compiler(compiler: Path) -> str | None:
    """A digest of its code, its linkers, its bitcode and its environment, as these are now.

    None if that cannot be all: it is a launcher, its linker is one, or it loads plugins.
    """
    compiler = compiler.resolve()
    parts = list_parts(compiler)
    if parts is None or os.environ.get("IREE_LOAD_PLUGINS"):
        return None
    libraries = [each.resolve() for each in parts if "IREECompiler" in each.name]
    if not libraries and not has_text(compiler, b"iree-hal-target-device"):
        return None
    folders = list(dict.fromkeys(each.parent for each in (compiler, *libraries)))
    for linker in _find_linkers(folders):
        if (linker_parts := list_parts(linker)) is None:
            return None
        parts += linker_parts
    variables = sorted(
        (name, value)
        for name, value in os.environ.items()
        if name.startswith(_VARIABLES) and not name.startswith(_RUNTIMES_VARIABLES)
    )
    data = [path for each in folders for path in sorted(each.glob("iree_platform_libs/**/*"))]
    data += [Path(path) for _, value in variables for path in value.split(os.pathsep)]
    contents = digest_files([*parts, *filter(os.path.isfile, data)])
    return contents and digest_bytes(repr((contents, variables)).encode())


def _find_linkers(folders: Sequence[Path]) -> list[Path]:
    """Those that it may start. A package has its own, which comes before any other."""
    near = [each / inner for each in folders for inner in _LINKER_FOLDERS]
    if (own := folders[0] / _LINKERS[0]).is_file():
        found = [own]
    else:
        places = os.pathsep.join([*map(str, near), os.curdir, *os.get_exec_path()])
        found = [Path(path) for name in _LINKERS if (path := shutil.which(name, path=places))]
    named = (
        shutil.which(value)
        for name, value in os.environ.items()
        if name.startswith("IREE_") and name.endswith("_LINKER_PATH")
    )
    return found + [Path(path) for path in named if path]
