"""Guards the files that a command makes: `--html specs/*.yaml` must not cost the first spec.

An output never replaces one of the command's inputs, or a file that is neither empty nor of its
own kind. Every pytest run may import this module, so it imports nothing heavy.
"""

import itertools
import os
import re
import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from opspec.base import files
from opspec.errors import OpspecError

_START_SIZE = 4096
_SECONDS_TO_WRITE = 5  # for all the files of one command, once their content is known
_STANDARD_STREAMS = {"/dev/stdout": 1, "/dev/stderr": 2}
_DESCRIPTOR_FOLDERS = (Path("/dev/fd"), Path("/proc/self/fd"))


@dataclass(frozen=True)
class FileKind:
    """A kind of file that opspec writes, and how one is told from a stranger's."""

    name: str  # for messages, such as "a run's results"
    marks: tuple[str, ...]  # regular expressions; one of them is found near the start
    test: Callable[[Path], bool] | None = None  # for a file that has no mark

    def includes(self, path: Path) -> bool:
        """Whether the file is of this kind. In a mark, `^` is the start of any line."""
        if not path.is_file():
            return False
        with path.open("rb") as file:
            text = file.read(_START_SIZE).decode("utf-8-sig", "replace").replace("\r\n", "\n")
        is_marked = any(re.search(mark, text, re.MULTILINE) for mark in self.marks)
        return is_marked or bool(self.test and self.test(path))


class Output:
    """A file that a command will write. Make it before the work, so that a refusal comes first."""

    def __init__(
        self, path: Path, kind: FileKind, option: str, inputs: Iterable[Path] = ()
    ) -> None:
        self.path, self.kind, self.option = path, kind, option
        self._inputs = tuple(inputs)
        with files.report_write_errors(path):
            self.is_stream = _is_stream(path)
            # As after `>> ci.log`, or in a job's summary that the step has begun.
            self.appends = self.is_stream and path.is_file() and path.stat().st_size > 0
        self.check()

    def check(self) -> None:
        """Raises OpspecError if what is at the path now must not be replaced."""
        with files.report_write_errors(self.path):
            # The writer takes `missing/../a` for `a`, where the system finds nothing.
            found = self.path if self.is_stream else Path(os.path.realpath(self.path))
            if found.is_dir():
                raise OpspecError(
                    f"{self.option} takes the name of a file, and {self.path} is a folder"
                )
            if self.is_stream and not found.is_file():
                return
            if any(is_same_file(found, each) for each in self._inputs):
                raise self._make_refusal("is one of the command's inputs")
            if not (self.is_stream or _is_empty(found) or self.kind.includes(found)):
                raise self._make_refusal(f"is not {self.kind.name}")

    def write(self, text: str) -> None:
        """Writes a file whole or not at all. A stream is just written to."""
        write_together({self: text})

    def replace(self, text: str) -> None:
        """Writes a report. If the new one cannot be written, the old one is removed."""
        try:
            self.write(text)
        except OpspecError:
            self.discard()
            raise

    def discard(self) -> None:
        """Removes the old file, if it is of this kind, so that it is not taken for a new one."""
        if self.is_stream:
            return
        try:
            self.check()
        except OpspecError:
            return
        with files.report_write_errors(self.path):
            files.remove_file(self.path)

    def _make_refusal(self, why: str) -> OpspecError:
        return OpspecError(f"{self.option}: {self.path} {why}, so it is left alone")


def write_together(contents: Mapping[Output, files.Content]) -> None:
    """Checks each again, and replaces none until all are on the disk."""
    for output in contents:
        output.check()
    files.write_files({out.path: content for out, content in contents.items() if not out.appends})
    for output in (each for each in contents if each.appends):
        with files.report_write_errors(output.path), _open_to_append(output.path) as file:
            file.write(files.encode(contents[output]))


def require_free(outputs: Sequence[Output], force: bool) -> None:
    """Raises OpspecError if an output exists and --force was not given, or is unwritable."""
    require_distinct(outputs)
    for output in outputs:
        files.require_writable(output.path)
    if not force and (taken := [each.path for each in outputs if each.path.exists()]):
        raise OpspecError("\n".join(f"{path} exists; --force replaces it" for path in taken))


def require_distinct(outputs: Iterable[Output]) -> None:
    """Raises OpspecError if one output would replace another."""
    for one, other in itertools.combinations([e for e in outputs if not e.is_stream], 2):
        if is_same_file(one.path, other.path):
            raise OpspecError(f"{one.option} and {other.option} would both write {other.path}")


def is_same_file(one: Path, other: Path) -> bool:
    """Whether two paths name one file, through links and `..`, even if it is not there yet."""
    try:
        return one.samefile(other)
    except OSError:
        return os.path.realpath(one) == os.path.realpath(other)


def holds_only_arrays(path: Path, prefixes: tuple[str, ...]) -> bool:
    """Whether it is an .npz file in which each array's name starts with one of these."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return False
    # An array that is just called `data` is stored as data.npy.
    return all(name.removesuffix(".npy").startswith(prefixes) for name in names)


def was_written_with(path: Path, companion: Path, kind: FileKind) -> bool:
    """Whether `companion` is of this kind, and was written right after `path`."""
    if not kind.includes(companion):
        return False
    return 0 <= companion.stat().st_mtime - path.stat().st_mtime <= _SECONDS_TO_WRITE


def _is_empty(path: Path) -> bool:
    """Whether a file is absent, or holds only white space."""
    if not path.exists():
        return True
    with path.open("rb") as file:
        return not file.read(_START_SIZE).removeprefix(b"\xef\xbb\xbf").strip() and not file.read(1)


def _is_stream(path: Path) -> bool:
    summary = os.environ.get("GITHUB_STEP_SUMMARY")
    return (
        _find_descriptor(path) is not None
        or (path.exists() and not path.is_file())
        or bool(summary and is_same_file(path, Path(summary)))
    )


def _open_to_append(path: Path) -> BinaryIO:
    # Opened by its name, a descriptor's file would get a position of its own.
    descriptor = _find_descriptor(path)
    return path.open("ab") if descriptor is None else os.fdopen(os.dup(descriptor), "ab")


def _find_descriptor(path: Path) -> int | None:
    if path.parent in _DESCRIPTOR_FOLDERS and path.name.isdecimal():
        return int(path.name)
    return _STANDARD_STREAMS.get(str(path))
