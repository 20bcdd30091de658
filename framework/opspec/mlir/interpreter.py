"""What a function gives for some data, and how far a correct device may be from that."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np

from opspec.errors import SpecError
from opspec.mlir import ops, reading  # noqa: F401 (registers them)
from opspec.mlir.attributes import require_known_attributes
from opspec.mlir.literals import wrap_integers
from opspec.mlir.machine import IMPLEMENTATIONS, Machine, Trace, Value, Watch
from opspec.mlir.ops.control import call_function
from opspec.mlir.ops.integers import as_unsigned
from opspec.mlir.syntax import ENTRY, Module, Op
from opspec.mlir.types import measure_largest_tensor, parse_type
from opspec.program import limits
from opspec.program.liberties import STRICT, Liberties
from opspec.program.mlir import UsersMlir
from opspec.program.program import Program
from opspec.program.tolerance import Tolerance
from opspec.reference.bounded import Bounded
from opspec.reference.precision import get_context, use_context
from opspec.reference.sampling import make_samples
from opspec.reference.walks import Evaluation, Output, Walk, run_walks
from opspec_lowering.graph import Array, TensorType
from opspec_lowering.graph.dtypes import dtype_of

# They have no meaning of their own: the op that holds them reads them.
_STRUCTURE = re.compile(
    r"builtin.module|\w+\.(func|global|initializer|return|yield)|cf\.(cond_)?br|linalg\..*"
    r"|scf\.(condition|reduce.*|forall\.in_parallel)|tensor\.parallel_insert_slice"
    r"|flow\.executable.*"
)


@dataclass(frozen=True, eq=False)
class Interpreter:
    """A module in the dialects that the evaluator knows. Its function is `main`."""

    module: Module

    def evaluate(
        self,
        inputs: Mapping[str, Array],
        outputs: Mapping[str, TensorType],
        tolerances: Mapping[str, Tolerance],
        allow: Liberties = STRICT,
    ) -> Evaluation:
        """`inputs` and `outputs` are in order. Raises SpecError."""
        causes: dict[str, None] = {}

        def walked(walk: Walk) -> dict[str, Output]:
            m, results = self._run(inputs, walk, limits.MLIR_STEPS)
            if len(results) != len(outputs):
                why = f"it has {len(results)} results, not {len(outputs)}"
                raise SpecError(self.function.location, why)
            if m.may_diverge:
                causes[m.may_diverge] = None
                results = [m.leave_open(y, np.array(True)) for y in results]
            if any(np.isinf(y.bounded.radius).any() for y in results):
                causes.update(m.trace.undefined)
            made = zip(outputs.items(), results, strict=True)
            return {
                name: self._cast_output(m.make_output(y), name, type_) for (name, type_), y in made
            }

        return dataclasses.replace(run_walks(walked, tolerances, allow), causes=tuple(causes))

    def explore(
        self,
        inputs: Mapping[str, Array],
        steps: int,
        walk: Walk | None = None,
        watch: Watch | None = None,
    ) -> tuple[list[Bounded], Trace]:
        """The results with no bound worth reading, and what was met on the way."""
        with (
            np.errstate(all="ignore"),
            use_context(dataclasses.replace(get_context(), values_only=True)),
        ):
            m, results = self._run(inputs, walk or Walk(sampled=False, watches=False), steps, watch)
        return [y.bounded for y in results], m.trace

    @property
    def function(self) -> Op:
        return self.module.symbols[ENTRY]

    def _run(
        self, inputs: Mapping[str, Array], walk: Walk, steps: int, watch: Watch | None = None
    ) -> tuple[Machine, list[Value]]:
        m = Machine(
            self.module, walk, make_samples(measure_largest_tensor(self.module.root)), steps
        )
        m.watch = watch
        for op in self.module.root.nested():
            if _is_known(op.name) and not op.name.startswith(("builtin.", "flow.executable")):
                require_known_attributes(op)
        with m.locate_errors(self.function):
            try:
                for op in self.module.root.body.ops:
                    if op.name == "util.initializer":
                        call_function(m, op, [])
                return m, call_function(m, self.function, _bind_arguments(m, inputs))
            except RecursionError:
                raise SpecError(m.op.location, "its regions and calls nest too deeply") from None

    def _cast_output(self, output: Output, name: str, type_: TensorType) -> Output:
        y = output.bounded
        if y.shape != type_.shape:
            shapes = f"{list(y.shape)} with this data, not {list(type_.shape)}"
            raise SpecError(self.function.location, f"the shape of {name} is {shapes}")
        if y.dtype != type_.dtype:
            sign = "u" if type_.dtype.kind == "unsigned" else ""
            y = as_unsigned(y, parse_type(f"i{type_.dtype.bits}")) if sign else y
            y = dataclasses.replace(y, dtype=type_.dtype)
        return dataclasses.replace(output, bounded=y)


@lru_cache(16)
def load_interpreter(text: str, file: str) -> Interpreter:
    """Other dialects go through IREE's input conversion first. Raises SpecError."""
    module = reading.parse_module(text, file)
    return Interpreter(module if is_evaluable(module) else reading.convert_input(text, file))


def is_evaluable(module: Module) -> bool:
    every = list(module.root.nested())
    is_torch = any("!torch." in op.get("function_type") for op in every)
    return all(_is_known(op.name) for op in every) and not is_torch


@cache
def _is_known(name: str) -> bool:
    return name in IMPLEMENTATIONS or bool(_STRUCTURE.fullmatch(name))


def find_interpreter(program: Program) -> Interpreter:
    assert program.mlir_file
    return load_function(program.mlir_file)


def load_function(own: UsersMlir) -> Interpreter:
    """With the data of its parameters. Raises SpecError."""
    interpreter = load_interpreter(own.text_with_locations, own.file)
    if not own.parameters:
        return interpreter
    resources = dataclasses.replace(interpreter.module.resources, parameters=own.parameters)
    return Interpreter(dataclasses.replace(interpreter.module, resources=resources))


def _bind_arguments(m: Machine, inputs: Mapping[str, Array]) -> Sequence[Value]:
    values = []
    for name, array in inputs.items():
        dtype = dtype_of(array)
        assert dtype
        held = dtype if dtype.is_float else parse_type(dtype.mlir).held
        if dtype.is_integer:
            array = wrap_integers(array.astype(held.numpy), parse_type(dtype.mlir))
        values.append(m.make_value(Bounded(array, held, is_given=True), frozenset([name])))
    return values
