"""How a 4-bit tensor is passed to a compiled function and back: in bytes, as models pass it.

Where its last extent is even, two elements share a byte, the first in the low bits. Otherwise each
has a byte of its own. Other dtypes are passed as they are.
"""

import numpy as np

from opspec_lowering.graph import Array, TensorType
from opspec_lowering.graph.dtypes import U8, dtype_of


def is_packed(type_: TensorType) -> bool:
    return type_.dtype.bits == 4 and type_.rank > 0 and int(type_.shape[-1]) % 2 == 0


def carrier(type_: TensorType) -> TensorType:
    if is_packed(type_):
        return TensorType(U8, (*type_.shape[:-1], type_.shape[-1] // 2))
    return TensorType(U8, type_.shape) if type_.dtype.bits == 4 else type_


def to_carrier(array: Array) -> Array:
    dtype = dtype_of(array)
    if dtype is None or dtype.bits != 4:
        return array
    codes = np.asarray(array.view(np.uint8) & 15)
    if is_packed(TensorType(dtype, array.shape)):
        return np.asarray(codes[..., 0::2] | codes[..., 1::2] << 4)
    return codes


def from_carrier(carried: Array, type_: TensorType) -> Array:
    if type_.dtype.bits != 4:
        return carried
    codes = np.stack([carried, carried >> 4], -1) if is_packed(type_) else carried
    return np.asarray(codes & 15).reshape(type_.shape).view(type_.dtype.numpy)
