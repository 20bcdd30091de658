"""Traces whole models from PyTorch and judges them, each in a new process with an empty cache.

The seconds are from `opspec.trace` to the outcome. The memory is the peak of the proportional set
sizes of that process and its children, summed, with PyTorch and the model itself. It needs torch,
transformers and safetensors, and downloads the models from Hugging Face.
"""

import contextlib
import multiprocessing
import os
import re
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, wait
from typing import Any

import click
import psutil

import opspec

Call = tuple[Any, dict[str, Any]]  # a module, and its arguments
TOKENS = 32
TEXT = (
    "A test that cannot fail is worse than no test at all, since it is believed. So each of these "
    "models is judged layer by layer, and every element of every layer is held to a bound."
)
TIMM_TO_TRANSFORMERS = {
    r"^stem\.0": "convnext.embeddings.patch_embeddings",
    r"^stem\.1": "convnext.embeddings.layernorm",
    r"^stages": "convnext.encoder.stages",
    r"^head\.norm": "convnext.layernorm",
    r"^head\.fc": "classifier",
    r"\.downsample\.": ".downsampling_layer.",
    r"\.blocks\.": ".layers.",
    r"\.conv_dw\.": ".dwconv.",
    r"\.norm\.": ".layernorm.",
    r"\.mlp\.fc": ".pwconv",
    r"\.gamma$": ".layer_scale_parameter",
}


def smollm2() -> Call:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    ids = AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt").input_ids[:, :TOKENS]
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return model, {"input_ids": ids, "use_cache": False}


def draw_image() -> dict[str, Any]:
    import torch

    pixels = torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    return {"pixel_values": pixels}


def vit() -> Call:
    from transformers import ViTForImageClassification

    return ViTForImageClassification.from_pretrained("google/vit-base-patch16-224"), draw_image()


def convnext() -> Call:
    """timm's weights in transformers' class, which needs no torchvision."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file
    from transformers import ConvNextConfig, ConvNextForImageClassification

    state = load_file(hf_hub_download("timm/convnext_tiny.fb_in1k", "model.safetensors"))
    for pattern, new in TIMM_TO_TRANSFORMERS.items():
        state = {re.sub(pattern, new, name): x for name, x in state.items()}
    model = ConvNextForImageClassification(ConvNextConfig(num_labels=1000, layer_norm_eps=1e-6))
    model.load_state_dict(state)
    return model, draw_image()


def llama(layers: int = 16) -> Call:
    """The shape of Llama-3.2-1B, with random weights in bf16."""
    import torch
    from transformers import AutoModelForCausalLM, LlamaConfig

    config = LlamaConfig(
        vocab_size=128_256,
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=layers,
        num_attention_heads=32,
        num_key_value_heads=8,
        rms_norm_eps=1e-5,
        rope_theta=500_000.0,
        tie_word_embeddings=True,
    )
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    return model, {"input_ids": torch.randint(config.vocab_size, (1, TOKENS)), "use_cache": False}


MODELS: dict[str, Callable[[], Call]] = {
    "smollm2-135m": smollm2,
    "vit-b16": vit,
    "convnext-t": convnext,
    "llama-1b": llama,
}


def judge(name: str, target: str) -> tuple[str, str]:
    """The cells of its row, and the report of a failure."""
    model, arguments = MODELS[name]()
    start = time.perf_counter()
    case = opspec.trace(model.eval(), (), arguments)
    traced = time.perf_counter()
    outcome = case.run(target)
    seconds = f"{traced - start:.0f} s | {time.perf_counter() - start:.0f} s"
    weights = sum(x.numel() for x in model.parameters())
    return f"{weights / 1e6:,.0f} M | {outcome.status} | {seconds}", str(outcome)


def measure_children() -> int:
    total = 0
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(MODELS)))
@click.option("--target", default="cpu", help="on any but cpu, llama-1b is the default model")
def main(names: tuple[str, ...], target: str) -> None:
    *small, large = MODELS
    click.echo(
        "| Model | Weights | Outcome | Tracing | In all | Peak memory |\n" + "|---" * 6 + "|"
    )
    for name in names or (small if target == "cpu" else [large]):
        with (
            tempfile.TemporaryDirectory() as cache,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
        ):
            os.environ["OPSPEC_CACHE_DIR"] = cache
            judged, peak = pool.submit(judge, name, target), 0
            while not wait([judged], timeout=0.25).done:
                peak = max(peak, measure_children())
        cells, report = judged.result()
        click.echo(report, err=True)
        click.echo(f"| {name} on `{target}` | {cells} | {peak / 2**30:.2f} GiB |")


if __name__ == "__main__":
    main()
