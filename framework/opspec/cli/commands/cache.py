"""opspec cache"""

import click

from opspec.backends.releases import SHELVES
from opspec.base.cache import Cache, cache_folder, size_cap
from opspec.base.sizes import format_size


@click.command("cache")
@click.argument("action", type=click.Choice(["show", "clear"]), default="show")
def command(action: str) -> None:
    """Show or clear the compile cache, and the releases of compilers installed in it."""
    cache = Cache(cache_folder())
    if action == "clear":
        cache.clear()
        for shelf in SHELVES:
            shelf.clear(cache.folder)
    count, size = cache.usage()
    room = f"{format_size(size)} of {format_size(size_cap())}"
    click.echo(f"{cache.folder}: {count:,} compiled cases, {room}")
    releases = {each.title: found for each in SHELVES if (found := each.installed(cache.folder))}
    for title, found in releases.items():
        click.echo(f"{title} releases, outside that cap: {', '.join(path.name for path in found)}")
    if action == "clear" and (size or releases):
        click.echo("What is left is damaged, protected, or mixed with files that are not opspec's.")
