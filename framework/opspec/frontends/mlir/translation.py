"""Walks a function in an input dialect, and builds the graph that it means.

A front end registers a function for each of its ops with `translates`. That function adds nodes
through `t.ops`, and raises RuleError for what it cannot express.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from opspec.errors import SpecError
from opspec.mlir.literals import parse_elements
from opspec.mlir.syntax import CALLS, Block, Module, Op
from opspec.mlir.types import parse_type
from opspec.program import limits
from opspec.program.builder import GraphBuilder
from opspec.program.data import Source
from opspec.program.program import Program
from opspec.program.tracing import GraphOps
from opspec.reference.evaluation import evaluate_values
from opspec.reference.kinds import is_product
from opspec_lowering.graph import Array, Graph, Location, Node, Number, Ref, Shape, with_operands
from opspec_lowering.graph.dtypes import DType
from opspec_lowering.graph.errors import RuleError, require
from opspec_lowering.graph.pruning import find_read_names, prune
from opspec_lowering.ops.record import Op as OpRecord
from opspec_lowering.ops.tensor import Tensor

# Takes the operands' values, and gives the result's, or a list of the results'. A value is a
# Tensor, or anything else that a dialect passes between its own ops, such as a number or a tuple.
Translate = Callable[["Translation", Op, list[Any]], Any]
TRANSLATIONS: dict[str, Translate] = {}
_Function = TypeVar("_Function", bound=Translate)
# In a name such as jit(f)/transpose(jvp(layer_1))/mul: the transformations, and the op itself.
_NO_SCOPE = re.compile(r"jit\([^/]*|\w+\(|while/body/|[^/]*$")
_TENSOR_TYPES = ("tensor<", "!torch.vtensor<")


def translates(*names: str) -> Callable[[_Function], _Function]:
    """`dialect.*` stands for each of its ops that has no function of its own."""

    def register(function: _Function) -> _Function:
        TRANSLATIONS.update(dict.fromkeys(names, function))
        return function

    return register


class _Builder(GraphBuilder):
    """It remembers what made each tensor, also inside loops and branches."""

    def __init__(self, taken: Sequence[str]) -> None:
        super().__init__(taken)
        self.makers: dict[str, Node] = {}
        self.known: dict[str, int] = {}  # what no input has a say in, numbered in order
        self.numbers: dict[str, Number] = {}
        self.products = 0

    def constant(self, name: str, source: Source) -> Ref:
        self.known[name] = len(self.known)
        if source.generator == "full" and not source.type.rank:
            self.numbers[name] = Number(source.arguments[0], source.type)
        return super().constant(name, source)

    def add(
        self, op: OpRecord, arguments: dict[str, Any], at: Location, names: Sequence[str] = ()
    ) -> Any:
        # The reference knows a written-out formula, such as 1 / (1 + exp(-x)), by its bare numbers.
        promoted = {key: x for key, x in arguments.items() if op.parameters[key].promoted}
        bare = with_operands(promoted, lambda x: self.numbers.get(getattr(x, "name", ""), x))
        has_tensor = any(isinstance(x, Ref) for x in bare.values())
        made = super().add(op, arguments | bare if has_tensor else arguments, at, names)
        node = self.nodes[-1]
        self.products += is_product(node)
        is_known = find_read_names([node]) <= self.known.keys()
        for y in node.results:
            self.makers[y.name] = node
            if is_known:
                self.known[y.name] = len(self.known)
        return made


class Translation:
    """One graph in the making. Every extent in it is static: other sizes get another graph."""

    def __init__(
        self, module: Module, inputs: Sequence[Ref], most_turns: int, has_wide_sums: bool = False
    ) -> None:
        """`most_turns` is for a loop whose length depends on data. With `has_wide_sums`, a sum of
        16-bit floats adds up in f32 even where the dialect would let it stay narrow."""
        self.module, self.most_turns, self.has_wide_sums = module, most_turns, has_wide_sums
        self.builder = _Builder([x.name for x in inputs])
        self.ops = GraphOps(self.builder, module.root.location)
        self.inputs = [
            self.ops.tensor(self.builder.input(x.name, Source("default", x.type))) for x in inputs
        ]
        self.op = module.root  # the one that is being translated
        self.function = module.root  # the one that it is in
        self.values: dict[str, Any] = {}  # of the current function, by their names in MLIR
        # Whether a region that is written for scalars is being applied to whole tensors.
        self.is_mapping = False
        # For the tensors that are values of the outermost block: each value's name and type.
        self.outermost: dict[str, tuple[str, str]] = {}
        self.with_products: set[Op] = set()  # the ops that come to a product, as a call may
        self.turns: dict[Op, int] = {}  # of the loops that a counter ends
        self.globals: dict[str, Tensor] = {}  # those that have been stored to
        self._depth = 0  # of calls
        self._ops_left = limits.MLIR_STEPS  # a few nested calls can come to any number
        self._blocks = 0  # that are running
        self._outer_scope = ""  # that of the current call

    def call(self, function: Op, arguments: Sequence[Any]) -> list[Any]:
        require(len(function.regions[0]) == 1, f"@{function.symbol} is not one block of ops")
        require(self._depth < limits.MLIR_DEPTH, f"calls nest deeper than {limits.MLIR_DEPTH}")
        outer = self.function, self.values, self._depth, self._outer_scope
        self.function = function
        self.values, self._depth, self._outer_scope = {}, self._depth + 1, self.builder.scope
        try:
            return self.run(function.body, arguments)
        finally:
            self.function, self.values, self._depth, self._outer_scope = outer

    def is_read(self, name: str) -> bool:
        """Whether any op of the current function takes this value."""
        return name in _list_operands(self.function)

    def run(
        self, block: Block, arguments: Sequence[Any], wanted: Sequence[str] | None = None
    ) -> list[Any]:
        """What a block yields, or else those of its values that are `wanted`."""
        self.values.update(zip(block.arguments, arguments, strict=True))
        names = block.yielded if wanted is None else wanted
        self._blocks += 1
        try:
            for op in block.cone(names, effects=wanted is None):
                with self._enter(op):
                    self._translate(op)
        finally:
            self._blocks -= 1
        return [self.values[name] for name in names]

    @property
    def is_in_region(self) -> bool:
        """Whether the current op is inside a loop, a branch or another op's body."""
        return self._blocks > self._depth

    def _translate(self, op: Op) -> None:
        self._ops_left -= 1
        require(self._ops_left > 0, f"the function comes to over {limits.MLIR_STEPS:,} ops")
        dialect = op.name.partition(".")[0]
        translate = TRANSLATIONS.get(op.name) or TRANSLATIONS.get(f"{dialect}.*")
        if translate is None:
            raise RuleError("opspec has no meaning of its own for it")
        products = self.builder.products
        made = translate(self, op, [self.values[name] for name in op.operands])
        if self.builder.products > products:
            self.with_products.add(op)
        results = made if isinstance(made, list) else [made]
        for name, text, y in zip(op.results, op.result_types, results, strict=True):
            self._require_type(y, text)
            self.values[name] = y
            if self._blocks == 1 and isinstance(y, Tensor) and text.startswith(_TENSOR_TYPES):
                self.outermost.setdefault(y.value.name, (name, text))

    @contextmanager
    def _enter(self, op: Op) -> Iterator[None]:
        """Gives the op's place and scope to new nodes, and its place and name to an error."""
        words = re.findall(r"\w+", _NO_SCOPE.sub("", op.label))
        scope = ".".join(filter(None, [self._outer_scope, *words])) if words else self.builder.scope
        outer, self.op = (self.op, self.ops.at), op
        if op.has_location:  # or else its caller has the better place
            self.ops.at = op.location
        try:
            with self.builder.within(scope):
                yield
        except (RuleError, ValueError, IndexError) as error:  # NumPy's are about shapes
            raise SpecError(self.ops.at, f"{op.name}: {error}") from error
        finally:
            self.op, self.ops.at = outer

    def _require_type(self, y: Any, text: str) -> None:
        type_ = parse_type(text)
        if isinstance(y, Tensor) and type_.extents is not None:
            pairs = zip(y.shape, type_.extents, strict=False)
            fits = y.rank == len(type_.extents) and all(n in (None, own) for own, n in pairs)
            require(y.dtype == type_.dtype and (fits or self.is_mapping), f"{y} is no {text}")

    def get_result_dtype(self, position: int = 0) -> DType:
        return read_dtype(self.op.result_types[position])

    def get_result_shape(self) -> Shape:
        type_ = parse_type(self.op.result_types[0])
        require(None not in (type_.extents or ()), "its result needs a static shape")
        return type_.shape([])

    def add_literal(self, text: str) -> Tensor:
        """Of an attribute such as `dense<1.0> : tensor<4xf32>`."""
        array, type_ = parse_elements(text, self.module.resources)
        dtype = read_dtype(type_.element)
        array = array.view(dtype.numpy)
        if array.size > 1 and any(array.strides):
            return self.ops.constant(array, dtype)
        number = array.flat[0].item() if array.size else 0
        return self.broadcast(self.ops.literal(number, dtype), array.shape)

    def broadcast(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return x if x.shape == tuple(shape) else self.ops.broadcast(x, shape)

    def find_maker(self, x: Tensor) -> Node | None:
        return self.builder.makers.get(x.value.name)

    def is_constant(self, x: Tensor) -> bool:
        """Whether it comes from constants and extents alone."""
        return x.value.name in self.builder.known

    def fold(self, x: Tensor) -> Array:
        """The elements of an operand that our op takes as an attribute."""
        require(self.is_constant(x), "it needs a size or a setting that depends on data")
        builder, pending, seen = self.builder, [x.value.name], {x.value.name}
        while pending:
            if node := builder.makers.get(pending.pop()):
                pending += (new := find_read_names([node]) - seen)
                seen |= new
        names = sorted(seen, key=builder.known.__getitem__)
        nodes = {id(node): node for name in names if (node := builder.makers.get(name))}
        data = {n: builder.sources[n].array(n, 0) for n in names if n not in builder.makers}
        graph = Graph((), (), tuple(nodes.values()), {"": x.value}, self.op.location)
        return evaluate_values(graph, data)[""].value

    def find_number(self, x: Tensor) -> float | None:
        """The value of a constant that has one element."""
        return self.fold(x).item() if x.size == 1 and self.is_constant(x) else None

    def leave_open(self, x: Tensor, where: Tensor, why: str) -> Tensor:
        """x, with any result allowed at these elements. `why` reads as "divides by zero" does."""
        if self.find_number(where) == 0:
            return x
        x = self.broadcast(x, np.broadcast_shapes(x.shape, where.shape))
        return self.ops.undefined_where(where, x, f"{self.op.name} {why}")

    def finish(self, outputs: Mapping[str, Tensor], at: Location) -> Program:
        """Drops the nodes and constants that the outputs do not need."""
        refs = {name: y.value for name, y in outputs.items()}
        needed = {y.name for y in refs.values()}
        nodes = prune(self.builder.nodes, needed)
        needed |= find_read_names(nodes)
        inputs = tuple(self.builder.inputs)
        constants = tuple(x for x in self.builder.constants if x.name in needed)
        sources = {x.name: self.builder.sources[x.name] for x in (*inputs, *constants)}
        return Program(Graph(inputs, constants, tuple(nodes), refs, at), sources)


@lru_cache(16)
def _list_operands(function: Op) -> frozenset[str]:
    return frozenset(name for op in function.nested() for name in op.operands)


def read_dtype(text: str) -> DType:
    dtype = parse_type(text).dtype
    if dtype is None:
        raise RuleError(f"opspec has no dtype for {text}")
    return dtype


def find_symbol(t: Translation, reference: str) -> Op:
    return t.module.symbols[reference.removeprefix("@").strip('"')]


@translates(*CALLS)
def _call(t: Translation, op: Op, operands: list[Any]) -> list[Any]:
    return t.call(find_symbol(t, op.get("callee")), operands)


@translates(
    "arith.constant",
    "util.unfoldable_constant",
    "flow.tensor.dynamic_constant",
    "flow.tensor.constant",
)
def _constant(t: Translation, op: Op, operands: list[Any]) -> Tensor:
    return t.add_literal(op.get("value"))


@translates("util.global.load", "ml_program.global_load", "ml_program.global_load_const")
def _load(t: Translation, op: Op, operands: list[Any]) -> Tensor:
    if (name := op.get("global")) in t.globals:
        return t.globals[name]
    declared = find_symbol(t, name)
    value = declared.get("initial_value") or declared.get("value")
    has_initializer = any(each.name == "util.initializer" for each in t.module.root.body.ops)
    is_known = value and not (declared.get("is_mutable") and has_initializer)
    require(is_known, f"{name} gets its first value when the module loads")
    return t.add_literal(value)


@translates("util.global.store", "ml_program.global_store")
def _store(t: Translation, op: Op, operands: list[Any]) -> list[Any]:
    require(not t.is_in_region, "it is inside a loop or a branch")
    t.globals[op.get("global")] = operands[0]
    return []


@translates("util.optimization_barrier", "tensor.cast")
def _pass_on(t: Translation, op: Op, operands: list[Any]) -> list[Any]:
    return operands
