"""The settings that PyTorch keeps outside Python, where no walk of its modules finds them."""

import contextlib
import operator
import sys
from collections.abc import Mapping
from typing import Any

# Each getter's setter; or None for an attribute. The older switches for TF32 come first, since
# PyTorch refuses to read those once only the newer ones have been set.
_SETTINGS = {
    "get_default_dtype": "set_default_dtype",
    "get_default_device": "set_default_device",
    "is_grad_enabled": "set_grad_enabled",
    "are_deterministic_algorithms_enabled": "use_deterministic_algorithms",
    "get_float32_matmul_precision": "set_float32_matmul_precision",
    **{
        f"backends.cuda.{kind}_sdp_enabled": f"backends.cuda.enable_{kind}_sdp"
        for kind in ("flash", "mem_efficient", "math", "cudnn")
    },
    **dict.fromkeys(
        f"backends.{name}"
        for name in (
            *("cudnn.allow_tf32", "cudnn.enabled", "cudnn.benchmark", "cudnn.deterministic"),
            "cuda.matmul.allow_fp16_reduced_precision_reduction",
            "cuda.matmul.allow_bf16_reduced_precision_reduction",
            *("cuda.matmul.allow_fp16_accumulation", "mkldnn.enabled", "fp32_precision"),
            *("cuda.matmul.fp32_precision", "cudnn.conv.fp32_precision"),
            *("mkldnn.matmul.fp32_precision", "mkldnn.conv.fp32_precision"),
        )
    ),
}


def read_torch_settings() -> dict[str, Any]:
    """PyTorch's global settings, by name. Empty if it has not been imported."""
    return {name: value for name in _SETTINGS if (value := _read(name)) is not None}


def write_torch_settings(settings: Mapping[str, Any]) -> None:
    torch = sys.modules["torch"]
    for name, value in settings.items():
        if _read(name) == value:
            continue
        if setter := _SETTINGS[name]:
            given = (
                getattr(torch, value.removeprefix("torch.")) if name.endswith("dtype") else value
            )
            operator.attrgetter(setter)(torch)(given)
        else:
            owner, _, attribute = name.rpartition(".")
            setattr(operator.attrgetter(owner)(torch), attribute, value)


def _read(name: str) -> bool | str | None:
    with contextlib.suppress(AttributeError, RuntimeError, Warning):
        value = operator.attrgetter(name)(sys.modules.get("torch"))
        value = value() if _SETTINGS[name] else value
        return value if isinstance(value, bool) else str(value)
    return None
