"""What a worker runs for ONNX Runtime: see `serving.py`. It imports nothing of opspec's."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime

_NO_KERNEL = re.compile(r"NOT_IMPLEMENTED|fallback to CPU EP has been explicitly disabled")
_NUMPYS_OWN = re.compile(r"bool|u?int\d+|float\d+")


class NoKernel(Exception):
    status = "unsupported"


def _plain(error: Exception) -> Exception:
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : ", "", str(error))
    return NoKernel(f"ONNX Runtime: {text}") if _NO_KERNEL.search(text) else RuntimeError(text)


class Handler:
    def __init__(self, provider: str, threads: str) -> None:
        self._provider = provider
        self._threads = int(threads)

    def load(self, payload: Any) -> Any:
        model, level, entries, types, shapes = payload
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = self._threads, 3
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
        for key, value in ({"session.intra_op.allow_spinning": "0"} | entries).items():
            options.add_session_config_entry(key, value)
        try:
            session = onnxruntime.InferenceSession(
                model, options, [self._provider], enable_fallback=0
            )
        except Exception as error:  # its errors have no base of their own
            raise _plain(error) from None
        session.disable_fallback()
        if self._provider not in session.get_providers():
            raise RuntimeError(f"{self._provider} did not start")
        return session, types, shapes

    def call(self, loaded: Any, tensors: list[Any]) -> Any:
        originals = [bytearray(data) for data, _, _ in tensors]
        try:
            outputs = self.timed(loaded, tensors)()
        except Exception as error:
            raise _plain(error) from None
        results = [(y.tobytes(), name or y.dtype.name, y.shape) for y, name in outputs]
        pairs = zip(tensors, originals, strict=True)
        return results, [None if now[0] == before else now for now, before in pairs], {}

    def timed(self, loaded: Any, tensors: list[Any]) -> Callable[[], Any]:
        session, types, shapes = loaded
        names = [each.name for each in session.get_inputs()]
        if all(_NUMPYS_OWN.fullmatch(name) for _, name, _ in types):
            arrays = (np.frombuffer(data, name).reshape(shape) for data, name, shape in tensors)
            feed = dict(zip(names, arrays, strict=True))
            return lambda: [(array, "") for array in session.run(None, feed)]
        # NumPy has no bf16 or fp8, so these go in and out as bits, bound by their addresses.
        binding, held = session.io_binding(), []
        names += [each.name for each in session.get_outputs()]
        for at, (name, (element, dtype, size)) in enumerate(zip(names, types, strict=True)):
            if at < len(tensors):
                bits = np.frombuffer(tensors[at][0], f"u{size}").reshape(tensors[at][2])
            else:
                bits = np.zeros(shapes[at - len(tensors)], f"u{size}")
            bind = binding.bind_input if at < len(tensors) else binding.bind_output
            bind(name, "cpu", 0, element, bits.shape, bits.ctypes.data)
            held.append((bits, dtype))
        return lambda: session.run_with_iobinding(binding) or held[len(tensors) :]
