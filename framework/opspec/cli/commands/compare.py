"""opspec compare"""

from pathlib import Path

import click

from opspec.cli.commands.reporting import REPORT, ReportingCommand, Reports
from opspec.result import kinds
from opspec.tools.results.changes import compare_files
from opspec.tools.results.page import render_comparison_page
from opspec.tools.results.texts import format_markdown, format_text


@click.command(
    "compare",
    cls=ReportingCommand,
    kinds={"markdown": kinds.COMPARISON, "html": kinds.COMPARISON_PAGE},
)
@click.argument("old", type=REPORT)
@click.argument("new", type=REPORT)
@click.option(
    "--markdown", type=REPORT, metavar="FILE", help="also write it for a CI job's summary"
)
@click.option(
    "--html", type=REPORT, metavar="FILE", help="also write it as a page, with every test"
)
@click.option("--allow-vanished", is_flag=True, help="a test that is no longer run is no failure")
def command(old: Path, new: Path, allow_vanished: bool, reports: Reports) -> None:
    """Say what broke, was mended or changed between two `opspec run --json` files.

    The exit status is 1 if anything broke or vanished. Otherwise it is 2 if a file is damaged, or
    its run did not judge all that it was asked to.
    """
    comparison = compare_files(old, new, allow_vanished)
    for form, output in reports.items():
        output.write(
            format_markdown(comparison)
            if form == "markdown"
            else render_comparison_page(comparison)
        )
    click.echo(format_text(comparison))
    raise SystemExit(comparison.exit_status)
