"""Keeps updates of the same known-failures.yaml files from running at once."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from opspec.base import files


@contextlib.contextmanager
def lock_lists(paths: Iterable[Path]) -> Iterator[None]:
    """Waits for other updates of these files. The order of the locks is the same for all."""
    with contextlib.ExitStack() as held:
        for folder in sorted(filter(Path.is_dir, {path.resolve().parent for path in paths})):
            held.enter_context(files.lock_folder(folder))
            files.remove_abandoned(folder)
        yield
