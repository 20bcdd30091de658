"""Writes a file or a folder whole or not at all, whatever becomes of the process or the disk.

The work is done in a hidden draft beside its place, and then renamed. A writer holds a lock on its
draft, which ends with its process, so the next writer in that folder can tell the drafts of killed
processes from those in use, and removes them.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from opspec.errors import OpspecError

_DRAFT = re.compile(r"\.opspec-[0-9a-f]{32}\.partial")
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def write_file(path: Path, data: str | bytes) -> None:
    """Text is UTF-8, and its line ends stay as they are."""
    with replacing(path) as file:
        file.write(data.encode(errors="backslashreplace") if isinstance(data, str) else data)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path`, or of what it links to, if the block ends well."""
    with naming_errors(path):
        if path.exists() and not path.is_file():  # such as /dev/stdout, which must stay what it is
            with path.open("wb") as stream:
                yield stream
            return
        target = _target(path)
        with _draft_in(target.parent, is_folder=False) as draft:
            with draft.open("wb") as file:
                _inherit(draft, target)
                yield file
                file.flush()
                os.fsync(file.fileno())  # some file systems only now find that they are full
            draft.replace(target)


def move_file(finished: Path, path: Path) -> None:
    """As `replacing`, for a file that lies ready in a `scratch_in` folder."""
    with naming_errors(path):
        target = _target(path)
        if not path.is_symlink() and (path.is_file() or not path.exists()):
            _inherit(finished, target)
            finished.replace(target)
            return
        with finished.open("rb") as source, replacing(path) as file:
            shutil.copyfileobj(source, file)


@contextlib.contextmanager
def building(folder: Path, check_old: Callable[[Path], None] | None = None) -> Iterator[Path]:
    """An empty folder that takes the place of `folder` if the block ends well.

    A folder that is there and not empty is refused, unless `check_old` is given. That is called
    with it before the work and again before it is replaced, and must raise unless all that is in
    it may be deleted.
    """

    def is_taken() -> bool:
        if not target.exists() or not any(target.iterdir()):
            return False
        if check_old is None:
            raise OpspecError(f"{folder} exists, and is not empty")
        check_old(folder)
        return True

    with naming_errors(folder):
        target = _target(folder)
        with _draft_in(target.parent, is_folder=True) as draft:
            with locked(target.parent):
                is_taken()
            (new := draft / "new").mkdir()
            yield new
            with locked(target.parent):
                _inherit(new, target)
                if not is_taken():
                    new.rename(target)
                elif not _exchanged(new, target):
                    (draft / "old").mkdir()
                    target.rename(draft / "old" / target.name)
                    new.rename(target)


@contextlib.contextmanager
def scratch_in(parent: Path) -> Iterator[Path]:
    """A temporary folder. If its process is killed, the next writer in `parent` removes it."""
    with contextlib.ExitStack() as held:
        with naming_errors(parent):
            scratch = held.enter_context(_draft_in(parent, is_folder=True)) / "new"
            scratch.mkdir()
        yield scratch


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Takes turns with other processes, for reading a file and then replacing it.

    It makes the folder but no lock file. It does not nest, and `building` takes it on the parent.
    """
    with contextlib.ExitStack() as held:
        with naming_errors(folder):
            folder.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(folder, os.O_RDONLY)
        held.callback(os.close, descriptor)
        _wait_for_lock(descriptor)
        yield


def remove_file(path: Path) -> None:
    """Removes the file, or what it links to, unless that is read-only."""
    _target(path).unlink(missing_ok=True)


def remove_folder(folder: Path) -> None:
    """Takes it away in one step. The caller must have shown that all in it is ours."""
    draft = _draft_name(folder.parent)
    with naming_errors(folder):
        folder.rename(draft)
    shutil.rmtree(draft, ignore_errors=True)


def remove_abandoned(folder: Path) -> None:
    """Removes the drafts of killed writers. Every writer here starts with that."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in [each for each in entries if _DRAFT.fullmatch(each.name)]:
            with contextlib.suppress(OSError):
                if entry.is_dir() and entry.stat().st_uid != os.geteuid():
                    continue  # in a folder such as /tmp, it may not be what it seems
                with _lock_file(draft := Path(entry)) as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _clear(draft)
                draft.rmdir()


@contextlib.contextmanager
def naming_errors(path: Path) -> Iterator[None]:
    """Turns an OSError into a message about writing `path`."""
    try:
        yield
    except OSError as error:
        raise OpspecError(f"cannot write {path}: {error.strerror or error}") from None


def _target(path: Path) -> Path:
    target = Path(os.path.realpath(path))
    if target.is_symlink():
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
    # A rename would get past the protection.
    if target.exists() and not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    return target


def _inherit(new: Path, old: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        status = old.stat()
        with contextlib.suppress(OSError):  # only root may give a file away
            os.chown(new, status.st_uid, status.st_gid)
        with contextlib.suppress(PermissionError):  # FAT has no modes
            new.chmod(stat.S_IMODE(status.st_mode))


@contextlib.contextmanager
def _draft_in(parent: Path, is_folder: bool) -> Iterator[Path]:
    if not parent.exists():
        parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned(parent)
    while True:
        draft = _draft_name(parent)
        held = contextlib.ExitStack()
        try:
            if is_folder:
                draft.mkdir(0o700)
            else:
                draft.touch(exist_ok=False)
            if _claimed(draft, held):
                yield draft
                return
        finally:
            with held:
                _clear(draft)
            with contextlib.suppress(OSError):
                draft.rmdir()


def _draft_name(parent: Path) -> Path:
    return parent / f".opspec-{os.urandom(16).hex()}.partial"


def _claimed(draft: Path, held: contextlib.ExitStack) -> bool:
    """Until it is locked, another writer may take a draft for abandoned."""
    try:
        lock = held.enter_context(_lock_file(draft))
        _wait_for_lock(lock)
        return os.fstat(lock).st_nlink > 0 and draft.exists()
    except FileNotFoundError:
        return False


@contextlib.contextmanager
def _lock_file(draft: Path) -> Iterator[int]:
    """NFS locks only files that are open for writing, so a folder has one inside."""
    if stat.S_ISDIR(draft.lstat().st_mode):
        descriptor = os.open(draft / "lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    else:
        descriptor = os.open(draft, os.O_RDWR | os.O_NOFOLLOW)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _wait_for_lock(descriptor: int) -> None:
    # Where there are no locks, writing still works, and nothing is taken for abandoned.
    with contextlib.suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_EX)


def _clear(draft: Path) -> None:
    """Leaves at most an empty folder: NFS cannot remove that while its lock file is open."""
    with contextlib.suppress(OSError):
        if not draft.is_dir():
            draft.unlink()
            return
        if (draft / "new").exists():
            for old in draft.glob("old/*"):  # set aside, and its successor never arrived
                if not os.path.lexists(draft.parent / old.name):
                    old.rename(draft.parent / old.name)
        for part in sorted(draft.iterdir(), reverse=True):  # old before new
            if part.is_dir() and not part.is_symlink():
                shutil.rmtree(part, ignore_errors=True)
            elif part.name != "lock":
                part.unlink()
        # Last, or a writer that is still starting could lock a new one in a folder that is going.
        (draft / "lock").unlink(missing_ok=True)


def _exchanged(one: Path, other: Path) -> bool:
    """Swaps two folders in one step, if the C library and the file system can."""
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)
    if renameat2 is None:
        return False
    return bool(renameat2(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE) == 0)
