"""The ways to make an MLIR function smaller. Whether the result is valid is for MLIR to say."""

import re
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from opspec.frontends.mlir.editing import (
    Typed,
    find_callee,
    isolated,
    mapped,
    with_blocks,
    with_entry,
    with_returned,
    with_texts,
)
from opspec.frontends.mlir.inlining import inline_calls
from opspec.mlir.syntax import ENTRY, Block, Module, Op
from opspec.mlir.types import parse_type

_SHAPED = re.compile(r"(?<=tensor<)(?:(?:\d+|\?)x)+|(?<=tensor<\[)[\d,? ]+")
_SIZES = re.compile(r"sizes|shape|limit_indices")  # among the names of attributes
_NEAR = 8  # the most that a window or a padding is taken to add to an extent
# Putting an argument in their place would not make a function simpler.
_PLAIN = ("tensor.empty", "linalg.fill", "arith.constant", "stablehlo.constant", "tosa.const")


@dataclass(frozen=True)
class Edit:
    key: Hashable  # the same for the same move on a later module, so that it is not tried again
    module: Module
    # Each new argument that stands for a value, and so may be given the data that it had.
    cut: Mapping[str, Typed] = field(default_factory=dict)


def _get_main(module: Module) -> Op:
    return module.symbols[ENTRY]


def _is_straight(module: Module) -> bool:
    return len(_get_main(module).regions[0]) == 1


def _make_key(op: Op, *more: Hashable) -> Hashable:
    return op.name, op.operand_types, op.result_types, *more


def _prune_regions(op: Op) -> Op:
    """Without the ops in its regions that nothing reads."""

    def prune_block(block: Block) -> Block:
        if not block.ops or op.name == "builtin.module":
            return block
        return replace(block, ops=(*block.cone(block.ops[-1].uses, effects=True), block.ops[-1]))

    return replace(op, regions=tuple((prune_block(*r),) if len(r) == 1 else r for r in op.regions))


def with_body(module: Module, body: Block) -> Module:
    """The module with this body, less the ops, arguments and functions that it no longer needs."""
    body = mapped(replace(_get_main(module), regions=((body,),)), _prune_regions).body
    used = {name for op in body.ops for name in op.uses}
    body = replace(body, arguments={n: t for n, t in body.arguments.items() if n in used})
    return isolated(with_entry(module, with_blocks(_get_main(module), [body])), ENTRY)


def _drop_checks(body: Block, kept: Op | None = None) -> Block:
    ops = (op for op in body.ops if not op.name.startswith("check.") or op is kept)
    return replace(body, ops=tuple(ops))


def with_results(module: Module, values: Sequence[Typed]) -> Module:
    return with_body(module, with_returned(_drop_checks(_get_main(module).body), [], values))


def has_calls(module: Module) -> bool:
    """In the function itself, where they hide ops from the other moves."""
    return any(find_callee(module, op) for op in _get_main(module).body.ops)


def open_calls(module: Module) -> Iterator[Edit]:
    if (inlined := inline_calls(module)) is not module:
        yield Edit("inlined", with_body(inlined, _get_main(inlined).body))


def drop_unused(module: Module) -> Iterator[Edit]:
    if _is_straight(module):
        yield Edit("unused", with_body(module, _get_main(module).body))


def list_statements(module: Module) -> list[Op]:
    """The ops of the function that give no result, such as assertions and stores."""
    ops = _get_main(module).body.ops[:-1]
    return [op for op in ops if not op.results and not op.name.startswith("check.")]


def drop_statements(module: Module) -> Iterator[Edit]:
    """All of them, then all of one name, then each. They keep what they read from being dropped."""
    found = list_statements(module) if _is_straight(module) else []
    alike = ([op for op in found if op.name == name] for name in sorted({op.name for op in found}))
    for group in dict.fromkeys(
        map(tuple, [found, *alike, *([op] for op in found)] if found else ())
    ):
        yield Edit(_make_key(group[0], len(group), group[0].operands), without_ops(module, group))


def without_ops(module: Module, ops: Collection[Op]) -> Module:
    body = _get_main(module).body
    return with_body(module, replace(body, ops=tuple(op for op in body.ops if op not in ops)))


def drop_results(module: Module) -> Iterator[Edit]:
    body = _get_main(module).body
    results = list(zip(body.yielded, body.ops[-1].operand_types, strict=True))
    checks = [op for op in body.ops if op.name.startswith("check.")]
    if not _is_straight(module) or len(results) + len(checks) < 2:
        return
    for number, result in enumerate(results):
        yield Edit((number, *results), with_results(module, [result]))
    for number, op in enumerate(checks):
        yield Edit(
            _make_key(op, number), with_body(module, with_returned(_drop_checks(body, op), [], []))
        )


def _list_tensor_ops(module: Module) -> list[tuple[Op, list[Typed]]]:
    """The ops that make tensors which could be passed or returned, each with those."""
    found = []
    for op in _get_main(module).body.ops if _is_straight(module) else ():
        types = list(map(parse_type, op.result_types))
        if (
            types
            and op.name not in _PLAIN
            and all(t.extents is not None and t.dtype for t in types)
        ):
            found.append((op, list(zip(op.results, op.result_types, strict=True))))
    return found


def _order_by_halving(count: int) -> list[int]:
    """Positions in the order of a search that halves: the middle, the quarters, and so on."""
    return sorted(range(count), key=lambda n: (-((n + 1) & -(n + 1)), n))


def end_earlier(module: Module) -> Iterator[Edit]:
    found = _list_tensor_ops(module)
    for op, values in map(found.__getitem__, _order_by_halving(len(found))):
        yield Edit(_make_key(op, op.location), with_results(module, values))


def cut_ops(module: Module) -> Iterator[Edit]:
    found = _list_tensor_ops(module)
    for op, values in map(found[::-1].__getitem__, _order_by_halving(len(found))):
        cut = {f"%cut{number}": value for number, value in enumerate(values)}
        yield Edit(_make_key(op, op.location), with_arguments(module, cut), cut)


def with_arguments(module: Module, cut: Mapping[str, Typed]) -> Module:
    """With a new argument in place of each of these values."""
    names = {name: argument for argument, (name, _) in cut.items()}
    body = _replace_operands(_get_main(module), names)
    rest = (op for op in body.ops if not op.results or not names.keys() >= {*op.results})
    arguments = {**body.arguments, **{argument: type_ for argument, (_, type_) in cut.items()}}
    return with_body(module, Block(body.label, arguments, tuple(rest)))


def _replace_operands(main: Op, names: Mapping[str, str]) -> Block:
    def change(op: Op) -> Op:
        return replace(op, operands=tuple(names.get(name, name) for name in op.operands))

    return mapped(main, change).body


def bypass_ops(module: Module) -> Iterator[Edit]:
    """An operand of the result's type takes the result's place, in a body too."""
    main = _get_main(module)
    for op in reversed(list(main.nested())) if _is_straight(module) else ():
        operands = zip(op.operands, op.operand_types, strict=True)
        fitting = [name for name, type_ in operands if (type_,) == op.result_types]
        for position, name in enumerate(dict.fromkeys(fitting)):
            body = _replace_operands(main, dict.fromkeys(op.results, name))
            yield Edit(_make_key(op, op.location, position), with_body(module, body))


def shrink_extents(module: Module) -> Iterator[Edit]:
    """All equal extents together, alone or with one that may be tied to them."""
    ops = list(module.root.nested())
    texts = {text for op in ops for text in (*op.operand_types, *op.result_types)}
    extents = sorted(
        {n for text in texts for n in parse_type(text).extents or () if n}, reverse=True
    )
    has_constants = any(map(_is_size, ops))
    for extent in extents:
        for smaller in sorted({n for n in (1, 2, 4, extent // 2, extent - 1) if 0 < n < extent}):
            for changes in _list_tied_changes(extents, extent, smaller):
                for constants in (True, False) if has_constants else (False,):
                    root = mapped(
                        module.root, partial(_resize_op, changes=changes, constants=constants)
                    )
                    yield Edit((*changes.items(), constants), replace(module, root=root))


def _list_tied_changes(extents: Sequence[int], extent: int, smaller: int) -> list[dict[int, int]]:
    """By a stride, which makes multiples, and by a window, which adds a little."""

    def with_near(changes: Mapping[int, int]) -> dict[int, int]:
        pairs = ((n, old, new) for old, new in changes.items() for n in extents)
        return {n: n - old + new for n, old, new in pairs if 0 <= n - old <= _NEAR} | dict(changes)

    alone = {extent: smaller}
    multiples = {n: n // extent * smaller for n in extents if n % extent == 0}
    ways = [alone, with_near(alone), multiples, with_near(multiples)]
    return [each for number, each in enumerate(ways) if each not in ways[:number]]


def _is_size(op: Op) -> bool:
    """Whether it is a constant that may be an extent."""
    is_index = op.name == "arith.constant" and op.result_types == ("index",)
    return is_index or op.name == "torch.constant.int"


def _resize_op(op: Op, changes: Mapping[int, int], constants: bool) -> Op:
    def resize_numbers(text: str, table: Mapping[int, int] = changes) -> str:
        return re.sub(r"(?<![\w.-])\d+|(?<=x)\d+", lambda n: str(table.get(int(n[0]), n[0])), text)

    def resize_shapes(text: str) -> str:
        return _SHAPED.sub(lambda found: resize_numbers(found[0]), text)

    op = with_texts(op, resize_shapes)
    properties = {k: resize_numbers(t) if _SIZES.search(k) else t for k, t in op.properties.items()}
    if constants and _is_size(op):
        lasts = {old - 1: new - 1 for old, new in changes.items()}
        lasts = lasts if op.name == "arith.constant" else {}  # in torch these are axes
        properties["value"] = resize_numbers(op.get("value"), {**lasts, **changes})
    regions = tuple(
        tuple(
            replace(b, arguments={n: resize_shapes(t) for n, t in b.arguments.items()})
            for b in region
        )
        for region in op.regions
    )
    return replace(
        op,
        operand_types=tuple(map(resize_shapes, op.operand_types)),
        result_types=tuple(map(resize_shapes, op.result_types)),
        properties=properties,
        regions=regions,
    )
