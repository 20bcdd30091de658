"""opspec cache"""

import click

from opspec.iree.cache import Cache, cache_folder, size_cap
from opspec.sizes import format_size


@click.command("cache")
@click.argument("action", type=click.Choice(["show", "clear"]), default="show")
def command(action: str) -> None:
    """Show or clear the compile cache, and the IREE releases installed in it."""
    cache = Cache(cache_folder())
    if action == "clear":
        cache.clear()
    count, size = cache.usage()
    room = f"{format_size(size)} of {format_size(size_cap())}"
    click.echo(f"{cache.folder}: {count:,} compiled cases, {room}")
    if releases := sorted(path.name for path in cache.folder.glob("iree/[0-9]*") if path.is_dir()):
        click.echo(f"IREE releases, outside that cap: {', '.join(releases)}")
