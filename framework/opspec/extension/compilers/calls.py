"""Compiles a model with a user's function and calls the result, in a worker or in this process."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opspec.backends.failure import FailureStatus, Unsupported
from opspec.backends.remote import Answer, Packed
from opspec.base.interrupts import is_ctrl_c
from opspec.extension.kernels.calls import Call, Function, bind_kernel, call_kernel
from opspec.harness.calls import KernelFault
from opspec.harness.sources import locate_function
from opspec.program.onnx import find_external_tensors, list_free_inputs, load_tensor
from opspec.result.findings import Diagnostic

_LONGEST = 2000


@dataclass(eq=False)
class Compilation:
    """A model, and once it is compiled, the kernel that came of it."""

    model: bytes
    flags: Mapping[str, str]
    call: Call  # has the tensors in the model's order, under the program's names
    folder: Path = Path()  # that has its external data
    digest: str = ""  # that covers that data, which may change while a worker lives
    kernel: Function | None = None


def compile_model(compiler: Function, held: Compilation) -> None:
    """Unless that has been done. Raises KernelFault."""
    import onnx  # an extra

    if held.kernel:
        return
    model = onnx.load_model_from_string(held.model)
    for tensor in find_external_tensors(model):
        load_tensor(tensor, held.folder)
    # These are read first, since the compiler may change the model.
    inputs, outputs = (
        [x.name for x in each] for each in (list_free_inputs(model.graph), model.graph.output)
    )
    with _blame(compiler, "compile_error", "the compiler"):
        run = compiler(model, **held.flags)
    if not callable(run):
        what = f"the compiler returned {run!r:.60} in place of a function"
        place = str(locate_function(compiler))
        raise KernelFault("compile_error", Diagnostic(what, location=place))
    held.kernel = _adapt(compiler, run, dict(zip(held.call.inputs, inputs, strict=True)), outputs)


def call_model(_: Function, held: Compilation, inputs: list[Packed]) -> Answer:
    assert held.kernel
    return call_kernel(held.kernel, held.call, inputs)


def bind_model(_: Function, held: Compilation, inputs: list[Packed]) -> Callable[[], Any]:
    assert held.kernel
    return bind_kernel(held.kernel, held.call, inputs)


def _adapt(
    compiler: Function, run: Function, inputs: Mapping[str, str], outputs: Sequence[str]
) -> Function:
    """A kernel as `define_kernel` takes them, whose faults point to the compiler's source."""

    @functools.wraps(compiler, assigned=(), updated=())
    def kernel(**arrays: Any) -> Any:
        with _blame(compiler, "crash", "the kernel"):
            made = run({inputs[name]: array for name, array in arrays.items()})
        is_named = isinstance(made, Mapping) and set(made) == set(outputs)
        return [made[name] for name in outputs] if is_named else made

    return kernel


@contextlib.contextmanager
def _blame(compiler: Function, status: FailureStatus, who: str) -> Iterator[None]:
    """Only `Unsupported` is a refusal. NotImplementedError may be anybody's slip."""
    try:
        yield
    except BaseException as error:
        if is_ctrl_c(error):
            raise
        lines = [line.strip() for line in str(error).splitlines() if line.strip()]
        # Failures are told apart by how they begin, and a compiler's cause comes after a preamble.
        text = "\n".join([*lines[-1:], *(["It said:", *lines] if lines[1:] else [])])[:_LONGEST]
        if isinstance(error, Unsupported):
            raise KernelFault("unsupported", Diagnostic(text)) from error
        what = f"{who} raised {type(error).__name__}: {text}"
        place = str(locate_function(compiler, error))
        raise KernelFault(status, Diagnostic(what, location=place)) from error
