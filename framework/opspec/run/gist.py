"""What the messages of one fault have in common, whichever graph meets it."""

import re

_LONGEST = 1000  # the patterns take quadratic time
_PLACE = r"^.*?:\d+(:\d+)?: (error: )?|^error: "
_NODE = r"^(\w+) '\w+':"
_PARTICULARS = (
    (r"(undefined symbol|marked illegal):.*", r"\1"),
    (r"(tensor|vector|memref|affine_map|array)<.*>|\w*\[.*\]|[%@][\w$]+", "_"),
    (r"\b(bf16|f8\w+|[fiu]\d+|0x\w+)\b|-?\d+", "_"),
)


def headline(status: str, message: str) -> list[str]:
    """The lines that say what happened, less where."""
    lines = [line[:_LONGEST] for line in message.splitlines()[: 2 if status == "crash" else 1]]
    return [re.sub(_NODE, r"\1:", re.sub(_PLACE, "", line)) for line in lines]


def gist(status: str, message: str) -> str:
    """The same with no names, types or numbers."""
    lines = headline(status, message)
    for pattern, replacement in _PARTICULARS:
        lines = [re.sub(pattern, replacement, line) for line in lines]
    return "; ".join(lines)[:160]
