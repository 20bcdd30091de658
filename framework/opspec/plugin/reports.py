"""Puts a run's ending into its report files."""

import shlex
from pathlib import Path

import pytest

from opspec.plugin import request
from opspec.plugin.ending import Ending
from opspec.plugin.records import Record


def report_paths(config: pytest.Config) -> dict[str, Path]:
    """Those that were asked for, by kind."""
    names = {kind: config.getoption(f"opspec_{kind}") for kind in ("json", "html")}
    return {kind: Path(config.invocation_params.dir, name) for kind, name in names.items() if name}


def require_report_paths(config: pytest.Config) -> None:
    if not (paths := report_paths(config)):
        return
    from opspec.errors import OpspecError
    from opspec.tools.results.saving import require_replaceable

    if len(set(paths.values())) < len(paths):
        raise pytest.UsageError(f"the two reports need a file each, and both are {paths['json']}")
    for kind, path in paths.items():
        option = request.spelt(config, kind)
        try:
            require_replaceable(path, kind, option)
        except OpspecError as error:
            raise pytest.UsageError(str(error)) from None
        if request.only_lists(config) and kind in request.typed_options(config):
            raise pytest.UsageError(f"{option} has no effect when no test is run")


def junit_properties(record: Record) -> list[tuple[str, object]]:
    facts = {
        "outcome": record["status"],
        "stage": record["stage"],
        "used": record["used"],
        "checked": record["checked"],
        "dtype": record["dtype"],
        "target": record["target"],
        "compiler": record["compiler"],
        "device": record["device"],
        "flags": shlex.join(record["flags"]),
        "options": shlex.join(record["options"]),
    }
    return [(f"opspec.{name}", value) for name, value in facts.items() if value not in (None, "")]


def add_to_junit(config: pytest.Config, ending: Ending, has_failure: bool) -> None:
    """As one more test, since readers of JUnit see nothing else. It fails if no other did."""
    name = f"opspec::{ending.label}"
    report = pytest.TestReport(
        nodeid=name,
        location=("opspec", None, name),
        keywords={},
        outcome="skipped" if has_failure else "failed",
        longrepr=("opspec", 1, str(ending)) if has_failure else str(ending),
        when="call",
    )
    for plugin in config.pluginmanager.get_plugins():
        if type(plugin).__name__ == "LogXML":  # pytest has no public name for it
            plugin.pytest_runtest_logreport(report)
