"""Calls, branches, loops and globals."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from opspec.mlir.literals import integers
from opspec.mlir.machine import Machine, Value, means, segments
from opspec.mlir.ops.floats import selected
from opspec.mlir.ops.tensors import Window, constant
from opspec.mlir.syntax import Block, Op
from opspec.mlir.types import type_of
from opspec.program import limits
from opspec.reference.ops.logic import less
from opspec_lowering.graph import Array
from opspec_lowering.graph.dtypes import BOOL
from opspec_lowering.graph.errors import require

_MOST_TURNS = 8  # that an input is given if it is a loop's bound


def called(m: Machine, function: Op, arguments: Sequence[Value]) -> list[Value]:
    require(function.regions[0], f"@{function.symbol} has no body")
    require(m.depth < limits.MLIR_DEPTH, f"calls nest deeper than the limit of {limits.MLIR_DEPTH}")
    outer, m.scope = m.scope, {}
    m.depth += 1
    try:
        return through_blocks(m, function.regions[0], arguments)
    finally:
        m.scope = outer
        m.depth -= 1


def through_blocks(m: Machine, blocks: Sequence[Block], arguments: Sequence[Value]) -> list[Value]:
    if len(blocks) == 1:
        return m.run(blocks[0], arguments)
    by_label, block = {each.label: each for each in blocks}, blocks[0]
    with m.looping() as turn:
        while True:
            m.scope.update(zip(block.arguments, arguments, strict=True))
            for op in block.ops[:-1]:
                m.execute(op)
            last = block.ops[-1]
            arguments = [m.scope[name] for name in last.operands]
            if not last.successors:
                return arguments
            with m.at(last):
                turn()
                require(last.name in ("cf.br", "cf.cond_br"), "the evaluator lacks this op")
                taken = 0
                if last.name == "cf.cond_br":
                    (condition,), *branches = segments(last, arguments)
                    m.show("cond", [condition], condition)
                    taken = 1 - m.whole(condition)
                    arguments = branches[taken]
            block = by_label[last.successors[taken]]


def named(m: Machine, reference: str) -> Op:
    return m.module.symbols[reference.removeprefix("@").strip('"')]


@means("func.call", "util.call")
def _call(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    function = named(m, op.get("callee"))
    if function in m.called:  # a few nested calls can come to any number of ops
        m.spend(sum(len(block.ops) for block in function.regions[0]))
    m.called.add(function)
    return called(m, function, operands)


@means("scf.execute_region")
def _execute_region(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    return through_blocks(m, op.regions[0], [])


@means("util.global.load", "ml_program.global_load", "ml_program.global_load_const")
def _load(m: Machine, op: Op, operands: list[Value]) -> Value:
    if (name := op.get("global")) not in m.cells:
        declared = named(m, name)
        if text := declared.get("initial_value") or declared.get("value"):
            m.cells[name] = constant(m, text)
        else:
            type_ = type_of(op.result_types[0])
            require(None not in (type_.extents or ()), f"nothing was stored in {name}")
            m.cells[name] = m.exact(np.zeros(type_.shape([])), type_.held)
    return m.cells[name]


@means("util.global.store", "ml_program.global_store")
def _store(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    m.cells[op.get("global")] = operands[0]
    return []


@means("cf.assert")
def _assert(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    require((operands[0].array | ~m.active).all(), f"it fails with this data: {op.get('msg')}")
    return []


def _where(m: Machine, taken: Array, run: Callable[[], list[Value]]) -> list[Value]:
    outer, m.active = m.active, m.active & taken
    try:
        return run()
    finally:
        m.active = outer


def _merged(m: Machine, taken: Value, new: Sequence[Value], old: Sequence[Value]) -> list[Value]:
    return [selected(m, taken, a, b) for a, b in zip(new, old, strict=True)]


@means("scf.if")
def _if(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    (condition,) = operands
    m.show("cond", operands, condition)

    def branch(number: int) -> list[Value]:
        return m.run(op.regions[number][0], []) if op.regions[number] else []

    if condition.bounded.error is None and condition.array.all() == condition.array.any():
        return branch(0 if condition.array.all() else 1)
    then = _where(m, condition.array, lambda: branch(0))
    return _merged(m, condition, then, _where(m, ~condition.array, lambda: branch(1)))


@means("scf.index_switch")
def _switch(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    cases, chosen = integers(op.get("cases")), m.whole(operands[0])
    m.show("switch", operands, m.exact(np.array(cases)))
    return m.run(op.regions[cases.index(chosen) + 1 if chosen in cases else 0][0], [])


@means("scf.for")
def _for(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    index, stop, stride, *carried = operands
    require((stride.array > 0).all(), "its step must be positive")
    turns = (stop.array.astype(float) - index.array) / stride.array
    m.needs(stop, 1, _MOST_TURNS, turns > 1 << 10)
    m.show("loop", operands[:3], m.exact(int(np.ceil(turns).max(initial=0))))
    with m.looping(int(turns.max(initial=0))) as turn:
        while m.deciding(going := m.step("less", less, index, stop)).any():
            turn()
            new = _where(m, going.array, lambda: m.run(op.body, [index, *carried]))  # noqa: B023
            carried = new if going.array.all() else _merged(m, going, new, carried)
            index = m.move(np.add, index, stride)
    return carried


@means("scf.while")
def _while(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    (before,), (after,) = op.regions
    going, results = m.exact(np.array(True), BOOL), list[Value]()
    turns = 0
    with m.looping() as turn:
        while True:
            turn()
            condition, *passed = _where(m, going.array, lambda: m.run(before, operands))  # noqa: B023
            results = passed if going.array.all() else _merged(m, going, passed, results)
            going = m.exact(going.array & m.deciding(condition), BOOL)
            if not going.array.any():
                m.show("loop", [condition], m.exact(turns))
                return results
            turns += 1
            operands = _where(m, going.array, lambda: m.run(after, results))  # noqa: B023


@means("scf.forall")
def _forall(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    *bounds, shared = segments(op, operands)
    keys = ("staticLowerBound", "staticUpperBound", "staticStep")
    ranges = list(map(range, *(m.mixed(op, *pair) for pair in zip(keys, bounds, strict=True))))
    names, writes = list(op.body.arguments), op.body.ops[-1].body.ops
    results = dict(zip(names[len(ranges) :], shared, strict=True))
    wanted = [name for write in writes for name in write.operands]
    with m.looping() as turn:
        for at in itertools.product(*ranges):
            turn()
            known = dict(zip(names, [*map(m.exact, at), *shared], strict=True))
            values = dict(zip(wanted, m.compute(op.body, wanted, known, effects=True), strict=True))
            for write in writes:
                require(write.name == "tensor.parallel_insert_slice", f"it holds {write.name}")
                given, target = [values[name] for name in write.operands], write.operands[1]
                results[target] = Window.of(m, write, given).write(m, results[target], given[0])
    return list(results.values())
