"""PyTorch's tensors and dtypes as ours, and back."""

from typing import Any, TypeAlias

import numpy as np
import torch

from opspec_lowering.graph import Array, TensorType
from opspec_lowering.graph.dtypes import BY_NUMPY_NAME, DType
from opspec_lowering.graph.errors import RuleError, require

TorchTensor: TypeAlias = Any


def to_dtype(dtype: Any) -> DType:
    """Raises RuleError."""
    ours = BY_NUMPY_NAME.get(str(dtype).removeprefix("torch."))
    if ours is None or ours.bits < 8:
        raise RuleError(f"opspec has no dtype for {dtype}")
    return ours


def to_type(tensor: TorchTensor) -> TensorType:
    """Raises RuleError."""
    require(tensor.layout == torch.strided and not tensor.is_nested, "opspec takes dense tensors")
    return TensorType(to_dtype(tensor.dtype), tuple(tensor.shape))


def to_array(tensor: TorchTensor) -> Array:
    """A contiguous copy, from any device. Raises RuleError."""
    return np.array(view_as_array(tensor), order="C")


def view_as_array(tensor: TorchTensor) -> Array:
    """The tensor's own memory, if that is the CPU's. Raises RuleError."""
    dtype = to_type(tensor).dtype
    require(not tensor.is_meta, "a tensor on the meta device has no values")
    bits = tensor.detach().resolve_neg().view(getattr(torch, f"int{dtype.bits}"))
    return np.asarray(bits.cpu().numpy()).view(dtype.numpy)


def to_tensor(array: Array) -> TorchTensor:
    """A contiguous copy, on the CPU."""
    bits = np.array(array, order="C").view(f"i{array.itemsize}")
    return torch.from_numpy(bits).view(getattr(torch, array.dtype.name))
