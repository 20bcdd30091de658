"""Turns any text into a name that a spec may give to a tensor."""

import itertools
import keyword
import re
from collections.abc import Iterable

from opspec.language.expressions import LITERALS
from opspec_lowering.graph.dtypes import dtype_named

_LONGEST = 64


def is_name(text: str) -> bool:
    """Whether a spec may define it. Dots join the parts of a name such as `conv1.weight`."""
    parts = text.split(".")
    is_reserved = text.lower() in LITERALS or any(map(keyword.iskeyword, parts))
    return not is_reserved and all(part.isidentifier() for part in parts)


def make_identifier(text: str) -> str:
    """Its letters and digits, joined by `_`. Of a long text it keeps the end, which says most."""
    words = re.findall(r"[A-Za-z0-9]+", text)
    while words[1:] and len("_".join(words)) > _LONGEST:
        del words[0]
    name = "_".join(words)[:_LONGEST]
    name = name if name[:1].isalpha() else f"t{name}"
    return (
        name if is_name(name) and name.lower() != "null" and not dtype_named(name) else f"{name}_"
    )


def make_dotted_name(path: str) -> str:
    """Such as `layers_3.mlp` for `layers.3.mlp`, since no part may start with a digit."""
    return ".".join(map(make_identifier, re.split(r"\.(?=[A-Za-z])", path)))


class UniqueNames:
    """Hands out each name once."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self._counters: dict[str, itertools.count[int]] = {}

    def claim(self, wanted: str) -> str:
        """The wanted name if it is free, else that name with a number from 2 on."""
        return self.claim_numbered(wanted, 2) if wanted in self.taken else self._take(wanted)

    def claim_numbered(self, stem: str, first: int = 1) -> str:
        numbers = self._counters.setdefault(stem, itertools.count(first))
        names = (f"{stem.rstrip('_')}_{number}" for number in numbers)
        return self._take(next(name for name in names if name not in self.taken))

    def _take(self, name: str) -> str:
        self.taken.add(name)
        return name
