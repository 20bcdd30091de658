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

from opspec.backends.protocol import CompileTask
from opspec.base.cache import digest_bytes
from opspec.base.sizes import format_size
from opspec.errors import OpspecError
from opspec.program.data import Source
from opspec.program.held import hold_array
from opspec.program.mlir import Parameter
from opspec.program.program import Program
from opspec.program.sharing import digest_array, view_bytes
from opspec_lowering.graph import Array
from opspec_lowering.graph.packing import to_carrier
from opspec_lowering.graph.weights import SCOPE, list_weights

WEIGHTS_FILE = "weights.safetensors"  # a graph's, where it has a name
_ALIGNMENT = 64  # with less, IREE copies a tensor that it could use where it lies


class _Deferred(NamedTuple):
    """It is unpickled as the result of this call."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def __reduce_ex__(self, protocol: object) -> Any:
        return self.function, self.arguments


class Weights:
    """Tensors by name, 4-bit ones packed. Their file is written when a worker first needs it."""

    def __init__(self, arrays: Mapping[str, Array], digest: str) -> None:
        self._arrays, self.digest = arrays, digest
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()
        self._header, self.spans = _lay_out(arrays)  # the range of each one's bytes in the file

    def write(self, file: IO[bytes]) -> None:
        """As .safetensors, with each tensor as plain bytes."""
        file.write(self._header)
        file.writelines(view_bytes(self._arrays[name]).data for name in self.spans)
        file.flush()

    def locate_file(self) -> str:
        """A path that holds while this object lives. Raises OpspecError."""
        with self._lock:
            if self._file is None:
                # It has no name, so not even a run that is killed leaves gigabytes behind.
                file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, file.close)
                try:
                    self.write(file)
                except OSError as error:
                    size = format_size(sum(each.nbytes for each in self._arrays.values()))
                    raise OpspecError(
                        f"cannot write {size} of weights in {tempfile.gettempdir()}: "
                        f"{error.strerror}; set TMPDIR to a folder with more room"
                    ) from None
                self._file = file
        return f"/proc/{os.getpid()}/fd/{self._file.fileno()}"

    def map_file(self) -> Any:
        """For a worker, where it is unpickled as a read-only array of the file's bytes."""
        return _Deferred(np.memmap, (self.locate_file(), "uint8", "r"))

    def refer(self) -> dict[str, Any]:
        """The same for each tensor."""
        mapped = self.map_file()
        return {name: _Deferred(operator.getitem, (mapped, at)) for name, at in self.spans.items()}


def _lay_out(arrays: Mapping[str, Array]) -> tuple[bytes, dict[str, slice]]:
    """The header, and where each tensor is after it."""
    sizes = {name: array.nbytes for name, array in arrays.items()}
    table: dict[str, Any] = {}
    end = 0
    # The format has no gaps, so the lengths that would put others out of line come last.
    for name in sorted(sizes, key=lambda name: (sizes[name] % _ALIGNMENT > 0, name)):
        span = [end, end := end + sizes[name]]
        table[name] = {"dtype": "U8", "shape": [sizes[name]], "data_offsets": span}
    text = json.dumps(table).encode()
    text += b" " * (-(len(text) + 8) % _ALIGNMENT)
    header = struct.pack("<Q", len(text)) + text
    spans = {x: slice(*(len(header) + n for n in table[x]["data_offsets"])) for x in table}
    return header, spans


_in_use = weakref.WeakValueDictionary[str, Weights]()


def share_weights(arrays: Mapping[str, Array]) -> Weights:
    """Executables that have the same tensors get the same object, and so one file."""
    digests = sorted((name, digest_array(array)) for name, array in arrays.items())
    digest = digest_bytes(repr(digests).encode())
    return _in_use.setdefault(digest, Weights(arrays, digest))


def list_parameters(task: CompileTask) -> Mapping[Parameter, Source]:
    """The weights that the task's MLIR names."""
    program = task.program
    if own := program.mlir_file:
        return own.parameters if task.output_buffers else {}
    return {
        Parameter(SCOPE, ref.name): hold_array(to_carrier(program.constants[ref.name]))
        for ref in list_weights(program.graph)
    }


def find_weights(program: Program) -> Weights | None:
    """Those of its graph, if its constants are too large to be a part of the code."""
    refs = list_weights(program.graph)
    arrays = {ref.name: to_carrier(program.constants[ref.name]) for ref in refs}
    return share_weights(arrays) if arrays else None
