"""What a worker runs for ONNX Runtime: see `serving.py`.

Its NumPy may be older than ours, so of opspec's it imports only `poison.py`.
"""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import onnxruntime

from opspec.backends.poison import POISON_BYTE, poison_memory

_NO_KERNEL = re.compile(
    r"NOT_IMPLEMENTED|fallback to CPU EP has been explicitly disabled"
    r"|Opset \d+ is under development|Unsupported model IR version"
    # Its kernels' words for the attributes, ranks and dtypes that ONNX allows and they do not take.
    r"|Dilation not supported for AutoPadType|' mode only supports"
    r"|Pad should be smaller than kernel|\(layout == 1\) are not supported|LRN<T>.* was false"
    r"|output_padding .* may be too large for stride|data type is not supported with Scatter"
)
_NUMPYS_OWN = re.compile(r"bool|u?int\d+|float\d+")
_ON_CUDA = ("CUDAExecutionProvider", "TensorrtExecutionProvider")
_UNOPTIMIZED = "ORT_DISABLE_ALL"


class NoKernel(Exception):
    status = "unsupported"


class OptimizerFault(Exception):
    status = "compile_error"


class Model(NamedTuple):
    data: bytes | str  # or its path
    level: str
    entries: dict[str, str]
    provider_options: dict[str, str]
    disabled: list[str]  # optimizers
    extents: dict[str, int]  # the dynamic ones, where the provider may leave those to the CPU
    inputs: list[str]
    types: list[tuple[int, str, int]]  # ONNX's, NumPy's and the size, of each input and output
    output_shapes: list[tuple[int, ...]]
    files: dict[str, Any]  # the bytes of its external data, where that has no path


def _translate_error(error: Exception) -> Exception:
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : ", "", str(error))
    return NoKernel(f"ONNX Runtime: {text}") if _NO_KERNEL.search(text) else RuntimeError(text)


class Handler:
    def __init__(self, provider: str, threads: str) -> None:
        self._provider = provider
        self._threads = int(threads)

    def load(self, payload: Any) -> tuple[Any, Model]:
        model = Model(*payload)
        try:
            return self._open_on_provider(model), model
        except NoKernel as lack:
            raise _blame(lack, model, self._open_on_provider) from None

    def call(self, loaded: tuple[Any, Model], tensors: list[Any]) -> Any:
        session, model = loaded
        try:
            return self._call(session, model, tensors)
        except NoKernel as lack:
            raise _blame(
                lack, model, lambda plain: self._call(self._open(plain), plain, tensors)
            ) from None

    def timed(self, loaded: tuple[Any, Model], tensors: list[Any]) -> Callable[[], Any]:
        model = loaded[1]
        return _Run(self._open(model, has_arena=True), model, tensors, "cpu").call

    def _call(self, session: Any, model: Model, tensors: list[Any]) -> Any:
        try:
            run = _Run(session, model, tensors, "cuda" if self._provider in _ON_CUDA else "cpu")
            with poison_memory("cpu", run.output_bytes):
                outputs = run.call()
            results, inputs = run.read(outputs)
        except Exception as error:  # its errors have no base of their own
            raise _translate_error(error) from None
        pairs = zip(inputs, tensors, strict=True)
        return results, [None if now == before else now for now, before in pairs], {}

    def _open_on_provider(self, model: Model) -> Any:
        if model.extents:
            # With fixed extents, shape arithmetic folds away, and the CPU may get nothing.
            level = "ORT_ENABLE_BASIC" if model.level == _UNOPTIMIZED else model.level
            entries = model.entries | {"session.disable_cpu_ep_fallback": "1"}
            self._open(model._replace(level=level, entries=entries), is_static=True)
        return self._open(model)

    def _open(self, model: Model, has_arena: bool = False, is_static: bool = False) -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = self._threads, 3
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, model.level)
        options.enable_cpu_mem_arena = has_arena  # it would hand out what the last call wrote
        for key, value in ({"session.intra_op.allow_spinning": "0"} | model.entries).items():
            options.add_session_config_entry(key, value)
        for name, data in model.files.items():
            options.add_external_initializers_from_files_in_memory([name], [data], [data.size])
        for name, extent in model.extents.items() if is_static else ():
            options.add_free_dimension_override_by_name(name, extent)
        try:
            session = onnxruntime.InferenceSession(
                model.data,
                options,
                [self._provider],
                [model.provider_options],
                enable_fallback=0,
                disabled_optimizers=model.disabled,
            )
        except Exception as error:
            raise _translate_error(error) from None
        session.disable_fallback()
        if self._provider not in session.get_providers():
            raise RuntimeError(f"{self._provider} did not start")
        return session


def _blame(lack: NoKernel, model: Model, attempt: Callable[[Model], object]) -> Exception:
    """A kernel that only the optimized graph needs is the optimizer's fault."""
    if model.level == _UNOPTIMIZED:
        return lack
    try:
        attempt(model._replace(level=_UNOPTIMIZED))
    except (NoKernel, RuntimeError):
        return lack
    return OptimizerFault(f"it works with the optimizer off, and with it: {lack}")


class _Run:
    """A session with its own copy of the inputs, on this device."""

    def __init__(self, session: Any, model: Model, tensors: list[Any], device: str) -> None:
        self._session, self._binding = session, None
        self._types = [(name, shape) for _, name, shape in tensors]
        outputs = list(zip(model.types[len(tensors) :], model.output_shapes, strict=True))
        self.output_bytes = [size * math.prod(shape) for (_, _, size), shape in outputs]
        self._names = [*model.inputs]
        self._buffers = [np.frombuffer(data, np.uint8).copy() for data, _, _ in tensors]
        if device == "cpu" and all(_NUMPYS_OWN.fullmatch(name) for _, name, _ in model.types):
            pairs = zip(self._buffers, self._types, strict=True)
            arrays = (data.view(name).reshape(shape) for data, (name, shape) in pairs)
            self._feed = dict(zip(self._names, arrays, strict=True))
            return
        # NumPy has no bf16 or fp8, and no memory on a GPU, so all goes in and out by its address.
        self._names += [each.name for each in session.get_outputs()]
        self._types += [(name, shape) for (_, name, _), shape in outputs]
        self._buffers += [np.full(size, POISON_BYTE, np.uint8) for size in self.output_bytes]
        self._binding, self._values = session.io_binding(), []
        number = int(model.provider_options.get("device_id", 0)) if device == "cuda" else 0
        for at, (element, name, _) in enumerate(model.types):
            data = self._buffers[at] if self._buffers[at].size else np.zeros(1, np.uint8)
            self._values.append(onnxruntime.OrtValue.ortvalue_from_numpy(data, device, number))
            bind = self._binding.bind_input if at < len(tensors) else self._binding.bind_output
            type_ = np.dtype(name).type if _NUMPYS_OWN.fullmatch(name) else element
            address = self._values[-1].data_ptr()
            bind(self._names[at], device, number, type_, self._types[at][1], address)

    def call(self) -> Any:
        if self._binding is None:
            return self._session.run(None, self._feed)
        self._session.run_with_iobinding(self._binding)
        return self._binding.synchronize_outputs()

    def read(self, outputs: Any) -> tuple[list[Any], list[Any]]:
        """From what `call` gave: the outputs, and the inputs as they are now."""
        buffers = self._buffers
        if self._binding is not None:
            pairs = zip(self._values, buffers, strict=True)
            buffers = [value.numpy()[: data.size] for value, data in pairs]
        held = [(data.tobytes(), *type_) for data, type_ in zip(buffers, self._types, strict=True)]
        if self._binding is None:
            return [(y.tobytes(), y.dtype.name, y.shape) for y in outputs], held
        inputs = len(held) - len(self.output_bytes)
        return held[inputs:], held[:inputs]
