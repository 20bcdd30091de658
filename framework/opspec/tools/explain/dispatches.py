"""The first dispatch that is wrong when it runs alone, in a program that is right on tensors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from opspec.backends.failure import Failure
from opspec.backends.iree.backend import Iree
from opspec.backends.protocol import CompileTask
from opspec.base.notices import report_step
from opspec.errors import SpecError
from opspec.frontends.mlir.abi import BUFFER_VIEW
from opspec.frontends.mlir.editing import Typed, Writer, isolated, make_function, mapped, with_top
from opspec.mlir.interpreter import Interpreter
from opspec.mlir.machine import Value
from opspec.mlir.ops.dispatches import find_entry_point
from opspec.mlir.syntax import ENTRY, Module, Op
from opspec.mlir.types import parse_type
from opspec.program import limits
from opspec.program.mlir import UsersMlir
from opspec.program.program import Program
from opspec.program.rounding import nearest
from opspec.result.text import format_headline
from opspec.tools.explain.passes import make_arguments
from opspec.tools.explain.subject import MODEL, Conclusion, FailingCase
from opspec.verdict.deriving import build_criteria
from opspec_lowering.graph import Array, Graph, Ref, TensorType
from opspec_lowering.graph.errors import RuleError, abridged, counted, require

_LATER = "so the fault is in what comes later: scheduling, memory or the runtime."
_MOST_RUNS = 4  # of a dispatch in a loop: the first ones, and the last


@dataclass(frozen=True)
class _Run:
    """A dispatch, with the operands that it gets where all before it is right."""

    op: Op
    operands: Sequence[Array]


def find_wrong_dispatch(failing: FailingCase, module: Module) -> Conclusion:
    """Compiles and runs each one as a program of its own, so no other step has a say in it."""
    runs = _record_runs(failing, module)
    order = list(dict.fromkeys(run.op for run in runs))
    if not order:
        return Conclusion(f"It has no dispatch, {_LATER}")
    unseen: dict[Op, str] = {}
    for run in runs:
        number = order.index(run.op) + 1
        report_step(f"running dispatch {number} of {len(order)} alone")
        try:
            fault = _judge_alone(failing, module, run)
        except (RuleError, SpecError, Failure) as error:
            fault, unseen[run.op] = "", str(error).partition("\n")[0]
        if fault:
            place = f"number {number} of {len(order)}" if order[1:] else "its only one"
            return _name_dispatch(failing, module, run.op, f"({place}) {fault}")
    if not unseen:
        return Conclusion(f"Each dispatch is right when it runs alone, {_LATER}")
    op, why = next(iter(unseen.items()))
    return Conclusion(
        f"No dispatch was seen to go wrong, but {counted(len(unseen), 'kernel')} of {len(order)} "
        f"could not be judged alone, such as `{find_entry_point(op)[1]}`: {why}"
    )


def _record_runs(failing: FailingCase, module: Module) -> list[_Run]:
    runs: dict[tuple[Op, int], _Run] = {}

    def note(op: Op, kind: str, operands: Sequence[Value], *_: object) -> None:
        if kind == "dispatch":
            turn = next((n for n in range(_MOST_RUNS) if (op, n) not in runs), _MOST_RUNS - 1)
            runs[op, turn] = _Run(op, [nearest(x.array, x.dtype) for x in operands])

    Interpreter(module).explore(make_arguments(failing), limits.MLIR_STEPS, watch=note)
    return list(runs.values())


def _find_executable(module: Module, dispatch: Op) -> Op:
    return module.symbols[find_entry_point(dispatch)[0].removeprefix("@").strip('"')]


def _name_dispatch(failing: FailingCase, module: Module, dispatch: Op, how: str) -> Conclusion:
    executable = _find_executable(module, dispatch)
    alone = with_top(module, [executable])
    alone = replace(alone, root=replace(alone.root, attributes={}))
    # A constant that several ops share has the place of any one of them.
    steps = (op for op in executable.nested() if op.name.startswith(("linalg.", "iree_linalg_")))
    places = [dispatch.location, *(op.location for op in steps if op.regions)]
    lines = list(dict.fromkeys(f"{at.file}:{at.line}" for at in places if at.column))
    text = f"The dispatch `{find_entry_point(dispatch)[1]}` {how}"
    text += f"\nIt comes from {abridged(lines, 4)}." if lines else ""
    command = failing.command("--iree-hal-dump-executable-sources-to=dispatches")
    return Conclusion(text, {"dispatch.mlir": failing.readable(alone)}, command)


def _judge_alone(failing: FailingCase, module: Module, run: _Run) -> str:
    """What is wrong with it, if anything. Raises an error if it cannot be tried."""
    alone, arguments = _isolate(module, run)
    meaning, own = Interpreter(alone), failing.program
    values, _ = meaning.explore(arguments, limits.MLIR_STEPS)
    names = [f"its result {n}" if values[1:] else "its result" for n in range(len(values))]
    types = {name: TensorType(y.dtype, y.shape) for name, y in zip(names, values, strict=True)}
    text, outputs = alone.text(False), {name: Ref(name, type_) for name, type_ in types.items()}
    program = Program(
        Graph((), (), (), outputs, own.graph.location),
        {},
        tolerance=own.tolerance,
        mlir_file=UsersMlir(MODEL, text, ENTRY, text, text),
    )
    flags = (*failing.target.flags, "--compile-from=flow")
    assert isinstance(failing.target.backend, Iree)
    plain = Iree(failing.target.backend.toolchain)  # that of --via would start from the graph
    target = replace(failing.target, backend=plain, flags=flags, via="linalg")
    executable = failing.runner.sessions.of(target).compile(CompileTask(program, target))
    try:
        results = executable.call(arguments).outputs
    except Failure as failure:
        if failure.status != failing.outcome.status:
            raise
        return f"fails when it runs alone: {failure.outcome.headline}"
    evaluation = meaning.evaluate(arguments, types, own.tolerance, failing.allow | own.allow)
    verdict = build_criteria(program, evaluation).judge(dict(zip(names, results, strict=True)))
    is_wrong = verdict.status == "wrong_result"
    return f"computes wrong values: {format_headline(verdict.findings)}" if is_wrong else ""


def _isolate(module: Module, run: _Run) -> tuple[Module, dict[str, Array]]:
    """A module whose `main` is only this dispatch, and the arguments for that."""
    op, writer, arguments = run.op, Writer(), dict[str, Array]()
    for text in (*op.operand_types, *op.result_types):
        type_ = parse_type(text)
        require(not type_.encoding, "only the compiler knows the layout of its tensors")
        require(type_.dtype or type_.is_integer, f"opspec cannot pass a {text}")
    operands = []
    for array, text in zip(run.operands, op.operand_types, strict=True):
        type_ = parse_type(text)
        if type_.extents is None or type_.dtype is None:
            operands.append(_add_constant(writer, op, array, text))
            continue
        arguments[name := writer.name()] = array
        pairs = zip(type_.extents, array.shape, strict=True)
        sizes = [_add_constant(writer, op, np.array(n), "index") for own, n in pairs if own is None]
        segments = f"array<i32: 1, {len(sizes)}{', 0' * _count_import_options(module)}>"
        given = [(name, BUFFER_VIEW), *sizes]
        attributes = {"target_encoding": text, "operandSegmentSizes": segments}
        operands.append(writer.add("hal.tensor.import", op.location, given, text, **attributes))
    writer.ops.append(replace(op, operands=tuple(name for name, _ in operands)))
    results = list(_export_results(writer, op, operands))
    require(results, f"opspec cannot read a {op.result_types[0]} back")
    types = dict.fromkeys(arguments, BUFFER_VIEW)
    main = make_function(ENTRY, op.location, types, writer.taken(), results)
    # Every release takes attributes, and older ones have no properties.
    main = mapped(
        main, lambda x: replace(x, properties={}, attributes={**x.attributes, **x.properties})
    )
    devices = [each for each in module.symbols.values() if "hal.device" in each.get("type")]
    alone = with_top(module, [*devices, _find_executable(module, op), main])
    return isolated(alone, ENTRY), arguments


@lru_cache(1)
def _count_import_options(module: Module) -> int:
    """Releases differ in how many optional operands follow an import's extents."""
    imports = (op for op in module.root.nested() if op.name == "hal.tensor.import")
    return next((op.get("operandSegmentSizes").count(",") - 1 for op in imports), 2)


def _add_constant(writer: Writer, op: Op, array: Array, text: str) -> Typed:
    """The compiler cannot see its value, so the kernel stays the general one."""
    type_ = parse_type(text)
    if type_.extents is not None:
        require(None not in type_.extents, f"opspec cannot pass a {text}")
        value = f"dense<{array.tolist()}>"
    else:
        bits = array.view(f"u{array.itemsize}")
        value = str(int(array)) if type_.is_integer else f"0x{int(bits):X}"
    made = writer.add("arith.constant", op.location, [], text, value=f"{value} : {text}")
    return writer.add("util.optimization_barrier", op.location, [made], text)


def _export_results(writer: Writer, op: Op, operands: Sequence[Typed]) -> Iterator[Typed]:
    types = list(map(parse_type, op.result_types))
    counts = [(type_.extents or ()).count(None) for type_ in types]
    sizes = list(operands[len(operands) - sum(counts) :])
    for name, text, type_, count in zip(op.results, op.result_types, types, counts, strict=True):
        given = [(name, text), *(sizes.pop(0) for _ in range(count))]
        if type_.dtype:
            yield writer.add(
                "hal.tensor.export", op.location, given, BUFFER_VIEW, source_encoding=text
            )
