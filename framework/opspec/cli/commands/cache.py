"""opspec cache"""

import click

from opspec.backends.releases import RELEASE_STORES
from opspec.base.cache import Cache, find_cache_folder, read_size_cap
from opspec.base.sizes import format_size


@click.command("cache")
@click.argument("action", type=click.Choice(["show", "clear"]), default="show")
def command(action: str) -> None:
    """Show or clear the compile cache, and the releases of compilers installed in it."""
    cache = Cache(find_cache_folder())
    if action == "clear":
        cache.clear()
        for store in RELEASE_STORES:
            store.clear(cache.folder)
    count, size = cache.usage()
    room = f"{format_size(size)} of {format_size(read_size_cap())}"
    click.echo(f"{cache.folder}: {count:,} compiled cases, {room}")
    releases = {
        each.title: found for each in RELEASE_STORES if (found := each.installed(cache.folder))
    }
    for title, found in releases.items():
        click.echo(f"{title} releases, outside that cap: {', '.join(path.name for path in found)}")
    if action == "clear" and (size or releases):
        click.echo("What is left is damaged, protected, or mixed with files that are not opspec's.")
