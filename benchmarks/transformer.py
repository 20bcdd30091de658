"""Judges PyTorch's result of specs/models/transformer.yaml, and that with a wrong mask in a block.

Needs torch. Compiles nothing.
"""

from pathlib import Path

import click
import numpy as np
import torch
from torch.nn import functional

import opspec

SPEC = Path(__file__).parent.parent / "specs/models/transformer.yaml"
DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
BLOCKS = 12


def transformer(case: opspec.Case, device: str, peeking: int | None = None) -> np.ndarray:
    """In the block `peeking`, each token also sees the next."""
    arrays = [case.inputs["x"], *case.constants.values()]
    dtype = DTYPES[case.variables["T"]]
    tensors = (torch.tensor(np.float32(each)).to(device, dtype) for each in arrays)
    x = next(tensors)

    def dense(x: torch.Tensor) -> torch.Tensor:
        return functional.linear(x, next(tensors).T, next(tensors))

    def norm(x: torch.Tensor) -> torch.Tensor:
        return functional.layer_norm(x, x.shape[-1:], next(tensors), next(tensors))

    def heads(x: torch.Tensor) -> torch.Tensor:
        return dense(x).reshape(1, len(x), case.variables["H"], -1).transpose(1, 2)

    for block in range(BLOCKS):
        n = norm(x)
        mask = torch.ones(len(x), len(x), dtype=torch.bool, device=device)
        mask = mask.tril(int(block == peeking))
        mixed = functional.scaled_dot_product_attention(heads(n), heads(n), heads(n), mask)
        x = x + dense(mixed.transpose(1, 2).reshape(x.shape))
        x = x + dense(functional.gelu(dense(norm(x))))
    return norm(x).float().cpu().numpy()


@click.command(help=__doc__)
@click.option("--device", default="cpu", help="PyTorch's name for it")
def main(device: str) -> None:
    print("| dtype | Median tolerance over RMS | PyTorch uses | A wrong mask uses at least |")
    print("|---|---|---|---|")
    for case in opspec.load(SPEC).cases("all"):
        (y,) = case._oracle.get_criteria().expectations
        share = np.median(y.allowed) / np.sqrt(np.mean(y.value**2))
        right, *wrong = (
            case._oracle.judge({"y": transformer(case, device, block)}, diagnose=False).used
            for block in (None, *range(BLOCKS))
        )
        print(f"| {case.variables['T']} | {share:.2g} | {right:.2f} | {min(wrong):,.1f} |")


if __name__ == "__main__":
    main()
