"""What a worker runs for PyTorch: see `serving.py`. It imports nothing of opspec's."""

import contextlib
import itertools
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

_NO_KERNEL = re.compile(
    r"not implemented for|Promotion for .* not supported|does not support \w+ dtype"
    r"|unable to find an engine"
)
_files = itertools.count()


class Declined(Exception):
    def __init__(self, status: str, text: str) -> None:
        super().__init__(text)
        self.status = status


def tensor_of(packed: Any, device: str) -> Any:
    data, name, shape = packed
    dtype = getattr(torch, name)
    bits = np.frombuffer(data, f"i{dtype.itemsize}").reshape(shape).copy()
    return torch.from_numpy(bits).view(dtype).to(device)


def packed_of(tensor: Any) -> tuple[bytes, str, tuple[int, ...]]:
    bits = getattr(torch, f"int{8 * tensor.element_size()}")
    data = tensor.detach().cpu().view(bits).numpy().tobytes()
    return data, str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape)


def read_change(tensor: Any, original: Any) -> Any:
    """The tensor as it is now, packed; None if that is the original."""
    held = packed_of(tensor)
    return None if held == original else held


def module_of(source: str, constants: Any, device: str) -> Any:
    names: dict[str, Any] = {"torch": torch, "F": torch.nn.functional, "device": device}
    # Under a new name: the compiler makes an extent dynamic that it has seen change in one file.
    exec(compile(source, f"<model {next(_files)}>", "exec"), names)
    return names["Model"]({name: tensor_of(each, device) for name, each in constants.items()})


def wait_for(device: str) -> None:
    if device != "cpu":
        torch.get_device_module(device).synchronize()


@contextlib.contextmanager
def needing_kernels() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if _NO_KERNEL.search(line := str(error).partition("\n")[0]):
            raise Declined("unsupported", f"PyTorch: {line}") from None
        raise


class Handler:
    def __init__(self, device: str, threads: str) -> None:
        self._device = device
        torch.set_num_threads(int(threads))
        torch.set_grad_enabled(False)
        warnings.simplefilter("ignore")

    def load(self, payload: Any) -> Any:
        source, constants, dynamic_axes, options, examples = payload
        module = module_of(source, constants, self._device)
        if options is None:
            return module, ()
        compiled = torch.compile(module, fullgraph=True, options=options)
        try:
            compiled(*self._arguments(examples, dynamic_axes))
        except Exception as error:
            with needing_kernels():  # what eager cannot do either is not the compiler's fault
                module(*self._arguments(examples, ()))
            is_break = isinstance(error, torch._dynamo.exc.Unsupported)
            text = str(error).partition("\n\nSet TORCH")[0]
            raise Declined(
                "compile_error", f"a graph break: {text}" if is_break else text
            ) from None
        return compiled, dynamic_axes

    def call(self, loaded: Any, tensors: list[Any]) -> Any:
        function, dynamic_axes = loaded
        arguments = self._arguments(tensors, dynamic_axes)
        with needing_kernels():
            outputs = list(map(packed_of, function(*arguments)))
        return outputs, list(map(read_change, arguments, tensors)), {}

    def timed(self, loaded: Any, tensors: list[Any]) -> Callable[[], Any]:
        function, dynamic_axes = loaded
        arguments = self._arguments(tensors, dynamic_axes)

        def call() -> Any:
            outputs = function(*arguments)
            wait_for(self._device)
            return outputs

        return call

    def _arguments(self, tensors: list[Any], dynamic_axes: Sequence[Sequence[int]]) -> list[Any]:
        arguments = [tensor_of(each, self._device) for each in tensors]
        for argument, axes in zip(arguments, dynamic_axes, strict=False):
            if axes:
                torch._dynamo.maybe_mark_dynamic(argument, list(axes))
        return arguments
