"""Compiled modules and references on disk, found by what went into them.

An entry names a module and a function in it, so a case is found whichever batch it was compiled
in. Files appear by rename and are checked against their digest, so a damaged one is only a miss.
A cache that cannot be written is no cache, never an error. The folder may hold a user's files too,
so only what is named and made as ours are is ever removed.
"""

import contextlib
import hashlib
import os
import re
import stat
import time
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import filelock
import platformdirs

from opspec.base.sizes import parse_size

_PARTS = ("modules", "entries", "notes", "references", "locks")
_BLOCK = 4096
_GROUP = re.compile(r"cases_[0-9]+")
_NAME = re.compile(r"[0-9a-f]{64}.*|[0-9a-f]{32}\.part")
_ENTRY = re.compile(rb"[0-9a-f]{64} (main|case_[0-9a-f]{20}|cases_[0-9]+)")
GROUP_PREFIX = "cases_"  # of a function that several cases share


@dataclass(frozen=True)
class Module:
    """A compiled module, and the function in it that runs one case."""

    data: bytes = field(repr=False)
    digest: str
    function: str = "main"
    key: str = ""  # of the case, where the module holds others too

    @property
    def is_alone(self) -> bool:
        return self.function == "main"


def digest_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def find_cache_folder() -> Path:
    return Path(os.environ.get("OPSPEC_CACHE_DIR") or platformdirs.user_cache_dir("opspec"))


def read_size_cap() -> int:
    text = os.environ.get("OPSPEC_CACHE_SIZE")
    return parse_size(text, "OPSPEC_CACHE_SIZE") if text else 2 << 30


class Cache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.grew = False
        self._data = lru_cache(maxsize=4)(self._read_module)

    def get(self, key: str) -> Module | None:
        try:
            digest, function = (self.folder / "entries" / key).read_text().split()
            if function not in ("main", name_batch_function(key)) and not _GROUP.fullmatch(
                function
            ):
                return None
            return Module(self._data(digest), digest, function, key)
        except (OSError, ValueError):
            return None

    def put(self, modules: dict[str, Module]) -> None:
        """Entries that share one module."""
        first = next(iter(modules.values()))
        if self._write("modules", first.digest, first.data):
            for key, module in modules.items():
                self._write("entries", key, f"{module.digest} {module.function}".encode())

    def note(self, key: str) -> str | None:
        """A small fact that is costly to find out again."""
        try:
            digest, _, text = (self.folder / "notes" / key).read_text().partition("\n")
        except (OSError, ValueError):
            return None
        return text if digest == digest_bytes(text.encode()) else None

    def put_note(self, key: str, text: str) -> None:
        self._write("notes", key, f"{digest_bytes(text.encode())}\n{text}".encode())

    def references(self, key: str) -> bytes | None:
        try:
            content = (path := self.folder / "references" / key).read_bytes()
        except OSError:
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return content[65:] if content[:65] == f"{digest_bytes(content[65:])}\n".encode() else None

    def put_references(self, key: str, data: bytes) -> None:
        self._write("references", key, f"{digest_bytes(data)}\n".encode() + data)

    def claim(self, key: str, held: contextlib.ExitStack, wait: bool) -> bool:
        """Whether this thread should compile `key`, rather than leave it to one that is."""
        try:
            lock = filelock.FileLock(self.folder / "locks" / key)
            held.enter_context(lock.acquire(blocking=wait, poll_interval=0.1))
        except filelock.Timeout:
            return False
        except OSError:
            pass
        return True

    def usage(self) -> tuple[int, int]:
        """How many compiled cases there are, and the bytes on disk."""
        files = list(self._list_files())
        return sum(path.parent.name == "entries" for _, _, path in files), sum(f[1] for f in files)

    def prune(self, cap: int) -> None:
        """Drops what was used longest ago, down to the cap."""
        files = sorted(
            self._list_files(), key=lambda file: (file[2].parent.name == "entries", file[0])
        )
        excess, stale = sum(size for _, size, _ in files) - cap, time.time() - 3600
        for used, size, path in files:
            is_passing = path.parent.name == "locks" or path.suffix == ".part"
            if (used < stale if is_passing else excess > 0) and _discard(path):
                excess -= size
        if sum(size for _, size, _ in files) > cap:
            self._drop_orphans()

    def clear(self) -> None:
        emptied = {path.parent for _, _, path in self._list_files() if _discard(path)}
        for folder in emptied:
            with contextlib.suppress(OSError):
                folder.rmdir()

    def _drop_orphans(self) -> None:
        for _, _, entry in self._list_files(["entries"]):
            with contextlib.suppress(OSError, ValueError):
                is_whole = entry.suffix != ".part"
                if is_whole and not (self.folder / "modules" / entry.read_text()[:64]).exists():
                    _discard(entry)

    def _list_files(self, parts: Iterable[str] = _PARTS) -> Iterator[tuple[float, int, Path]]:
        """Each file that is named as ours are, with its time of last use and its size."""
        for path in (path for part in parts for path in (self.folder / part).glob("*")):
            with contextlib.suppress(OSError):
                status = path.lstat()
                if _NAME.fullmatch(path.name) and stat.S_ISREG(status.st_mode):
                    yield status.st_mtime, -(-status.st_size // _BLOCK) * _BLOCK, path

    def _read_module(self, digest: str) -> bytes:
        path = self.folder / "modules" / digest
        data = path.read_bytes()
        if digest_bytes(data) != digest:
            raise ValueError
        with contextlib.suppress(OSError):
            os.utime(path)
        return data

    def _write(self, part: str, name: str, data: bytes) -> bool:
        partial = self.folder / part / f"{uuid.uuid4().hex}.part"
        try:
            partial.parent.mkdir(parents=True, exist_ok=True)
            partial.write_bytes(data)
            partial.replace(partial.with_name(name))
        except OSError:
            with contextlib.suppress(OSError):
                partial.unlink()
            return False
        self.grew = True
        return True


def _discard(path: Path) -> bool:
    try:
        if _is_ours(path):
            path.unlink()
            return True
    except OSError:
        pass
    return False


def _is_ours(path: Path) -> bool:
    """Other programs name files by their digests too, so the content has to fit as well."""
    if path.suffix == ".part":
        return len(path.stem) == 32
    with path.open("rb") as file:
        match path.parent.name:
            case "modules":
                return hashlib.file_digest(file, "sha256").hexdigest() == path.name
            case "entries":
                return bool(_ENTRY.fullmatch(file.read(200)))
            case "notes" | "references":
                return file.readline(65) == f"{digest_bytes(file.read())}\n".encode()
    return not path.stat().st_size


def name_batch_function(key: str) -> str:
    """A case's name inside a batch."""
    return f"case_{key[:20]}"
