"""Exports programs to MLIR with iree-turbine, JAX and iree-import-onnx: export.py DIR [NAME...]

Needs torch, transformers, iree-turbine, jax and onnx. It downloads nothing.
"""

import subprocess
import sys
import traceback
from functools import partial
from pathlib import Path

import torch
from iree.turbine import aot
from jax_programs import PROGRAMS, export_program

from torch_models import MODELS, make_model

_ONNX = ("mlp", "convnet", "decoder", "vit", "minilm", "cross_entropy", "lstm", "gru", "top_k")
_BATCH = {0: torch.export.Dim("batch", max=1024)}


def export_turbine(name, path, external=False, **options):
    model, arguments = make_model(name)
    if external:
        aot.externalize_module_parameters(model, external_scope="model")
        aot.save_module_parameters(path.with_suffix(".irpa"), model)
    aot.export(model, args=arguments, **options).save_mlir(path)


def export_onnx(name, path, *flags, **options):
    model, arguments = make_model(name)
    onnx = path.with_suffix(".onnx")
    torch.onnx.export(model, arguments, onnx, dynamo=False, opset_version=17, **options)
    subprocess.run(["iree-import-onnx", onnx, "-o", path, *flags], check=True)


def export_jax(name, path):
    exported = export_program(name)
    if path.suffix == ".mlirbc":
        path.write_bytes(exported.mlir_module_serialized)
    else:
        path.write_text(exported.mlir_module())


def export_onnx_parameters(path):
    flags = "--externalize-params", "--num-elements-threshold=1", "--params-scope=model"
    export_onnx("mlp", path, *flags, f"--save-params-to={path.with_suffix('.irpa')}")


EXPORTS = {
    **{f"turbine_{name}.mlir": partial(export_turbine, name) for name in MODELS},
    "turbine_llama_decode.mlir": partial(export_turbine, "llama_decode", external=True),
    "turbine_mlp_dynamic.mlir": partial(export_turbine, "mlp", dynamic_shapes=(_BATCH,)),
    "turbine_convnet_bytecode.mlirbc": partial(export_turbine, "convnet", external=True),
    **{f"jax_{name}.mlir": partial(export_jax, name) for name in PROGRAMS},
    "jax_rnn_vhlo.mlirbc": partial(export_jax, "rnn"),
    **{f"onnx_{name}.mlir": partial(export_onnx, name) for name in _ONNX},
    "onnx_mlp_dynamic.mlir": partial(
        export_onnx, "mlp", input_names=["x"], dynamic_axes={"x": {0: "batch"}}
    ),
    "onnx_mlp_parameters.mlir": export_onnx_parameters,
}


def main(folder, *names):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for file, export in EXPORTS.items():
        if not names or Path(file).stem in names:
            try:
                export(Path(folder, file))
            except Exception:
                print(f"{file} could not be exported:\n{traceback.format_exc(-2)[-1200:]}")


if __name__ == "__main__":
    main(*sys.argv[1:])
