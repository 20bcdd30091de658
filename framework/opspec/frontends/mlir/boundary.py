"""Makes a function one that opspec can call: tensors of known dtypes in, and the same out.

A `check.expect_*` op or custom call becomes a result, since only a test runner has those.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from opspec.errors import SpecError
from opspec.frontends.mlir import abi
from opspec.frontends.mlir.editing import (
    CALL_DEPTH,
    Typed,
    Writer,
    find_callee,
    mapped,
    returning,
    with_blocks,
    with_entry,
    with_returned,
)
from opspec.frontends.mlir.inlining import inline_calls
from opspec.frontends.mlir.parameters import ParameterFile, with_weights
from opspec.mlir.literals import parse_elements
from opspec.mlir.syntax import ENTRY, Block, Module, Op
from opspec.mlir.types import Type, parse_type
from opspec.program.data import Source
from opspec.program.mlir import Check
from opspec_lowering.graph import Array, Location, TensorType
from opspec_lowering.graph.errors import RuleError

_CONSTANTS = ("arith.constant", "util.unfoldable_constant", "stablehlo.constant", "tosa.const")
_NO_RESULT = "the function returns nothing, so nothing can be judged"
_DEFAULT_ATOL = 1e-4  # of releases whose check ops have no tolerance of their own
# As StableHLO's interpreter has them for its custom calls.
_STABLEHLO_ATOL, _STABLEHLO_ULPS = 1e-3, 3


@dataclass(frozen=True)
class Boundary:
    module: Module  # whose `main` takes the arguments, and returns the results
    arguments: list[Type]
    results: dict[str, Type]  # its own, its globals, its checks, and then what it overwrites
    locations: dict[str, Location]  # of each result
    checks: tuple[Check, ...]
    returned: list[str]  # the results that are its own
    in_place: dict[str, int]  # for a result that goes into an argument, that argument
    # The same function as it was written: it takes buffers for some results, and omits others.
    written: Module
    output_buffers: tuple[int, ...]  # those results, whose buffers follow the arguments
    buffer_positions: list[int]  # where the file has those buffers among the arguments
    read_back: tuple[int, ...]  # the arguments that hold the results which it omits


def adapted(module: Module, parameter_files: Sequence[ParameterFile] = ()) -> Boundary:
    """Of a module whose function is `main`. It has the same root if nothing had to change."""
    module = abi.make_synchronous(abi.remove_device(with_weights(module, parameter_files)))
    module, state = abi.return_state(abi.pass_views_for_buffers(module))
    module, locations, checks = _pass_tensors(module, state)
    function, names = module.symbols[ENTRY], list(locations)
    returned = [name for name in names if re.fullmatch(r"result\d+", name)]
    tied, order = abi.find_output_arguments(function), list(function.body.arguments)
    if any(number >= len(returned) for number in tied.values()):
        raise SpecError(function.location, "an iree.abi.output names a result that it lacks")
    used = {name for op in function.nested() for name in op.operands}
    buffers = sorted(tied.keys() - used, key=tied.__getitem__)
    inputs = [name for name in order if name not in buffers]
    written = abi.with_output_buffers(module, inputs, {name: tied[name] for name in buffers})
    module, overwritten = abi.return_overwritten(abi.with_output_buffers(module, inputs, {}))
    in_place = {names[tied[name]]: place for place, name in enumerate(inputs) if name in tied}
    in_place |= (updates := {f"arg{place}_after": place for place in overwritten})
    locations |= dict.fromkeys(updates, function.location)
    if not locations:
        raise SpecError(function.location, _NO_RESULT)
    arguments, results = _read_signature(module)
    return Boundary(
        module,
        arguments,
        dict(zip(locations, results, strict=True)),
        locations,
        checks,
        returned,
        in_place,
        written,
        tuple(tied[name] for name in buffers),
        sorted(map(order.index, buffers)),
        tuple(overwritten),
    )


def _pass_tensors(
    module: Module, state: Sequence[str]
) -> tuple[Module, dict[str, Location], tuple[Check, ...]]:
    """`main` takes and returns tensors, and its checks are results. Gives each result's place."""
    module = inline_calls(_name_checks(module), lambda op: op.name.startswith("check."))
    function = module.symbols[ENTRY]
    ends = returning(function)
    checked = [op for op in module.root.nested() if op.name.startswith("check.")]
    own = {op for block in function.regions[0] for op in block.ops}
    for op in checked:
        if op not in own or len(ends) != 1:
            raise SpecError(op.location, f"{op.name} must not be inside a loop or a branch")
    if not ends:
        raise SpecError(function.location, _NO_RESULT)
    writer, last = Writer(), ends[0].ops[-1]
    names = [f"result{n}" for n in range(len(last.operands) - len(state))]
    for symbol in state:
        name = re.sub(r"^(?=\d)|\W", "_", symbol.removeprefix("__auto."), flags=re.A) + "_stored"
        names.append(name if name not in names else f"{name}_{len(names)}")
    returned = zip(names, last.operands, last.operand_types, strict=True)
    values = {name: ((value, text), last.location) for name, value, text in returned}
    checks = tuple(_check(module, op, f"check{n}", writer, values) for n, op in enumerate(checked))
    outgoing = [_outgoing(writer, *pair, at) for pair, at in values.values()]
    blocks = list(function.regions[0])
    if writer.ops or checks:
        blocks[blocks.index(ends[0])] = with_returned(ends[0], writer.taken(), outgoing)
        blocks = [replace(b, ops=tuple(op for op in b.ops if op not in checked)) for b in blocks]
    blocks[0] = _with_tensor_arguments(blocks[0], writer, function.location)
    if blocks != list(function.regions[0]):
        module = with_entry(module, with_blocks(function, blocks))
    return module, {name: at for name, (_, at) in values.items()}, checks


def _name_checks(module: Module) -> Module:
    """StableHLO's `custom_call @check.expect_eq` as an op of that name."""

    def rename(op: Op) -> Op:
        target = op.get("call_target_name").strip('"')
        return replace(op, name=target) if target.startswith("check.") else op

    if all(rename(op) is op for op in module.root.nested()):
        return module
    return replace(module, root=mapped(module.root, rename))


def _check(
    module: Module,
    op: Op,
    name: str,
    writer: Writer,
    values: dict[str, tuple[Typed, Location]],
) -> Check:
    """Adds what it compares to `values`."""
    kind, at = op.name.removeprefix("check.expect_").removesuffix("_const"), op.location
    pairs = zip(op.operands, op.operand_types, strict=True)
    got, *other = [pair for pair in pairs if pair[1] != "!hal.device"]
    if kind in ("true", "false", "all_true"):
        type_ = parse_type(got[1])
        truths = type_.with_element("i1")
        zero = writer.add("arith.subi", at, [got, got], got[1])
        values[name] = writer.add("arith.cmpi", at, [got, zero], truths, predicate="1 : i64"), at
        return Check(name, Source("full", TensorType(parse_type("i1").held), (kind != "false",)))
    is_measured = bool(op.get("call_target_name"))
    if kind not in ("eq", "almost_eq", "close") or (is_measured and len(other) != 1):
        raise SpecError(at, f"opspec does not know {op.name}")
    values[name] = got, at
    atol, rtol = (
        float(parse_elements(op.get(key))[0]) if op.get(key) else default * (kind == "almost_eq")
        for key, default in (("atol", _DEFAULT_ATOL), ("rtol", 0.0))
    )
    if is_measured:
        dtype = parse_type(got[1]).dtype
        atol = _STABLEHLO_ATOL * (kind == "almost_eq")
        rtol = (
            _STABLEHLO_ULPS * dtype.epsilon if kind == "close" and dtype and dtype.is_float else 0.0
        )
    holder = _find_constant(module, module.symbols[ENTRY], other[0][0]) if other else op
    if holder and (literal := holder.get("value") or holder.get("values")):
        try:
            source = _source(*parse_elements(literal, module.resources))
            return Check(name, source, atol, rtol, is_measured)
        except RuleError as error:
            raise SpecError(at, f"{op.name}: {error}") from None
    values[f"{name}_expected"] = other[0], at
    return Check(name, f"{name}_expected", atol, rtol, is_measured)


def _find_constant(module: Module, function: Op, name: str, depth: int = 0) -> Op | None:
    """The op that holds a value's elements, in this function or in one that returns it."""
    maker = next((op for op in function.nested() if name in op.results), None)
    callee = maker and find_callee(module, maker)
    if maker and callee and len(callee.regions[0]) == 1 and depth < CALL_DEPTH:
        returned = callee.body.yielded[maker.results.index(name)]
        return _find_constant(module, callee, returned, depth + 1)
    return maker if maker and maker.name in _CONSTANTS else None


def _source(array: Array, type_: Type) -> Source:
    dtype = type_.dtype or type_.held
    flat = array.flat[:1] if not any(array.strides) else array.reshape(-1)
    numbers = flat.astype(np.float64 if dtype.is_float else dtype.numpy).tolist()
    return Source("values", TensorType(dtype, array.shape), tuple(numbers))


def _stand_in(type_: Type) -> tuple[str, str, str] | None:
    """For an integer of no dtype: a wider one, the op that widens it, and the one that narrows."""
    if type_.dtype or not re.fullmatch(r"index|i\d+", type_.element) or type_.bits > 64:
        return None
    if type_.element == "index":
        return "i64", "arith.index_cast", "arith.index_cast"
    return type_.held.mlir, "arith.extsi", "arith.trunci"


def _is_scalar(type_: Type) -> bool:
    return type_.extents is None and bool(type_.dtype or _stand_in(type_))


def _outgoing(writer: Writer, name: str, text: str, at: Location) -> Typed:
    type_, value = parse_type(text), (name, text)
    if stand_in := _stand_in(type_):
        value = writer.add("util.optimization_barrier", at, [value], text)
        value = writer.add(stand_in[1], at, [value], text := type_.with_element(stand_in[0]))
    if _is_scalar(type_):
        value = writer.add("tensor.from_elements", at, [value], f"tensor<{text}>")
    return value


def _with_tensor_arguments(block: Block, writer: Writer, at: Location) -> Block:
    arguments = {}
    for name, text in block.arguments.items():
        type_ = parse_type(text)
        stand_in = _stand_in(type_)
        if not (stand_in or _is_scalar(type_)):
            arguments[name] = text
            continue
        wide = type_.with_element(stand_in[0]) if stand_in else text
        value = writer.name(), f"tensor<{wide}>" if type_.extents is None else wide
        arguments.update([value])
        if type_.extents is None:
            value = writer.add("tensor.extract", at, [value], wide)
        if stand_in:
            writer.add(stand_in[2], at, [value], text)
        writer.ops[-1] = replace(writer.ops[-1], results=(name,))
    if not writer.ops:
        return block
    return Block(block.label, arguments, (*writer.taken(), *block.ops))


def _read_signature(module: Module) -> tuple[list[Type], list[Type]]:
    """A function from after IREE's ABI pass has the types where it imports and exports."""
    function = module.symbols[ENTRY]
    views, last = abi.find_view_types(module, function), returning(function)[0].ops[-1]

    def read(name: str, text: str) -> Type:
        type_ = parse_type(text := views.get(name, text))
        if type_.extents is None or type_.dtype is None:
            why = f"opspec cannot pass or judge a value of type {text}"
            later = "; a dump must be from no later than `flow`" * (text == abi.BUFFER_VIEW)
            raise SpecError(function.location, why + later)
        return type_

    # Nothing says what a view is that is never imported, and nothing depends on it.
    for name, text in function.body.arguments.items():
        if text == abi.BUFFER_VIEW:
            views.setdefault(name, "tensor<f32>")
    arguments = [read(*each) for each in function.body.arguments.items()]
    return arguments, list(map(read, last.operands, last.operand_types))
