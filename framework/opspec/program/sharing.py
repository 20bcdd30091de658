"""Large arrays that nobody changes. They are never copied, and each is digested once."""

import hashlib
import weakref

import numpy as np

from opspec_lowering.graph import Array

SHARED_BYTES = 1 << 16  # anything smaller is as easily copied
# By the identity of the array that owns the memory, then by address and length.
_digests: dict[int, dict[tuple[int, int], str]] = {}


def is_shared(array: Array) -> bool:
    flags = array.flags
    is_plain = flags.c_contiguous and flags.aligned
    return array.nbytes >= SHARED_BYTES and is_plain and not flags.writeable


def view_bytes(array: Array) -> Array:
    """Flat, and with no copy if the array is contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def digest_afresh(array: Array) -> str:
    return hashlib.sha256(view_bytes(array).data).hexdigest()


def digest_array(array: Array) -> str:
    """Of its bytes."""
    if not is_shared(array):
        return digest_afresh(array)
    owner = array.base if isinstance(array.base, np.ndarray) else array
    if id(owner) not in _digests:
        weakref.finalize(owner, _digests.pop, id(owner), None)
    known, span = _digests.setdefault(id(owner), {}), (array.ctypes.data, array.nbytes)
    if span not in known:
        known[span] = digest_afresh(array)
    return known[span]
