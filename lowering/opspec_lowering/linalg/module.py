"""A graph as one verified MLIR function, and many such functions as one module."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, get_args

from iree.compiler import ir
from iree.compiler.dialects import func

from opspec_lowering.graph import Array, Graph, Location, Node, Number, Ref, with_operands
from opspec_lowering.linalg import builder
from opspec_lowering.linalg.builder import Emitter, Tensor
from opspec_lowering.linalg.builder.core import ranked
from opspec_lowering.linalg.builder.pointwise import Pointwise
from opspec_lowering.linalg.ops import OPS
from opspec_lowering.linalg.ops.conv_block import Block

Fusion = Literal["auto", "split", "merged"]
FUSIONS = get_args(Fusion)


@dataclass(frozen=True)
class Style:
    fusion: Fusion = "auto"
    # The fusions of `conv_block` that the target takes; None for all of them.
    block_fusions: frozenset[str] | None = None
    # Whether each op carries its place in the spec. The compile cache's key is made without.
    locations: bool = True
    # Whether `main` takes a buffer for each result after its inputs, and writes into it.
    output_buffers: bool = False


class _Contexts(threading.local):
    """A context takes longer to make than a small module, but never frees an attribute."""

    context: Any = None
    room = 0

    def get(self, constant_bytes: int) -> Any:
        if self.room <= 0:
            self.context, self.room = ir.Context(), 1 << 24
            self.context.enable_multithreading(False)
        self.room -= constant_bytes + (1 << 16)
        return self.context


_contexts = _Contexts()


def lower(graph: Graph, constants: Mapping[str, Array], style: Style) -> str:
    """The text of `func.func @main`."""
    context = _contexts.get(sum(constant.type.nbytes for constant in graph.constants))
    with context, _located(graph.location):
        module = ir.Module.create()
        with ir.InsertionPoint(module.body):
            function = _declare(graph, style)
        with ir.InsertionPoint(function.add_entry_block()):
            func.ReturnOp(_body(graph, constants, function.arguments, style))
        module.operation.verify()
        text: str = function.operation.get_asm(
            enable_debug_info=style.locations, use_local_scope=True, assume_verified=True
        )
    return text.rstrip() + "\n"


def batched(functions: Sequence[str], names: Sequence[str]) -> str:
    """One module of functions from `lower`, each under a new name."""
    renamed = zip(functions, names, strict=True)
    return "".join(text.replace("@main(", f"@{name}(", 1) for text, name in renamed)


def _located(location: Location) -> Any:
    return ir.Location.file(location.file, location.line, location.column)


def _declare(graph: Graph, style: Style) -> Any:
    inputs = [ranked(ref.type) for ref in graph.inputs]
    results = [ranked(ref.type) for ref in graph.outputs.values()]
    if not style.output_buffers:
        return func.FuncOp("main", (inputs, results))
    function = func.FuncOp("main", (inputs + results, results))
    outputs = [
        ir.DictAttr.get({"iree.abi.output": ir.IntegerAttr.get(ir.IndexType.get(), position)})
        for position in range(len(results))
    ]
    function.arg_attrs = [ir.DictAttr.get({})] * len(inputs) + outputs
    return function


def _body(graph: Graph, constants: Mapping[str, Array], arguments: Any, style: Style) -> list[Any]:
    values = {ref.name: value for ref, value in zip(graph.inputs, arguments, strict=False)}
    emitter = Emitter(values)

    def argument(ref: Ref) -> Tensor:
        return Tensor(ref.type, lambda _: values[ref.name])

    tensors = {ref.name: argument(ref) for ref in graph.inputs}
    # Behind a barrier, so that the device computes with them and the compiler does not.
    for ref in graph.constants:
        tensors[ref.name] = builder.barrier(builder.constant(ref.type, constants[ref.name]))
    for node in graph.nodes:
        for ref, result in zip(node.results, _build(node, tensors, emitter, style), strict=True):
            emitter.locations.setdefault(result, _located(node.location))
            if style.fusion == "split":
                result = builder.barrier(result)
                emitter.locations[result] = _located(node.location)
            if style.fusion != "merged" or not isinstance(result.emit, Pointwise):
                emitter(result)
            tensors[ref.name] = result
    outputs = graph.outputs.values()
    return [emitter.as_type(emitter(tensors[ref.name]), ref.type) for ref in outputs]


def _build(
    node: Node, tensors: Mapping[str, Tensor], emitter: Emitter, style: Style
) -> Sequence[Tensor]:
    only_numbers = all(isinstance(operand, Number) for operand in node.operands)

    def tensor(operand: Ref | Number) -> Tensor:
        if isinstance(operand, Ref):
            return tensors[operand.name]
        literal = builder.full(operand.type, operand.value)
        return builder.barrier(literal) if only_numbers else literal

    arguments = with_operands(node.arguments, tensor)
    if node.op == "conv_block":
        return [_block(arguments, node.location, emitter, style)]
    built = OPS[node.op].build(**arguments)
    return [built] if isinstance(built, Tensor) else built


def _block(arguments: Mapping[str, Any], at: Location, emitter: Emitter, style: Style) -> Tensor:
    """One piece under the block's name, or each stage under its own, with a barrier between."""
    block = Block(**{field.name: arguments[field.name] for field in fields(Block)})
    taken = style.block_fusions is None or block.fusion in style.block_fusions
    splits = style.fusion == "split" or not taken
    x: Tensor = arguments["x"]
    for position, (name, stage) in enumerate(block.stages().items()):
        x = stage(builder.barrier(x) if splits and position else x)
        emitter.locations[x] = ir.Location.name(name if splits else block.name, _located(at))
    return x
