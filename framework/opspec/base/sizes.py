"""Byte counts as people write them. Most runs need neither function, and so not pydantic."""

import re
from functools import cache
from typing import Any

from opspec.errors import OpspecError


@cache
def _binary_sizes() -> Any:
    from pydantic import ByteSize, TypeAdapter

    class BinarySize(ByteSize):
        """As memory is counted, 1M and 1MB are 1 MiB. Nothing may follow the unit."""

        byte_sizes = {"b": 1} | {
            prefix + ending: ByteSize.byte_sizes[f"{prefix}ib"]
            for prefix in "kmgt"
            for ending in ("", "b", "i", "ib")
        }
        byte_string_pattern = r"^\s*(\d+\.?\d*)\s*([a-zA-Z]+)?\s*$"
        byte_string_re = re.compile(byte_string_pattern)

    return TypeAdapter(BinarySize)


def parse_size(text: str, what: str) -> int:
    try:
        return int(_binary_sizes().validate_strings(text))
    except ValueError:
        raise OpspecError(f"{what} must be a size such as 512M or 8GiB, got '{text}'") from None


def format_size(count: int) -> str:
    from pydantic import ByteSize

    return ByteSize(count).human_readable(separator=" ") if count >= 1024 else f"{count} bytes"
