"""Loops, branches, calls and tuples."""

from collections.abc import Sequence
from typing import Any

from opspec.frontends.mlir.translation import Translation, find_symbol, translates
from opspec.frontends.stablehlo.regions import make_placeholder, map_region
from opspec.frontends.stablehlo.table import Ints, stablehlo
from opspec.mlir.syntax import Block, Op
from opspec.program.mlir import UNFINISHED
from opspec_lowering.graph import Number, Ref
from opspec_lowering.graph.errors import require
from opspec_lowering.ops.tensor import Tensor, as_tuple

# They only say where a tensor is kept.
_PLACEMENTS = ("Sharding", "LayoutConstraint", "annotate_device_placement")


@translates("stablehlo.optimization_barrier", "sdy.sharding_constraint")
def _pass_on(t: Translation, op: Op, operands: list[Any]) -> list[Any]:
    return operands


@stablehlo("tuple")
def _tuple(t: Translation, *items: Any) -> tuple[Any, ...]:
    return items


@stablehlo("get_tuple_element")
def _get_tuple_element(t: Translation, items: tuple[Any, ...], *, index: int) -> Any:
    return items[index]


@translates("stablehlo.composite")
def _composite(t: Translation, op: Op, operands: list[Any]) -> list[Any]:
    return t.call(find_symbol(t, op.get("decomposition")), operands)


@translates("stablehlo.custom_call")
def _custom_call(t: Translation, op: Op, operands: list[Any]) -> list[Any]:
    target = op.get("call_target_name").strip('"')
    if target == "shape_assertion":
        holds = t.fold(operands[0]).all()
        require(holds, f"it fails with these sizes: {op.get('error_message'):.200}")
        return []
    require(target in _PLACEMENTS, f"opspec has no meaning of its own for @{target}")
    return operands


@stablehlo("map")
def _map(t: Translation, *tensors: Tensor, dimensions: Ints) -> list[Tensor]:
    return map_region(t, t.op.body, tensors)


@stablehlo("if")
def _if(t: Translation, condition: Tensor) -> list[Any]:
    return _branch(t, [condition], [region[0] for region in t.op.regions])


@stablehlo("case")
def _case(t: Translation, index: Tensor) -> list[Any]:
    """An index that is out of range takes the last branch."""
    blocks = [region[0] for region in t.op.regions]
    return _branch(t, [index == n for n in range(len(blocks) - 1)], blocks)


def _branch(t: Translation, conditions: Sequence[Tensor], blocks: Sequence[Block]) -> list[Any]:
    """The first block whose condition holds, or else the last."""
    if not conditions:
        return t.run(blocks[0], [])
    sides = (lambda: t.run(blocks[0], []), lambda: _branch(t, conditions[1:], blocks[1:]))
    return list(as_tuple(t.ops.cond(conditions[0], *sides)))


@stablehlo("while")
def _while(t: Translation, *start: Any) -> list[Any]:
    """A `scan`. Unless a counter gives its length, the turns after the last one change nothing."""
    (test,), (body,) = t.op.regions
    pairs = zip(body.arguments, body.yielded, strict=True)
    changing = [n for n, (given, yielded) in enumerate(pairs) if given != yielded]
    state = [start[n] for n in changing]
    require(state and all(isinstance(x, Tensor) for x in state), "its state must be tensors")

    def complete(state: Sequence[Tensor]) -> list[Any]:
        changed = dict(zip(changing, state, strict=True))
        return [changed.get(n, x) for n, x in enumerate(start)]

    def turn(*state: Tensor) -> list[Tensor]:
        made = t.run(body, complete(state))
        return [made[n] for n in changing]

    def turn_if_going(*state: Tensor) -> Any:
        return t.ops.cond(*t.run(test, complete(state)), lambda: turn(*state), lambda: state)

    placeholders = complete([make_placeholder(t, x.type) for x in state])
    if (turns := _count_turns(t, start, placeholders)) is not None:
        t.turns[t.op] = turns
        return complete(as_tuple(t.ops.scan(turn, state, length=turns)))
    last = as_tuple(t.ops.scan(turn_if_going, state, length=t.most_turns))
    (going,) = t.run(test, complete(last))
    return complete([t.leave_open(y, going, UNFINISHED) for y in last])


def _count_turns(t: Translation, start: Sequence[Any], arguments: Sequence[Any]) -> int | None:
    """Of a loop that runs while a counter, which goes up by a constant, is below a constant."""
    (test,), (body,) = t.op.regions

    def find_number(x: Ref | Number) -> Any:
        return x.value if isinstance(x, Number) else t.find_number(t.ops.tensor(x))

    with t.builder.apart():
        comparison = t.find_maker(*t.run(test, arguments))
        if not comparison or comparison.op != "less":
            return None
        counter, limit = comparison.operands
        refs = [getattr(x, "value", None) for x in arguments]
        if counter not in refs or not counter.type.dtype.is_integer:
            return None
        place = refs.index(counter)
        addition = t.find_maker(*t.run(body, arguments, [body.yielded[place]]))
        if not addition or addition.op != "add" or addition.arguments["a"] != counter:
            return None
        first, stop, step = map(find_number, (start[place].value, limit, addition.arguments["b"]))
    if None in (first, stop, step) or step < 1 or stop - 1 + step > counter.type.dtype.highest:
        return None
    return max(-((first - stop) // step), 0)
