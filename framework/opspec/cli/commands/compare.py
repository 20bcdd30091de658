"""opspec compare"""

from pathlib import Path

import click

from opspec.base.files import write_file
from opspec.tools.results.changes import compare_files
from opspec.tools.results.page import comparison_page
from opspec.tools.results.saving import require_replaceable
from opspec.tools.results.texts import as_markdown, as_text

_FILE = click.Path(path_type=Path, readable=False)


@click.command("compare")
@click.argument("old", type=_FILE)
@click.argument("new", type=_FILE)
@click.option("--markdown", type=_FILE, metavar="FILE", help="also write it for a CI job's summary")
@click.option("--html", type=_FILE, metavar="FILE", help="also write it as a page, with every test")
def command(old: Path, new: Path, markdown: Path | None, html: Path | None) -> None:
    """Say what broke, was mended or changed between two `opspec run --json` files.

    The exit status is 1 if anything broke. Otherwise it is 2 if a file is damaged or its run is
    not complete.
    """
    reports = {"markdown": (markdown, as_markdown), "html": (html, comparison_page)}
    for kind, (path, _) in reports.items():
        if path:
            require_replaceable(path, kind, f"--{kind}")
    comparison = compare_files(old, new)
    click.echo(as_text(comparison))
    for path, render in reports.values():
        if path:
            write_file(path, render(comparison))
    raise SystemExit(comparison.exit_status)
