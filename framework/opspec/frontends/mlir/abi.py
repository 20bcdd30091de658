"""What exporters and IREE's first passes put around a function: fences, buffers and state."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from opspec.errors import SpecError
from opspec.frontends.mlir.editing import (
    CALL_DEPTH,
    Typed,
    Writer,
    argument_attributes,
    find_callee,
    list_references,
    make_function,
    mapped,
    returning,
    with_blocks,
    with_entry,
    with_returned,
    with_set,
    with_top,
)
from opspec.frontends.mlir.inlining import inline_calls
from opspec.mlir.literals import parse_integers
from opspec.mlir.syntax import ENTRY, Block, Module, Op
from opspec.mlir.types import parse_type
from opspec_lowering.graph import Location

BUFFER_VIEW, _BUFFER, _FENCE = "!hal.buffer_view", "!hal.buffer", "!hal.fence"
_DEVICE, _AFFINITY = "__device_0", "stream.affinity.default"
_OUTPUT = re.compile(r"(?:abi\.output|tf\.aliasing_output) = (\d+)")
_WRITES = ("torch.overwrite.tensor.contents", "hal.tensor.alias")
_LOADS = {
    "util.global.store": "util.global.load",
    "ml_program.global_store": "ml_program.global_load",
}


def remove_device(module: Module) -> Module:
    """A dump names the device that it was made for, which would overrule the run's target."""
    devices = [op for op in module.symbols.values() if "hal.device" in op.get("type")]
    if [op.symbol for op in devices] != [_DEVICE]:
        return module
    rest = with_top(module, (op for op in module.root.body.ops if op not in devices))
    root = mapped(rest.root, lambda op: with_set(op, {_AFFINITY: None}))
    return module if _DEVICE in list_references(root) else replace(module, root=root)


def make_synchronous(module: Module) -> Module:
    """An asynchronous `main` makes its own fences, and waits for its work before it returns."""
    main = module.symbols[ENTRY]
    arguments, at, writer = list(main.body.arguments.items()), main.location, Writer("fence")
    if main.get("iree.abi.model") == '"coarse-fences"':
        module = with_entry(module, main := with_set(main, {"iree.abi.model": None}))
    if [type_ for _, type_ in arguments[-2:]] != [_FENCE, _FENCE]:
        return module
    *arguments, (ready, _), done = arguments
    first = writer.add("arith.constant", at, [], "index", value="0 : index")
    device = writer.add("hal.devices.get", at, [first], "!hal.device")
    writer.add("util.null", at, [], _FENCE, named=ready)
    writer.add("hal.fence.create", at, [device], _FENCE, named=done[0], flags="0 : i64")
    forever = writer.add("arith.constant", at, [], "i32", value="-1 : i32")
    blocks = [Block(main.body.label, dict(arguments), (*writer.taken(), *main.body.ops))]
    blocks += main.regions[0][1:]
    for number, block in enumerate(blocks):
        if block.ops[-1].name.endswith(".return"):
            writer.add("hal.fence.await", at, [forever, done], "i32", flags="0 : i64")
            blocks[number] = replace(block, ops=(*block.ops[:-1], *writer.taken(), block.ops[-1]))
    return with_entry(module, with_blocks(main, blocks))


def return_state(module: Module) -> tuple[Module, list[str]]:
    """`main` also returns each global that it stores to, and then puts the first value back.

    So every call starts alike. Also gives the names of the globals that are returned.
    """
    main, before, after = module.symbols[ENTRY], Writer("first"), Writer("last")
    accessors, state = list[Op](), {}
    for number, (reference, store) in enumerate(_find_stores(module).items()):
        declared, text = module.symbols[reference[1:].strip('"')], store.operand_types[0]
        type_, at = parse_type(text), store.location
        load, restore = f"opspec_load_{number}", f"opspec_store_{number}"
        accessors += _make_accessors(store, load, restore)
        if type_.dtype or type_.is_integer:
            state[declared.symbol] = _call(after, at, load, [], [text])[0]
        if None not in (type_.extents or ()) or declared.get("initial_value"):
            _call(after, at, restore, _call(before, at, load, [], [text]), [])
    if not accessors:
        return module, []
    main = add_results(main, after.taken(), list(state.values()))
    first = replace(main.body, ops=(*before.taken(), *main.body.ops))
    module = with_entry(module, with_blocks(main, [first, *main.regions[0][1:]]))
    return with_top(module, [*module.root.body.ops, *accessors]), list(state)


def pass_state(module: Module, stores: Sequence[Op]) -> Module:
    """`main` takes one more argument for each of these stores' globals, and starts from those."""
    main, writer, setters, state = module.symbols[ENTRY], Writer("state"), [], {}
    for number, store in enumerate(stores):
        _, setter = _make_accessors(store, "", f"opspec_set_{number}")
        state[name := writer.name()] = text = store.operand_types[0]
        _call(writer, main.location, setter.symbol, [(name, text)], [])
        setters.append(setter)
    fences = {name: text for name, text in main.body.arguments.items() if text == _FENCE}
    own = {name: text for name, text in main.body.arguments.items() if name not in fences}
    first = Block(main.body.label, own | state | fences, (*writer.taken(), *main.body.ops))
    module = with_entry(module, with_blocks(main, [first, *main.regions[0][1:]]))
    return with_top(module, [*module.root.body.ops, *setters])


def find_state(whole: Module, module: Module) -> list[Op]:
    """A store to each mutable global of floats that `module`, a part of `whole`, reads."""
    functions = (op for op in module.symbols.values() if op.regions)
    read = {op.get("global") for f in functions for op in f.nested() if op.name in _LOADS.values()}
    return [
        store
        for reference, store in _find_stores(whole).items()
        if reference in read
        and (type_ := parse_type(store.operand_types[0])).dtype
        and type_.dtype.is_float
        and None not in (type_.extents or ())
    ]


def _find_stores(module: Module) -> dict[str, Op]:
    """One for each mutable global. The others are stored to only by what an initializer calls."""
    functions = (op for op in module.symbols.values() if op.regions)
    stores = {op.get("global"): op for f in functions for op in f.nested() if op.name in _LOADS}
    return {
        reference: store
        for reference, store in stores.items()
        if module.symbols[reference[1:].strip('"')].get("is_mutable")
    }


def _make_accessors(store: Op, load_name: str, store_name: str) -> Iterator[Op]:
    """They are never inlined, or the compiler would see through them and drop the global."""
    at, text, named = store.location, store.operand_types[0], {"global": store.get("global")}
    load = Op(_LOADS[store.name], at, (), (), ("%value",), (text,), named)
    for function in (
        make_function(load_name, at, {}, [load], [("%value", text)]),
        make_function(store_name, at, {"%value": text}, [replace(store, operands=("%value",))], []),
    ):
        never = {"sym_visibility": '"private"', "inlining_policy": "#util.inline.never"}
        yield with_set(function, never)


def _call(
    writer: Writer, at: Location, name: str, operands: Sequence[Typed], results: Sequence[str]
) -> list[Typed]:
    return writer.add_many("util.call", at, operands, results, callee=f"@{name}")


def add_results(function: Op, ops: Sequence[Op], values: Sequence[Typed]) -> Op:
    end, *others = returning(function)
    if others:
        why = "a function that changes an argument or a global must return in one place"
        raise SpecError(function.location, why)
    own = zip(end.yielded, end.ops[-1].operand_types, strict=True)
    new = with_returned(end, ops, [*own, *values])
    return with_blocks(function, [new if block is end else block for block in function.regions[0]])


def pass_views_for_buffers(module: Module) -> Module:
    """A `!hal.buffer` that a result goes into becomes a view, which a call can pass."""
    main = module.symbols[ENTRY]
    buffers = {name for name, text in main.body.arguments.items() if text == _BUFFER}
    if {op.name for op in main.nested() if buffers & {*op.operands}} != {"hal.tensor.alias"}:
        return module

    def change(op: Op) -> Op:
        pairs = zip(op.operands, op.operand_types, strict=True)
        return replace(
            op, operand_types=tuple(BUFFER_VIEW if n in buffers else t for n, t in pairs)
        )

    first, *rest = mapped(main, change).regions[0]
    arguments = {n: BUFFER_VIEW if n in buffers else t for n, t in first.arguments.items()}
    return with_entry(module, with_blocks(main, [replace(first, arguments=arguments), *rest]))


def find_output_arguments(function: Op) -> dict[str, int]:
    """For each argument with `iree.abi.output`, or that JAX donates, the result that goes there."""
    pairs = zip(function.body.arguments, argument_attributes(function), strict=True)
    found = ((name, _OUTPUT.search(text)) for name, text in pairs)
    return {name: int(number[1]) for name, number in found if number}


def with_output_buffers(
    module: Module, inputs: Sequence[str], buffers: Mapping[str, int]
) -> Module:
    """`main` takes only these arguments, and each buffer has the type of its result."""
    main = module.symbols[ENTRY]
    results = returning(main)[0].ops[-1].operand_types
    arguments = {name: main.body.arguments[name] for name in inputs}
    arguments |= {name: results[number] for name, number in buffers.items()}
    if [*arguments.items()] == [*main.body.arguments.items()]:
        return module
    first = replace(main.body, arguments=arguments)
    return with_entry(module, with_blocks(main, [first, *main.regions[0][1:]]))


def return_overwritten(module: Module) -> tuple[Module, list[int]]:
    """`main` also returns the new value of each argument that it overwrites. Gives their places."""
    inlined = inline_calls(module, lambda op: op.name in _WRITES)
    main = inlined.symbols[ENTRY]
    places = {name: number for number, name in enumerate(main.body.arguments)}
    writes = {_find_storage(op): op for op in main.nested() if op.name in _WRITES}
    writes = {name: writes[name] for name in places if name in writes}
    if not writes:
        return module, []
    for op in writes.values():
        if op not in returning(main)[0].ops:
            raise SpecError(op.location, f"{op.name} must not be inside a loop or a branch")
    values = [((op.results or op.operands)[0], op.operand_types[0]) for op in writes.values()]
    main = add_results(main, [], values)
    return with_entry(inlined, main), [places[name] for name in writes]


def _find_storage(write: Op) -> str:
    """It follows the value, and an alias's dynamic extents."""
    return write.operands[sum(parse_integers(write.get("operandSegmentSizes", "1"))[:2])]


def find_view_types(module: Module, function: Op, depth: int = 0) -> dict[str, str]:
    """For each buffer view, the tensor that it is imported as or exported from."""
    types = dict[str, str]()
    for op in function.nested():
        if op.name == "hal.tensor.import":
            types[op.operands[0]] = op.result_types[0]
        elif op.name == "hal.tensor.export":
            types[op.results[0]] = op.operand_types[0]
        elif op.name == "hal.tensor.alias":
            types.setdefault(_find_storage(op), op.result_types[0])
        elif (callee := find_callee(module, op)) and returning(callee) and depth < CALL_DEPTH:
            takes_views = BUFFER_VIEW in (*op.operand_types, *op.result_types)
            inner = find_view_types(module, callee, depth + 1) if takes_views else {}
            own = (*callee.body.arguments, *returning(callee)[0].yielded)
            pairs = zip((*op.operands, *op.results), own, strict=True)
            types |= {outer: inner[name] for outer, name in pairs if name in inner}
    return types
