"""Arrays of NumPy, PyTorch or JAX, on any device, as NumPy's."""

from typing import Any

import numpy as np

from opspec.run.user_code.fingerprints import is_tensor
from opspec_lowering.graph import Array
from opspec_lowering.graph.dtypes import BY_NUMPY_NAME


def name_dtype(array: Any) -> str:
    """As a spec would, if it is one of our dtypes."""
    name = str(array.dtype).removeprefix("torch.") if is_tensor(array) else array.dtype.name
    return BY_NUMPY_NAME[name].name if name in BY_NUMPY_NAME else name


def to_numpy(array: Any) -> Array:
    """It may share the array's memory. JAX's bf16 and fp8 are those of ml_dtypes already."""
    if not is_tensor(array):
        return np.asarray(array)
    import torch

    bits = getattr(torch, f"int{8 * array.element_size()}")
    held = array.detach().resolve_conj().resolve_neg().cpu().view(bits).numpy()
    return np.asarray(held.view(str(array.dtype).removeprefix("torch.")))
