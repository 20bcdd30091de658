"""A run's report files. As soon as it starts, they say that it has not finished."""

import argparse
import contextlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from opspec.base.outputs import Output
from opspec.errors import OpspecError
from opspec.result import kinds
from opspec.result.account import Account, Gap
from opspec.run.user_code.startup import WORKER_VARIABLE

if TYPE_CHECKING:
    from opspec.result.format import Results

_KINDS = {"json": kinds.RESULTS, "html": kinds.PAGE, "junitxml": kinds.JUNIT}
# With one of these, pytest runs no test.
_LISTING = {
    *("--collect-only", "--collectonly", "--co", "--setup-only", "--setup-plan", "--fixtures"),
    *("--fixtures-per-test", "--cache-show", "--markers", "--version", "-V", "--help", "-h"),
}
# pytest reads these even if they are empty.
_CONFIGURATION = ("conftest.py", "__init__.py", "pytest.ini", "pytest.toml", "pyproject.toml")


def open_report(form: str, path: Path, option: str, arguments: Iterable[Path]) -> Output:
    """The output for a `json`, `html` or `junitxml` report. Raises OpspecError."""
    return Output(
        path, _KINDS[form], option, [*arguments, *(path.parent / each for each in _CONFIGURATION)]
    )


def claim_reports(words: Sequence[str], folder: Path) -> None:
    """Marks the reports that a command line names as unfinished, before pytest has read it.

    A path that must not be replaced is left for the run to refuse.
    """
    if not any(word.startswith(("--opspec-json", "--opspec-html", "--junit")) for word in words):
        return
    if WORKER_VARIABLE in os.environ or _LISTING & set(words):
        return
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--opspec-json", dest="json", nargs="?")
    parser.add_argument("--opspec-html", dest="html", nargs="?")
    parser.add_argument("--junitxml", "--junit-xml", nargs="?")
    named, rest = parser.parse_known_args(words)
    arguments = [folder / word.partition("::")[0] for word in rest if not word.startswith("-")]
    for form, name in vars(named).items():
        if not name:
            continue
        with contextlib.suppress(OpspecError):
            path = folder / os.path.expanduser(os.path.expandvars(name))  # noqa: PTH111
            # A run of other tests keeps its JUnit to itself, unless the last one had specs.
            is_ours = form != "junitxml" or any(word.startswith("--opspec-") for word in words)
            if is_ours or (path.is_file() and Output(path, kinds.OUR_JUNIT, form)):
                mark_unfinished(form, open_report(form, path, form, arguments))


def mark_unfinished(form: str, output: Output) -> None:
    """Writes a report that says that the run did not finish. Raises OpspecError.

    If this run dies, the last one's report must not be taken for its own.
    """
    if output.is_stream:
        return
    gap = Gap("cut short", "it did not start, was killed, or is still running", status=2)
    if form == "junitxml":
        from opspec.plugin.junit import render_empty

        output.replace(render_empty(Account(gaps=[gap])))
    else:
        from opspec.result.format import Results

        output.replace(render_results(form, Results.from_gap(gap)))


def render_results(form: str, results: "Results") -> str:
    if form == "json":
        return results.text()
    from opspec.tools.results.page import render_run_page

    return render_run_page(results)
