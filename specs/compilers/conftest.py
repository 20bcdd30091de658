"""OpenVINO as the target `openvino`. It needs `pip install --no-deps openvino`."""

import importlib.metadata
import os
import re

import opspec

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # or its import reports to Intel

REFUSAL = re.compile(
    r"No conversion rule found|is not supported|[Dd]oesn't support|Unsupported (padding|operation)"
    r"|must be divisible by the block size|No nested TensorIterator|Unsupported type"
    r"|element type must be"
)
DOUBLE, FIRST_THAT_NUMPY_LACKS = 11, 16  # of ONNX's dtypes


def compile_with_openvino(model, **properties):
    import openvino

    for tensor in (*model.graph.input, *model.graph.output):
        if tensor.type.tensor_type.elem_type == DOUBLE:
            raise opspec.Unsupported("its CPU plugin computes f64 in f32")
        if tensor.type.tensor_type.elem_type >= FIRST_THAT_NUMPY_LACKS:
            raise opspec.Unsupported("it takes no array of bf16 or fp8")
    core, settings = openvino.Core(), {"INFERENCE_PRECISION_HINT": "f32", **properties}
    try:
        compiled = core.compile_model(core.read_model(model.SerializeToString()), "CPU", settings)
    except RuntimeError as error:
        if REFUSAL.search(str(error)):
            raise opspec.Unsupported(error) from None
        raise
    return lambda inputs: compiled(inputs).to_tuple()


installed = next(iter(importlib.metadata.distributions(name="openvino")), None)
opspec.define_compiler(
    "openvino",
    compile_with_openvino,
    version=installed.version if installed else None,
    opset=24,
    allow={"excess_precision": ["convert"], "narrow": ["selu"]},  # gamma is cast, as in ONNX
)
