"""Which line of the user's, in which module, asked for each op.

torch.export notes a line only in a method called `forward`, and forgets `no_grad` when it
decomposes. So we note both ourselves, as each of PyTorch's functions is called.
"""

import contextlib
import inspect
import itertools
import os
import re
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

import torch
import torch.fx.traceback
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils import _pytree as pytree

from opspec.errors import SpecError
from opspec.frontends.torch.recurrent import replace_recurrent
from opspec_lowering.graph import Location
from opspec_lowering.graph.dtypes import BF16, F16, DType

Frame = tuple[FrameType, int]  # and its line
_OURS, _TORCH = f"{Path(__file__).parents[2]}{os.sep}", f"{Path(torch.__file__).parent}{os.sep}"
_LIBRARIES = (_OURS, _TORCH, contextlib.__file__, "<eval_with_key>")
_MODULE_CALL = torch.nn.Module._call_impl.__code__
_FUNCTION_CALL = torch.autograd.Function.apply.__func__.__code__
_KEY = "opspec"
_CASTS = ("float", "double", "half", "bfloat16", "type")
_IN_PLACE = re.compile("[^_]_$|^__(setitem|iadd|isub|imul|itruediv|ipow)__$")
READS_A_VALUE = (
    "Python reads a tensor's value here, so what the function does depends on the data. Keep it a "
    "tensor: write `if` with torch.where or torch.cond, and leave out .item() and .tolist()"
)


@dataclass(frozen=True)
class Origin:
    location: Location
    scope: str = ""  # the module's path
    has_gradient: bool = True  # false under `no_grad`
    own_backward: str = ""  # the autograd.Function that it is a part of
    is_in_place: bool = False
    narrow: DType | None = None  # the 16-bit float that the user's call takes and gives


class OriginRecorder(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, paths: Mapping[int, str], at: Location) -> None:
        """`paths` are the modules', by identity. `at` is for code that is all PyTorch's."""
        super().__init__()
        self._paths, self._at = paths, at
        self.parameters: dict[int, Any] = {}  # that export has not replaced with fakes, by identity

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if torch.compiler.is_dynamo_compiling():  # as in the branches of torch.cond
            return function(*args, **kwargs or {})
        if function == torch.Tensor.data.__get__:  # torch.export loses track of that
            function = torch.Tensor.detach
        function = replace_recurrent(function, args)
        leaves = pytree.tree_leaves((args, kwargs))
        self.parameters |= {id(x): x for x in leaves if type(x) is torch.nn.Parameter}
        origin = self._find_origin(function, leaves)
        if function in (torch.Tensor.numpy, torch.Tensor.__array__):
            raise SpecError(origin.location, "NumPy cannot be traced; write this step in PyTorch")
        if function == torch.Tensor.data.__set__:
            raise SpecError(origin.location, "assigning to .data cannot be traced; use .copy_()")
        try:
            with (
                torch.fx.traceback.preserve_node_meta(),
                torch.fx.traceback.annotate({_KEY: origin}),
            ):
                return function(*args, **kwargs or {})
        except GuardOnDataDependentSymNode:
            raise SpecError(origin.location, READS_A_VALUE) from None

    def _find_origin(self, function: Any, arguments: Sequence[Any]) -> Origin:
        frames = _keep_traced(_walk_stack())
        modules = (frame.f_locals["self"] for frame, _ in frames if frame.f_code is _MODULE_CALL)
        scope = next((self._paths[id(each)] for each in modules if id(each) in self._paths), "")
        functions = [frame.f_locals["cls"] for frame, _ in frames if frame.f_code is _FUNCTION_CALL]
        name = getattr(function, "__name__", "")
        return Origin(
            location=_locate(frames) or self._at,
            scope=scope,
            has_gradient=torch.is_grad_enabled(),
            own_backward=functions[-1].__name__ if functions else "",
            is_in_place=bool(_IN_PLACE.search(name)),
            narrow=None if name in _CASTS else _find_narrow_dtype(arguments),
        )


def _find_narrow_dtype(arguments: Sequence[Any]) -> DType | None:
    """The dtype of all of a call's floats, if that has 16 bits and the call asks for no other."""
    tensors = [x for x in arguments if isinstance(x, torch.Tensor) and x.dtype.is_floating_point]
    dtypes = {x.dtype for x in tensors} | {x for x in arguments if isinstance(x, torch.dtype)}
    if len(dtypes) != 1 or not tensors or torch.is_autocast_enabled(tensors[0].device.type):
        return None
    return {torch.float16: F16, torch.bfloat16: BF16}.get(dtypes.pop())


def read_origin(node: Any) -> Origin | None:
    """Of a node of an exported graph."""
    origin: Origin | None = node.meta.get("custom", {}).get(_KEY)
    return origin


def locate_caller() -> Location:
    """The user's line that called opspec."""
    return _locate(_walk_stack()) or Location("<unknown>")


def locate_error(error: BaseException) -> Location | None:
    """The traced function's line at which it was raised."""
    return _locate(_keep_traced(reversed([*traceback.walk_tb(error.__traceback__)])))


def _walk_stack() -> Iterator[Frame]:
    return traceback.walk_stack(inspect.currentframe())


def _keep_traced(frames: Iterable[Frame]) -> list[Frame]:
    """From the innermost frame out to the `forward` of ours that export calls."""

    def is_inside(frame: Frame) -> bool:
        code = frame[0].f_code
        return not (code.co_name == "forward" and code.co_filename.startswith(_OURS))

    listed = list(frames)
    inside = list(itertools.takewhile(is_inside, listed))
    return inside if len(inside) < len(listed) else []


def _locate(frames: Iterable[Frame]) -> Location | None:
    """The first frame that is not PyTorch's or ours."""
    places = (Location(frame.f_code.co_filename, line) for frame, line in frames)
    return next((place for place in places if not place.file.startswith(_LIBRARIES)), None)
