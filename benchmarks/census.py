"""Counts the MIGraphX verify tests whose ops all have a counterpart in docs/importing.md."""

import csv
import re
from collections import Counter
from pathlib import Path

import click

from opspec_lowering.ops import OPS

PAGE = Path(__file__).parent.parent / "docs" / "importing.md"
# What a test can need besides its ops, and a spec cannot say as the test does.
FOREIGN_FEATURES = {"graph_pass", "compile_options", "packed_4bit"}


def mapped_ops() -> set[str]:
    """MIGraphX's names in the page's table, once each of ours is found in the registry."""
    section = PAGE.read_text(encoding="utf-8").partition("\n### MIGraphX's ops\n")[2]
    mapped: set[str] = set()
    for row in (line for line in section.splitlines() if line.startswith("| `")):
        left, right = row.split("|")[1:3]
        theirs = re.findall(r"`(\w+)`", left)
        ours = theirs if right.strip() == "=" else re.findall(r"`(\w+)`", right)
        if not ours or set(ours) - OPS.keys():
            raise click.ClickException(
                f"{PAGE.name} maps {theirs} to {ours}, which are not all ops"
            )
        mapped.update(theirs)
    return mapped


@click.command()
@click.argument("census", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def main(census: Path) -> None:
    """CENSUS is a TSV file with a row a test, and comma-separated `ops` and `features`."""
    with census.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.DictReader(file, delimiter="\t", restval="")
        if not {"ops", "features"} <= set(reader.fieldnames or ()):
            raise click.ClickException(f"{census} needs the columns `ops` and `features`")
        rows = [(set(row["ops"].split(",")), set(row["features"].split(","))) for row in reader]
    mapped = mapped_ops()
    covered = [features for ops, features in rows if ops <= mapped]
    plain = sum(features.isdisjoint(FOREIGN_FEATURES) for features in covered)
    missing = Counter(name for ops, _ in rows for name in sorted(ops - mapped))
    click.echo(f"{len(covered)} of {len(rows)} tests have all their ops")
    click.echo(f"{plain} of those use none of {', '.join(sorted(FOREIGN_FEATURES))}")
    click.echo("missing: " + ", ".join(f"{name} ({n})" for name, n in missing.most_common()))


if __name__ == "__main__":
    main()
