"""Calls the ONNX importer in IREE's wheel, as `iree-import-onnx` does."""

from collections.abc import Mapping
from typing import Any

import onnx
from iree.compiler import ir
from iree.compiler.extras import onnx_importer

from opspec.backends.emitting import require_whole_bytes
from opspec.program.onnx import find_external_tensors, load_tensor
from opspec.program.program import Program
from opspec_lowering.emit.linalg.builder.core import tensor_type
from opspec_lowering.emit.linalg.module import create_parameter
from opspec_lowering.graph import Ref
from opspec_lowering.graph.weights import list_weights

Parameters = Mapping[str, Ref]  # by an initializer's name, the weight that the runtime is given


def prepare_users_model(program: Program) -> tuple[onnx.ModelProto, Parameters]:
    """A large model's weights stay outside it, as with `--externalize-params`."""
    own, graph = program.onnx_file, program.graph
    assert own
    require_whole_bytes(graph, "IREE")
    model = own.build_outline(graph)
    model.graph.name = "main"  # it becomes the function's
    plain = (x for x in list_weights(graph) if x.type.dtype.bits >= 8)
    weights = {own.values.get(x.name): x for x in plain}
    named = [each for each in model.graph.initializer if each.name in weights]
    outside = set(map(id, named))
    for tensor in find_external_tensors(model):
        if id(tensor) not in outside:
            load_tensor(tensor, own.path.parent)
    return model, {each.name: weights[each.name] for each in named}


def import_model(model: onnx.ModelProto, parameters: Parameters) -> str:
    """The text of a module."""
    info = onnx_importer.ModelInfo(onnx.shape_inference.infer_shapes(model, data_prop=True))
    module = info.create_module(context=ir.Context()).operation
    importer = onnx_importer.NodeImporter.define_function(info.main_graph, module)
    for name, weight in parameters.items():
        _define_parameter(importer, info.main_graph.initializer_map.pop(name), weight)
    importer.import_all()
    module.verify()
    return str(module.get_asm(assume_verified=True))


def _define_parameter(importer: Any, initializer: onnx.TensorProto, weight: Ref) -> None:
    """The importer's own way needs the weights in memory, and writes a file of its own."""
    with importer._c, ir.InsertionPoint(importer._b), ir.Location.name(initializer.name):
        stored = create_parameter(weight.name, tensor_type(weight.type))
        type_ = importer._cc.tensor_proto_to_type(initializer)
        made = ir.Operation.create("torch_c.from_builtin_tensor", [type_], [stored])
    importer._nv_map[initializer.name] = made.result
