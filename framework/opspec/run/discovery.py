"""Tells specs and exports from other files. Every pytest run imports this, so it stays light."""

import contextlib
import fnmatch
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from opspec.base.suffixes import SOURCE_SUFFIXES, SPEC_SUFFIXES

KNOWN_FAILURES = "known-failures.yaml"
_MANIFEST, _FLAG_FILE = "manifest.json", "run_module_io_flags.txt"
_NEVER_SEARCHED = (".*", "*.egg", "_darcs", "CVS", "{arch}", "node_modules", "venv", "__pycache__")
# pytest leaves these out wherever they are, but they are also good names for a folder of specs.
BUILD_FOLDERS = ("build", "dist")
# Those that have run in this process, whether pytest or opspec ran them.
CONFTESTS_RUN: set[Path] = set()


def find_export_anchor(folder: Path) -> Path | None:
    """The file that stands for the export in this folder, even for one that lost a file."""
    manifest, flags = folder / _MANIFEST, folder / _FLAG_FILE
    if manifest.is_file():
        return manifest if flags.is_file() or b'"opspec-export"' in _read_start(manifest) else None
    rest = (flags, folder / "spec.yaml", folder / "model.mlir", folder / "run.sh")
    return flags if all(map(Path.is_file, rest)) else None


def is_export_anchor(path: Path) -> bool:
    return path.name in (_MANIFEST, _FLAG_FILE) and path == find_export_anchor(path.parent)


def is_spec_file(path: Path) -> bool:
    """Whether a search takes this file as a spec. It skips hidden ones and an export's copy."""
    is_copy = path.name == "spec.yaml" and find_export_anchor(path.parent)
    return is_yaml(path) and not path.name.startswith(".") and not is_copy


def is_nameable(path: Path) -> bool:
    """Whether a file is a spec if the user names it, as even an MLIR file or a model is."""
    return is_yaml(path) or path.suffix.lower() in SOURCE_SUFFIXES


def is_yaml(path: Path) -> bool:
    return path.suffix.lower() in SPEC_SUFFIXES and path.name != KNOWN_FAILURES


def walk_files(folder: Path) -> Iterator[Path]:
    """The files in and below a folder, by name, leaving out folders that are never searched."""
    for path in sorted(folder.iterdir()):
        if path.is_file():
            yield path
        elif path.is_dir() and is_searched(path):
            yield from walk_files(path)


def describe_voids(named: Sequence[Path], searched: Sequence[Path] = ()) -> Iterator[str]:
    """A sentence for each `named` folder that has no spec, and for each link to nothing."""
    for folder in filter(Path.is_dir, dict.fromkeys([*named, *searched])):
        with contextlib.suppress(OSError):  # collecting it has failed too
            for link in _find_broken_links(folder):
                yield f"{os.path.relpath(link)} is a link to {link.readlink()}, which is not there"
            has_any = (is_spec_file(e) or is_export_anchor(e) for e in walk_files(folder))
            if folder in named and len(named) > 1 and not any(has_any):
                yield f"no spec was found in {os.path.relpath(folder)}"


def _find_broken_links(folder: Path) -> Iterator[Path]:
    """The links to nothing that are named as a spec or a folder would be."""
    for path in sorted(folder.iterdir()):
        if path.is_dir() and is_searched(path):
            yield from _find_broken_links(path)
        elif not path.exists() and path.is_symlink():
            is_folder = not path.suffix and not path.name.startswith(".")
            yield from [path] * (is_spec_file(path) or is_folder)


def is_searched(folder: Path) -> bool:
    if any(fnmatch.fnmatchcase(folder.name, pattern) for pattern in _NEVER_SEARCHED):
        return False
    if folder.name in BUILD_FOLDERS and _builds_something(folder.parent):
        return False
    if any(os.path.isfile(folder / each) for each in ("pyvenv.cfg", "conda-meta/history")):  # noqa: PTH113
        return False
    above = make_absolute(folder).parents if folder.is_symlink() else ()
    return not any(each.resolve().is_relative_to(folder.resolve()) for each in above)  # a loop


def make_absolute(path: Path) -> Path:
    """Makes a path absolute as pytest does: with no `..`, and with its links as they are."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def _builds_something(folder: Path) -> bool:
    if (folder / "setup.py").is_file() or (folder / "CMakeLists.txt").is_file():
        return True
    return bool(re.search(rb"\[(project|build-system)\]", _read_start(folder / "pyproject.toml")))


def has_a_graph(path: Path) -> bool:
    """A quick guess at whether a YAML file is a spec."""
    return is_spec_file(path) and bool(
        re.search(rb"(?m)(\bgraph|^mlir|^onnx)[\"']?\s*:", _read_start(path))
    )


def _read_start(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(1 << 21)
    except OSError:
        return b""
