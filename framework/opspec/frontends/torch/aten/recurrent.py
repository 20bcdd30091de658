"""Recurrent layers, each as one loop and not as a copy of its cell for every step."""

from collections.abc import Callable, Sequence
from typing import Any

from opspec.frontends.torch.aten.call import Call, Random, Term
from opspec.frontends.torch.aten.table import aten


def _apply_layers(op: str, gates: Sequence[int], **attributes: Any) -> Callable[..., list[Term]]:
    """`gates` are the places in PyTorch's weights of the gates in our op's order."""

    def run(t: Call, x: Term, state: Any, weights: Sequence[Term], *others: Any) -> list[Term]:
        has_biases, layers, dropout, is_training, is_two_way, batch_first = others
        if dropout and is_training and layers > 1:
            raise Random("dropout between recurrent layers")
        ops, ways, each = t.ops, 1 + is_two_way, 4 if has_biases else 2
        states = dict(zip("hc", state if isinstance(state, list) else [state], strict=False))
        x, lasts = t.transpose(x, [1, 0, 2]) if batch_first else x, []
        for layer in range(layers):
            own = weights[layer * ways * each : (layer + 1) * ways * each]
            w, r, *biases = (_join_ways(t, own[n::each], gates) for n in range(each))
            rows = slice(layer * ways, (layer + 1) * ways)
            y, *last = getattr(ops, op)(
                *(x, w, r, ops.concat(biases, 1) if biases else None),
                direction="bidirectional" if is_two_way else "forward",
                **{name: t.along(start, 0, rows) for name, start in states.items()},
                **attributes,
            )
            x = t.transpose(y, [0, 2, 1, 3]).reshape([*x.shape[:2], -1])
            lasts.append(last)
        ends = [ops.concat(parts, 0) for parts in zip(*lasts, strict=True)]
        return [t.transpose(x, [1, 0, 2]) if batch_first else x, *ends]

    return run


def _join_ways(t: Call, weights: Sequence[Term], gates: Sequence[int]) -> Term:
    joined = t.ops.stack(weights)
    if len(gates) == 1:
        return joined
    parts = t.ops.split(joined, len(gates), 1)
    return t.ops.concat([parts[n] for n in gates], 1)


def _has_no_projection(x: Any, state: Sequence[Any], *_: Any) -> bool:
    return bool(state[0].shape[-1] == state[1].shape[-1])


aten("rnn_tanh.input")(_apply_layers("rnn", [0]))
aten("rnn_relu.input")(_apply_layers("rnn", [0], activations=["relu"]))
aten("gru.input")(_apply_layers("gru", [1, 0, 2], linear_before_reset=True))
aten("lstm.input", takes=_has_no_projection)(_apply_layers("lstm", [0, 3, 1, 2]))
