"""opspec cache"""

import click

from opspec.backends.iree.releases import installed_releases, remove_releases
from opspec.base.cache import Cache, cache_folder, size_cap
from opspec.base.sizes import format_size


@click.command("cache")
@click.argument("action", type=click.Choice(["show", "clear"]), default="show")
def command(action: str) -> None:
    """Show or clear the compile cache, and the IREE releases installed in it."""
    cache = Cache(cache_folder())
    if action == "clear":
        cache.clear()
        remove_releases(cache.folder)
    count, size = cache.usage()
    room = f"{format_size(size)} of {format_size(size_cap())}"
    click.echo(f"{cache.folder}: {count:,} compiled cases, {room}")
    if releases := ", ".join(path.name for path in installed_releases(cache.folder)):
        click.echo(f"IREE releases, outside that cap: {releases}")
    if action == "clear" and (size or releases):
        click.echo("What is left is damaged, protected, or mixed with files that are not opspec's.")
