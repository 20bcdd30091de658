"""Stand-ins for PyTorch's recurrent layers, which export sees in their place.

To find the shapes of a layer's results, export would trace its cell once for every step. That takes
minutes for a long sequence, and in PyTorch 2.11 gives an LSTM's state a wrong shape.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from opspec.frontends.torch.tensors import TorchTensor

_LIBRARY = torch.library.Library("opspec", "FRAGMENT")


def _make_results(x: TorchTensor, state: Any, *others: Any) -> tuple[TorchTensor, ...]:
    *_, is_two_way, _ = others
    states = state if isinstance(state, Sequence) else [state]
    y = x.new_empty([*x.shape[:2], states[0].shape[-1] * (1 + is_two_way)])
    return y, *(each.new_empty(each.shape) for each in states)


def _define(name: str) -> Any:
    """With ATen's own name and schema, so that the table has it already."""
    _LIBRARY.define(str(getattr(torch.ops.aten, name).input._schema).removeprefix("aten::"))
    torch.library.register_fake(f"opspec::{name}.input", _make_results, lib=_LIBRARY)
    return getattr(torch.ops.opspec, name).input


_STAND_INS = {getattr(torch, n): _define(n) for n in ("lstm", "gru", "rnn_tanh", "rnn_relu")}


def replace_recurrent(function: Callable[..., Any], args: Sequence[Any]) -> Callable[..., Any]:
    """Its stand-in, or the function itself if it is none of these or ours would differ from it."""
    # The fourth argument says whether it has biases, unless the sequence is packed.
    if function not in _STAND_INS or not args[3:] or not isinstance(args[3], bool):
        return function
    x, state, *_ = args
    has_projection = isinstance(state, Sequence) and state[0].shape != state[1].shape
    is_plain = not (has_projection or torch.is_autocast_enabled(x.device.type))
    return _STAND_INS[function] if is_plain else function
