"""A script that builds a model with the onnx package and runs it."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from opspec.backends.emitting import name_inputs
from opspec.backends.onnxruntime.flags import Flags
from opspec.backends.protocol import CompileTask
from opspec.backends.scripts import COMPARISON, assemble_script, format_array, format_arrays
from opspec.base.suffixes import ONNX_SUFFIX
from opspec_lowering.graph import Array

_RUN = "outputs = session.run(None, inputs)"
# NumPy has no bf16 or fp8 that ONNX Runtime takes.
_RUN_ON_BITS = """\
binding, outputs = session.io_binding(), [np.zeros_like(each) for each in expected.values()]
for bind, declared, arrays in (
    (binding.bind_input, graph.input, inputs.values()),
    (binding.bind_output, graph.output, outputs),
):
    for each, array in zip(declared, arrays):
        bind(each.name, "cpu", 0, each.type.tensor_type.elem_type, array.shape, array.ctypes.data)
session.run_with_iobinding(binding)"""


def show_model(task: CompileTask, model: onnx.ModelProto) -> str:
    """A user's model in ONNX's own text, and ours as the Python that builds it."""
    return onnx.printer.to_text(model) if task.onnx_file else format_model(model)


def format_loading(task: CompileTask, model: onnx.ModelProto, spec: str = "") -> str:
    """Python that sets `model` and `graph`. A user's model is beside `spec`, if that is named."""
    own, graph = task.onnx_file, task.program.graph
    if not own:
        return format_model(model)
    if spec or own.is_as_saved(graph):
        file = Path(spec).with_suffix(ONNX_SUFFIX) if spec else own.path.absolute()
        return f"model = onnx.load({str(file)!r})\ngraph = model.graph"
    data = np.frombuffer(own.build_model(graph, True).SerializeToString(), np.uint8)
    return f"model = onnx.load_from_string({format_array(data)}.tobytes())\ngraph = model.graph"


def format_imports(task: CompileTask) -> str:
    return "import onnx" if task.onnx_file else "from onnx import TensorProto, helper, numpy_helper"


def format_inputs(task: CompileTask, model: onnx.ModelProto) -> str:
    arrays = task.program.inputs.values()
    return format_arrays("inputs", dict(zip(name_inputs(task, model), arrays, strict=True)))


def format_model(model: onnx.ModelProto) -> str:
    opsets = f'[helper.make_opsetid("", {model.opset_import[0].version})]'
    made = f"helper.make_model(graph, opset_imports={opsets}, ir_version={model.ir_version})"
    return f"graph = {_format_graph(model.graph)}\nmodel = {made}"


def _format_graph(graph: onnx.GraphProto) -> str:
    constants = (
        f"numpy_helper.from_array({format_array(numpy_helper.to_array(each))}, {each.name!r})"
        for each in graph.initializer
    )
    lists = {
        "nodes": map(_format_node, graph.node),
        "inputs": map(_format_value_info, graph.input),
        "outputs": map(_format_value_info, graph.output),
        "initializer": constants,
    }
    lines = ["helper.make_graph(", f'    name="{graph.name}",']
    for key, items in lists.items():
        lines += [f"    {key}=[", *(textwrap.indent(f"{x},", " " * 8) for x in items), "    ],"]
    return "\n".join([*lines, ")"])


def _format_node(node: onnx.NodeProto) -> str:
    words = [repr(node.op_type), repr(list(node.input)), repr(list(node.output))]
    for attribute in node.attribute:
        value = helper.get_attribute_value(attribute)
        text = repr(value.decode() if isinstance(value, bytes) else value)
        text = _format_graph(value) if isinstance(value, onnx.GraphProto) else text
        is_finite = not isinstance(value, float) or math.isfinite(value)
        words.append(f"{attribute.name}={text if is_finite else f'float({text!r})'}")
    return f"helper.make_node({', '.join(words)})"


def _format_value_info(value: onnx.ValueInfoProto) -> str:
    tensor = value.type.tensor_type
    axes = tensor.shape.dim
    shape = [n.dim_value if n.HasField("dim_value") else n.dim_param or None for n in axes]
    dtype = onnx.TensorProto.DataType.Name(tensor.elem_type)
    return f"helper.make_tensor_value_info({value.name!r}, TensorProto.{dtype}, {shape})"


def write_reproducer(
    task: CompileTask,
    model: onnx.ModelProto,
    flags: Flags,
    expected: Mapping[str, Array],
    suspects: Sequence[str] = (),
    spec: str = "",
) -> str:
    """A script that runs the model. With nothing expected, it only makes the session.

    If some optimizers are suspects, it does so first without them.
    """
    level, entries, options, disabled = flags
    providers = [(task.target.device.uri, options) if options else task.target.device.uri]
    settings = [
        "options = onnxruntime.SessionOptions()",
        f"options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.{level}",
        *(f"options.add_session_config_entry({key!r}, {text!r})" for key, text in entries.items()),
    ]
    without = f", disabled_optimizers={'disabled' if suspects else disabled}"
    arguments = f"options, {providers}{without if suspects or disabled else ''}"
    run = f"session = onnxruntime.InferenceSession(model.SerializeToString(), {arguments})"
    parts = [format_loading(task, model, spec), "\n".join(settings)]
    if expected:
        inputs = task.program.inputs
        is_plain = all(each.dtype.isbuiltin == 1 for each in (*inputs.values(), *expected.values()))
        parts += [format_inputs(task, model), format_arrays("expected", expected)]
        run += f"\n{_RUN if is_plain else _RUN_ON_BITS}\n{COMPARISON}"
    if suspects:
        body = textwrap.indent(f'print("disabled_optimizers =", disabled)\n{run}', "    ")
        run = f"for disabled in {[*disabled, *suspects]}, {disabled}:\n{body}"
    return assemble_script(f"{format_imports(task)}\nimport onnxruntime", *parts, run)
