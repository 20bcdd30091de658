"""Writes a file or a folder whole or not at all, whatever becomes of the process or the disk.

The work is done in a hidden draft beside its place, and then renamed. A writer holds a lock for its
draft, so the next writer in that folder can tell the drafts of killed processes from those in use,
and removes them. `outputs.py` says what a command may replace.
"""

import contextlib
import errno
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from opspec.errors import OpspecError

_FOLDER_LOCK = ".opspec.lock"
_DRAFT = re.compile(r"(\.opspec-[0-9a-f]{32}\.partial)(\.lock)?")

# Text is written as UTF-8, with its line ends as they are. A path is a finished file to move.
Content = str | bytes | Path


def write_file(path: Path, content: Content) -> None:
    write_files({path: content})


def write_files(contents: Mapping[Path, Content]) -> None:
    """Replaces each path, or what it links to, in this order, once all are on the disk."""
    with contextlib.ExitStack() as drafts:
        ready = []
        for path, content in contents.items():
            with report_write_errors(path):
                if path.exists() and not path.is_file():  # a device or a pipe must stay what it is
                    path.write_bytes(encode(content))
                    continue
                target = _find_target(path)
                draft = drafts.enter_context(_open_draft(target.parent))
                _fill_draft(draft, content, target)
                ready.append((path, draft, target))
        for path, draft, target in ready:
            with report_write_errors(path):
                draft.replace(target)


def encode(content: Content) -> bytes:
    if isinstance(content, Path):
        return content.read_bytes()
    return content.encode(errors="backslashreplace") if isinstance(content, str) else content


@contextlib.contextmanager
def build_folder(folder: Path, check_old: Callable[[Path], None] | None = None) -> Iterator[Path]:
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

    with report_write_errors(folder):
        target = _find_target(folder)
        with open_scratch_folder(target.parent, folder) as new:
            with _hold_lock(target.parent / _FOLDER_LOCK):
                is_taken()
            yield new
            with _hold_lock(target.parent / _FOLDER_LOCK):
                _copy_permissions(target, new)
                if is_taken():  # a rename replaces only an empty folder
                    (aside := new.with_name("old")).mkdir()
                    target.replace(aside / target.name)
                new.replace(target)


@contextlib.contextmanager
def open_scratch_folder(parent: Path, purpose: Path | None = None) -> Iterator[Path]:
    """A temporary folder. If its process is killed, the next writer in `parent` removes it.

    `purpose` is the path that an error names.
    """
    with contextlib.ExitStack() as held:
        with report_write_errors(purpose or parent):
            draft = held.enter_context(_open_draft(parent))
            draft.mkdir(0o700)
            (scratch := draft / "new").mkdir()
        yield scratch


@contextlib.contextmanager
def lock_folder(folder: Path) -> Iterator[None]:
    """Holds a folder's lock, so that one process at a time reads and replaces its files.

    It makes the folder. It does not nest, and `build_folder` takes it on the parent.
    """
    with contextlib.ExitStack() as held:
        with report_write_errors(folder):
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):  # else there is only reading
                held.enter_context(_hold_lock(folder / _FOLDER_LOCK))
        yield


def require_writable(path: Path) -> None:
    """Raises OpspecError if the path cannot be written. Call it before long work."""
    with report_write_errors(path):
        folder = next(each for each in _find_target(path).parents if each.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise OpspecError(f"cannot write {path}: {folder} is not a folder that can be written to")


def remove_file(path: Path) -> None:
    """Removes the file, or what it links to, unless that is read-only."""
    _find_target(path).unlink(missing_ok=True)


def remove_folder(folder: Path) -> None:
    """Removes a folder in one step. The caller must have shown that all in it is ours."""
    draft = _name_draft(folder.parent)  # with no lock, so that it works on a full disk
    with report_write_errors(folder):
        folder.replace(draft)
    shutil.rmtree(draft, ignore_errors=True)


def remove_abandoned(folder: Path) -> None:
    """Removes the drafts and locks of killed writers. Every writer here starts with that."""
    try:
        names = os.listdir(folder)  # noqa: PTH208 (iterdir is slow among thousands of specs)
    except OSError:
        return
    for name in {found[1] for found in map(_DRAFT.fullmatch, names) if found}:
        with contextlib.suppress(OSError), _hold_lock(folder / f"{name}.lock", wait=False):
            _remove_draft(folder / name)
    if _FOLDER_LOCK in names:
        with contextlib.suppress(OSError), _hold_lock(folder / _FOLDER_LOCK, wait=False):
            pass


@contextlib.contextmanager
def report_write_errors(path: Path) -> Iterator[None]:
    """Turns an OSError into a message about writing `path`."""
    try:
        yield
    except OSError as error:
        raise OpspecError(f"cannot write {path}: {error.strerror or error}") from None


def _find_target(path: Path) -> Path:
    target = Path(os.path.realpath(path))
    if target.is_symlink():
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
    # A rename would get past the protection.
    if target.exists() and not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    return target


def _fill_draft(draft: Path, content: Content, target: Path) -> None:
    if isinstance(content, Path):
        shutil.move(content, draft)
        _copy_permissions(target, draft)
        return
    with draft.open("xb") as file:
        _copy_permissions(target, draft)
        file.write(encode(content))
        file.flush()
        os.fsync(file.fileno())  # some file systems only now find that they are full


def _copy_permissions(old: Path, new: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        status = old.stat()
        with contextlib.suppress(OSError):  # only root may give a file away
            os.chown(new, status.st_uid, status.st_gid)
        with contextlib.suppress(PermissionError):  # FAT has no modes
            new.chmod(stat.S_IMODE(status.st_mode))


@contextlib.contextmanager
def _hold_lock(path: Path, wait: bool = True) -> Iterator[None]:
    """Raises TimeoutError if it is held and we may not wait. No file is left afterwards."""
    import filelock  # a run that writes nothing starts sooner without it

    # Others who may write in the folder must be able to open it too.
    with filelock.FileLock(path, mode=0o666).acquire(blocking=wait, poll_interval=0.01):
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                path.unlink()  # while it is held: one who has opened it sees that, and starts anew


@contextlib.contextmanager
def _open_draft(parent: Path) -> Iterator[Path]:
    """A free name for a file or a folder. What has that name at the end is removed."""
    if parent.is_file():  # mkdir would say only that it exists
        raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR))
    parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned(parent)
    draft = _name_draft(parent)
    with _hold_lock(parent / f"{draft.name}.lock"):
        try:
            yield draft
        finally:
            _remove_draft(draft)


def _name_draft(parent: Path) -> Path:
    return parent / f".opspec-{os.urandom(16).hex()}.partial"


def _remove_draft(draft: Path) -> None:
    with contextlib.suppress(OSError):
        status = draft.lstat()
        if not stat.S_ISDIR(status.st_mode):
            draft.unlink()
        elif status.st_uid == os.geteuid() or not draft.parent.stat().st_mode & stat.S_ISVTX:
            # In a folder such as /tmp, another user's draft may not be what it seems.
            if (draft / "new").exists():
                for old in draft.glob("old/*"):  # set aside, and its successor never arrived
                    if not os.path.lexists(draft.parent / old.name):
                        old.replace(draft.parent / old.name)
            shutil.rmtree(draft, ignore_errors=True)
