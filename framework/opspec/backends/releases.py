"""Other releases of a compiler, installed into the cache."""

import contextlib
import importlib.metadata
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import filelock

from opspec.backends.processes import run_tool
from opspec.base import files
from opspec.base.cache import find_cache_folder
from opspec.errors import OpspecError

_INSTALL_SECONDS = 3600


@dataclass(frozen=True)
class ReleaseStore:
    """The releases of one compiler, a folder each."""

    title: str
    name: str  # of its folder in the cache
    packages: tuple[str, ...]

    def fetch_release(
        self, release: str, wanted: Sequence[str], options: Sequence[str] = (), hint: str = ""
    ) -> Path:
        """A release's folder, into which pip installs the `wanted` requirements if it is new.

        `options` are pip's, and the message of a failure ends with the `hint`.
        """
        folder = find_cache_folder() / self.name / release
        if folder.is_dir():
            return folder
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(f"{folder}.lock"):
                if not folder.is_dir():
                    self._install(folder, [*options, *wanted], hint)
        except OSError as error:
            why = f"cannot install {self.title} {release} into {folder}: {error}"
            raise OpspecError(why) from None
        return folder

    def _install(self, folder: Path, arguments: Sequence[str], hint: str) -> None:
        print(f"opspec: installing {self.title} {folder.name} into {folder}", file=sys.stderr)
        options = ["--no-input", "--no-deps", "--no-compile", "--only-binary=:all:"]
        with files.build_folder(folder) as draft:
            command = [sys.executable, "-m", "pip", "install", *options, f"--target={draft}"]
            done = run_tool([*command, *arguments], _INSTALL_SECONDS)
            if done.returncode:
                lines = done.stderr.decode(errors="replace").strip().splitlines()
                why = [line for line in lines if line.startswith("ERROR")] or lines[-3:]
                head = f"cannot install {self.title} {folder.name}:"
                raise OpspecError("\n".join(filter(None, [head, *why, hint])))

    def installed(self, cache: Path) -> list[Path]:
        return sorted(path for path in cache.glob(f"{self.name}/*") if self._is_release(path))

    def clear(self, cache: Path) -> None:
        """Removes the releases, except any to which someone has added a file."""
        home = cache / self.name
        files.remove_abandoned(home)
        removable = list(filter(_holds_only_its_own, self.installed(cache)))
        for folder in removable:
            files.remove_folder(folder)  # at once, as half of one would be taken for a whole one
            with contextlib.suppress(OSError):
                if not (lock := home / f"{folder.name}.lock").lstat().st_size:
                    lock.unlink()
        if removable:
            with contextlib.suppress(OSError):
                home.rmdir()

    def _is_release(self, folder: Path) -> bool:
        records = (f"{package}-{folder.name}*.dist-info" for package in self.packages)
        return not folder.is_symlink() and all(any(folder.glob(each)) for each in records)


IREE = ReleaseStore("IREE", "iree", ("iree_base_compiler", "iree_base_runtime"))
ONNX_RUNTIME = ReleaseStore("ONNX Runtime", "onnxruntime", ("onnxruntime",))
RELEASE_STORES = (IREE, ONNX_RUNTIME)


def _holds_only_its_own(folder: Path) -> bool:
    # pip records a script as ../../bin/NAME, and then moves it into the folder.
    recorded = {
        folder / str(file).removeprefix("../../")
        for record in folder.glob("*.dist-info")
        for file in importlib.metadata.Distribution.at(record).files or ()
    }
    return all(
        path in recorded or path.parent.name == "__pycache__"
        for path in folder.rglob("*")
        if path.is_symlink() or not path.is_dir()
    )
