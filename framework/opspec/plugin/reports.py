"""Puts a run's ending into its report files."""

from pathlib import Path

import pytest

from opspec.plugin.ending import Ending


def page_path(config: pytest.Config) -> Path | None:
    name = config.getoption("opspec_html")
    return Path(config.invocation_params.dir, name) if name else None


def require_page_path(path: Path, option: str) -> None:
    """`--html specs/a.yaml`, with the page's name left out, must not cost the spec."""
    if path.is_dir():
        raise pytest.UsageError(f"{option} takes the name of a file, and {path} is a folder")
    if path.suffix.lower() in (".html", ".htm") or not path.is_file():
        return
    if not path.is_relative_to("/dev"):  # /dev/stdout may be a log file
        with path.open("rb") as file:
            start = file.read(2048)
        if start and b"<title>opspec: " not in start:
            raise pytest.UsageError(f"{option}: {path} is not a report, so it is left alone")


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
