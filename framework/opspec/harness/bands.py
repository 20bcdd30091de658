"""Guard bands: memory on either side of a tensor, which a kernel must neither use nor change."""

from opspec.backends.poison import POISON_BYTE

# NaN in every float dtype that has one, and -1 as an index, which is unlikely to be a wild address.
NAN_BYTE = 0xFF
# Huge in f32 and bf16. A maximum may drop a NaN, and a product with zero drops a huge value, so
# calls take turns with the two.
HUGE_BYTE = POISON_BYTE
# Around what a kernel allocates. It is neither of those, so that copying past both ends shows.
ALLOCATION_BYTE = 0x7E

_SMALLEST, _LARGEST = 64 << 10, 4 << 20
_ALIGNMENT = 512  # of PyTorch's CUDA allocator, on which Triton and cuBLAS specialize


def choose_band_bytes(tensor_bytes: int) -> int:
    """Wide enough for a tile that overhangs, so that such a write harms nothing else."""
    return min(max(-(-tensor_bytes // _ALIGNMENT) * _ALIGNMENT, _SMALLEST), _LARGEST)
