"""Runs MLIR's ops on bounded arrays.

A scalar inside a linalg body is an array with an axis for each loop, of extent 1 where it does not
vary. So one function an op serves tensors, scalars and whole loop nests.
"""

import itertools
import math
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol, TypeVar

import numpy as np

from opspec.errors import SpecError
from opspec.mlir.literals import DYNAMIC, describe_too_large, parse_integers
from opspec.mlir.syntax import Block, Module, Op
from opspec.program import limits
from opspec.reference.bounded import Bounded, with_unknown
from opspec.reference.precision import get_context, use_context
from opspec.reference.propagation import Formula, move_elements
from opspec.reference.sampling import Samples
from opspec.reference.walks import Output, Walk
from opspec_lowering.graph import Array, Node, Ref, Shape, TensorType
from opspec_lowering.graph.dtypes import I64, DType
from opspec_lowering.graph.errors import RuleError, require

_ELEMENTS_A_STEP = 4096  # take about as long as an op's own overhead


@dataclass(frozen=True, eq=False)
class Value:
    name: str
    bounded: Bounded
    origins: frozenset[str] = frozenset()  # the inputs that it is computed from

    @property
    def array(self) -> Array:
        return self.bounded.value

    @property
    def shape(self) -> Shape:
        return self.bounded.shape

    @property
    def dtype(self) -> DType:
        return self.bounded.dtype


Scope = dict[str, Value]
Implementation = Callable[["Machine", Op, list[Value]], Value | Sequence[Value]]
# Is shown each step: its op, the reference's op that is alike, operands, result and attributes.
Watch = Callable[[Op, str, Sequence[Value], Value, Mapping[str, float]], None]
IMPLEMENTATIONS: dict[str, Implementation] = {}
_Function = TypeVar("_Function", bound=Implementation)


def implements(*names: str) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        IMPLEMENTATIONS.update(dict.fromkeys(names, function))
        return function

    return register


# Each stands between the machine and any op that has its attribute, and takes the op's function.
_MODIFIERS: dict[str, Callable[..., Value | Sequence[Value]]] = {}
_Modifier = TypeVar("_Modifier", bound=Callable[..., Value | Sequence[Value]])


def honours(attribute: str) -> Callable[[_Modifier], _Modifier]:
    def register(function: _Modifier) -> _Modifier:
        _MODIFIERS[attribute] = function
        return function

    return register


class Mismatch(RuleError):
    """Two extents that an op needs to be equal."""

    def __init__(self, first: int, second: int, places: Sequence[tuple[Value, int]]) -> None:
        """`places` are the tensors that have them, each with the axis."""
        super().__init__(f"the extents {first} and {second} must be equal")
        self.extents = first, second
        self.places = [(x.origins, x.shape, axis) for x, axis in places]


@dataclass(frozen=True)
class Need:
    """What an op asks of the inputs that one of its operands comes from."""

    origins: frozenset[str]
    low: float
    high: float
    is_met: bool
    # For a scatter: the extents that its positions, which must all differ, are in.
    distinct_in: Shape = ()
    multiple_of: int = 1  # for a division that must leave no remainder

    @property
    def fixes_data(self) -> bool:
        """Whether other data in the same range would not meet it."""
        return bool(self.distinct_in) or self.multiple_of > 1


@dataclass
class Trace:
    """What a run came across."""

    needs: list[Need] = field(default_factory=list)
    readers: dict[str, set[str]] = field(default_factory=dict)  # for each op, the inputs behind it
    undefined: dict[str, None] = field(default_factory=dict)  # located causes of poison
    # The inputs behind a size, an index, a loop's bound or a promise not to overflow.
    narrow: set[str] = field(default_factory=set)


class Explorer(Protocol):
    """Runs a function for its values alone, with inputs of any sizes. Raises SpecError."""

    def explore(self, inputs: Mapping[str, Array], steps: int) -> tuple[list[Bounded], Trace]: ...


class Machine:
    def __init__(self, module: Module, walk: Walk, samples: Samples, steps: int) -> None:
        """`steps` is how much work loops may take."""
        self.module = module
        self.trace = Trace()
        self.watch: Watch | None = None
        self.scope: Scope = {}
        self.cells: Scope = {}  # globals, and the tensors that a dispatch stores to
        self.loops: Shape = ()  # of the linalg op whose body is running
        self.active: Array = np.array(True)  # where in those loops the current branch is taken
        self.op = module.root
        self.may_diverge = ""  # where a device may first take another path
        self.called: set[Op] = set()
        self.depth = 0  # of calls
        self._walk, self._samples = walk, samples
        self._steps, self._steps_left, self._looping = steps, steps, 0
        self._numbers = itertools.count()

    def run(self, block: Block, arguments: Sequence[Value]) -> list[Value]:
        """A block of the current op. Gives what it yields."""
        bound = dict(zip(block.arguments, arguments, strict=False))
        return self.compute(block, block.yielded, bound, effects=True)

    def compute(
        self, block: Block, wanted: Sequence[str], known: Mapping[str, Value], effects: bool = False
    ) -> list[Value]:
        """Runs only the ops that these values of the block need."""
        ops = block.cone(wanted, known, effects)
        last_use = {name: op for op in ops for name in op.uses}
        outer, self.scope = self.scope, {**self.scope, **known}
        try:
            for op in ops:
                self.execute(op)
                for name in op.uses.difference(wanted):
                    if last_use[name] is op:
                        del self.scope[name]
            return [self.scope[name] for name in wanted]
        finally:
            self.scope = outer

    def execute(self, op: Op) -> None:
        meaning = IMPLEMENTATIONS.get(op.name) or IMPLEMENTATIONS.get(
            op.name.partition(".")[0] + ".*"
        )
        if meaning is None:
            raise SpecError(op.location, f"the evaluator lacks the op {op.name}")
        for attribute, modifier in reversed(_MODIFIERS.items()):
            if op.get(attribute, "false") != "false":
                meaning = partial(modifier, meaning)
        with self.locate_errors(op):
            results = self.list_results(meaning, op, [self.scope[name] for name in op.operands])
        self.scope.update(zip(op.results, results, strict=True))
        if self._looping:
            self._steps_left -= sum(y.array.size for y in results) // _ELEMENTS_A_STEP + 1

    def list_results(self, meaning: Implementation, op: Op, operands: list[Value]) -> list[Value]:
        made = meaning(self, op, operands)
        return [made] if isinstance(made, Value) else list(made)

    @contextmanager
    def locate_errors(self, op: Op) -> Iterator[None]:
        """Gives an error the op's name and place."""
        outer, self.op = self.op, op
        try:
            yield
        except (RuleError, ValueError, IndexError) as error:  # NumPy's are about shapes
            raise SpecError(op.location, f"{op.name}: {error}") from error
        finally:
            self.op = outer

    @contextmanager
    def unwatched(self) -> Iterator[None]:
        """For values that are no part of the run: they get no bounds, and leave no trace."""
        outer = self.trace, self.watch, self._walk
        self.trace, self.watch, self._walk = Trace(), None, Walk(sampled=False, watches=False)
        try:
            with use_context(replace(get_context(), values_only=True)):
                yield
        finally:
            self.trace, self.watch, self._walk = outer

    @contextmanager
    def count_turns(self, turns: int = 0) -> Iterator[Callable[[], None]]:
        """Gives what to call at each turn, so that a loop which never ends is an error."""
        if turns >= self._steps_left:
            self.spend(turns)
        self._looping += 1
        try:
            yield self.spend
        finally:
            self._looping -= 1

    def spend(self, steps: int = 1) -> None:
        self._steps_left -= steps
        require(self._steps_left > 0, f"it is over the evaluator's limit of {self._steps:,} steps")

    def make_value(self, bounded: Bounded, origins: frozenset[str] = frozenset()) -> Value:
        return Value(f"%{next(self._numbers)}", bounded, origins)

    def make_exact(self, array: Array | int, dtype: DType = I64) -> Value:
        return self.make_value(Bounded(np.asarray(array), dtype, is_given=True))

    def make_empty(self, shape: Shape, dtype: DType) -> Value:
        """A tensor that may hold anything."""
        require(math.prod(shape) <= limits.MLIR_ELEMENTS, describe_too_large(math.prod(shape)))
        zeros = Bounded(np.broadcast_to(np.zeros(()), shape), dtype)
        return self.make_value(replace(with_unknown(zeros, np.array(True)), is_given=True))

    def step(
        self, kind: str, formula: Callable[..., Bounded], *operands: Value, **attributes: float
    ) -> Value:
        """One result that `formula` computes. `kind` is the reference's op that is alike."""
        y = self._compute(kind, formula, operands)
        self.notify_watcher(kind, operands, y, **attributes)
        return y

    def notify_watcher(
        self, kind: str, operands: Sequence[Value], y: Value, **attributes: float
    ) -> None:
        if self.watch:
            self.watch(self.op, kind, operands, y, attributes)

    def _compute(
        self, kind: str, formula: Callable[..., Bounded], operands: Sequence[Value]
    ) -> Value:
        origins = collect_origins(operands)
        self.trace.readers.setdefault(kind, set()).update(origins)
        if not any(x.bounded.error or x.dtype.is_float for x in operands):
            y = formula(*(x.bounded for x in operands))
            if y.error is None:
                return self.make_value(y, origins)
        return self._step_walk(kind, formula, operands, rounds=True)

    def move(self, move: Formula, *operands: Value, repeats: bool = False) -> Value:
        """Exact data movement, as the reference's `moved`."""

        def formula(*bounded: Bounded) -> Bounded:
            y = move_elements(move, *bounded, repeats=repeats)
            was_empty = len(bounded) > 1 and y.error and not y.error.radius.any()
            return replace(y, error=None) if was_empty else y

        if any(x.bounded.error for x in operands):
            return self._step_walk("reshape", formula, operands, rounds=False)
        return self.make_value(formula(*(x.bounded for x in operands)), collect_origins(operands))

    def broadcast(self, x: Value, shape: Shape) -> Value:
        if x.shape == shape:
            return x
        require(math.prod(shape) <= limits.MLIR_ELEMENTS, describe_too_large(math.prod(shape)))
        repeats = math.prod(shape) > x.array.size
        return self.move(lambda a: np.broadcast_to(a, shape), x, repeats=repeats)

    def leave_open(self, x: Value, where: Array, cause: str = "") -> Value:
        """x, with any result allowed at these elements. A cause makes it the program's fault."""
        if not np.any(where):
            return x
        if cause and np.any(where & self.active):
            self.blame(cause)
        x = self.broadcast(x, np.broadcast_shapes(x.shape, np.shape(where)))
        return self._step_walk("reshape", lambda y: with_unknown(y, where), [x], rounds=False)

    def blame(self, cause: str) -> None:
        self.trace.undefined[f"{self.op.location}: {self.op.name} {cause}"] = None

    def note_need(
        self,
        x: Value,
        low: float,
        high: float,
        wrong: Array,
        extents: Shape = (),
        multiple_of: int = 1,
    ) -> None:
        if x.origins:
            is_met = not np.any(wrong & self.active)
            self.trace.needs.append(Need(x.origins, low, high, is_met, extents, multiple_of))

    def read_integer(self, x: Value) -> int:
        """A size, an offset or a condition, which must be one number."""
        require(
            x.array.size == 1, "the evaluator needs this operand to be the same for each element"
        )
        return int(self.read_decision(x).item())

    def read_decision(self, x: Value) -> Array:
        """Reads a value that decides what runs next. If it is in doubt, any result is right."""
        self.trace.narrow |= x.origins
        if x.bounded.radius.any() and not self.may_diverge:
            self.may_diverge = (
                f"{self.op.location}: {self.op.name} goes by a value that is in doubt"
            )
        return x.array

    def read_mixed_list(self, op: Op, key: str, dynamic: Sequence[Value]) -> list[int]:
        """A list of numbers in an attribute, with those that operands give."""
        given = iter(dynamic)
        return [
            self.read_integer(next(given)) if n == DYNAMIC else n
            for n in parse_integers(op.get(key))
        ]

    def make_output(self, x: Value) -> Output:
        return self._walk.make_output(_make_ref(x), x.bounded, self._samples)

    def _step_walk(
        self, kind: str, formula: Callable[..., Bounded], operands: Sequence[Value], rounds: bool
    ) -> Value:
        name = f"%{next(self._numbers)}"
        result = Ref(name, TensorType(operands[0].dtype, operands[0].shape))
        node = Node(
            kind, {"operands": tuple(map(_make_ref, operands))}, (result,), self.op.location
        )
        (y,) = self._walk.evaluate_node(
            node,
            lambda given: [formula(*(given[x.name] for x in operands))],
            {x.name: x.bounded for x in operands},
            self._samples,
        )
        value = Value(
            name, self._walk.store_result(name, y) if rounds else y, collect_origins(operands)
        )
        if name in self._samples.held:
            weakref.finalize(value, self._samples.held.pop, name, None)
        return value


def _make_ref(x: Value) -> Ref:
    return Ref(x.name, TensorType(x.dtype, x.shape))


def collect_origins(values: Collection[Value]) -> frozenset[str]:
    return frozenset().union(*(x.origins for x in values))


def split_operands(op: Op, operands: Sequence[Value]) -> list[list[Value]]:
    """An op's operands, in the groups that it declares."""
    sizes = parse_integers(op.get("operandSegmentSizes") or op.get("operand_segment_sizes"))
    ends = itertools.accumulate(sizes, initial=0)
    return [list(operands[start:end]) for start, end in itertools.pairwise(ends)]


def require_shape(x: Value, extents: Sequence[int | None], *others: Value) -> None:
    for axis, (own, wanted) in enumerate(zip(x.shape, extents, strict=True)):
        if wanted not in (None, own):
            raise Mismatch(own, wanted or 0, [(each, axis) for each in (x, *others)])
