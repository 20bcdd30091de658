"""What a compiler's words for one fault have in common, whichever graph meets it."""

import re

_LONGEST = 1000  # the patterns take quadratic time
_PARTICULARS = (
    (r"^.*?:\d+(:\d+)?: (error: )?|^error: ", ""),
    (r"(undefined symbol|marked illegal):.*", r"\1"),
    (r"(tensor|vector|memref|affine_map|array)<.*>|\w*\[.*\]|[%@][\w$]+", "_"),
    (r"\b(bf16|f8\w+|[fiu]\d+|0x\w+)\b|-?\d+", "_"),
)


def gist(headline: str) -> str:
    """The headline with no places, names, types or numbers."""
    parts = headline[:_LONGEST].split("; ")
    for pattern, replacement in _PARTICULARS:
        parts = [re.sub(pattern, replacement, part) for part in parts]
    return "; ".join(parts)[:160]
