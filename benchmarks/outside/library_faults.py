"""Rejections that were shown to be the library's own doing."""

import re
from typing import NamedTuple


class Fault(NamedTuple):
    title: str
    library: str  # this and the next three are regular expressions
    way: str
    problem: str
    data_set: str
    evidence: str


FAULTS = (
    Fault(
        "A one-pass variance",
        *("ONNX Runtime", ".*", "group_norm.*", ".*"),
        "GroupNormalization is expanded to mean(x²) - mean(x)², as ONNX's function body has it",
    ),
    Fault(
        "Another order of ties",
        *("PyTorch.*", "default", "top_k.*", ".*"),
        "torch.topk promises no order; PyTorch's stable sort of the same data passes",
    ),
    Fault(
        "NaN in cuDNN's gradient of attention",
        *("PyTorch cuda", "default|cudnn_attention", "backward attention plain.*", "negative.*"),
        "With scores of -120, dq is NaN for 64 keys and not for 128. Flash attention's is right",
    ),
    Fault(
        "The zero point is added before rounding",
        *("PyTorch.*", "default", "quantize.*", ".*"),
        "quantize_per_tensor rounds x / scale + zero, so an odd zero sends a half the other way",
    ),
)


def fault_of(*facts: str) -> Fault | None:
    """The entry for this library, way, problem and data set."""
    return next((each for each in FAULTS if all(map(re.fullmatch, each[1:5], facts))), None)
