"""One guarded call of a kernel, in a worker or in the caller's own process."""

import contextlib
import dataclasses
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from opspec.backends.failure import FailureStatus
from opspec.backends.poison import POISON_BYTE, poison_memory
from opspec.base.interrupts import is_ctrl_c
from opspec.harness.allocators import FILL_BYTES, filling_allocators, find_numpy_strays
from opspec.harness.arguments import GuardedArguments
from opspec.harness.arrays import name_dtype, to_numpy
from opspec.harness.bands import HUGE_BYTE, NAN_BYTE
from opspec.harness.sources import locate_function
from opspec.result.findings import Diagnostic, Finding, WroteOutside
from opspec.run.user_code.fingerprints import is_tensor
from opspec_lowering.graph import Array, TensorType
from opspec_lowering.graph.dtypes import BOOL

# How often a kernel is called at least: one may be right only until a timing loop would begin.
LEAST_CALLS = 16
# Takes the tensors by name, calls the kernel, and gives its outputs by name.
Run = Callable[[Mapping[str, Any]], Mapping[str, Any]]


class KernelFault(Exception):
    """The call has failed, whatever values it gave. A worker can send this to its parent."""

    def __init__(self, status: FailureStatus, *findings: Finding) -> None:
        super().__init__(status, *findings)
        self.status = status
        self.findings = findings


class WrongReturn(Exception):
    """Raised by a `Run`. Its text follows "the kernel"."""


class CallResult(NamedTuple):
    outputs: dict[str, Array]  # each has its declared shape and dtype
    arguments: dict[str, Array]  # what those that may have changed hold now


def call_guarded(
    kernel: Callable[..., Any],
    run: Run,
    arguments: GuardedArguments,
    values: Mapping[str, Array],
    types: Mapping[str, TensorType],
) -> CallResult:
    """Calls `run` on these values, for outputs of these types. Raises KernelFault.

    `kernel` is the user's function, whose source a fault points to.
    """

    def call(poison: int) -> CallResult:
        try:
            return _call_once(run, arguments, values, types, poison)
        except KernelFault as fault:
            findings, place = fault.findings, str(locate_function(kernel))
            raise KernelFault(fault.status, *(_locate(each, place) for each in findings)) from None
        except WrongReturn as wrong:
            raise _blame(kernel, "wrong_result", str(wrong)) from None
        except BaseException as error:
            if is_ctrl_c(error):
                raise
            what = f"raised {type(error).__name__}: {error}"[:1000]
            raise _blame(kernel, "crash", what, error) from error

    result = call(POISON_BYTE)
    # A bool or an 8-bit integer may rightly hold a byte of poison, whatever that is. If the kernel
    # never wrote it, it becomes zero when fresh memory does.
    suspects = {
        name: found
        for name, y in result.outputs.items()
        if _holds_any_byte(types[name]) and (found := np.isin(y.view("u1"), FILL_BYTES)).any()
    }
    again = call(0).outputs if suspects else {}
    for name, found in suspects.items():
        if count := np.count_nonzero(found & (again[name].view("u1") == 0)):
            what = f"never wrote {count:,} of the {found.size:,} elements of {name}"
            raise _blame(kernel, "wrong_result", what)
    return result


def wait_for_devices(devices: Iterable[str]) -> None:
    """For all of their streams."""
    for device in set(devices) - {"cpu"}:
        sys.modules["torch"].get_device_module(device).synchronize(device)


def _call_once(
    run: Run,
    arguments: GuardedArguments,
    values: Mapping[str, Array],
    types: Mapping[str, TensorType],
    poison: int,
) -> CallResult:
    sizes = [y.size * y.dtype.numpy.itemsize for y in types.values()]
    fill, from_torch = (NAN_BYTE, HUGE_BYTE)[arguments.loads % 2], None
    tensors = arguments.load(values, fill)
    wait_for_devices(arguments.devices)
    with contextlib.ExitStack() as stack:
        stack.enter_context(poison_memory(arguments.device, sizes, poison))
        stack.enter_context(filling_allocators(poison))
        if arguments.devices:
            from opspec.harness.torch_allocations import GuardedAllocations  # imports PyTorch

            from_torch = stack.enter_context(GuardedAllocations(arguments.devices, fill, poison))
        made = run(tensors)
        wait_for_devices(arguments.devices)
    outputs = {name: _read_output(name, y, types[name]) for name, y in made.items()}
    held, strays = arguments.read()
    for name, y in made.items():
        strays += find_numpy_strays(name, y) if isinstance(y, np.ndarray) else []
    if from_torch:
        strays += from_torch.find_strays({k: y for k, y in made.items() if is_tensor(y)})
    if strays:
        raise KernelFault("wrong_result", *strays)
    return CallResult(outputs, held)


def require_plain_tensor(name: str, output: Any) -> None:
    """Raises WrongReturn. A subclass may put off its work until it is read, or compared."""
    torch, kind = sys.modules["torch"], type(output)
    if kind not in (torch.Tensor, torch.nn.Parameter):
        raise WrongReturn(f"returned a {kind.__name__}, a subclass of Tensor, as {name}")
    if output.layout != torch.strided or output.is_meta:
        raise WrongReturn(f"returned a tensor with no dense values as {name}")


def _read_output(name: str, output: Any, type_: TensorType) -> Array:
    if is_tensor(output):
        require_plain_tensor(name, output)
    elif not isinstance(output, np.ndarray | np.generic):
        raise WrongReturn(f"returned {output!r:.60} in place of an array")
    dtype, shape = name_dtype(output), tuple(output.shape)
    if dtype != type_.dtype.name or shape != type_.shape:
        why = f"{name} should be {type_}, and is {dtype}{list(shape)}"
        raise KernelFault("wrong_result", Diagnostic(why))
    array = np.array(to_numpy(output), type_.dtype.numpy, order="C")
    # A bool that holds poison stays a byte, so that it equals neither value.
    return array.view("u1") if type_.dtype == BOOL and (array.view("u1") > 1).any() else array


def _holds_any_byte(type_: TensorType) -> bool:
    return type_.dtype.bits == 4 or (type_.dtype.bits == 8 and not type_.dtype.is_float)


def _locate(finding: Finding, place: str) -> Finding:
    lacks_place = isinstance(finding, WroteOutside | Diagnostic) and not finding.location
    return dataclasses.replace(finding, location=place) if lacks_place else finding


def _blame(
    kernel: Callable[..., Any], status: FailureStatus, what: str, error: BaseException | None = None
) -> KernelFault:
    place = str(locate_function(kernel, error))
    return KernelFault(status, Diagnostic(f"the kernel {what}", location=place))
