"""IREE's own ops between its input and the end of tensors: hints, the ABI and dispatches."""

import re
from collections.abc import Sequence

import numpy as np

from opspec.mlir.literals import parse_integers
from opspec.mlir.machine import Machine, Value, implements, require_shape, split_operands
from opspec.mlir.ops.control import call_function, find_symbol
from opspec.mlir.ops.tensors import Window, drop_unit_axes
from opspec.mlir.parsing import split_list
from opspec.mlir.syntax import Op
from opspec.mlir.types import parse_type
from opspec_lowering.graph.errors import require


@implements(
    "util.optimization_barrier",
    "hal.tensor.barrier",
    "hal.tensor.export",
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
def _identity(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    return operands[: len(op.results)]


@implements("hal.tensor.alias")
def _alias(m: Machine, op: Op, operands: list[Value]) -> Value:
    (x,), _, (storage,), _ = split_operands(op, operands)
    if storage.origins and len(storage.shape) == len(x.shape):  # it is an argument
        require_shape(storage, x.shape, x)
    return x


@implements("util.assume.int")
def _assume(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    def holds(x: Value, text: str) -> bool:
        facts = {key: int(number) for key, number in re.findall(r"(\w+) = (\d+)", text)}
        inside = (x.array >= facts.get("umin", -np.inf)) & (x.array <= facts.get("umax", np.inf))
        return bool((inside & (x.array % facts.get("udiv", 1) == 0)).all())

    for x, choices in zip(operands, split_list(op.get("assumptions")), strict=True):
        is_met = any(holds(x, text) for text in split_list(choices) or [""])
        require(is_met, f"it does not hold of {x.array.flat[0]}")
    return operands


@implements(
    "util.null",
    "hal.devices.get",
    "hal.fence.create",
    "hal.fence.join",
    "hal.fence.signal",
    "hal.fence.await",
)
def _token(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    return [m.make_exact(0) for _ in op.results]


@implements("hal.buffer_view.dim")
def _dim(m: Machine, op: Op, operands: list[Value]) -> Value:
    return m.make_exact(operands[0].shape[parse_integers(op.get("index"))[0]])


@implements("flow.dispatch.region", "iree_tensor_ext.hoistable_dispatch", "flow.hoistable_dispatch")
def _region(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    return m.run(op.body, operands)


def _bind_operands(
    m: Machine, op: Op, operands: Sequence[Value]
) -> tuple[list[Value], list[Value]]:
    """A dispatch's arguments, and those of them that it writes its results to."""
    _, given, _, sizes = split_operands(op, operands)
    dynamic = list(map(m.read_integer, sizes))
    arguments = [m.make_value(x.bounded, x.origins) for x in given]
    m.cells.update({own.name: x for own, x in zip(arguments, given, strict=True)})
    results = []
    tied = parse_integers(op.get("tied_operands")) or [-1] * len(op.results)
    for type_, position in zip(map(parse_type, op.result_types), tied, strict=True):
        blank = m.make_empty(type_.shape(dynamic), type_.held)
        if position < 0:
            arguments.append(blank)
            m.cells[blank.name] = blank
        results.append(arguments[position])
    return arguments, results


def _collect_results(
    m: Machine, arguments: Sequence[Value], results: Sequence[Value]
) -> list[Value]:
    contents = {x.name: m.cells.pop(x.name) for x in arguments}
    return [contents[y.name] for y in results]


def _pass_arguments(m: Machine, arguments: Sequence[Value], types: Sequence[str]) -> list[Value]:
    """A scalar goes in as itself, and a tensor as the name of its cell."""
    pairs = zip(arguments, types, strict=True)
    return [x if "dispatch.tensor" in type_ else m.cells[x.name] for x, type_ in pairs]


@implements("flow.dispatch.workgroups")
def _workgroups(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    arguments, results = _bind_operands(m, op, operands)
    m.run(op.body, _pass_arguments(m, arguments, list(op.body.arguments.values())))
    return _collect_results(m, arguments, results)


def find_entry_point(op: Op) -> tuple[str, str]:
    """The names of a dispatch's executable and of its function."""
    executable, *_, export = split_list(op.get("entry_points"))[0].split("::")
    return executable, export.removeprefix("@").strip('"')


@implements("flow.dispatch")
def _dispatch(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    executable, export = find_entry_point(op)
    inside = list(find_symbol(m, executable).nested())
    functions = [each for each in inside if each.name == "func.func" and each.symbol == export]
    require(inside[0].name == "flow.executable" and functions, "it is no longer on tensors")
    m.notify_watcher("dispatch", operands, m.make_exact(0))
    arguments, results = _bind_operands(m, op, operands)
    call_function(
        m, functions[0], _pass_arguments(m, arguments, list(functions[0].body.arguments.values()))
    )
    return _collect_results(m, arguments, results)


@implements("flow.dispatch.tensor.load", "iree_tensor_ext.dispatch.tensor.load")
def _load(m: Machine, op: Op, operands: list[Value]) -> Value:
    x, window = m.cells[operands[0].name], Window.of(m, op, operands)
    part = window.read(m, x) if window.sizes else x
    return drop_unit_axes(m, op, part)


@implements("flow.dispatch.tensor.store", "iree_tensor_ext.dispatch.tensor.store")
def _store(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    (new, cell), window = operands[:2], Window.of(m, op, operands)
    m.cells[cell.name] = window.write(m, m.cells[cell.name], new) if window.sizes else new
    return []
