"""opspec known-failures"""

import json
from pathlib import Path

import click

from opspec.base.files import write_files
from opspec.errors import OpspecError
from opspec.result.last_run import LAST_RUN, decode_last_run
from opspec.run.conftests import load_conftests
from opspec.tools.known_failures.results import LastRun
from opspec.tools.known_failures.update import plan_update
from opspec.tools.known_failures.writing import lock_lists


@click.group("known-failures")
def command() -> None:
    """Keep the known-failures.yaml files."""


@command.command()
@click.option("--reason", default="", metavar="TEXT", help="why the new failures are accepted")
@click.option("--pin", is_flag=True, help="also pin the entries that accept any wrong result")
@click.option(
    "--cache-dir",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="pytest's cache (default: the nearest .pytest_cache, here or above)",
)
def update(reason: str, pin: bool, cache_dir: Path | None) -> None:
    """Add the last run's failures, and drop or narrow the entries that it showed to be stale."""
    record = _find_last_run(cache_dir)
    try:
        written, recorded = record.stat().st_mtime_ns, record.read_bytes()
        run = LastRun(*decode_last_run(json.loads(recorded)))
    except (OSError, ValueError, LookupError, TypeError):
        raise OpspecError(f"cannot read the last run from {record}; run the specs again") from None
    with lock_lists(run.lists()):
        run.require_unchanged_since(written)
        load_conftests(sorted(set(map(run.spec_of, run.results))))
        changes = plan_update(run, reason, pin)
        write_files(changes.texts)
    click.echo("\n".join(changes.done) or "nothing to change")
    for warning in dict.fromkeys(changes.warnings):
        click.echo(warning, err=True)


def _find_last_run(cache: Path | None) -> Path:
    here = Path.cwd()
    caches = [cache] if cache else [folder / ".pytest_cache" for folder in (here, *here.parents)]
    for path in (folder / "v" / LAST_RUN for folder in caches):
        if path.is_file():
            return path
    raise OpspecError(
        f"no run is recorded in {cache or 'a .pytest_cache here or above'}; "
        "run the specs first, or name pytest's cache with --cache-dir"
    )
