"""The functions in a user's file, each as a module of its own."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property, lru_cache

from opspec.errors import SpecError
from opspec.frontends.mlir.boundary import Boundary, adapted
from opspec.frontends.mlir.editing import isolated, public_functions
from opspec.mlir import reading
from opspec.mlir.syntax import ENTRY, Module
from opspec.mlir.types import measure_largest_tensor
from opspec.program import limits
from opspec.program.mlir import UsersMlir
from opspec_lowering.graph import Location

FUNCTION = "function"  # the variable that tells the cases of a file's functions apart


@dataclass(frozen=True)
class Function:
    file: str
    source: str  # the part of the file that it is in
    symbol: str

    @cached_property
    def location(self) -> Location:
        return self._module.symbols[self.symbol].location

    @cached_property
    def isolated(self) -> Module:
        return isolated(self._module, self.symbol)

    @cached_property
    def boundary(self) -> Boundary:
        return adapted(self.isolated)

    @cached_property
    def is_alone(self) -> bool:
        return len(public_functions(self._module)) == 1

    @cached_property
    def record(self) -> UsersMlir:
        """The compiler gets the user's own text wherever that can be called as it is."""
        boundary, text = self.boundary, self._renamed()
        if text and self.is_alone and boundary.module is self.isolated:
            plain, located = text.lstrip("\n").rstrip() + "\n", text
        else:
            plain, located = reading.print_module(boundary.module, self.file)
        return UsersMlir(
            self.file,
            self.source,
            self.symbol,
            plain,
            located,
            checks=boundary.checks,
            takes_output_buffers=boundary.takes_output_buffers,
            largest=measure_largest_tensor(boundary.module.root),
        )

    def _renamed(self) -> str:
        """The source with this function as `main`, if that takes no more than a new word."""
        if self.symbol == ENTRY:
            return self.source
        text, count = re.subn(rf"@{re.escape(self.symbol)}(?![\w.$-])", f"@{ENTRY}", self.source)
        is_declared = re.search(rf"^[^/\n]*func (public )?@{ENTRY}\b", text, re.M)
        return text if count and is_declared and ENTRY not in self._module.symbols else ""

    @cached_property
    def _module(self) -> Module:
        return reading.parse_module(self.source, self.file)


@lru_cache(16)
def functions_in(text: str, file: str) -> dict[str, Function]:
    """The public ones by name. A name that comes again gets a number: main, main_2."""
    parts = reading.split_file(text)
    if len(parts) > limits.MLIR_PARTS:
        raise SpecError(Location(file), f"it has over {limits.MLIR_PARTS} parts between `// -----`")
    found, uses = dict[str, Function](), Counter[str]()
    for part, module in zip(parts, reading.parse_outlines(parts, file), strict=True):
        for op in public_functions(module):
            name = op.symbol
            while name in found:
                uses[op.symbol] += 1
                name = f"{op.symbol}_{uses[op.symbol] + 1}"
            found[name] = Function(file, part, op.symbol)
    if not found:
        raise SpecError(Location(file), "the file has no public function, so nothing can be run")
    return found
