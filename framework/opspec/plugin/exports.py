"""Collects an exported case. Imports nothing that needs IREE's compiler."""

from collections.abc import Iterator
from typing import Any

import pytest

from opspec.base.text import split_lists
from opspec.errors import OpspecError
from opspec.plugin.items import BadFile, CaseItem
from opspec.plugin.request import ONLY_FOR_SPECS
from opspec.plugin.run import Run
from opspec.result.outcome import Outcome
from opspec.run.sessions import Sessions
from opspec.tools.export.manifest import Manifest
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
        wanted = [name.lower() for name in split_lists(run.option("target"))]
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
            yield ExportItem.from_parent(
                self, name=name, run=run, target=target, manifest=exported.manifest
            )


class ExportItem(CaseItem):
    idle_options = ONLY_FOR_SPECS

    def __init__(self, *, run: Run, manifest: Manifest, **arguments: Any) -> None:
        super().__init__(options=run.rerun_options, case_id=manifest.case, **arguments)
        self._run = run
        self._built_by, self._dtype = manifest.iree, manifest.outputs[0].dtype

    def outcome(self) -> Outcome:
        run = self._run
        if _SESSIONS not in self.config.stash:
            self.config.stash[_SESSIONS] = sessions = Sessions(run.options)
            run.exits.callback(sessions.close)
        # Read anew, so that a run over many exports holds the data of one.
        exported = ExportedCase(self.path.parent)
        return exported.outcome(self.target, self.config.stash[_SESSIONS], run.options)

    def facts(self) -> dict[str, Any]:
        return {"dtype": self._dtype}

    def evidence(self, outcome: Outcome) -> list[str]:
        built, running = self._built_by, self.target.backend.version
        hint = f"it was compiled by IREE {built}; --iree {built} runs it with that runtime"
        return [hint] if outcome.status == "crash" and built != running else []
