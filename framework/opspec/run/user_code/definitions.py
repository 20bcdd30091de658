"""The functions that users have given to `define_kernel`, `define_compiler` and `define_op`."""

import inspect
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

from opspec.run.user_code.startup import Author, current_author, current_supervision, is_worker


@dataclass(frozen=True)
class Origin:
    """A module that made a definition when it was imported, as a worker can do again."""

    file: Path
    name: str  # empty unless it is in a package


@dataclass(frozen=True, eq=False)
class Definition:
    """A user's kernel, compiler or op, with who defined it and how a worker can come by it."""

    key: str  # the same in a worker; an op's is its name
    title: str  # as in "the op 'gelu'"
    code: Any  # a function, or a dict of them
    author: Author
    origin: Origin | None
    target: str = ""  # of a kernel or a compiler

    @property
    def is_from_startup(self) -> bool:
        return self.author in ("conftest", "pytest")

    @property
    def runs_here(self) -> bool:
        """Whether it stays in this process, where the caller's debugger can reach it."""
        return is_worker() or (not current_supervision() and self.is_callers)

    @property
    def is_callers(self) -> bool:
        """Whether the script or the test that is running has it in its own text."""
        if self.origin is None:
            return not self.is_from_startup
        frame = inspect.currentframe()
        while frame and frame.f_globals.get("__file__") != str(self.origin.file):
            frame = frame.f_back
        return frame is not None and self.origin.file.name != "conftest.py"


DEFINITIONS: dict[str, Definition] = {}
CODE: dict[str, Any] = {}  # of each; a worker may be given other code for a key


def add_definition(key: str, title: str, code: Any, target: str = "") -> Definition:
    DEFINITIONS[key] = Definition(key, title, code, current_author(), find_origin(), target)
    CODE[key] = code
    return DEFINITIONS[key]


def find_origin() -> Origin | None:
    """The module whose import is running. None in a script, a test or a hook."""
    frame: FrameType | None = inspect.currentframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    names = frame.f_globals if frame else {}
    is_importing = getattr(names.get("__spec__"), "origin", None)
    if names.get("__name__") == "__main__" or not is_importing or "__file__" not in names:
        return None
    file = Path(names["__file__"])
    is_packaged = names.get("__package__") and file.with_name("__init__.py").is_file()
    return Origin(file, names["__name__"] if is_packaged else "")
