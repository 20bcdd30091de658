"""What a worker runs for PyTorch: see `serving.py`."""

import contextlib
import copy
import itertools
import os
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from opspec.backends.poison import poison_memory

_NO_KERNEL = re.compile(
    r"not implemented for|Promotion for .* not supported|does not support \w+ dtype"
    r"|unable to find an engine|derivative for \S+ is not implemented"
)
_files = itertools.count()
# Each model gets a function of its own, since PyTorch limits how often one is compiled.
_WITNESS = """\
def forward(*arguments):
    return model(*arguments), torch.compiler.is_dynamo_compiling()
"""
_SWITCHES = ("TORCHDYNAMO_", "TORCH_COMPILE_", "TORCH_BISECT_")


class Declined(Exception):
    """PyTorch would not compile or run the case. `status` says whose fault that is."""

    def __init__(self, status: str, text: str) -> None:
        super().__init__(text)
        self.status = status


def unpack_tensor(packed: Any, device: str) -> Any:
    data, name, shape = packed
    dtype = getattr(torch, name)
    bits = np.frombuffer(data, f"i{dtype.itemsize}").reshape(shape).copy()
    return torch.from_numpy(bits).view(dtype).to(device)


def pack_tensor(tensor: Any) -> tuple[bytes, str, tuple[int, ...]]:
    bits = getattr(torch, f"int{8 * tensor.element_size()}")
    data = tensor.detach().cpu().view(bits).numpy().tobytes()
    return data, str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape)


def read_change(tensor: Any, original: Any) -> Any:
    """The tensor as it is now, packed; None if that is the original."""
    held = pack_tensor(tensor)
    data, old = (np.frombuffer(each[0], np.uint8) for each in (held, original))
    return None if held[1:] == original[1:] and np.array_equal(data, old) else held


def build_module(source: str, constants: Any, device: str) -> Any:
    names: dict[str, Any] = {"torch": torch, "F": torch.nn.functional, "device": device}
    # Under a new name: the compiler makes an extent dynamic that it has seen change in one file.
    exec(compile(source, f"<model {next(_files)}>", "exec"), names)
    return names["Model"]({name: unpack_tensor(each, device) for name, each in constants.items()})


def synchronize_device(device: str) -> None:
    if device != "cpu":
        torch.get_device_module(device).synchronize()


@contextlib.contextmanager
def report_missing_kernels() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if _NO_KERNEL.search(line := str(error).partition("\n")[0]):
            raise Declined("unsupported", f"PyTorch: {line}") from None
        raise


def explain_no_compile(what: str) -> str:
    switches = [f"{name}={text}" for name, text in os.environ.items() if name.startswith(_SWITCHES)]
    return "; ".join([what, *(f"the environment has {each}" for each in switches)])


@contextlib.contextmanager
def require_inductor() -> Iterator[None]:
    """Each graph that the block traces must come out of Inductor. Mere views make no graph."""
    from torch._inductor import compile_fx as inductor

    counts, compile_fx, compiled = torch._dynamo.utils.counters["stats"], inductor.compile_fx, []

    def counting(*arguments: Any, **keywords: Any) -> Any:
        compiled.append(compile_fx(*arguments, **keywords))
        return compiled[-1]

    before, inductor.compile_fx = counts["unique_graphs"], counting
    try:
        yield
    finally:
        inductor.compile_fx = compile_fx
    if counts["unique_graphs"] > before and not compiled:
        why = explain_no_compile("torch.compile gave the graph to another back end than Inductor")
        raise Declined("compile_error", why)


def compile_module(module: Any, options: Any) -> Callable[..., Any]:
    """Compiles a module with `torch.compile`. A call that falls back on eager PyTorch raises."""
    names = {"torch": torch, "model": module}
    exec(compile(_WITNESS, f"<model {next(_files)}>", "exec"), names)
    forward = torch.compile(names["forward"], fullgraph=True, options=options)

    def call(*arguments: Any) -> Any:
        outputs, was_traced = forward(*arguments)
        if not was_traced:
            why = explain_no_compile("torch.compile compiled nothing, and ran eager PyTorch")
            raise Declined("compile_error", why)
        return outputs

    return call


def compile_stages(module: Any, stages: Sequence[str] | None, options: Any) -> Any:
    """A copy of the module with these methods compiled, or for None the whole of it."""
    if stages is None:
        return compile_module(module, options)
    staged = copy.copy(module)
    for name in stages:
        setattr(staged, name, compile_module(getattr(module, name), options))
    return staged


def follow_bisector(folder: str) -> str:
    """The next compile takes the step that the bisector in `folder` is at. Gives its back end."""
    from torch._inductor import compiler_bisector

    bisector = compiler_bisector.CompilerBisector
    bisector.in_process_cache, bisector.bisection_enabled = folder, True
    compiler_bisector.subsystem_call_counter.clear()
    torch._dynamo.reset()
    return str(bisector.get_backend())


class Loaded(NamedTuple):
    function: Callable[..., Any]
    is_compiled: bool
    dynamic_axes: Sequence[Sequence[int]]
    constants: dict[str, tuple[Any, Any]]  # each parameter, and what it should hold
    output_bytes: Sequence[int]
    views: Sequence[Any]  # for each input, a shape and strides or None


def make_views(storages: Sequence[Any], views: Sequence[Any]) -> list[Any]:
    """Detached, or the compiler would know of the storage as the view's base."""
    return [x.as_strided(*v).detach() if v else x for x, v in zip(storages, views, strict=True)]


class Handler:
    def __init__(self, device: str, bisection: str, threads: str) -> None:
        self._device, self._bisection = device, bisection
        torch.set_num_threads(int(threads))
        torch.set_grad_enabled(False)
        warnings.simplefilter("ignore")

    def load(self, payload: Any) -> Loaded:
        source, stages, constants, names, dynamic_axes, views, *rest = payload
        output_bytes, options, examples = rest
        module = build_module(source, constants, self._device)
        watched = {
            names[at]: (getattr(module, at), constants[at]) for at in names if at in constants
        }
        if options is None:
            return Loaded(module, False, (), watched, output_bytes, views)
        # For one thread Inductor writes other code than its users get, without the parallel loops.
        torch.set_num_threads(max(torch.get_num_threads(), 2))
        is_inductor = not self._bisection or follow_bisector(self._bisection) == "inductor"
        compiled = compile_stages(module, stages, options if is_inductor else None)
        try:
            with require_inductor() if is_inductor else contextlib.nullcontext():
                compiled(*make_views(self._unpack_arguments(examples, dynamic_axes), views))
        except Declined:
            raise
        except Exception as error:
            with (
                report_missing_kernels()
            ):  # what eager cannot do either is not the compiler's fault
                module(*make_views(self._unpack_arguments(examples, ()), views))
            is_break = isinstance(error, torch._dynamo.exc.Unsupported)
            text = str(error).partition("\n\nSet TORCH")[0]
            raise Declined(
                "compile_error", f"a graph break: {text}" if is_break else text
            ) from None
        self._restore_constants(watched)
        return Loaded(compiled, is_inductor, dynamic_axes, watched, output_bytes, views)

    def call(self, loaded: Loaded, tensors: list[Any]) -> Any:
        arguments = self._unpack_arguments(tensors, loaded.dynamic_axes)
        with (
            require_inductor() if loaded.is_compiled else report_missing_kernels(),
            poison_memory(self._device, loaded.output_bytes),
        ):
            outputs = loaded.function(*make_views(arguments, loaded.views))
        results, changes = (
            list(map(pack_tensor, outputs)),
            list(map(read_change, arguments, tensors)),
        )
        return results, changes, self._restore_constants(loaded.constants)

    def timed(self, loaded: Loaded, tensors: list[Any]) -> Callable[[], Any]:
        arguments = make_views(self._unpack_arguments(tensors, loaded.dynamic_axes), loaded.views)

        def call() -> Any:
            outputs = loaded.function(*arguments)
            synchronize_device(self._device)
            return outputs

        return call

    def _restore_constants(self, constants: dict[str, tuple[Any, Any]]) -> dict[str, Any]:
        """Gives those that had changed, as they were found."""
        changed = {}
        for name, (parameter, original) in constants.items():
            if held := read_change(parameter, original):
                changed[name] = held
                parameter.copy_(unpack_tensor(original, self._device))
        return changed

    def _unpack_arguments(
        self, tensors: list[Any], dynamic_axes: Sequence[Sequence[int]]
    ) -> list[Any]:
        arguments = [unpack_tensor(each, self._device) for each in tensors]
        for argument, axes in zip(arguments, dynamic_axes, strict=False):
            if axes:
                torch._dynamo.maybe_mark_dynamic(argument, list(axes))
        return arguments
