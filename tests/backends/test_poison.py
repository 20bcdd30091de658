"""Fresh memory holds something that no kernel could have meant."""

import os
import subprocess
import sys

import numpy as np
import pytest

from opspec.backends.poison import POISON_BYTE, tune_malloc
from opspec_lowering.graph.dtypes import DTYPES

REUSE = """
import {library}
from opspec.backends.poison import poison_memory

for size in (1, 8, 100, 1000, 1024, 5000, 1 << 20):
    for _ in range(3):
        stale = [{library}.ones(size, dtype={library}.uint8) for _ in range(9)]
        del stale
        with poison_memory("cpu", [size]):
            fresh = {library}.empty(size, dtype={library}.uint8)
        assert fresh.min() == fresh.max() == {poison}, size
"""


@pytest.mark.parametrize("library", ["numpy", pytest.param("torch", marks=pytest.mark.slow)])
def test_a_block_that_held_an_earlier_result_is_poisoned(library):
    pytest.importorskip(library)
    code = REUSE.format(library=library, poison=POISON_BYTE)
    subprocess.run([sys.executable, "-c", code], env=os.environ | tune_malloc(), check=True)


@pytest.mark.parametrize(
    "dtype", [each for each in DTYPES.values() if not each.is_storage], ids=str
)
def test_poison_is_nan_or_large(dtype):
    stored = np.uint8 if dtype.kind == "bool" else dtype.numpy
    value = np.full(dtype.bits // 8, POISON_BYTE, np.uint8).view(stored)[0]
    assert not abs(float(value)) < 127
