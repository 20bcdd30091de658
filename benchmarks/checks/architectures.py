"""Small models from transformers, each against itself and against its `torch.compile`d form.

python benchmarks/checks/architectures.py --jobs 16
"""

import itertools
from functools import partial

import torch
import transformers
from running import run_checks

SIZES = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
DECODER = SIZES | {"vocab_size": 96, "num_key_value_heads": 2, "head_dim": 8, "use_cache": False}
TOKENS = {"vocab_size": 96, "use_cache": False}
IMAGES = {"image_size": 16, "num_labels": 10}
CAUSAL, CLASSIFIER = "AutoModelForCausalLM", "AutoModelForImageClassification"
ARCHITECTURES = {
    "llama": (CAUSAL, DECODER),
    "qwen3": (CAUSAL, DECODER),
    "gemma2": (CAUSAL, DECODER | {"sliding_window": 4}),
    "gpt2": (CAUSAL, TOKENS | {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 16}),
    "bert": ("AutoModelForMaskedLM", SIZES | TOKENS | {"max_position_embeddings": 16}),
    "t5": (
        "AutoModelForSeq2SeqLM",
        TOKENS | {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 1, "num_heads": 4},
    ),
    "vit": (CLASSIFIER, SIZES | IMAGES | {"patch_size": 4}),
    "swin": (
        CLASSIFIER,
        IMAGES | {"patch_size": 2, "embed_dim": 16, "window_size": 4}
        | {"depths": [2, 1], "num_heads": [2, 2]},
    ),
    "convnext": (
        CLASSIFIER,
        IMAGES | {"patch_size": 2, "num_stages": 2, "hidden_sizes": [16, 32], "depths": [1, 1]},
    ),
    "resnet": (
        CLASSIFIER,
        IMAGES | {"embedding_size": 16, "hidden_sizes": [16, 32], "depths": [1, 1]},
    ),
}  # fmt: skip
# The dtype, and whether gradients are judged.
MODES = {
    "f32": (torch.float32, False),
    "bf16": (torch.bfloat16, False),
    "grad": (torch.float32, True),
}


def make_check(device, name, mode, is_compiled):
    (kind, sizes), (dtype, grad) = ARCHITECTURES[name], MODES[mode]
    # Or cuDNN takes TF32 in the layouts that Inductor chooses, though not in those of eager.
    torch.backends.cudnn.allow_tf32 = False
    transformers.logging.set_verbosity_error()
    config = transformers.AutoConfig.for_model(name, **sizes)
    model = getattr(transformers, kind).from_config(config, dtype=dtype).to(device).eval()
    if kind == CLASSIFIER:
        kwargs = {"pixel_values": torch.randn(2, 3, 16, 16, dtype=dtype, device=device)}
    else:
        ids = torch.randint(96, (2, 12), device=device)
        is_real = torch.arange(12, device=device) < torch.tensor([[12], [9]], device=device)
        kwargs = {"input_ids": ids, "attention_mask": is_real.long()}
        kwargs |= {"decoder_input_ids": ids.flip(0)} if name == "t5" else {}
    return (torch.compile(model) if is_compiled else model, model, (), kwargs), {"grad": grad}


def list_checks(device):
    return {
        f"{name}-{mode}-{'compiled' if is_compiled else 'eager'}": (
            partial(make_check, device, name, mode, is_compiled),
            "passed",
        )
        for mode, is_compiled, name in itertools.product(
            reversed(MODES), (True, False), ARCHITECTURES
        )
    }


if __name__ == "__main__":
    run_checks(__doc__, list_checks)
