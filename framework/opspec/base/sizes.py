"""Byte counts as people write them."""

import re

from pydantic import ByteSize, TypeAdapter

from opspec.errors import OpspecError


class _BinarySize(ByteSize):
    """As memory is counted, 1M and 1MB are 1 MiB. Nothing may follow the unit."""

    byte_sizes = {"b": 1} | {
        prefix + ending: ByteSize.byte_sizes[f"{prefix}ib"]
        for prefix in "kmgt"
        for ending in ("", "b", "i", "ib")
    }
    byte_string_pattern = r"^\s*(\d+\.?\d*)\s*([a-zA-Z]+)?\s*$"
    byte_string_re = re.compile(byte_string_pattern)


def parse_size(text: str, what: str) -> int:
    try:
        return int(TypeAdapter(_BinarySize).validate_strings(text))
    except (ValueError, OverflowError):
        raise OpspecError(f"{what} must be a size such as 512M or 8GiB, got '{text}'") from None


def format_size(count: int) -> str:
    return ByteSize(count).human_readable(separator=" ") if count >= 1024 else f"{count} bytes"
