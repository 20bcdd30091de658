"""Gives a caller to each dispatch in a file that has none: a dumped source or benchmark.

A `hal.executable` becomes a `flow.executable` again, so that the run's target compiles it and its
bindings are tensors. Its function keeps its ops and its lowering configuration.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from opspec.errors import SpecError
from opspec.frontends.mlir.editing import (
    Typed,
    Writer,
    make_function,
    with_blocks,
    with_set,
    with_top,
)
from opspec.mlir.literals import DYNAMIC, parse_integers
from opspec.mlir.parsing import split_list
from opspec.mlir.syntax import Block, Module, Op
from opspec.mlir.types import parse_type

_SUBSPAN, _CONSTANT = "hal.interface.binding.subspan", "hal.interface.constant.load"
_BINDING = re.compile(r"!\w+\.dispatch\.tensor<(\w+):(tensor<.*>)>")
# How a scalar is put together from 32-bit constants.
_DECODING = re.compile(r"arith\.(constant|extui|shli|ori|trunci|bitcast|index_castui)")
_FROM_BUFFER, _TO_BUFFER = "iree_codegen.load_from_buffer", "iree_codegen.store_to_buffer"
_CASTS = ("amdgpu.fat_raw_buffer_cast", "memref.assume_alignment")
_BUFFERIZED = "it is no longer on tensors; dump its source instead"
_SIZE = 12  # of a result's dynamic extent that no input gives
_SUFFIX = "_kernel"  # since the caller has the kernel's own name


def is_kernel(op: Op) -> bool:
    if op.name != "func.func" or not op.regions[0]:
        return False
    takes_binding = any(map(_BINDING.fullmatch, op.body.arguments.values()))
    return takes_binding or any(each.name == _SUBSPAN for each in op.body.ops)


def call_kernels(module: Module) -> Iterator[Module]:
    """For each kernel, a module whose one function has its name and dispatches it."""
    exports = {
        op.symbol: op for op in module.root.nested() if op.name.endswith("executable.export")
    }
    kernels = {op.symbol: op for op in module.root.nested() if is_kernel(op)}
    for name, kernel in kernels.items():
        if len(kernel.regions[0]) > 1:
            raise SpecError(kernel.location, "opspec calls only a dispatch that is one block")
        kernel = _take_arguments(_load_tensors(kernel))
        top = [_make_executable(kernel, exports.get(name)), _make_caller(kernel)]
        alone = with_top(module, top)
        yield replace(alone, root=replace(alone.root, properties={}, attributes={}))


def _load_tensors(kernel: Op) -> Op:
    """A configured dispatch reads and writes memrefs, which become bindings of tensors again."""
    accesses = (op for op in kernel.nested() if op.name in (_FROM_BUFFER, _TO_BUFFER))
    places = {op: _find_binding(kernel, op) for op in accesses}
    written = {subspan for op, (subspan, _) in places.items() if not op.results}
    read = {subspan for op, (subspan, view) in places.items() if op.results or view}

    def describe(subspan: Op) -> str:
        access = (
            "readonly"
            if subspan not in written
            else "readwrite"
            if subspan in read
            else "writeonly"
        )
        shaped = split_list(subspan.result_types[0].removeprefix("memref"))[0]
        return f"!iree_tensor_ext.dispatch.tensor<{access}:tensor<{shaped}>>"

    def convert(op: Op, subspan: Op, view: Op | None) -> Op:
        binding, sizes = (subspan.results[0], describe(subspan)), _list_sizes(subspan)
        extents = [DYNAMIC if n is None else n for n in parse_type(binding[1]).extents or ()]
        whole = {"offsets": [0] * len(extents), "sizes": extents, "strides": [1] * len(extents)}
        window = {f"static_{key}": _format_array("i64", each) for key, each in whole.items()}
        indices, groups = sizes, [0, len(sizes), 0]
        if view:
            window = {key: view.get(key) for key in window}
            indices, groups = view.operands[1:], parse_integers(view.get("operandSegmentSizes"))[1:]
        tensors = [binding] if op.results else [(op.operands[0], op.operand_types[0]), binding]
        operands, types = zip(*tensors, *((n, "index") for n in (*sizes, *indices)), strict=True)
        groups = [1] * len(tensors) + [len(sizes), *groups]
        window["operandSegmentSizes"] = _format_array("i32", groups)
        name = f"iree_tensor_ext.dispatch.tensor.{'load' if op.results else 'store'}"
        return Op(name, op.location, operands, types, op.results, op.result_types, window)

    new = {op: convert(op, *place) for op, place in places.items()}
    new |= {op: replace(op, result_types=(describe(op),)) for op in read | written}
    if not new.keys() <= set(kernel.body.ops):
        raise SpecError(kernel.location, _BUFFERIZED)
    body = replace(kernel.body, ops=tuple(new.get(op, op) for op in kernel.body.ops))
    return replace(kernel, regions=((body,),))


def _find_binding(kernel: Op, access: Op) -> tuple[Op, Op | None]:
    """The subspan that it reads or writes, and the subview of that if there is one."""
    op, view = kernel.body.makers.get(access.operands[-1]), None
    if op and op.name == "memref.subview":
        op, view = kernel.body.makers.get(op.operands[0]), op
    while op and op.name in _CASTS:
        op = kernel.body.makers.get(op.operands[0])
    if op is None or op.name != _SUBSPAN:
        raise SpecError(access.location, _BUFFERIZED)
    return op, view


def _format_array(element: str, numbers: list[int]) -> str:
    return f"array<{element}{': ' * bool(numbers)}{', '.join(map(str, numbers))}>"


def _list_sizes(subspan: Op) -> tuple[str, ...]:
    return subspan.operands[parse_integers(subspan.get("operandSegmentSizes"))[0] :]


def _take_arguments(kernel: Op) -> Op:
    """Its bindings and push constants become arguments. Offsets into a binding are dropped."""
    bindings, scalars, ops = dict(kernel.body.arguments), dict[str, str](), []
    literals = {op.results[0] for op in kernel.body.ops if op.name == "arith.constant"}
    for op in kernel.body.ops:
        is_decoding = _DECODING.fullmatch(op.name) and set(op.operands) - literals
        if op.name == _CONSTANT or (is_decoding and is_decoding <= scalars.keys()):
            scalars[op.results[0]] = op.result_types[0]
        elif op.name != _SUBSPAN:
            ops.append(op)
        elif not _BINDING.fullmatch(text := op.result_types[0]):
            raise SpecError(op.location, _BUFFERIZED)
        else:
            bindings[name := f"%binding{len(bindings)}"] = text
            operands = name, *_list_sizes(op)
            types = text, *["index"] * (len(operands) - 1)
            tie = Op("flow.dispatch.tie_shape", op.location, operands, types, op.results, (text,))
            ops.append(tie)
    body = Block("^bb0", {}, tuple(ops))
    ordinals = [op.results[0] for op in ops if op.name.endswith("workload.ordinal")]
    live = (*body.cone(ordinals, effects=True), ops[-1])
    used = {name for op in live for name in op.uses}
    arguments = bindings | {name: text for name, text in scalars.items() if name in used}
    # A dispatch's results come after its operands.
    ordered = dict(sorted(arguments.items(), key=lambda each: "writeonly:" in each[1]))
    return with_blocks(kernel, [Block("^bb0", ordered, live)])


def _list_workload(kernel: Op) -> list[str]:
    ordinals = [op for op in kernel.body.ops if op.name.endswith("workload.ordinal")]
    found = {parse_integers(op.get("ordinal"))[0]: op.operands[0] for op in ordinals}
    return [found.get(n, "") for n in range(max(found, default=-1) + 1)]


def _make_executable(kernel: Op, export: Op | None) -> Op:
    at, name = kernel.location, kernel.symbol + _SUFFIX
    workload = {f"%workload{n}": "index" for n in range(len(_list_workload(kernel)))}
    if export and export.regions[0]:
        count = export.body
        workload = {key: text for key, text in count.arguments.items() if text == "index"}
        ops = (*count.ops[:-1], replace(count.ops[-1], name="flow.return"))
    else:
        writer, slices = Writer(), "iree_tensor_ext.dispatch.workgroup_count_from_slice"
        counts = writer.add_many(slices, at, list(workload.items()), ["index"] * 3)
        writer.add_many("flow.return", at, counts, [])
        ops = tuple(writer.ops)
    named = {"sym_name": f'"{name}"', "function_ref": f'@"{name}"'}
    count = Block("^bb0", workload, ops)
    inner = Block(
        "^bb0", {}, (with_set(kernel, {"sym_visibility": None, "sym_name": f'"{name}"'}),)
    )
    parts = (
        Op("flow.executable.export", at, properties=named, regions=((count,),)),
        Op("builtin.module", at, regions=((inner,),)),
        Op("flow.executable_end", at),
    )
    named = {"sym_name": '"executable"', "sym_visibility": '"private"'}
    return Op("flow.executable", at, properties=named, regions=((Block("^bb0", {}, parts),),))


class _Caller:
    """Finds what to pass for each of a kernel's arguments."""

    def __init__(self, kernel: Op) -> None:
        self.kernel, self.writer = kernel, Writer()
        self.arguments: dict[str, str] = {}
        self._passed: dict[str, Typed] = {}
        ties = (op for op in kernel.body.ops if op.name.endswith("dispatch.tie_shape"))
        self._sizes = {op.operands[0]: op.operands[1:] for op in ties}

    def pass_tensor(self, name: str, text: str) -> Typed:
        """An argument of the caller, whose dynamic extents give the kernel's sizes."""
        self.arguments[name], at = text, self.kernel.location
        axes = [axis for axis, n in enumerate(parse_type(text).extents or ()) if n is None]
        for axis, size in zip(axes, self._sizes.get(name, ()), strict=False):
            if (origin := self._find_origin(size)) not in self._passed:
                operands = [(name, text), self._make_index(axis)]
                self._passed[origin] = self.writer.add("tensor.dim", at, operands, "index")
        return name, text

    def pass_sizes(self, name: str, text: str) -> list[Typed]:
        sizes = self._sizes.get(name, ())
        if len(sizes) != (parse_type(text).extents or ()).count(None):
            raise SpecError(self.kernel.location, f"nothing gives the dynamic extents of a {text}")
        return [self.pass_scalar(size, "index") for size in sizes]

    def pass_scalar(self, value: str, text: str) -> Typed:
        """It is an argument of the caller too, unless it is an extent or has assumptions."""
        name = self._find_origin(value) if value else ""
        if name in self._passed:
            return self._passed[name]
        sizes = (self._find_origin(size) for each in self._sizes.values() for size in each)
        is_size, facts = name in ("", *sizes), self._read_assumptions(name)
        if text == "index" and (is_size or facts):
            least, step = max(_SIZE * is_size, facts.get("umin", 0)), facts.get("udiv", 1) or 1
            number = least + -least % step
            index, at = (
                self._make_index(min(number, facts.get("umax", number))),
                self.kernel.location,
            )
            self._passed[name] = self.writer.add("util.optimization_barrier", at, [index], text)
        else:
            self.arguments[name], self._passed[name] = text, (name, text)
        return self._passed[name]

    def _make_index(self, number: int) -> Typed:
        at = self.kernel.location
        return self.writer.add("arith.constant", at, [], "index", value=f"{number} : index")

    def _find_origin(self, name: str) -> str:
        """The argument that a size is."""
        while op := self.kernel.body.makers.get(name):
            if not op.name.endswith(("workload.ordinal", "assume.int")):
                why = "opspec calls only a dispatch whose dynamic extents are its own arguments"
                raise SpecError(op.location, why)
            name = op.operands[op.results.index(name)]
        return name

    def _read_assumptions(self, name: str) -> dict[str, int]:
        """Those of the first of the calls that the kernel was made for."""
        for op in self.kernel.body.ops:
            if op.name == "util.assume.int" and name in op.operands:
                choices = split_list(split_list(op.get("assumptions"))[op.operands.index(name)])
                return {
                    key: int(n) for key, n in re.findall(r"(\w+) = (\d+)", "".join(choices[:1]))
                }
        return {}


def _make_caller(kernel: Op) -> Op:
    caller, declared = _Caller(kernel), kernel.body.arguments
    bindings = {
        name: found for name, text in declared.items() if (found := _BINDING.fullmatch(text))
    }
    read = {n: caller.pass_tensor(n, b[2]) for n, b in bindings.items() if b[1] != "writeonly"}
    written = {name: found[2] for name, found in bindings.items() if found[1] != "readonly"}
    passed = [name for name in declared if name in read or name not in bindings]
    groups = [
        [caller.pass_scalar(name, "index") for name in _list_workload(kernel)],
        [read.get(name) or caller.pass_scalar(name, declared[name]) for name in passed],
        [size for name, text in read.values() for size in caller.pass_sizes(name, text)],
        [size for name, text in written.items() for size in caller.pass_sizes(name, text)],
    ]
    tied = [passed.index(name) if name in read else -1 for name in written]
    results = caller.writer.add_many(
        "flow.dispatch",
        kernel.location,
        [value for group in groups for value in group],
        list(written.values()),
        entry_points=f'[@executable::@"{kernel.symbol}{_SUFFIX}"]',
        operandSegmentSizes=_format_array("i32", list(map(len, groups))),
        tied_operands=f"[{', '.join(f'{n} : index' for n in tied)}]",
    )
    function = make_function(
        kernel.symbol, kernel.location, caller.arguments, caller.writer.ops, results
    )
    # What it reads and writes stays in its buffer.
    marks = {name: f"iree.abi.output = {n} : index" for n, name in enumerate(written)}
    listed = ", ".join(f"{{{marks.get(name, '')}}}" for name in caller.arguments)
    return with_set(function, {"arg_attrs": f"[{listed}]" if listed else None})
