"""Finds back ends. An entry point's name is a kind of target, and its object a `Backend` class."""

from importlib.metadata import EntryPoint
from typing import TYPE_CHECKING

from opspec.base.installed import find_entry_points
from opspec.errors import OpspecError

if TYPE_CHECKING:
    from opspec.backends.protocol import Backend

GROUP = "opspec.backends"
DEFAULT_KIND = "cpu"
_registered: dict[str, type["Backend"]] = {}


def register(kind: str, backend: type["Backend"]) -> None:
    """Adds a kind of target whose back end is in no installed package."""
    _registered[kind] = backend


def find_registered(kind: str) -> type["Backend"] | None:
    return _registered.get(kind)


def is_installed(kind: str) -> bool:
    return kind in (DEFAULT_KIND, *_find_entry_points())


def list_kinds() -> list[str]:
    """Imports no back end."""
    return list(dict.fromkeys([DEFAULT_KIND, *sorted(_find_entry_points()), *_registered]))


def load_backend(kind: str) -> type["Backend"]:
    if kind in _registered:
        return _registered[kind]
    if kind not in _find_entry_points():
        raise OpspecError(f"no installed package has the target '{kind}'; install opspec again")
    entry = _find_entry_points()[kind]
    try:
        backend: type[Backend] = entry.load()
    except ImportError as error:
        raise OpspecError(
            f"the target '{kind}' did not load from {entry.module}: {error}"
        ) from None
    return backend


def _find_entry_points() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in find_entry_points(GROUP)}
