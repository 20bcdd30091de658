"""Small operations on users' text."""

from collections.abc import Iterable


def clean_text(text: str) -> str:
    """Escapes what UTF-8 cannot encode, which a file's name may hold."""
    return text.encode(errors="backslashreplace").decode()


def split_lists(lists: Iterable[str]) -> list[str]:
    """The items of an option that may be repeated, and may have commas in each value."""
    return [item.strip() for text in lists for item in text.split(",") if item.strip()]
