"""opspec merge"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import click

from opspec.cli.commands.reporting import REPORT, ReportingCommand, Reports, end_command
from opspec.result import kinds
from opspec.result.status import name_status
from opspec.tools.results.merging import make_account, merge_files
from opspec.tools.results.page import render_run_page


@click.command(
    "merge", cls=ReportingCommand, kinds={"json": kinds.MERGED_RESULTS, "html": kinds.PAGE}
)
@click.argument("paths", nargs=-1, required=True, type=REPORT)
@click.option("--json", type=REPORT, metavar="FILE", help="write them as one file")
@click.option("--html", type=REPORT, metavar="FILE", help="write the report of them all")
def command(paths: Sequence[Path], reports: Reports) -> None:
    """Join the `opspec run --json` files of shards, or of several machines.

    The exit status is 2 if not all was judged, as when a shard is missing, damaged or was cut
    short. Failed tests do not count.
    """
    if not reports:
        raise click.UsageError("say what to write, with --json FILE or --html FILE")
    whole = merge_files(paths)
    for form, output in reports.items():
        output.write(whole.text() if form == "json" else render_run_page(whole))
    if counts := Counter(name_status(each.status) for each in whole.results).most_common():
        click.echo(", ".join(f"{count:,} {status}" for status, count in counts))
    end_command("merge", make_account(whole))
