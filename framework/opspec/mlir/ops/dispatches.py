"""IREE's own ops between its input and the end of tensors: hints, the ABI and dispatches."""

import re
from collections.abc import Sequence

import numpy as np

from opspec.mlir.literals import integers
from opspec.mlir.machine import Machine, Value, means, segments
from opspec.mlir.ops.control import called, named
from opspec.mlir.ops.tensors import Window, without_unit_axes
from opspec.mlir.parsing import items
from opspec.mlir.syntax import Op
from opspec.mlir.types import type_of
from opspec_lowering.graph.errors import require


@means(
    "util.optimization_barrier",
    "hal.tensor.barrier",
    "hal.tensor.export",
    "hal.tensor.alias",
    "hal.tensor.transients",
    "flow.tensor.tie_shape",
    "flow.tensor.clone",
    "flow.tensor.barrier",
    "flow.tensor.transfer",
    "flow.tensor.encode",
    "flow.tensor.trace",
    "flow.dispatch.tie_shape",
    "flow.dispatch.workload.ordinal",
    "iree_encoding.set_encoding",
    "iree_tensor_ext.dispatch.workload.ordinal",
    "iree_tensor_ext.compute_barrier",
    "iree_tensor_ext.compute_barrier.start",
    "iree_tensor_ext.compute_barrier.end",
)
def _unchanged(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    return operands[: len(op.results)]


@means("util.assume.int")
def _assume(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    def holds(x: Value, text: str) -> bool:
        facts = {key: int(number) for key, number in re.findall(r"(\w+) = (\d+)", text)}
        inside = (x.array >= facts.get("umin", -np.inf)) & (x.array <= facts.get("umax", np.inf))
        return bool((inside & (x.array % facts.get("udiv", 1) == 0)).all())

    for x, choices in zip(operands, items(op.get("assumptions")), strict=True):
        is_met = any(holds(x, text) for text in items(choices) or [""])
        require(is_met, f"it does not hold of {x.array.flat[0]}")
    return operands


@means(
    "util.null",
    "hal.devices.get",
    "hal.fence.create",
    "hal.fence.join",
    "hal.fence.signal",
    "hal.fence.await",
)
def _token(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    return [m.exact(0) for _ in op.results]


@means("hal.buffer_view.dim")
def _dim(m: Machine, op: Op, operands: list[Value]) -> Value:
    return m.exact(operands[0].shape[integers(op.get("index"))[0]])


@means("flow.dispatch.region", "iree_tensor_ext.hoistable_dispatch", "flow.hoistable_dispatch")
def _region(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    return m.run(op.body, operands)


def _bindings(m: Machine, op: Op, operands: Sequence[Value]) -> tuple[list[Value], list[Value]]:
    """A dispatch's arguments, and those of them that it writes its results to."""
    _, given, _, sizes = segments(op, operands)
    dynamic = list(map(m.whole, sizes))
    arguments = [m.value(x.bounded, x.origins) for x in given]
    m.cells.update({own.name: x for own, x in zip(arguments, given, strict=True)})
    results = []
    tied = integers(op.get("tied_operands")) or [-1] * len(op.results)
    for type_, position in zip(map(type_of, op.result_types), tied, strict=True):
        blank = m.empty(type_.shape(dynamic), type_.held)
        if position < 0:
            arguments.append(blank)
            m.cells[blank.name] = blank
        results.append(arguments[position])
    return arguments, results


def _finished(m: Machine, arguments: Sequence[Value], results: Sequence[Value]) -> list[Value]:
    contents = {x.name: m.cells.pop(x.name) for x in arguments}
    return [contents[y.name] for y in results]


def _passed(m: Machine, arguments: Sequence[Value], types: Sequence[str]) -> list[Value]:
    """A scalar goes in as itself, and a tensor as the name of its cell."""
    pairs = zip(arguments, types, strict=True)
    return [x if "dispatch.tensor" in type_ else m.cells[x.name] for x, type_ in pairs]


@means("flow.dispatch.workgroups")
def _workgroups(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    arguments, results = _bindings(m, op, operands)
    m.run(op.body, _passed(m, arguments, list(op.body.arguments.values())))
    return _finished(m, arguments, results)


def entry_point(op: Op) -> tuple[str, str]:
    """The names of a dispatch's executable and of its function."""
    executable, *_, export = items(op.get("entry_points"))[0].split("::")
    return executable, export.removeprefix("@").strip('"')


@means("flow.dispatch")
def _dispatch(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    executable, export = entry_point(op)
    inside = list(named(m, executable).nested())
    functions = [each for each in inside if each.name == "func.func" and each.symbol == export]
    require(inside[0].name == "flow.executable" and functions, "it is no longer on tensors")
    arguments, results = _bindings(m, op, operands)
    called(m, functions[0], _passed(m, arguments, list(functions[0].body.arguments.values())))
    return _finished(m, arguments, results)


@means("flow.dispatch.tensor.load", "iree_tensor_ext.dispatch.tensor.load")
def _load(m: Machine, op: Op, operands: list[Value]) -> Value:
    x, window = m.cells[operands[0].name], Window.of(m, op, operands)
    part = window.read(m, x) if window.sizes else x
    return without_unit_axes(m, part, type_of(op.result_types[0]))


@means("flow.dispatch.tensor.store", "iree_tensor_ext.dispatch.tensor.store")
def _store(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    (new, cell), window = operands[:2], Window.of(m, op, operands)
    m.cells[cell.name] = window.write(m, m.cells[cell.name], new) if window.sizes else new
    return []
