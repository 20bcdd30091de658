"""The first dispatch that computes wrong values, in a program that is right on tensors."""

from dataclasses import replace

from opspec.backends.failure import Failure
from opspec.backends.protocol import CompileTask
from opspec.errors import SpecError
from opspec.frontends.mlir.editing import (
    Writer,
    with_blocks,
    with_entry,
    with_returned,
    with_set,
    with_top,
)
from opspec.mlir.interpreter import Interpreter
from opspec.mlir.literals import parse_integers
from opspec.mlir.ops.dispatches import find_entry_point
from opspec.mlir.syntax import ENTRY, Module, Op
from opspec.mlir.types import parse_type
from opspec.program import limits
from opspec.program.mlir import UsersMlir
from opspec.program.program import Program
from opspec.result.outcome import Outcome
from opspec.result.text import format_headline
from opspec.tools.explain.passes import make_arguments
from opspec.tools.explain.subject import MODEL, Conclusion, FailingCase
from opspec.verdict.deriving import build_criteria
from opspec_lowering.graph import Graph, Ref, TensorType
from opspec_lowering.graph.errors import counted

_LATER = "so the fault is in what comes later: scheduling, memory or the runtime."


def find_wrong_dispatch(failing: FailingCase, module: Module) -> Conclusion:
    """Runs the program again, with the results of every dispatch as its own."""
    every = [op for op in module.root.nested() if op.name == "flow.dispatch"]
    main = module.symbols[ENTRY]
    if not every:
        return Conclusion(f"It has no dispatch, {_LATER}")
    watched = [op for op in main.body.ops if op in every] if len(main.regions[0]) == 1 else []
    try:
        wrong = _find_first_wrong(failing, module, watched) if watched else None
    except (Failure, SpecError) as error:
        if len(every) == 1:
            return _name_dispatch(failing, module, every[0], "is its only one.")
        why = (error.outcome if isinstance(error, Failure) else Outcome.from_error(error)).headline
        return Conclusion(f"Its {len(every)} dispatches could not be judged one by one: {why}")
    if wrong:
        op, report = wrong
        place = f"number {every.index(op) + 1} of {len(every)}" if every[1:] else "its only one"
        return _name_dispatch(failing, module, op, f"({place}) computes wrong values: {report}")
    if len(watched) < len(every):
        hidden = counted(len(every) - len(watched), "kernel")
        return Conclusion(
            f"No dispatch was seen to go wrong, but {hidden} in control flow went unseen."
        )
    return Conclusion(f"Each dispatch is right when its results are kept, {_LATER}")


def _name_dispatch(failing: FailingCase, module: Module, dispatch: Op, how: str) -> Conclusion:
    executable, name = find_entry_point(dispatch)
    alone = with_top(module, [module.symbols[executable.removeprefix("@").strip('"')]])
    alone = replace(alone, root=replace(alone.root, attributes={}))
    command = failing.command("--iree-hal-dump-executable-sources-to=dispatches")
    return Conclusion(
        f"The dispatch `{name}` {how}", {"dispatch.mlir": failing.readable(alone)}, command
    )


def _find_first_wrong(
    failing: FailingCase, module: Module, dispatches: list[Op]
) -> tuple[Op, str] | None:
    module, sources = _return_dispatch_results(module, dispatches)
    meaning, arguments = Interpreter(module), make_arguments(failing)
    values, _ = meaning.explore(arguments, limits.MLIR_STEPS)
    refs = [
        Ref(f"dispatch{number}", TensorType(parse_type(text).dtype or y.dtype, y.shape))
        for number, ((_, text), y) in enumerate(zip(sources, values, strict=True))
    ]
    outputs, text, own = {ref.name: ref for ref in refs}, module.text(False), failing.program
    program = Program(
        Graph((), (), (), outputs, own.graph.location),
        {},
        mlir_file=UsersMlir(MODEL, text, ENTRY, text, text),
    )
    target = replace(failing.target, flags=(*failing.target.flags, "--compile-from=flow"))
    executable = failing.runner.sessions.of(target).compile(CompileTask(program, target))
    results = executable.call(arguments).outputs
    types = {ref.name: ref.type for ref in refs}
    evaluation = meaning.evaluate(arguments, types, own.tolerance, failing.allow | own.allow)
    for (dispatch, _), ref, got in zip(sources, refs, results, strict=True):
        one = replace(program, graph=replace(program.graph, outputs={"its result": ref}))
        alone = replace(evaluation, outputs={"its result": evaluation.outputs[ref.name]})
        verdict = build_criteria(replace(one, tolerance=own.tolerance), alone).judge(
            {"its result": got}
        )
        if verdict.status == "wrong_result":
            return dispatch, format_headline(verdict.findings)
    return None


def _return_dispatch_results(
    module: Module, dispatches: list[Op]
) -> tuple[Module, list[tuple[Op, str]]]:
    """Also, for each of its new results, the dispatch and the type."""
    main, writer, exported, sources = module.symbols[ENTRY], Writer(), [], []
    for op in dispatches:
        sizes = list(
            op.operands[len(op.operands) - parse_integers(op.get("operandSegmentSizes"))[-1] :]
        )
        for name, text in zip(op.results, op.result_types, strict=True):
            type_ = parse_type(text)
            own = [sizes.pop(0) for extent in type_.extents or () if extent is None]
            if type_.dtype and not type_.encoding:
                at, view = op.location, "!hal.buffer_view"
                operands = [(name, text), *((size, "index") for size in own)]
                exported.append(
                    writer.add("hal.tensor.export", at, operands, view, source_encoding=text)
                )
                sources.append((op, text))
    # The function's own results are dropped, and with them its writes to output buffers.
    body = with_returned(main.body, writer.taken(), exported)
    main = with_set(with_blocks(main, [body]), {"iree.reflection": None})
    return with_entry(module, main), sources
