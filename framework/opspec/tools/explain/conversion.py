"""Our own meaning of IR in an input dialect, and the first op to which IREE gives another."""

from collections.abc import Mapping

import numpy as np

from opspec.errors import SpecError
from opspec.frontends.mlir.boundary import adapted
from opspec.frontends.mlir.editing import with_blocks, with_entry, with_returned
from opspec.frontends.mlir.inlining import inline_calls
from opspec.frontends.mlir.meaning import Translator, build_with_enough_turns
from opspec.mlir import reading
from opspec.mlir.interpreter import Interpreter
from opspec.mlir.syntax import ENTRY, Module
from opspec.mlir.types import parse_type
from opspec.program.held import hold_array
from opspec.program.program import Program
from opspec.reference.bounded import Bounded
from opspec.reference.evaluation import evaluate
from opspec.reference.walks import Evaluation
from opspec.tools.explain.subject import MODEL, FailingCase
from opspec_lowering.graph import Array, TensorType


def evaluate_input_dialect(failing: FailingCase, module: Module) -> Evaluation:
    """With the failing data, and with no part of IREE in it. Raises SpecError."""
    own, boundary = failing.program, adapted(module)
    sources = {name: hold_array(x) for name, x in own.inputs.items()}
    if len(sources) != len(boundary.arguments):
        raise SpecError(module.root.location, "its arguments are no longer the case's inputs")

    def build(turns: int) -> Program:
        blank = Program(own.graph, {}, translate=Translator(boundary, turns))
        return blank.with_inputs(sources)

    program = build_with_enough_turns(build)
    allow = failing.allow | own.allow | {"excess_precision"}
    return evaluate(program.graph, own.inputs | program.constants, own.tolerance, allow)


def find_misread_op(failing: FailingCase) -> str:
    """A sentence on the first op whose result the input conversion changes, if that shows."""
    module = reading.parse_module(failing.located_mlir, failing.source_name)
    module = failing.with_weights(inline_calls(module))
    main = module.symbols[ENTRY]
    read = {name for op in main.body.ops for name in op.uses}
    steps = [
        (op, (name, text))
        for op in main.body.ops
        for name, text in zip(op.results, op.result_types, strict=True)
        if op.operands and name in read
        if (type_ := parse_type(text)).dtype and type_.extents is not None
    ]
    body = with_returned(main.body, [], [value for _, value in steps])
    module = with_entry(module, with_blocks(main, [body]))
    try:
        ours = {n: y.bounded for n, y in evaluate_input_dialect(failing, module).outputs.items()}
        theirs = _evaluate_converted(failing, adapted(module).module, ours)
    except SpecError:
        return ""
    for (op, _), a, b in zip(steps, ours.values(), theirs, strict=False):
        if _mark_unlike(a, b).any():
            name = op.get("name").strip('"') if op.name == "torch.operator" else op.name
            return f" The first op whose result changes is `{name}`, at {op.location}."
    return ""


def _evaluate_converted(
    failing: FailingCase, module: Module, like: Mapping[str, Bounded]
) -> list[Bounded]:
    own, types = failing.program, {name: TensorType(y.dtype, y.shape) for name, y in like.items()}
    converted = failing.compile_to("input", module.text(), MODEL)
    found = Interpreter(converted).evaluate(own.inputs, types, own.tolerance, failing.allow)
    return [y.bounded for y in found.outputs.values()]


@np.errstate(all="ignore")
def _mark_unlike(a: Bounded, b: Bounded) -> Array:
    """What the conversion has newly made undefined is no excuse."""
    slack = a.radius + np.where(np.isinf(b.radius), 0, b.radius)
    is_same = (a.value == b.value) | (a.value != a.value) & (b.value != b.value)
    is_near = np.abs(a.value * 1.0 - b.value) <= slack
    return np.asarray(~(is_same | is_near | np.isinf(a.radius)))
