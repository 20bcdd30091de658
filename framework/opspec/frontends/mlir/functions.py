"""The functions in a user's file, each as a module of its own."""

import itertools
import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path

from opspec.errors import SpecError
from opspec.frontends.mlir.abi import find_state, pass_state
from opspec.frontends.mlir.boundary import Boundary, adapted
from opspec.frontends.mlir.commands import Command, RunFlags, read_run_flags, remove_run_commands
from opspec.frontends.mlir.editing import isolated, list_inner_modules, public_functions
from opspec.frontends.mlir.kernels import call_kernels, is_kernel
from opspec.frontends.mlir.parameters import ParameterFile
from opspec.mlir import reading
from opspec.mlir.syntax import ENTRY, Module
from opspec.mlir.types import measure_largest_tensor, measure_live_tensors
from opspec.program import limits
from opspec.program.mlir import UsersMlir, WrittenForm
from opspec_lowering.graph import Location
from opspec_lowering.graph.errors import abridged

FUNCTION = "function"  # the variable that tells the cases of a file's functions apart


@dataclass(frozen=True)
class Function:
    file: str
    source: str  # the part of the file that it is in
    symbol: str
    first_line: int = 1  # of that part
    command: RunFlags | None = None  # from the file's comments
    parameter_files: tuple[ParameterFile, ...] = ()

    @cached_property
    def location(self) -> Location:
        return self._module.symbols[self.symbol].location

    @cached_property
    def isolated(self) -> Module:
        return isolated(self._module, self.symbol)

    @cached_property
    def boundary(self) -> Boundary:
        files, command = self.parameter_files, self.command
        if command and not files:
            quoted = map(ParameterFile.parse, command.get_all("parameters"))
            files = tuple(replace(f, path=command.find_file(str(f.path))) for f in quoted)
        return adapted(self.isolated, files)

    @cached_property
    def is_alone(self) -> bool:
        return len(public_functions(self._module)) == 1 and not list_inner_modules(self._module)

    @cached_property
    def record(self) -> UsersMlir:
        boundary, written = self.boundary, None
        if boundary.written.root is not boundary.module.root:
            texts = self._print(boundary.written)
            written = WrittenForm(*texts, boundary.output_buffers, boundary.read_back)
        return UsersMlir(
            self.file,
            remove_run_commands(self.source),
            self.symbol,
            *self._print(boundary.module),
            checks=boundary.checks,
            written_form=written,
            parameters=boundary.module.resources.parameters,
            largest=measure_largest_tensor(boundary.module.root),
            most_live=measure_live_tensors(boundary.module.root),
        )

    def open_state(self) -> "Function | None":
        """The same with its state among the arguments. Checks hold only for the initial state."""
        if "mutable" not in self.source or re.search(r'check\.expect|@"?opspec_', self.source):
            return None
        if not (stores := find_state(self._module, self.isolated)):
            return None
        source = reading.print_module(pass_state(self.isolated, stores), self.file)[1]
        command = self.command and replace(
            self.command, flags=tuple(f for f in self.command.flags if f[0] == "parameters")
        )
        return replace(self, source=source, symbol=ENTRY, command=command)

    def _print(self, module: Module) -> tuple[str, str]:
        """The compiler gets the user's own text wherever that can be called as it is."""
        if module.root is self.isolated.root and self.is_alone and (text := self._renamed()):
            return text.lstrip("\n").rstrip() + "\n", text
        return reading.print_module(module, self.file)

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
    found: dict[str, Function] = {}
    for part, module in zip(parts, reading.parse_outlines(parts, file), strict=True):
        first_line = len(part) - len(part.lstrip("\n")) + 1
        for source, symbol in _list_functions(part, module, file):
            found[_number_name(symbol, found)] = Function(file, source, symbol, first_line)
    if not found:
        raise SpecError(Location(file), "the file has no public function, so nothing can be run")
    return found


def _list_functions(part: str, outline: Module, file: str) -> Iterator[tuple[str, str]]:
    """Each one's symbol, after the text in which it can be called."""
    if any(op.name.startswith("vhlo.") for op in outline.root.body.ops):
        outline = reading.parse_module(part := reading.convert_vhlo(part, file), file)
    if functions := [op for op in public_functions(outline) if not is_kernel(op)]:
        yield from ((part, op.symbol) for op in functions)
    elif not list_inner_modules(outline) and any(map(is_kernel, outline.root.nested())):
        for module in call_kernels(reading.parse_module(part, file)):
            yield reading.print_module(module, file)[1], public_functions(module)[0].symbol
    if list_inner_modules(outline):
        for module in list_inner_modules(reading.parse_module(part, file)):
            yield from _list_functions(reading.print_module(module, file)[1], module, file)


def _number_name(name: str, taken: Container[str]) -> str:
    numbered = (f"{name}_{number}" for number in itertools.count(2))
    return next(each for each in itertools.chain([name], numbered) if each not in taken)


def bind_commands(
    functions: Mapping[str, Function], commands: Iterable[Command], folder: Path
) -> dict[str, Function]:
    """Each command that gives data goes to its function, which is a case for each that differs."""
    bound, seen = dict(functions), set()
    for flags in (read_run_flags(each, folder) for each in commands if each.gives_data):
        name = _find_called(flags, functions)
        if (name, flags.flags) not in seen:
            seen.add((name, flags.flags))
            case = _number_name(name, bound) if bound[name].command else name
            bound[case] = replace(functions[name], command=flags)
    return bound


def _find_called(flags: RunFlags, functions: Mapping[str, Function]) -> str:
    """In the part of the file that the command is in, or else in any."""
    wanted = flags.get("function").removesuffix("$async")
    named = {name: f for name, f in functions.items() if wanted in ("", f.symbol)}
    starts = [f.first_line for f in functions.values() if f.first_line <= flags.location.line]
    near = [name for name, f in named.items() if f.first_line == max(starts, default=0)]
    if len(found := near or list(named)) == 1:
        return found[0]
    listed = abridged(found or list(functions), 8)
    if not found:
        raise flags.error(f"there is no function '{wanted}'; the file has {listed}")
    raise flags.error(f"it needs --function, since it could mean any of {listed}")


def add_state_cases(functions: Mapping[str, Function]) -> dict[str, Function]:
    """State starts as zeros, mostly, from which code that loses it would get the right result."""
    cases, seen = dict(functions), set()
    for name, function in functions.items():
        if (key := (function.source, function.symbol)) not in seen:
            seen.add(key)
            if opened := function.open_state():
                cases[_number_name(f"{name}_with_state", cases)] = opened
    return cases


def with_parameters(function: Function, files: Sequence[ParameterFile]) -> Function:
    return replace(function, parameter_files=tuple(files)) if files else function
