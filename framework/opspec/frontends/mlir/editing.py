"""Changes to a module's records."""

import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from opspec.mlir.parsing import split_list
from opspec.mlir.syntax import CALLS, ENTRY, FUNCTIONS, Block, Module, Op, format_function_type
from opspec_lowering.graph import Location

Typed = tuple[str, str]  # a value's name and its type

_PRIVATE = {"sym_visibility": '"private"'}
# It also matches a whole string, with no group, since an @ in one names nothing.
_REFERENCE = re.compile(r'@(?:"([^"]*)"|([\w.$-]+))|"[^"\\]*(?:\\.[^"\\]*)*"')
CALL_DEPTH = 8  # to which calls are looked into


def public_functions(module: Module) -> list[Op]:
    """Without benchmarks, and without `f$async` where `f` calls it."""
    functions = (op for op in module.symbols.values() if op.name in FUNCTIONS and op.regions[0])
    public = {op.symbol: op for op in functions if op.get("sym_visibility") in ("", '"public"')}
    hidden = {f"{name}$async" for name in public}
    return [
        op
        for name, op in public.items()
        if name not in hidden and "iree.benchmark" not in op.get("iree.reflection")
    ]


def list_inner_modules(module: Module) -> list[Module]:
    """Those with functions of their own, as when several are pasted into one file."""
    ops = (op for op in module.root.body.ops if op.name == "builtin.module")
    inner = (replace(module, root=op) for op in ops)
    return [each for each in inner if public_functions(each) or list_inner_modules(each)]


def find_callee(module: Module, op: Op) -> Op | None:
    return module.symbols.get(op.get("callee")[1:].strip('"')) if op.name in CALLS else None


def mapped(op: Op, change: Callable[[Op], Op]) -> Op:
    """With `change` applied to every op, from the inside out."""

    def inside(block: Block) -> Block:
        return replace(block, ops=tuple(mapped(each, change) for each in block.ops))

    return change(replace(op, regions=tuple(tuple(map(inside, each)) for each in op.regions)))


def with_texts(op: Op, change: Callable[[str], str]) -> Op:
    """Of its own attributes."""
    properties, attributes = (
        {key: change(text) for key, text in each.items()} for each in (op.properties, op.attributes)
    )
    return replace(op, properties=properties, attributes=attributes)


def with_set(op: Op, changes: Mapping[str, str | None]) -> Op:
    """None removes an attribute."""
    rest = {key: text for key, text in op.attributes.items() if key not in changes}
    own = {key: text for key, text in {**op.properties, **changes}.items() if text is not None}
    return replace(op, properties=own, attributes=rest)


def with_top(module: Module, ops: Iterable[Op]) -> Module:
    body = replace(module.root.body, ops=tuple(ops))
    return replace(module, root=replace(module.root, regions=((body,),)))


def with_entry(module: Module, function: Op) -> Module:
    return with_top(module, (function if op.symbol == ENTRY else op for op in module.root.body.ops))


def list_references(op: Op) -> set[str]:
    texts = (
        t for each in op.nested() for t in (*each.properties.values(), *each.attributes.values())
    )
    return {a or b for text in texts if "@" in text for a, b in _REFERENCE.findall(text)}


def isolated(module: Module, symbol: str) -> Module:
    """Only what this function needs, with itself as `main` and all others private."""
    inner = {each.root for each in list_inner_modules(module)}
    unnamed = (op for op in module.root.body.ops if not op.symbol and op not in inner)
    pending = [module.symbols[symbol], *unnamed]
    # A device is a global that only the module's own attributes may name.
    pending += [op for op in module.symbols.values() if "hal.device" in op.get("type")]
    kept: set[Op] = set()
    while pending:
        if (op := pending.pop()) not in kept:
            kept.add(op)
            pending += [
                module.symbols[name] for name in list_references(op) & module.symbols.keys()
            ]
    names = {ENTRY: symbol, symbol: ENTRY}

    def swapped(found: re.Match[str]) -> str:
        name = names.get(found[1] or found[2])
        return found[0] if name is None else f'@"{name}"'

    def kept_as(op: Op) -> Op:
        if op.name in FUNCTIONS and op.symbol != symbol:
            op = with_set(op, _PRIVATE)
        if op.symbol in names:
            op = with_set(op, {"sym_name": f'"{names[op.symbol]}"'})
        return mapped(op, lambda each: with_texts(each, lambda text: _REFERENCE.sub(swapped, text)))

    return with_top(module, (kept_as(op) for op in module.root.body.ops if op in kept))


def renamed(op: Op, name: Callable[[str], str]) -> Op:
    """With another name for each value that it, or an op inside it, defines or reads."""

    def change(each: Op) -> Op:
        regions = tuple(
            tuple(
                replace(b, arguments={name(n): t for n, t in b.arguments.items()}) for b in region
            )
            for region in each.regions
        )
        operands, results = (tuple(map(name, names)) for names in (each.operands, each.results))
        return replace(each, operands=operands, results=results, regions=regions)

    return mapped(op, change)


def returning(function: Op) -> list[Block]:
    return [block for block in function.regions[0] if block.ops[-1].name.endswith(".return")]


def with_blocks(function: Op, blocks: Sequence[Block]) -> Op:
    """With the signature that they have. Attributes stay on the arguments that stay."""
    new = replace(function, regions=(tuple(blocks),))
    results = returning(new)[0].ops[-1].operand_types
    changes: dict[str, str | None] = {
        "function_type": format_function_type(blocks[0].arguments.values(), results)
    }
    if results != returning(function)[0].ops[-1].operand_types:
        changes |= {"res_attrs": None, "tied_operands": None}
    if any(text.startswith("tensor<") for text in (*blocks[0].arguments.values(), *results)):
        changes["iree.abi.stub"] = None  # so that IREE wraps it again
    if [*blocks[0].arguments.items()] != [*function.body.arguments.items()]:
        old = dict(zip(function.body.arguments, argument_attributes(function), strict=True))
        listed = ", ".join(old.get(name, "{}") for name in blocks[0].arguments)
        changes |= {"arg_attrs": f"[{listed}]" if listed else None, "tied_operands": None}
    return with_set(new, changes)


def argument_attributes(function: Op) -> list[str]:
    return split_list(function.get("arg_attrs", "[]")) or ["{}"] * len(function.body.arguments)


def with_returned(block: Block, more: Sequence[Op], values: Sequence[Typed]) -> Block:
    """`more` runs just before it returns."""
    names, types = (tuple(pair[n] for pair in values) for n in (0, 1))
    last = replace(block.ops[-1], operands=names, operand_types=types)
    return replace(block, ops=(*block.ops[:-1], *more, last))


def make_function(
    name: str,
    at: Location,
    arguments: Mapping[str, str],
    ops: Sequence[Op],
    results: Sequence[Typed],
) -> Op:
    block = with_returned(Block("^bb0", arguments, (Op("util.return", at),)), ops, results)
    signature = format_function_type(arguments.values(), block.ops[-1].operand_types)
    properties = {"sym_name": f'"{name}"', "function_type": signature}
    return Op("util.func", at, properties=properties, regions=((block,),))


class Writer:
    """Makes ops, whose results have names that MLIR's printer never gives."""

    def __init__(self, prefix: str = "new") -> None:
        self.ops: list[Op] = []
        self._names = (f"%{prefix}_{number}_" for number in itertools.count())

    def name(self) -> str:
        return next(self._names)

    def add(
        self,
        name: str,
        at: Location,
        operands: Sequence[Typed],
        result: str,
        named: str = "",
        **properties: str,
    ) -> Typed:
        (made,) = self.add_many(name, at, operands, [result], **properties)
        self.ops[-1] = replace(self.ops[-1], results=(named or made[0],))
        return named or made[0], result

    def add_many(
        self,
        name: str,
        at: Location,
        operands: Sequence[Typed],
        results: Sequence[str],
        **properties: str,
    ) -> list[Typed]:
        made = tuple(self.name() for _ in results)
        names, types = (tuple(pair[n] for pair in operands) for n in (0, 1))
        self.ops.append(Op(name, at, names, types, made, tuple(results), properties))
        return list(zip(made, results, strict=True))

    def taken(self) -> list[Op]:
        ops, self.ops = self.ops, []
        return ops
