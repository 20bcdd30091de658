"""Puts the ops of called functions and of loops into `main` itself."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache

from opspec.frontends.mlir.editing import (
    CALL_DEPTH,
    find_callee,
    isolated,
    mapped,
    renamed,
    with_entry,
)
from opspec.mlir.syntax import ENTRY, Block, Module, Op
from opspec.program import limits
from opspec_lowering.graph import Location

_copies = itertools.count()


def inline_calls(module: Module, is_wanted: Callable[[Op], bool] = lambda _: True) -> Module:
    """Brings such ops into `main` from what it calls. It is the same module if there are none."""

    @cache
    def has_wanted(function: Op, depth: int = 0) -> bool:
        called = (find_callee(module, op) for op in function.nested() if depth < CALL_DEPTH)
        own = any(map(is_wanted, function.nested()))
        return own or any(has_wanted(each, depth + 1) for each in called if each)

    main = module.symbols[ENTRY]
    for _ in range(CALL_DEPTH if len(main.regions[0]) == 1 else 0):
        called = ((op, find_callee(module, op)) for op in main.body.ops)
        calls = {op: f for op, f in called if f and len(f.regions[0]) == 1 and has_wanted(f)}
        if not calls or len(main.body.ops) > limits.NODES:
            break
        bodies = {op: [(f.body, op.label.rpartition("/")[0])] for op, f in calls.items()}
        main = _expand(main, bodies)
    if main is module.symbols[ENTRY]:
        return module
    return isolated(with_entry(module, main), ENTRY)


def unroll_loops(module: Module, turns: Mapping[Op, int]) -> Module:
    """Writes out those of these `stablehlo.while` loops that stand in `main` itself."""
    main = module.symbols[ENTRY]
    loops = {
        op: [(op.regions[1][0], f"turn_{n}") for n in range(turns[op])]
        for op in main.body.ops
        if op in turns
    }
    return with_entry(module, _expand(main, loops)) if loops else module


def _expand(function: Op, blocks: Mapping[Op, Sequence[tuple[Block, str]]]) -> Op:
    """In place of an op come these blocks, each with its scope. One's results go into the next."""
    ops, given = [], dict[str, str]()
    for site in function.body.ops:
        if site not in blocks:
            ops.append(renamed(site, lambda name: given.get(name, name)))
            continue
        outside = {name: given.get(name, name) for name in site.uses}
        values = [outside[name] for name in site.operands]
        # A function sees no value of its caller's, though it may use the same names.
        visible = outside if site.regions else {}
        for block, scope in blocks[site]:
            passed = visible | dict(zip(block.arguments, values, strict=True))
            *copied, end = _copy_ops(block, passed, scope, site.location)
            ops += copied
            values = list(end.operands)
        given.update(zip(site.results, values, strict=True))
    return replace(function, regions=((replace(function.body, ops=tuple(ops)),),))


def _copy_ops(block: Block, passed: Mapping[str, str], scope: str, at: Location) -> list[Op]:
    """With new names for all values but those that are passed. `at` is for ops with no place."""
    number = next(_copies)

    def rename(name: str) -> str:
        return passed.get(name) or f"%copy{number}_{name[1:]}"

    def place(op: Op) -> Op:
        location = op.location if op.has_location else at
        return replace(op, location=location, label=f"{scope}/{op.label}")

    return [mapped(renamed(op, rename), place) for op in block.ops]
