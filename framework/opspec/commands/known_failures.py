"""opspec known-failures"""

import json
from pathlib import Path

import click

from opspec.commands.common import load_conftests
from opspec.errors import OpspecError
from opspec.known.results import LastRun
from opspec.known.update import plan
from opspec.plugin.records import LAST_RUN


@click.group("known-failures")
def command() -> None:
    """Keep the known-failures.yaml files."""


@command.command()
@click.option("--reason", default="", metavar="TEXT", help="why the new failures are accepted")
@click.option(
    "--cache-dir",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="pytest's cache (default: the nearest .pytest_cache, here or above)",
)
def update(reason: str, cache_dir: Path | None) -> None:
    """Add the last run's failures, and drop or narrow the entries that it showed to be stale."""
    record = _record_file(cache_dir)
    try:
        run = LastRun(json.loads(record.read_bytes()))
    except (OSError, ValueError, LookupError, TypeError):
        raise OpspecError(f"cannot read the last run from {record}; run the specs again") from None
    run.require_unchanged_since(record.stat().st_mtime_ns)
    load_conftests(sorted({result.spec for result in run.results}))
    changes = plan(run, reason)
    changes.write()
    click.echo("\n".join(changes.done) or "nothing to change")
    for warning in dict.fromkeys(changes.warnings):
        click.echo(warning, err=True)


def _record_file(cache: Path | None) -> Path:
    here = Path.cwd()
    caches = [cache] if cache else [folder / ".pytest_cache" for folder in (here, *here.parents)]
    for path in (folder / "v" / LAST_RUN for folder in caches):
        if path.is_file():
            return path
    raise OpspecError(
        f"no run is recorded in {cache or 'a .pytest_cache here or above'}; "
        "run the specs first, or name pytest's cache with --cache-dir"
    )
