"""Small tensors as text."""

import numpy as np

from opspec.language.printing import format_value
from opspec.tools.importers.onnx.draft import type_of
from opspec_lowering.graph import Array

MOST_LISTED = 32


def number_text(scalar: Array) -> str:
    """The shortest text that gives the same value in its dtype."""
    dtype = type_of(scalar).dtype
    if not dtype.is_float:
        return format_value(scalar.item())
    exact = float(scalar)
    short = float(str(scalar.astype(dtype.working.numpy)[()]))
    return repr(short if float(np.array(short).astype(dtype.numpy)) == exact else exact)


def literal_text(array: Array) -> str | None:
    """None if the tensor is too large, or holds a NaN whose bits text would not keep."""
    type_, flat = type_of(array), array.ravel()
    bits = flat.view(f"u{flat.itemsize}")
    if type_.dtype.is_float:
        plain_nan = np.array(np.nan).astype(array.dtype).view(bits.dtype)
        with np.errstate(invalid="ignore"):
            if (bits[np.isnan(flat)] != plain_nan).any():
                return None
    if flat.size and (bits == bits[0]).all():
        return f"full({type_}, {number_text(flat[0, ...])})"
    if flat.size > MOST_LISTED:
        return None
    return f"values({type_}, [{', '.join(number_text(flat[n, ...]) for n in range(flat.size))}])"
