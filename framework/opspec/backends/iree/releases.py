"""The IREE releases that `--iree` has installed in the cache."""

import contextlib
import importlib.metadata
from pathlib import Path

from opspec.base import files

_PACKAGES = ("iree_base_compiler", "iree_base_runtime")


def installed_releases(cache: Path) -> list[Path]:
    return sorted(path for path in cache.glob("iree/*") if _is_release(path))


def remove_releases(cache: Path) -> None:
    """One to which a file has been added stays whole."""
    home = cache / "iree"
    files.remove_abandoned(home)
    removable = [folder for folder in installed_releases(cache) if _holds_only_its_own(folder)]
    for folder in removable:
        files.remove_folder(folder)  # at once, as half of a release would be taken for a whole one
        with contextlib.suppress(OSError):
            if not (lock := home / f"{folder.name}.lock").lstat().st_size:
                lock.unlink()
    if removable:
        with contextlib.suppress(OSError):
            home.rmdir()


def _records(folder: Path) -> list[Path]:
    return [folder / f"{package}-{folder.name}.dist-info" for package in _PACKAGES]


def _is_release(folder: Path) -> bool:
    return not folder.is_symlink() and all(each.is_dir() for each in _records(folder))


def _holds_only_its_own(folder: Path) -> bool:
    # pip records a script as ../../bin/NAME, and then moves it into the folder.
    recorded = {
        folder / str(file).removeprefix("../../")
        for record in _records(folder)
        for file in importlib.metadata.Distribution.at(record).files or ()
    }
    return all(
        path in recorded or path.parent.name == "__pycache__"
        for path in folder.rglob("*")
        if path.is_symlink() or not path.is_dir()
    )
