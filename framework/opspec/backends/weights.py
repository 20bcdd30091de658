"""A model's weights in one file, which workers map and stock tools read."""

import json
import operator
import os
import struct
import tempfile
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import IO, Any, NamedTuple

import numpy as np

from opspec.base.cache import digest_bytes
from opspec.base.sizes import format_size
from opspec.errors import OpspecError
from opspec.program.program import Program
from opspec.program.sharing import digest_array, view_bytes
from opspec_lowering.graph import Array
from opspec_lowering.graph.packing import to_carrier
from opspec_lowering.graph.weights import list_weights

_ALIGNMENT = 64  # with less, IREE copies a tensor that it could use where it lies


class _Deferred(NamedTuple):
    """It is unpickled as the result of this call."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def __reduce_ex__(self, protocol: object) -> Any:
        return self.function, self.arguments


class Weights:
    """Tensors by name. Their file is written when a worker first needs it."""

    def __init__(self, arrays: Mapping[str, Array], digest: str) -> None:
        self._arrays, self.digest = arrays, digest
        self._file: IO[bytes] | None = None
        self._spans: dict[str, slice] = {}
        self._lock = threading.Lock()

    def write(self, file: IO[bytes]) -> dict[str, slice]:
        """As .safetensors, with each tensor as plain bytes. Gives the place of each."""
        data = {name: view_bytes(to_carrier(array)) for name, array in self._arrays.items()}
        table, end = {}, 0
        # The format has no gaps, so the lengths that would put others out of line come last.
        for name in sorted(data, key=lambda name: data[name].size % _ALIGNMENT > 0):
            span = [end, end := end + data[name].size]
            table[name] = {"dtype": "U8", "shape": [data[name].size], "data_offsets": span}
        header = json.dumps(table).encode()
        header += b" " * (-(len(header) + 8) % _ALIGNMENT)
        file.write(struct.pack("<Q", len(header)) + header)
        spans = {}
        for name in table:
            spans[name] = slice(file.tell(), file.tell() + file.write(data[name].data))
        file.flush()
        return spans

    def locate_file(self) -> str:
        """A path that holds while this object lives. Raises OpspecError."""
        with self._lock:
            if self._file is None:
                # It has no name, so not even a run that is killed leaves gigabytes behind.
                file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, file.close)
                try:
                    self._spans, self._file = self.write(file), file
                except OSError as error:
                    size = format_size(sum(each.nbytes for each in self._arrays.values()))
                    raise OpspecError(
                        f"cannot write {size} of weights in {tempfile.gettempdir()}: "
                        f"{error.strerror}; set TMPDIR to a folder with more room"
                    ) from None
        return f"/proc/{os.getpid()}/fd/{self._file.fileno()}"

    def refer(self) -> dict[str, object]:
        """For a worker, where each is unpickled as a read-only array of the tensor's bytes."""
        mapped = _Deferred(np.memmap, (self.locate_file(), "uint8", "r"))
        return {name: _Deferred(operator.getitem, (mapped, at)) for name, at in self._spans.items()}


_in_use = weakref.WeakValueDictionary[str, Weights]()


def share_weights(arrays: Mapping[str, Array]) -> Weights:
    """Executables that have the same tensors get the same object, and so one file."""
    digests = sorted((name, str(x.dtype), x.shape, digest_array(x)) for name, x in arrays.items())
    digest = digest_bytes(repr(digests).encode())
    return _in_use.setdefault(digest, Weights(arrays, digest))


def find_weights(program: Program) -> Weights | None:
    """Those of its graph, if its constants are too large to be a part of the code."""
    arrays = {ref.name: program.constants[ref.name] for ref in list_weights(program.graph)}
    return share_weights(arrays) if arrays else None
