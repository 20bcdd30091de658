"""MLIR as plain records, and back to text in the generic form.

Types and attributes stay text, so the records hold any dialect of any release.
"""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from opspec.mlir.resources import Resources
from opspec_lowering.graph import Location

ENTRY = "main"  # what the function under test is called
CALLS = ("func.call", "util.call")
FUNCTIONS = ("func.func", "util.func")


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    location: Location
    operands: tuple[str, ...] = ()
    operand_types: tuple[str, ...] = ()
    results: tuple[str, ...] = ()
    result_types: tuple[str, ...] = ()
    properties: Mapping[str, str] = field(default_factory=dict)
    attributes: Mapping[str, str] = field(default_factory=dict)
    regions: tuple[tuple["Block", ...], ...] = ()
    successors: tuple[str, ...] = ()
    label: str = ""  # the name in its location, such as jit(f)/layer_1/mul

    def get(self, key: str, default: str = "") -> str:
        """A property or an attribute: releases differ in which it is."""
        return self.properties.get(key, self.attributes.get(key, default))

    @property
    def symbol(self) -> str:
        return self.get("sym_name")[1:-1]

    @property
    def has_location(self) -> bool:
        """Whether more is known of its place than the file."""
        return self.location != Location(self.location.file)

    @property
    def body(self) -> "Block":
        return self.regions[0][0]

    @cached_property
    def uses(self) -> frozenset[str]:
        """Its operands, and the values from outside that its regions read."""
        blocks = [block for region in self.regions for block in region]
        inner = {name for block in blocks for op in block.ops for name in op.uses}
        own = {name for block in blocks for name in block.types}
        return frozenset(self.operands) | (inner - own)

    def nested(self) -> Iterator["Op"]:
        """Itself, and every op inside it."""
        yield self
        for region in self.regions:
            for block in region:
                for op in block.ops:
                    yield from op.nested()


@dataclass(frozen=True, eq=False)
class Block:
    label: str
    arguments: Mapping[str, str]  # each one's type
    ops: tuple[Op, ...]

    @cached_property
    def types(self) -> dict[str, str]:
        """The type of every value that the block defines."""
        made = (zip(op.results, op.result_types, strict=True) for op in self.ops)
        return {**self.arguments, **{name: type_ for pairs in made for name, type_ in pairs}}

    @cached_property
    def makers(self) -> dict[str, Op]:
        return {name: op for op in self.ops for name in op.results}

    @property
    def yielded(self) -> tuple[str, ...]:
        return self.ops[-1].operands

    def cone(
        self, wanted: Iterable[str], known: Collection[str] = (), effects: bool = False
    ) -> list[Op]:
        """The ops that it takes to compute these values from those that are known."""
        needed, ops = set(wanted).difference(known), []
        for op in reversed(self.ops[:-1]):
            if not needed.isdisjoint(op.results) or (effects and _has_effects(op)):
                ops.append(op)
                needed |= op.uses.difference(known)
        return ops[::-1]


def _has_effects(op: Op) -> bool:
    return any(
        each.name.endswith((".call", ".store")) or (each is op and not op.results)
        for each in op.nested()
    )


@dataclass(frozen=True, eq=False)
class Module:
    root: Op
    resources: Resources = field(default_factory=Resources)
    tools: Path | None = None  # the folder of the IREE that printed it

    @cached_property
    def symbols(self) -> dict[str, Op]:
        return {op.symbol: op for op in self.root.body.ops if op.symbol}

    def text(self, locations: bool = True) -> str:
        return "".join([*_print_op(self.root, locations), self.resources.text, "\n"])


def _print_op(op: Op, locations: bool) -> Iterator[str]:
    if op.results:
        group = op.results[0].partition("#")
        yield f"{group[0]}:{len(op.results)} = " if group[1] else f"{', '.join(op.results)} = "
    yield f'"{op.name}"({", ".join(op.operands)})'
    if op.successors:
        yield f"[{', '.join(op.successors)}]"
    if op.properties:
        yield f" <{format_dictionary(op.properties)}>"
    for number, region in enumerate(op.regions):
        yield ", {\n" if number else " ({\n"
        for block in region:
            arguments = ", ".join(f"{name}: {type_}" for name, type_ in block.arguments.items())
            yield f"{block.label}({arguments}):\n"
            for each in block.ops:
                yield from _print_op(each, locations)
        yield "})" if number == len(op.regions) - 1 else "}"
    if op.attributes:
        yield f" {format_dictionary(op.attributes)}"
    yield f" : {format_function_type(op.operand_types, op.result_types)}"
    if locations:
        at = op.location
        yield f" loc({json.dumps(at.file, ensure_ascii=False)}:{at.line}:{at.column})"
    yield "\n"


def format_dictionary(entries: Mapping[str, str]) -> str:
    return "{" + ", ".join(f"{key} = {text}" for key, text in entries.items()) + "}"


def format_function_type(arguments: Iterable[str], results: Iterable[str]) -> str:
    return f"({', '.join(arguments)}) -> ({', '.join(results)})"
