"""Collects an exported case. Imports nothing that needs IREE's compiler."""

import os
from collections.abc import Iterator
from typing import Any

import pytest

from opspec.errors import OpspecError
from opspec.plugin.request import ONLY_FOR_SPECS
from opspec.plugin.run import BadFile, CaseItem, Run
from opspec.run.outcome import Outcome
from opspec.run.sessions import Sessions
from opspec.tools.export.running import ExportedCase

_SESSIONS = pytest.StashKey[Sessions]()


class ExportFile(pytest.File):
    opspec_kind = "export"

    def __init__(self, **pytest_arguments: Any) -> None:
        super().__init__(**pytest_arguments)
        self._run = Run.of(self.config)

    def collect(self) -> Iterator[pytest.Item]:
        run = self._run
        self.add_marker("opspec")
        wanted = [name.strip().lower() for text in run.option("target") for name in text.split(",")]
        try:
            exported = ExportedCase(self.path.parent)
            targets = exported.targets(wanted, run.option("iree"))
        except OpspecError as error:
            yield BadFile.from_parent(self, name=self.path.parent.name, error=error)
            return
        case_id = exported.manifest.case
        stem = f"{case_id[:-1]}-" if case_id.endswith("]") else f"{case_id}["
        for target in targets:
            name = f"{stem}{target.name}]"
            yield ExportItem.from_parent(self, name=name, run=run, target=target, case_id=case_id)


class ExportItem(CaseItem):
    idle_options = ONLY_FOR_SPECS

    def outcome(self) -> Outcome:
        run = self.run
        if _SESSIONS not in self.config.stash:
            self.config.stash[_SESSIONS] = sessions = Sessions(run.options)
            run.exits.callback(sessions.close)
        # Read anew, so that a run over many exports holds the data of one.
        exported = ExportedCase(self.path.parent)
        self._manifest = exported.manifest
        return exported.outcome(self.target, self.config.stash[_SESSIONS], run.options)

    def facts(self) -> dict[str, Any]:
        return {
            "file": os.path.relpath(self.path),
            "variables": {},
            "dtype": self._manifest.outputs[0].dtype,
            "ops": [],
            "points": 1,
            "invalid": 0,
            "invalid_is_exact": True,
        }

    def evidence(self, outcome: Outcome) -> list[str]:
        built, running = self._manifest.iree, self.target.backend.version
        hint = f"it was compiled by IREE {built}; --iree {built} runs it with that runtime"
        return [hint] if outcome.status == "crash" and built != running else []
