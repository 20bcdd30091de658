"""opspec merge"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import click

from opspec.base.files import write_file
from opspec.errors import OpspecError
from opspec.tools.results.causes import words
from opspec.tools.results.format import read_results
from opspec.tools.results.merging import gaps, merged, unmerged
from opspec.tools.results.page import run_page
from opspec.tools.results.saving import require_replaceable

_FILE = click.Path(path_type=Path, readable=False)


@click.command("merge")
@click.argument("paths", nargs=-1, required=True, type=_FILE)
@click.option("--json", "output", type=_FILE, metavar="FILE", help="write them as one file")
@click.option("--html", type=_FILE, metavar="FILE", help="write the report of them all")
def command(paths: Sequence[Path], output: Path | None, html: Path | None) -> None:
    """Join the `opspec run --json` files of shards, or of several machines.

    The exit status is 2 if a shard is missing, damaged or was cut short. Failed tests do not count.
    """
    if not output and not html:
        raise click.UsageError("say what to write, with --json FILE or --html FILE")
    for kind, path in {"json": output, "html": html}.items():
        if path:
            require_replaceable(path, kind, f"--{kind}")
    if output and output.resolve() in map(Path.resolve, paths):
        raise click.UsageError(f"--json would replace {output}, which is one of the files to merge")
    try:
        whole = merged([(path, read_results(path)) for path in paths])
    except OpspecError as error:
        whole = unmerged(str(error))  # or an earlier night's file would be taken for this one's
    if output:
        write_file(output, whole.text())
    if html:
        write_file(html, run_page(whole))
    if counts := Counter(words(each.status) for each in whole.results).most_common():
        click.echo(", ".join(f"{count:,} {status}" for status, count in counts))
    if missing := list(gaps(whole)):
        click.echo("\n".join(missing), err=True)
        raise SystemExit(2)
