"""The JUnit report. pytest makes it, and we add the account and write it whole."""

import os
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

import pytest

from opspec.base.files import report_write_errors
from opspec.result.account import Account

if TYPE_CHECKING:
    from opspec.result.format import Result, TargetFacts

_PREFIX = "opspec."
_DECLARATION = '<?xml version="1.0" encoding="utf-8"?>'


def list_properties(
    result: "Result", target: "TargetFacts", options: Sequence[str]
) -> list[tuple[str, object]]:
    facts = {
        "outcome": result.status,
        "stage": result.stage,
        "used": result.used,
        "checked": result.checked,
        "layers": len(result.layers) or None,
        "dtype": result.dtype,
        "target": result.target,
        "compiler": target.compiler,
        "device": target.device,
        "flags": shlex.join(target.flags),
        "options": shlex.join(options),
        "took": "overwrite" * result.overwrote,
    }
    return [(_PREFIX + name, value) for name, value in facts.items() if value not in (None, "")]


class JUnitPlugin:
    """Wraps pytest's JUnit plugin, which has no public name and would write its file in place."""

    def __init__(self, plugin: Any) -> None:
        self._plugin = plugin
        self.path = Path(plugin.logfile)

    @classmethod
    def find(cls, config: pytest.Config) -> "JUnitPlugin | None":
        plugins = config.pluginmanager.get_plugins()
        return next((cls(each) for each in plugins if type(each).__name__ == "LogXML"), None)

    def divert(self) -> None:
        """Sends the file that pytest's plugin writes by itself to nowhere."""
        self._plugin.logfile = os.devnull

    def restore(self) -> None:
        """Gives pytest's plugin its path back, for its line in the terminal's summary."""
        self._plugin.logfile = str(self.path)

    def render(self, account: Account) -> str:
        """pytest's XML, with the account added. Raises OpspecError."""
        before = self._plugin.logfile
        with (
            report_write_errors(self.path),
            tempfile.TemporaryDirectory(prefix="opspec-") as folder,
        ):
            self._plugin.logfile = draft = str(Path(folder, "junit.xml"))
            try:
                self._plugin.pytest_sessionfinish()
            finally:
                self._plugin.logfile = before
            root = ElementTree.parse(draft).getroot()
        if self._plugin.family == "xunit2":
            for test in root.iter("testcase"):
                _move_properties(test)
        return _add_account(root, account)


def render_empty(account: Account) -> str:
    root = ElementTree.Element("testsuites")
    counts = dict.fromkeys(("errors", "failures", "skipped", "tests"), "0")
    ElementTree.SubElement(root, "testsuite", {"name": "pytest", **counts})
    return _add_account(root, account)


def _move_properties(test: ElementTree.Element) -> None:
    """The default family's schema gives a test no properties, so ours go into its output."""
    if (properties := test.find("properties")) is None:
        return
    ours = [each for each in properties if each.attrib["name"].startswith(_PREFIX)]
    properties[:] = [each for each in properties if each not in ours]
    if not len(properties):
        test.remove(properties)
    if ours:
        if (output := test.find("system-out")) is None:
            output = ElementTree.SubElement(test, "system-out")
        lines = "".join(f"{each.attrib['name']}={each.attrib['value']}\n" for each in ours)
        output.text = lines + (output.text or "")


def _add_account(root: ElementTree.Element, account: Account) -> str:
    """A gap is one more test, since readers of JUnit see nothing else. It fails if no other did."""
    suite = next(root.iter("testsuite"))
    if (properties := suite.find("properties")) is None:
        suite.insert(0, properties := ElementTree.Element("properties"))
    properties[:0] = [
        ElementTree.Element("property", name=f"{_PREFIX}account", value=_keep_printable(line))
        for line in account.format_lines()
    ]
    if account.gaps:
        has_failure = int(suite.attrib["failures"]) or int(suite.attrib["errors"])
        tag, count = ("skipped", "skipped") if has_failure else ("failure", "failures")
        why = "\n".join(_keep_printable(str(gap)) for gap in account.gaps)
        names = {"classname": "opspec", "name": account.gaps[0].label, "time": "0"}
        test = ElementTree.SubElement(suite, "testcase", names)
        ElementTree.SubElement(test, tag, message=why).text = why
        for name in ("tests", count):
            suite.set(name, str(int(suite.attrib[name]) + 1))
    return _DECLARATION + ElementTree.tostring(root, "unicode")


def _keep_printable(text: str) -> str:
    """XML cannot hold control characters, even escaped."""
    return "".join(each if each.isprintable() else " " for each in text)
