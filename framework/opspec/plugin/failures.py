"""Keeps the files of a run's failed cases, each in a folder of its own."""

import hashlib
import itertools
import re
import tempfile
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import pytest

from opspec.backends.protocol import Target
from opspec.base import files
from opspec.base.names import show_path
from opspec.base.sizes import format_size
from opspec.errors import OpspecError
from opspec.program.case import Case
from opspec.result.outcome import Outcome
from opspec.run.memory import estimate_memory
from opspec.run.runner import Runner
from opspec.tools.export.folders import explain_keeping
from opspec.tools.export.writing import export_case, name_folder

# A broken compiler fails everything, and each folder costs a compile and its data on disk.
_FOLDERS_KEPT = 20
_FOLDER_MEMORY = 1 << 30


class FailureFolders:
    def __init__(
        self, config: pytest.Config, runner: Runner, tests: Iterable[tuple[Case, Target]]
    ) -> None:
        self._config = config
        self._runner = runner
        tests = list(tests)
        self._uses = Counter(_name_folder(case, target).lower() for case, target in tests)
        self._specs = {case.spec for case, _ in tests}
        self._count = 0

    def keep(self, case: Case, target: Target, outcome: Outcome) -> str:
        """The folder, or why there is none."""
        self._count += 1
        needed = estimate_memory(program := case.program())
        # The reference of an MLIR file would go round the same loop as the kernel.
        hangs = outcome.status == "timeout" and (outcome.stage == "compile" or program.follows_mlir)
        if self._count > _FOLDERS_KEPT or needed > _FOLDER_MEMORY or hangs:
            why = f", as it needs {format_size(needed)}" if needed > _FOLDER_MEMORY else ""
            return f"not kept{why}; `opspec export` writes them"
        try:
            folder = self._choose_folder(case, target)
            export_case(case, [target], self._runner, folder, replace=True)
        except OpspecError as error:
            return f"not kept: {error}"
        return show_path(folder)

    def _choose_folder(self, case: Case, target: Target) -> Path:
        name = _name_folder(case, target)
        if self._uses[name.lower()] > 1:
            test = f"{case.spec.path}::{case.id_on(target.name)}"
            name += f"-{hashlib.sha256(test.encode()).hexdigest()[:6]}"
        # Whoever debugs a failure edits its files, and adds more.
        names = itertools.chain([name], (f"{name}.{number}" for number in itertools.count(2)))
        folders = (self._parent / each for each in itertools.islice(names, 100))
        # A run may be of the spec in an earlier failure's folder.
        inputs = self._spec_files | {path.resolve() for path in case.find_input_files()}
        if folder := next((each for each in folders if not explain_keeping(each, inputs)), None):
            return folder
        raise OpspecError(f"{show_path(self._parent)} has too many edited folders of this case")

    @cached_property
    def _spec_files(self) -> set[Path]:
        return {path.resolve() for spec in self._specs for path in spec.input_files}

    @cached_property
    def _parent(self) -> Path:
        cache: pytest.Cache | None = getattr(self._config, "cache", None)
        try:
            if cache:
                return cache.mkdir("opspec-failures")
        except OSError:
            pass
        with files.report_write_errors(Path("a temporary folder")):
            return Path(tempfile.mkdtemp("-opspec"))


def _name_folder(case: Case, target: Target) -> str:
    return "-".join([name_folder(case), re.sub(r"\W", "-", target.name)])
