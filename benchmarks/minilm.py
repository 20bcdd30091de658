"""Runs MiniLM on ONNX Runtime in five forms, and again with one matrix or scale 2% off.

It downloads Xenova/all-MiniLM-L6-v2, and needs `pip install huggingface_hub onnx_ir sympy`.
"""

import logging
import tempfile
import time
from pathlib import Path

import click
import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from onnx import numpy_helper

import opspec
from opspec.result.findings import WrongLayer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
FORMS = ("published", "optimized", "4-bit-level-0", "4-bit-level-4", "int8")


def compile_wrongly(model, off):
    """ONNX Runtime, on a copy in which the initializer `off` is 2% too large."""
    for tensor in model.graph.initializer:
        if tensor.name == off:
            array = numpy_helper.to_array(tensor)
            tensor.CopyFrom(numpy_helper.from_array(array * np.float32(1.02), off))
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda inputs: session.run(None, inputs)


opspec.define_compiler("wrong", compile_wrongly)


def make_model(form, published):
    """The model, and what follows a matrix's name in that of the initializer to change."""
    if form == "published":
        return onnx.load(published), ""
    if form == "int8":
        return onnx.load(hf_hub_download(REPOSITORY, "onnx/model_quantized.onnx")), "_scale"
    if form == "optimized":
        from onnxruntime.transformers.optimizer import optimize_model

        return optimize_model(published, "bert", num_heads=12, hidden_size=384).model, ""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(
        onnx.load(published), block_size=32, accuracy_level=int(form[-1])
    )
    quantizer.process()
    return quantizer.model.model, "_scales"


def describe(outcome, seconds):
    wrong = next((each for each in outcome.findings if isinstance(each, WrongLayer)), None)
    how = f"by {len(outcome.layers)} layers" if outcome.layers else "as a whole"
    place = f", first at {wrong.name}" if wrong else ""
    return f"{outcome.status} {how}{place} ({seconds:.0f} s)"


@click.command(help=__doc__)
@click.option("--form", "forms", multiple=True, type=click.Choice(FORMS), default=FORMS)
@click.option("--tokens", default=32, show_default=True)
@click.option("--batch", default=2, show_default=True)
@click.option(
    "--node",
    default="/encoder/layer.3/attention/output/dense/MatMul",
    show_default=True,
    help="the published model's node whose matrix is changed",
)
def main(forms, tokens, batch, node):
    logging.disable(logging.INFO)
    published = hf_hub_download(REPOSITORY, "onnx/model.onnx")
    (matrix,) = (each.input[1] for each in onnx.load(published).graph.node if each.name == node)
    is_right = True
    for form in forms:
        model, suffix = make_model(form, published)
        if matrix + suffix not in {each.name for each in model.graph.initializer}:
            raise click.ClickException(f"the {form} model has no initializer {matrix + suffix}")
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(model, path := Path(folder, f"{form}.onnx"))
            dims = {"batch_size": batch, "sequence_length": tokens}
            (case,) = opspec.load(path, dims=dims).cases()
            for label, target, flags, wanted in (
                ("as it is", "onnxruntime", [], "passed"),
                ("2% off", "wrong", [f"off={matrix}{suffix}"], "wrong_result"),
            ):
                start = time.perf_counter()
                outcome = case.run(target, flags=flags)
                print(f"{form:14} {label:9} {describe(outcome, time.perf_counter() - start)}")
                if outcome.status != wanted:
                    is_right = False
                    print(outcome)
    raise SystemExit(not is_right)


if __name__ == "__main__":
    main()
