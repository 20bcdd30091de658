"""The recurrent layers, as the functions behind `nn.RNN`, `nn.GRU` and `nn.LSTM`."""

from collections.abc import Mapping, Sequence
from typing import Any

from opspec_lowering.emit.torch.source import DEVICE, Torch, entry
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import FP8
from opspec_lowering.ops.record import need
from opspec_lowering.ops.tensor import Tensor


def _define_layer(name: str, functions: Mapping[Any, str], gates: Sequence[int]) -> None:
    """`functions` are by their activations, and `gates` are ours in PyTorch's order."""

    def layer(t: Torch, x: Tensor, r: Tensor, batch_first: bool, **given: Any) -> list[Tensor]:
        need(all(given.get(key) is None for key in ("lengths", "peepholes", "clip")))
        need(given["direction"] != "reverse" and given.get("linear_before_reset", True))
        need(given["activations"] in functions and x.size and x.dtype not in FP8)
        (directions, _, size), batch = r.shape, x.shape[not batch_first]
        state = TensorType(x.dtype, (directions, batch, size))
        swap = (lambda a: t.transpose(a, [1, 0, 2])) if batch_first else (lambda a: a)
        zeros = t.python("torch.zeros", state.shape, type=state, dtype=x.dtype, device=DEVICE)
        starts = [
            zeros if given[key] is None else swap(given[key]) for key in ("h", "c") if key in given
        ]
        operands = [given["w"], r]
        if (bias := given["bias"]) is not None:
            operands += [bias[:, : r.shape[1]], bias[:, r.shape[1] :]]
        weights = [_order_gates(t, each[n], gates) for n in range(directions) for each in operands]
        # Whether it has biases, the layers, the dropout and whether it is trained.
        options = bias is not None, 1, 0.0, t.is_differentiated
        function, hidden = functions[given["activations"]], starts if starts[1:] else starts[0]
        code = t.spell_call(function, x, hidden, weights, *options, directions == 2, batch_first)
        joined = TensorType(x.dtype, (*x.shape[:2], directions * size))
        every, *lasts = t.lines(code, [joined, *[state] * len(starts)])
        every = t.reshape(every, [*x.shape[:2], directions, size])
        return [every if batch_first else t.transpose(every, [0, 2, 1, 3]), *map(swap, lasts)]

    entry[name] = layer


def _order_gates(t: Torch, x: Tensor, gates: Sequence[int]) -> Tensor:
    size = x.shape[0] // len(gates)
    return t.python("torch.cat", [x.narrow(0, n * size, size) for n in gates], type=x.type)


_define_layer("rnn", {("tanh",): "torch.rnn_tanh", ("relu",): "torch.rnn_relu"}, [0])
_define_layer("gru", {("sigmoid", "tanh"): "torch.gru"}, [1, 0, 2])
_define_layer("lstm", {("sigmoid", "tanh", "tanh"): "torch.lstm"}, [0, 2, 3, 1])
