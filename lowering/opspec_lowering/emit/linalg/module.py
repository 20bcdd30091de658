"""A graph as one verified MLIR function."""

import threading
from collections.abc import Mapping
from typing import Any

from opspec_lowering.emit.linalg import (
    builder,
    ops,  # noqa: F401  (registers them)
)
from opspec_lowering.emit.linalg.bindings import func, ir
from opspec_lowering.emit.linalg.builder import Emitter, Value
from opspec_lowering.emit.linalg.builder.bits import pack_carrier, unpack_carrier
from opspec_lowering.emit.linalg.builder.core import tensor_type
from opspec_lowering.emit.linalg.style import Style
from opspec_lowering.emit.linalg.walker import Linalg, locate
from opspec_lowering.graph import Array, Graph, Ref, TensorType
from opspec_lowering.graph.packing import carrier, to_carrier
from opspec_lowering.graph.weights import SCOPE, list_weights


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
    named = set(list_weights(graph) if style.parameters else ())
    inline = {ref: constants[ref.name] for ref in graph.constants if ref not in named}
    context = _contexts.get(sum(ref.type.nbytes for ref in inline))
    with context, locate(graph.location):
        module = ir.Module.create()
        with ir.InsertionPoint(module.body):
            function = _declare(graph, style)
        with ir.InsertionPoint(function.add_entry_block()):
            func.ReturnOp(_body(graph, inline, function.arguments, style))
        module.operation.verify()
        text: str = function.operation.get_asm(
            enable_debug_info=style.locations, use_local_scope=True, assume_verified=True
        )
    return text.rstrip() + "\n"


def _declare(graph: Graph, style: Style) -> Any:
    inputs = [tensor_type(carrier(ref.type)) for ref in graph.inputs]
    results = [tensor_type(carrier(ref.type)) for ref in graph.outputs.values()]
    # The result that each argument is the buffer of.
    places = {name: position for position, name in enumerate(graph.outputs)}
    tied = {x: places.pop(y) for y, x in graph.in_place.items()}
    further = list(places.values()) if style.output_buffers else []
    function = func.FuncOp("main", (inputs + [results[n] for n in further], results))
    if tied or further:
        held = [*(tied.get(ref.name) for ref in graph.inputs), *further]
        function.arg_attrs = list(map(_buffer_of, held))
    return function


def _buffer_of(result: int | None) -> Any:
    if result is None:
        return ir.DictAttr.get({})
    return ir.DictAttr.get({"iree.abi.output": ir.IntegerAttr.get(ir.IndexType.get(), result)})


def _name_parameter(name: str, type_: TensorType) -> Value:
    return Value(type_, lambda _: create_parameter(name, tensor_type(type_)))


def create_parameter(name: str, type_: Any) -> Any:
    """A tensor of this MLIR type, whose elements the runtime is given."""
    text = f'#flow.parameter.named<"{SCOPE}"::{ir.StringAttr.get(name)}> : {type_}'
    attributes = {"value": ir.Attribute.parse(text)}
    return ir.Operation.create("flow.tensor.constant", [type_], [], attributes).result


def _body(graph: Graph, inline: Mapping[Ref, Array], arguments: Any, style: Style) -> list[Any]:
    values = {ref.name: value for ref, value in zip(graph.inputs, arguments, strict=False)}
    emitter = Emitter(values, style)

    def argument(ref: Ref) -> Value:
        return unpack_carrier(Value(carrier(ref.type), lambda _: values[ref.name]), ref.type)

    tensors = {ref.name: argument(ref) for ref in graph.inputs}
    for ref in graph.constants:
        if ref in inline:  # behind a barrier, so that the device computes and the compiler does not
            stored = builder.barrier(builder.constant(carrier(ref.type), to_carrier(inline[ref])))
        else:
            stored = _name_parameter(ref.name, carrier(ref.type))
        tensors[ref.name] = unpack_carrier(stored, ref.type)
    walker = Linalg(emitter)
    made = walker.walk(graph, {name: walker.wrap(x) for name, x in tensors.items()})
    results = zip((y.value for y in made), graph.outputs.values(), strict=True)
    return [emitter.as_type(emitter(pack_carrier(y)), carrier(ref.type)) for y, ref in results]
