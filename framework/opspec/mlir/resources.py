"""The data that attributes only name: the blobs at the end of a file, and parameters."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from opspec.program.data import Source
from opspec.program.mlir import Parameter
from opspec_lowering.graph.errors import RuleError

_START, _END = "\n{-#", "#-}"
_BLOB = re.compile(r'("[^"\n]*"|[\w.$-]+)\s*:\s*"0x')


@dataclass(frozen=True, eq=False)
class Resources:
    text: str = ""  # the file's `{-# ... #-}` section
    parameters: Mapping[Parameter, Source] = field(default_factory=dict)

    def __contains__(self, name: str) -> bool:
        return name.strip('"') in self._blobs

    def read_blob(self, name: str) -> bytes:
        if name not in self:
            raise RuleError(f"the file has no data for the resource {name}")
        try:
            return bytes.fromhex(self.text[self._blobs[name.strip('"')]])[4:]  # after its alignment
        except ValueError:
            raise RuleError(f"the data of the resource {name} is not hexadecimal") from None

    def read_parameter(self, name: Parameter) -> memoryview:
        if name not in self.parameters:
            raise RuleError(f"there is no data for the parameter {name}")
        return name.read(self.parameters[name]).data

    def format_blobs(self, names: Iterable[str]) -> str:
        """A section with only these."""
        kept = (name for name in dict.fromkeys(names) if name in self)
        lines = [f'  {name}: "0x' + self.text[self._blobs[name.strip('"')]] + '"' for name in kept]
        blobs = ",\n".join(lines)
        return blobs and f"{_START}\ndialect_resources: {{ builtin: {{\n{blobs}\n}} }}\n{_END}\n"

    @cached_property
    def _blobs(self) -> dict[str, slice]:
        blobs, end = {}, -1
        while found := _BLOB.search(self.text, end + 1):
            if (end := self.text.find('"', found.end())) < 0:
                break
            blobs[found[1].strip('"')] = slice(found.end(), end)
        return blobs


def split_resources(text: str) -> tuple[str, Resources]:
    """The code, which may be a thousandth of a model's file, and the rest."""
    start = text.find(_START)
    end = text.find(_END, start) + len(_END)
    if not 0 <= start < end - len(_END):
        return text, Resources()
    return text[:start] + text[end:], Resources(text[start:end])
