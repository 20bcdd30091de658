"""Writes an update's files, so that one that was cut short can be finished by running it again."""

import contextlib
import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import pydantic

from opspec.base import files
from opspec.errors import OpspecError
from opspec.run.known.update import Update


class _Journal(pydantic.BaseModel):
    request: str  # a digest of the run's record and the command's options
    before: dict[Path, str]  # each file's digest
    texts: dict[Path, str]
    done: list[str]


class EntryWriter:
    """Use it inside `taking_turns`. Its journal lies beside the record of the run."""

    def __init__(self, record: Path, request: bytes) -> None:
        self._path = record.with_name("last-update")
        self._request = hashlib.sha256(request).hexdigest()

    def unfinished(self) -> Update | None:
        """What is left of this same update, if it has written a file already."""
        try:
            journal = _Journal.model_validate_json(self._path.read_bytes())
            held = {path: _bytes(path) for path in journal.texts}
        except (OSError, ValueError):
            return None
        left = {path: text for path, text in journal.texts.items() if held[path] != text.encode()}
        is_begun = journal.request == self._request and len(left) < len(journal.texts)
        if not is_begun or any(_digest(path) != journal.before.get(path) for path in left):
            return None
        return Update(left, journal.done if left else [])

    def begin(self, update: Update) -> None:
        before = {path: _digest(path) for path in update.texts}
        # With no journal, as in a cache that is read-only, a second try needs a new run.
        with contextlib.suppress(OpspecError, ValueError):
            journal = _Journal(
                request=self._request, before=before, texts=update.texts, done=update.done
            )
            files.write_file(self._path, journal.model_dump_json())


def write(update: Update) -> None:
    """Every text is on the disk before the first file is replaced."""
    with contextlib.ExitStack() as drafts:
        for path, text in update.texts.items():
            draft = drafts.enter_context(files.replacing(path))
            draft.write(text.encode())
            draft.flush()


@contextlib.contextmanager
def taking_turns(paths: Iterable[Path]) -> Iterator[None]:
    """Waits for other updates of these files. The order of the locks is the same for all."""
    with contextlib.ExitStack() as held:
        for folder in sorted(filter(Path.is_dir, {path.resolve().parent for path in paths})):
            held.enter_context(files.locked(folder))
            files.remove_abandoned(folder)
        yield


def _bytes(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _digest(path: Path) -> str:
    return hashlib.sha256(_bytes(path)).hexdigest()
