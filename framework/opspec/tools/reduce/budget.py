"""The time that a search may take."""

import re

from opspec.errors import OpspecError

_UNITS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}


def parse_duration(text: str) -> float:
    """In seconds."""
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) *(s|m|min|h|)", text.strip().lower())
    if not match or not float(match[1]):
        raise OpspecError(f"--time takes a duration such as 90s, 10m or 1.5h, got '{text}'")
    return float(match[1]) * _UNITS[match[2]]
