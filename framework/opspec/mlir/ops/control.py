"""Calls, branches, loops and globals."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from opspec.mlir.literals import parse_integers
from opspec.mlir.machine import Machine, Value, implements, split_operands
from opspec.mlir.ops.floats import select
from opspec.mlir.ops.integers import as_signed, as_unsigned
from opspec.mlir.ops.tensors import Window, make_constant
from opspec.mlir.syntax import Block, Op
from opspec.mlir.types import parse_type
from opspec.program import limits
from opspec.reference.bounded import Bounded
from opspec.reference.ops.logic import less, logical_and
from opspec_lowering.graph import Array
from opspec_lowering.graph.dtypes import BOOL
from opspec_lowering.graph.errors import require

_MOST_TURNS = 8  # that an input is given if it is a loop's bound


def call_function(m: Machine, function: Op, arguments: Sequence[Value]) -> list[Value]:
    require(function.regions[0], f"@{function.symbol} has no body")
    require(m.depth < limits.MLIR_DEPTH, f"calls nest deeper than the limit of {limits.MLIR_DEPTH}")
    outer, m.scope = m.scope, {}
    m.depth += 1
    try:
        return run_blocks(m, function.regions[0], arguments)
    finally:
        m.scope = outer
        m.depth -= 1


def run_blocks(m: Machine, blocks: Sequence[Block], arguments: Sequence[Value]) -> list[Value]:
    if len(blocks) == 1:
        return m.run(blocks[0], arguments)
    by_label, block = {each.label: each for each in blocks}, blocks[0]
    with m.count_turns() as turn:
        while True:
            m.scope.update(zip(block.arguments, arguments, strict=True))
            for op in block.ops[:-1]:
                m.execute(op)
            last = block.ops[-1]
            arguments = [m.scope[name] for name in last.operands]
            if not last.successors:
                return arguments
            with m.locate_errors(last):
                turn()
                require(last.name in ("cf.br", "cf.cond_br"), "the evaluator lacks this op")
                taken = 0
                if last.name == "cf.cond_br":
                    (condition,), *branches = split_operands(last, arguments)
                    m.notify_watcher("cond", [condition], condition)
                    taken = 1 - m.read_integer(condition)
                    arguments = branches[taken]
            block = by_label[last.successors[taken]]


def find_symbol(m: Machine, reference: str) -> Op:
    return m.module.symbols[reference.removeprefix("@").strip('"')]


@implements("func.call", "util.call")
def _call(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    function = find_symbol(m, op.get("callee"))
    if function in m.called:  # a few nested calls can come to any number of ops
        m.spend(sum(len(block.ops) for block in function.regions[0]))
    m.called.add(function)
    return call_function(m, function, operands)


@implements("scf.execute_region")
def _execute_region(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    return run_blocks(m, op.regions[0], [])


@implements("util.global.load", "ml_program.global_load", "ml_program.global_load_const")
def _load(m: Machine, op: Op, operands: list[Value]) -> Value:
    if (name := op.get("global")) not in m.cells:
        declared = find_symbol(m, name)
        if text := declared.get("initial_value") or declared.get("value"):
            m.cells[name] = make_constant(m, text)
        else:
            type_ = parse_type(op.result_types[0])
            require(None not in (type_.extents or ()), f"nothing was stored in {name}")
            m.cells[name] = m.make_exact(np.zeros(type_.shape([])), type_.held)
    return m.cells[name]


@implements("util.global.store", "ml_program.global_store")
def _store(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    m.cells[op.get("global")] = operands[0]
    return []


@implements("cf.assert")
def _assert(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    require((operands[0].array | ~m.active).all(), f"it fails with this data: {op.get('msg')}")
    return []


def _run_where(m: Machine, taken: Array, run: Callable[[], list[Value]]) -> list[Value]:
    outer, m.active = m.active, m.active & taken
    try:
        return run()
    finally:
        m.active = outer


def _merge_results(
    m: Machine, taken: Value, new: Sequence[Value], old: Sequence[Value]
) -> list[Value]:
    return [select(m, taken, a, b) for a, b in zip(new, old, strict=True)]


@implements("scf.if")
def _if(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    (condition,) = operands
    m.notify_watcher("cond", operands, condition)

    def branch(number: int) -> list[Value]:
        return m.run(op.regions[number][0], []) if op.regions[number] else []

    if condition.bounded.error is None and condition.array.all() == condition.array.any():
        return branch(0 if condition.array.all() else 1)
    then = _run_where(m, condition.array, lambda: branch(0))
    return _merge_results(m, condition, then, _run_where(m, ~condition.array, lambda: branch(1)))


@implements("scf.index_switch")
def _switch(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    cases, chosen = parse_integers(op.get("cases")), m.read_integer(operands[0])
    m.notify_watcher("switch", operands, m.make_exact(np.array(cases)))
    return m.run(op.regions[cases.index(chosen) + 1 if chosen in cases else 0][0], [])


@implements("scf.for")
def _for(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    index, stop, stride, *carried = operands
    read = partial(
        as_unsigned if op.get("unsignedCmp") else as_signed, type_=parse_type(op.operand_types[0])
    )
    first, last, step = (read(x.bounded).value for x in operands[:3])
    require((step > 0).all(), "its step must be positive")
    turns, taken = (last.astype(float) - first) / step, 0

    def goes_on(a: Bounded, b: Bounded) -> Bounded:
        # The last step may wrap the index round.
        return logical_and(less(read(a), read(b)), Bounded((turns > taken) | (b.radius > 0), BOOL))

    m.note_need(stop, 1, _MOST_TURNS, turns > 1 << 10)
    m.notify_watcher("loop", operands[:3], m.make_exact(int(np.ceil(turns).max(initial=0))))
    with m.count_turns(int(turns.max(initial=0))) as turn:
        while m.read_decision(going := m.step("less", goes_on, index, stop)).any():
            turn()
            new = _run_where(m, going.array, lambda: m.run(op.body, [index, *carried]))  # noqa: B023
            carried = new if going.array.all() else _merge_results(m, going, new, carried)
            index, taken = m.move(np.add, index, stride), taken + 1
    return carried


@implements("scf.while")
def _while(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    (before,), (after,) = op.regions
    going, results = m.make_exact(np.array(True), BOOL), list[Value]()
    turns = 0
    with m.count_turns() as turn:
        while True:
            turn()
            condition, *passed = _run_where(m, going.array, lambda: m.run(before, operands))  # noqa: B023
            results = passed if going.array.all() else _merge_results(m, going, passed, results)
            going = m.make_exact(going.array & m.read_decision(condition), BOOL)
            if not going.array.any():
                m.notify_watcher("loop", [condition], m.make_exact(turns))
                return results
            turns += 1
            operands = _run_where(m, going.array, lambda: m.run(after, results))  # noqa: B023


@implements("scf.parallel")
def _parallel(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    *bounds, totals = split_operands(op, operands)
    mask = 2**64 - 1 if op.get("unsignedCmp") else -1
    ranges = map(range, *([m.read_integer(x) & mask for x in each] for each in bounds))
    combiners = [region[0] for region in op.body.ops[-1].regions]
    with m.count_turns() as turn:
        for at in itertools.product(*ranges):
            turn()
            terms = m.run(op.body, [m.make_exact(np.array(n % 2**64, np.uint64)) for n in at])
            steps = zip(combiners, totals, terms, strict=True)
            totals = [m.run(combine, pair)[0] for combine, *pair in steps]
    return totals


@implements("scf.forall")
def _forall(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    *bounds, shared = split_operands(op, operands)
    keys = ("staticLowerBound", "staticUpperBound", "staticStep")
    ranges = list(
        map(range, *(m.read_mixed_list(op, *pair) for pair in zip(keys, bounds, strict=True)))
    )
    names, writes = list(op.body.arguments), op.body.ops[-1].body.ops
    results = dict(zip(names[len(ranges) :], shared, strict=True))
    wanted = [name for write in writes for name in write.operands]
    with m.count_turns() as turn:
        for at in itertools.product(*ranges):
            turn()
            known = dict(zip(names, [*map(m.make_exact, at), *shared], strict=True))
            values = dict(zip(wanted, m.compute(op.body, wanted, known, effects=True), strict=True))
            for write in writes:
                require(write.name == "tensor.parallel_insert_slice", f"it holds {write.name}")
                given, target = [values[name] for name in write.operands], write.operands[1]
                results[target] = Window.of(m, write, given).write(m, results[target], given[0])
    return list(results.values())
