"""Imports published models with their real weights, and judges right and wrong results of them.

Needs torch, transformers and onnxscript, and downloads the models from Hugging Face.
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
import onnxruntime
import yaml
from huggingface_hub import hf_hub_download
from transformers import AutoModelForCausalLM, AutoTokenizer

import opspec
from opspec.frontends.onnx.spec import OnnxOptions
from opspec.tools.importers.onnx.importing import import_models

MINILM, GPT2 = "Xenova/all-MiniLM-L6-v2", "distilbert/distilgpt2"
TEXT = "A test that cannot fail is worse than no test at all, since it is believed."
Tensors = dict[str, np.ndarray]


def one_element_off(y: np.ndarray) -> np.ndarray:
    changed = y.copy()
    changed.flat[y.size // 2] += 0.01
    return changed


FAULTS = {
    "All NaN": lambda y: np.full_like(y, np.nan),
    "A gain of 0.1%": lambda y: y * np.float32(1.001),
    "Rounded to f16": lambda y: y.astype(np.float16),
    "One element off by 0.01": one_element_off,
}


def minilm(file: str) -> Callable[[Path], Tensors]:
    def fetch(path: Path) -> Tensors:
        path.write_bytes(Path(hf_hub_download(MINILM, file)).read_bytes())
        tokenizer = AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
        return dict(tokenizer(TEXT, return_tensors="np"))

    return fetch


def distilgpt2(path: Path) -> Tensors:
    import torch

    class Logits(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = AutoModelForCausalLM.from_pretrained(GPT2, attn_implementation="eager")

        def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
            return self.model(input_ids, use_cache=False).logits

    ids = AutoTokenizer.from_pretrained(GPT2)(TEXT, return_tensors="pt")["input_ids"]
    torch.onnx.export(Logits().eval(), (ids,), path, output_names=["logits"], verbose=False)
    return {"input_ids": ids.numpy()}


MODELS = {
    "all-MiniLM-L6-v2": minilm("onnx/model.onnx"),
    "all-MiniLM-L6-v2-int8": minilm("onnx/model_quantized.onnx"),
    "distilgpt2": distilgpt2,
}


def imported(folder: Path, fetch: Callable[[Path], Tensors]) -> tuple[opspec.Case, np.ndarray]:
    """The model's case with a real sentence as its data, and ONNX Runtime's result."""
    folder.mkdir(parents=True)
    tokens = fetch(folder / "model.onnx")
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    shape = zip(session.get_inputs()[0].shape, tokens["input_ids"].shape, strict=True)
    extents = {name: [extent] for name, extent in shape if isinstance(name, str)}
    (model,) = import_models([folder / "model.onnx"], folder, OnnxOptions(extents))
    if model.reasons:
        raise click.ClickException("\n".join(model.reasons))
    np.savez(folder / "tokens.npz", **tokens)
    spec = yaml.safe_load(model.specs[0].read_text())
    spec["inputs"] = {name: f"load('tokens.npz', '{name}')" for name in spec["inputs"]}
    model.specs[0].write_text(yaml.safe_dump(spec, sort_keys=False))
    (case,) = opspec.load(model.specs[0]).cases()
    return case, session.run(None, tokens)[0]


def word(verdict: opspec.Verdict) -> str:
    if verdict.ok:
        return f"passes, using {verdict.used:.0%}" + " (warns)" * bool(verdict.warnings)
    return "inconclusive" if str(verdict).startswith("inconclusive") else "fails"


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(MODELS)))
@click.option("--target", "targets", multiple=True, help="repeats; with none, nothing is compiled")
@click.option("--keep", type=click.Path(path_type=Path), help="a folder to leave the specs in")
def main(names: tuple[str, ...], targets: tuple[str, ...], keep: Path | None) -> None:
    for name in names or MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            case, y = imported((keep or Path(scratch)) / name, MODELS[name])
            start = time.process_time()
            (output,) = case.expected
            print(f"{name}: the reference took {time.process_time() - start:.0f} s")
            verdict = case.check({output: y})
            print(f"  ONNX Runtime: {word(verdict)}; {verdict.checked:.0%} is checked")
            for fault, spoil in FAULTS.items():
                print(f"  {fault}: {word(case.check({output: spoil(y)}))}")
            for target in targets:
                outcome = case.run(target)
                print(
                    f"  IREE on {target}: {word(outcome.verdict) if outcome.verdict else outcome}"
                )


if __name__ == "__main__":
    main()
