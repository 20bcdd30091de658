"""Inductor's own cache, which misses a rebuilt C++ compiler, other vectors and a damaged file."""

import getpass
import importlib.util
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from opspec.backends.binaries import digest_files, list_parts
from opspec.backends.failure import Failure
from opspec.backends.host import read_cpu_info
from opspec.backends.processes import run_tool
from opspec.backends.protocol import Resources
from opspec.backends.remote import RemoteExecutable
from opspec.backends.workers import WorkerPool
from opspec.base.cache import digest_bytes, find_cache_folder

_FOLDER = "TORCHINDUCTOR_CACHE_DIR"
_STARTED_BY_GCC = ("cc1plus", "as", "ld")
_OF_GCC = ("CPATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "COMPILER_PATH", "GCC_EXEC_PREFIX")


class InductorCache:
    """A folder inside Inductor's usual one for each C++ compiler, PyTorch and processor."""

    def __init__(self, resources: Resources) -> None:
        self._is_wanted = resources.cache.folder == find_cache_folder()  # or else --no-cache
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        self._lock = threading.Lock()

    @cached_property
    def shared(self) -> Path | None:
        """The folder that outlives the run; None if there must be none."""
        if not self._is_wanted or not (identity := _identify_tools()):
            return None
        usual = Path(tempfile.gettempdir(), f"torchinductor_{_get_user()}")
        return Path(os.environ.get(_FOLDER) or usual).absolute() / f"opspec-{identity[:16]}"

    @property
    def environment(self) -> dict[str, str]:
        return {_FOLDER: str(self.shared or self._make_scratch() / "own")}

    def build_empty_environment(self) -> dict[str, str]:
        """The variables with which Inductor finds nothing from an earlier run."""
        # Its precompiled headers are in one place, wherever its cache is.
        return {
            _FOLDER: str(self._make_scratch() / "empty"),
            "TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS": "0",
        }

    def _make_scratch(self) -> Path:
        with self._lock:
            self._scratch = self._scratch or tempfile.TemporaryDirectory(
                prefix="opspec-", ignore_cleanup_errors=True
            )
        return Path(self._scratch.name)

    def discard(self) -> None:
        if self.shared:
            shutil.rmtree(self.shared, ignore_errors=True)

    def close(self) -> None:
        if self._scratch:
            self._scratch.cleanup()


@dataclass
class CachedCompile(RemoteExecutable):
    """A failure to compile counts only if it recurs with an empty cache."""

    cache: InductorCache
    find_workers: Callable[[Mapping[str, str]], WorkerPool]

    def _ask(self, method: str, fresh: bool, *arguments: object) -> tuple[Any, int]:
        try:
            return super()._ask(method, fresh, *arguments)
        except Failure as failure:
            is_suspect = failure.stage == "compile" and failure.status != "timeout"
            clean = is_suspect and self.find_workers(self.cache.build_empty_environment())
            if not clean or clean is self.workers:
                raise
        self.workers = clean
        answer = super()._ask(method, fresh, *arguments)
        self.cache.discard()  # it is damaged
        return answer


def _identify_tools() -> str | None:
    """A digest of PyTorch's libraries, the C++ compiler with all it starts, and the vectors in use.

    None if one of those programs is a script. Inductor's own keys cover its Python and its options.
    """
    package = importlib.util.find_spec("torch")
    assert package and package.origin
    files = sorted(Path(package.origin).with_name("lib").glob("*.so*"))
    if compiler := shutil.which(os.environ.get("CXX") or "g++"):
        started = (run_tool([compiler, f"-print-prog-name={name}"]) for name in _STARTED_BY_GCC)
        found = (shutil.which(os.fsdecode(done.stdout.strip())) for done in started)
        for program in (compiler, *filter(None, found)):
            if (parts := list_parts(Path(program))) is None:
                return None
            files += parts
    contents = digest_files(files)
    # A cached loop steps by its vectors' width, and skips elements if built for narrower ones.
    vectors = read_cpu_info("flags"), os.environ.get("ATEN_CPU_CAPABILITY")
    variables = [*map(os.environ.get, _OF_GCC)]
    return contents and digest_bytes(repr((contents, vectors, variables)).encode())


def _get_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid_{os.getuid()}"
