"""Makes a function one that opspec can call: tensors of known dtypes in, and the same out.

A `check.expect_*` op or custom call becomes a result, since only a test runner has those.
"""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from opspec.errors import SpecError
from opspec.frontends.mlir.editing import (
    Typed,
    Writer,
    argument_attributes,
    inlined,
    isolated,
    mapped,
    returning,
    with_blocks,
    with_entry,
    with_returned,
    with_texts,
)
from opspec.mlir.literals import parse_elements
from opspec.mlir.syntax import CALLS, ENTRY, Block, Module, Op
from opspec.mlir.types import Type, parse_type
from opspec.program import limits
from opspec.program.data import Source
from opspec.program.mlir import Check
from opspec_lowering.graph import Array, Location, TensorType
from opspec_lowering.graph.errors import RuleError

_CONSTANTS = ("arith.constant", "util.unfoldable_constant", "stablehlo.constant", "tosa.const")
_ELIDED = re.compile(r"dense_resource<([^>]*)> : (tensor<.*>)")
_BUFFER_VIEW = "!hal.buffer_view"
_CALL_DEPTH = 8
_DEFAULT_ATOL = 1e-4  # of releases whose check ops have no tolerance of their own
# As StableHLO's interpreter has them for its custom calls.
_STABLEHLO_ATOL, _STABLEHLO_ULPS = 1e-3, 3


@dataclass(frozen=True)
class Boundary:
    module: Module
    arguments: list[Type]  # without the output buffers
    results: dict[str, Type]
    locations: dict[str, Location]  # of each result
    checks: tuple[Check, ...]
    takes_output_buffers: bool


def adapted(module: Module) -> Boundary:
    """Of a module whose function is `main`. It is the same module if nothing had to change."""
    module = _with_checks_inlined(_name_checks(_with_data(module)))
    function = module.symbols[ENTRY]
    ends = returning(function)
    checked = [op for op in module.root.nested() if op.name.startswith("check.")]
    own = {op for block in function.regions[0] for op in block.ops}
    for op in checked:
        if op not in own or len(ends) != 1:
            raise SpecError(op.location, f"{op.name} must not be inside a loop or a branch")
    if not ends or not (ends[0].yielded or checked):
        raise SpecError(function.location, "the function returns nothing, so nothing can be judged")
    writer, last = Writer(), ends[0].ops[-1]
    returned = zip(last.operands, last.operand_types, strict=True)
    values = {f"result{n}": (pair, last.location) for n, pair in enumerate(returned)}
    checks = tuple(_check(module, op, f"check{n}", writer, values) for n, op in enumerate(checked))
    outgoing = [_outgoing(writer, *pair, at) for pair, at in values.values()]
    blocks = list(function.regions[0])
    if writer.ops or checks:
        blocks[blocks.index(ends[0])] = with_returned(ends[0], writer.taken(), outgoing)
        blocks = [replace(b, ops=tuple(op for op in b.ops if op not in checked)) for b in blocks]
    blocks[0] = _with_tensor_arguments(blocks[0], writer, function.location)
    if blocks != list(function.regions[0]):
        module = with_entry(module, function := with_blocks(function, blocks))
    arguments = [_declared(function, *each) for each in function.body.arguments.items()]
    results = {
        name: _declared(function, *each) for name, each in zip(values, outgoing, strict=True)
    }
    buffers = _takes_output_buffers(function, len(results))
    locations = {name: at for name, (_, at) in values.items()}
    inputs = arguments[: -len(results)] if buffers else arguments
    return Boundary(module, inputs, results, locations, checks, buffers)


def _name_checks(module: Module) -> Module:
    """StableHLO's `custom_call @check.expect_eq` as an op of that name."""

    def rename(op: Op) -> Op:
        target = op.get("call_target_name").strip('"')
        return replace(op, name=target) if target.startswith("check.") else op

    if all(rename(op) is op for op in module.root.nested()):
        return module
    return replace(module, root=mapped(module.root, rename))


def _with_checks_inlined(module: Module) -> Module:
    """A check in a function that `main` calls is one check for each call."""
    numbers = itertools.count()

    def callee(op: Op) -> Op | None:
        return module.symbols[op.get("callee")[1:].strip('"')] if op.name in CALLS else None

    @cache
    def has_checks(function: Op, depth: int = 0) -> bool:
        called = filter(None, map(callee, function.nested())) if depth < _CALL_DEPTH else ()
        own = any(op.name.startswith("check.") for op in function.nested())
        return own or any(has_checks(each, depth + 1) for each in called)

    main = module.symbols[ENTRY]
    for _ in range(_CALL_DEPTH if len(main.regions[0]) == 1 else 0):
        calls = {op: f for op in main.body.ops if (f := callee(op)) and len(f.regions[0]) == 1}
        calls = {op: function for op, function in calls.items() if has_checks(function)}
        if not calls or len(main.body.ops) > limits.NODES:
            break
        main = inlined(main, calls, numbers)
    if main is module.symbols[ENTRY]:
        return module
    return isolated(with_entry(module, main), ENTRY)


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
    if maker and maker.name in CALLS and depth < _CALL_DEPTH:
        callee = module.symbols[maker.get("callee")[1:].strip('"')]
        if len(callee.regions[0]) == 1:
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


def _declared(function: Op, name: str, text: str) -> Type:
    """A function from after IREE's ABI pass has the types where it imports and exports."""
    for op in function.nested() if text == _BUFFER_VIEW else ():
        if op.name == "hal.tensor.import" and op.operands[0] == name:
            text = op.result_types[0]
        elif op.name == "hal.tensor.export" and op.results[0] == name:
            text = op.operand_types[0]
    type_ = parse_type(text)
    if type_.extents is None or type_.dtype is None:
        raise SpecError(function.location, f"opspec cannot pass or judge a value of type {text}")
    return type_


def _takes_output_buffers(function: Op, results: int) -> bool:
    numbers = [re.findall(r"abi\.output = (\d+)", each) for each in argument_attributes(function)]
    used = {name for op in function.nested() for name in op.operands}
    is_last = numbers[-results:] == [[str(n)] for n in range(results)]
    return is_last and used.isdisjoint(list(function.body.arguments)[-results:])


def _with_data(module: Module) -> Module:
    """Gives each constant whose data was left out of the file some that is generated."""
    numbers = itertools.count()

    def missing(op: Op) -> Iterator[re.Match[str]]:
        found = map(_ELIDED.fullmatch, (*op.properties.values(), *op.attributes.values()))
        return (each for each in found if each and f' {each[1]}: "' not in module.resources)

    def filled(op: Op) -> Op:
        data = {each[0]: _generated(op, each[2], next(numbers)) for each in missing(op)}
        return with_texts(op, lambda text: data.get(text, text)) if data else op

    if not any(any(missing(op)) for op in module.root.nested()):
        return module
    return replace(module, root=mapped(module.root, filled))


def _generated(op: Op, text: str, number: int) -> str:
    type_ = parse_type(text)
    dtype = type_.dtype
    if dtype is None or type_.bits < 8 or not (dtype.is_float or dtype.bits == 8):
        why = "and opspec generates only floats and bytes, since others may be sizes or indices"
        raise SpecError(op.location, f"the data of this {text} is elided, {why}")
    tensor = TensorType(dtype, type_.shape([]))
    if 2 * tensor.nbytes > limits.MLIR_BYTES:
        raise SpecError(
            op.location, f"the data of this {text} is elided, and too large to generate"
        )
    # A vector may be a variance, and a matrix of this size keeps a layer's values near 1.
    reach = (max(tensor.shape, default=1) / max(tensor.size, 1)) ** 0.5
    ends = (0.5, 1.0) if tensor.rank < 2 else (-reach, reach)
    source = Source("uniform", tensor, ends) if dtype.is_float else Source("default", tensor)
    return f'dense<"0x{source.array(f"elided{number}", 0).tobytes().hex()}"> : {text}'
