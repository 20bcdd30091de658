"""What a native program is made of, for a cache that must not outlive any part of it."""

import contextlib
import functools
import mmap
import os
import re
import zlib
from collections.abc import Iterable
from pathlib import Path

from opspec.backends.processes import run_tool
from opspec.base.cache import Cache, digest_bytes, find_cache_folder
from opspec.errors import OpspecError

_LOADED = re.compile(rb"^\t(?:.* => )?(\S*/.*) \(0x[0-9a-f]+\)$", re.M)


def list_parts(program: Path) -> list[Path] | None:
    """The program, and the shared libraries that the loader would now give it.

    None for a script or anything else that is not ELF, since nobody can say what that starts.
    """
    loader = sorted(item for item in os.environ.items() if item[0].startswith("LD_"))
    try:
        with program.open("rb") as file:
            if file.read(4) != b"\x7fELF":
                return None
        return [program, *_ask_loader(program, _read_stamp(program), str(Path.cwd()), *loader)]
    except (OSError, OpspecError):
        return None


@functools.cache
def _ask_loader(program: Path, *_circumstances: object) -> list[Path]:
    # As `ldd` does, without its shell. A static program just answers the option.
    done = run_tool(["env", "LD_TRACE_LOADED_OBJECTS=1", program, "--version"])
    return [Path(os.fsdecode(path)) for path in _LOADED.findall(done.stdout)]


def has_text(path: Path, *texts: bytes) -> bool:
    """Whether any of these is in the file."""
    with (
        contextlib.suppress(OSError, ValueError),
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        return any(data.find(text) >= 0 for text in texts)
    return False


def digest_files(files: Iterable[Path]) -> str | None:
    """A digest of the files' contents, which are read again only once a file has been touched.

    None if one cannot be read.
    """
    files, notes = list(dict.fromkeys(files)), Cache(find_cache_folder())
    try:
        key = digest_bytes(repr([(file, _read_stamp(file)) for file in files]).encode())
        if known := notes.note(key):
            return known
        notes.put_note(
            key, digest := digest_bytes(repr([*map(_compute_checksums, files)]).encode())
        )
    except OSError:
        return None
    return digest


def _read_stamp(path: Path) -> tuple[int, ...]:
    """A copy can keep a file's size and its time of modification, but not its `ctime`."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _compute_checksums(path: Path) -> list[int]:
    """One for each MiB. A run with an empty cache would wait up to 2 s for SHA-256."""
    with path.open("rb") as file:
        return list(map(zlib.crc32, iter(lambda: file.read(1 << 20), b"")))
