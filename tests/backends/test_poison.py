"""Fresh memory holds something that no kernel could have meant."""

import contextlib

import numpy as np
import pytest

from opspec.backends.poison import POISON_BYTE
from opspec.backends.processes import Processes
from opspec.backends.protocol import Resources
from opspec.backends.workers import WorkerKind, WorkerPool
from opspec.base.cache import Cache
from opspec_lowering.graph.dtypes import DTYPES

REUSE = """
import {library}
from opspec.backends.poison import poison_memory

class Handler:
    def __init__(self, threads):
        pass

    def load(self, payload):
        pass

    def read_fresh_bytes(self, _, size):
        stale = [{library}.ones(size, dtype={library}.uint8) for _ in range(9)]
        del stale
        with poison_memory("cpu", [size]):
            fresh = {library}.empty(size, dtype={library}.uint8)
        return set(fresh.tolist())
"""


@pytest.mark.parametrize("library", ["numpy", pytest.param("torch", marks=pytest.mark.slow)])
def test_a_workers_block_that_held_an_earlier_result_is_poisoned(library, tmp_path):
    pytest.importorskip(library)
    (script := tmp_path / "handler.py").write_text(REUSE.format(library=library))
    pool = WorkerPool(WorkerKind(script), Resources(Cache(tmp_path), Processes(), 120))
    with contextlib.closing(pool), pool.acquire("key", str) as worker:
        for size in (1, 8, 100, 1000, 1024, 5000, 1 << 20) * 3:
            assert worker.ask("read_fresh_bytes", size) == {POISON_BYTE}, size


@pytest.mark.parametrize(
    "dtype", [each for each in DTYPES.values() if not each.is_storage], ids=str
)
def test_poison_is_nan_or_large(dtype):
    stored = np.uint8 if dtype.kind == "bool" else dtype.numpy
    value = np.full(dtype.bits // 8, POISON_BYTE, np.uint8).view(stored)[0]
    assert not abs(float(value)) < 127
