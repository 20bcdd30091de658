"""Whether the files in a folder are still those that an export wrote."""

import codecs
import hashlib
import json
from collections.abc import Container
from pathlib import Path

from opspec.errors import OpspecError
from opspec.tools.export.manifest import FILE_NAME, checksum

_TEXT = (".mlir", ".yaml", ".txt", ".sh")


def is_unchanged(path: Path, sha256: str | None) -> bool:
    """Whether a file has its checksum, but for other line ends or a byte order mark in text."""
    if checksum(path) == sha256:
        return True
    if path.suffix not in _TEXT:
        return False
    plain = path.read_bytes().removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
    return hashlib.sha256(plain).hexdigest() == sha256


def require_replaceable(folder: Path, inputs: Container[Path] = ()) -> None:
    """Raises OpspecError unless all that is in it is as an export wrote it."""
    if why := explain_keeping(folder, inputs):
        raise OpspecError(f"{folder} is left alone: {why}; move or delete that yourself")


def explain_keeping(folder: Path, inputs: Container[Path] = ()) -> str:
    """Why a folder must not be replaced; empty if nothing would be lost with it.

    `inputs` are the command's, with links resolved.
    """
    try:
        found = sorted(folder.iterdir()) if folder.exists() else []
        if read := [path.name for path in found if path.resolve() in inputs]:
            return f"this command reads {_abridge_names(read)} from it"
        sums = _read_checksums(folder) if found else {}
        if sums is None:
            return "it is not an export"
        foreign = [
            path.name
            for path in found
            if path.is_symlink() or not path.is_file() or path.name not in (FILE_NAME, *sums)
        ]
        if foreign:
            return f"opspec did not write {_abridge_names(foreign)}"
        changed = [p.name for p in found if p.name in sums and not is_unchanged(p, sums[p.name])]
    except OSError as error:
        return f"{error.filename}: {error.strerror}"
    return f"{_abridge_names(changed)} changed after it was exported" if changed else ""


def _read_checksums(folder: Path) -> dict[str, str] | None:
    """The checksums in a manifest of any version; None if the folder is no export."""
    try:
        written = json.loads((folder / FILE_NAME).read_bytes())
        return dict(written["sha256"]) if written["format"] == "opspec-export" else None
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return None


def _abridge_names(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
