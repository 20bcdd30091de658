"""Byte counts as people write them."""

import re

from opspec.errors import OpspecError

_UNITS = "BKMGT"


def parse_size(text: str, what: str) -> int:
    match = re.fullmatch(r"(\d+\.?\d*)\s*(?:([KMGT])I?)?B?", text.strip().upper())
    if not match:
        raise OpspecError(f"{what} must be a size such as 512M or 8GiB, got '{text}'")
    return int(float(match[1]) * (1 << 10 * _UNITS.index(match[2] or "B")))


def format_size(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{count / (1 << 10 * power):,.1f} {_UNITS[power]}iB" if power else f"{count} bytes"
