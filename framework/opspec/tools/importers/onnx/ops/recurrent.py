"""RNN, GRU and LSTM, unrolled over time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from opspec.tools.importers.onnx.draft import DraftTensor
from opspec.tools.importers.onnx.errors import require
from opspec.tools.importers.onnx.node import OnnxNode, Term, call, sliced, translates
from opspec.tools.importers.onnx.ops.control import require_steps

_ACTIVATIONS = ("sigmoid", "tanh", "relu", "softsign", "softplus")


@dataclass(frozen=True)
class RecurrentCell:
    """One direction's share of the operands."""

    node: OnnxNode
    size: int
    recurrent: DraftTensor  # [size, gates * size]
    bias: DraftTensor | None  # of the recurrent product
    peepholes: DraftTensor | None
    activations: Sequence[str]

    def gate(self, x: DraftTensor, number: int) -> str:
        return f"{x}[..., {number * self.size}:{(number + 1) * self.size}]"

    def activated(self, number: int, term: str) -> str:
        limit = self.node["clip"]
        return call(self.activations[number], call("clip", term, -limit, limit) if limit else term)

    def fed_back(self, h: DraftTensor) -> str:
        return f"{h} @ {self.recurrent}" + (f" + {self.bias}" if self.bias else "")


def _rnn(cell: RecurrentCell, x: str, state: Sequence[DraftTensor]) -> list[Term]:
    return [cell.activated(0, f"{x} + {cell.fed_back(state[0])}")]


def _gru(cell: RecurrentCell, x: str, state: Sequence[DraftTensor]) -> list[Term]:
    node, (h,) = cell.node, state
    own, fed = node.let("x", x), node.let("fed", cell.fed_back(h))
    update, reset = (
        node.let(role, cell.activated(0, f"{cell.gate(own, n)} + {cell.gate(fed, n)}"))
        for n, role in enumerate(["update", "reset"])
    )
    if node["linear_before_reset"]:
        past = f"{reset} * {cell.gate(fed, 2)}"
    else:
        past = f"({reset} * {h}) @ {cell.gate(cell.recurrent, 2)}"
        past += f" + {cell.gate(cell.bias, 2)}" if cell.bias else ""
    candidate = cell.activated(1, f"{cell.gate(own, 2)} + {past}")
    return [f"(1 - {update}) * {candidate} + {update} * {h}"]


def _lstm(cell: RecurrentCell, x: str, state: Sequence[DraftTensor]) -> list[Term]:
    h, c = state
    gates = cell.node.let("gates", f"{x} + {cell.fed_back(h)}")

    def opened(number: int, seen: DraftTensor) -> str:
        peep = f" + {cell.gate(cell.peepholes, number)} * {seen}" if cell.peepholes else ""
        return cell.activated(0, cell.gate(gates, number) + peep)

    candidate = cell.activated(1, cell.gate(gates, 3))
    new = cell.node.let("c", f"{opened(2, c)} * {c} + {opened(0, c)} * {candidate}")
    return [f"{opened(1, new)} * {call(cell.activations[2], new)}", new]


_CELLS: dict[
    str, tuple[Callable[[RecurrentCell, str, Sequence[DraftTensor]], list[Term]], list[str]]
] = {
    "RNN": (_rnn, ["tanh"]),
    "GRU": (_gru, ["sigmoid", "tanh"]),
    "LSTM": (_lstm, ["sigmoid", "tanh", "tanh"]),
}


@translates(*_CELLS)
def recurrent(node: OnnxNode) -> list[Term]:
    node.ignore("hidden_size")  # the weights have it
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    runs = [_run(node, n, back) for n, back in enumerate(backwards[node["direction"]])]
    sequences, *states = ([run[part] for run in runs] for part in range(len(runs[0])))
    shift = 1 if node["layout"] else 0
    return [call("stack", sequences, 1 + shift), *(call("stack", s, shift) for s in states)]


def _cell(node: OnnxNode, direction: int) -> tuple[RecurrentCell, DraftTensor]:
    """The cell, and the inputs' products with its weights for all steps at once."""
    x, w, r = node.inputs[:3]
    bias, peepholes, defaults = node.optional(3), node.optional(7), _CELLS[node.op][1]
    named = [name.lower() for name in node["activations"] or defaults * 2]
    activations = named[direction * len(defaults) :][: len(defaults)]
    for name in activations:
        require(name in _ACTIVATIONS, f"the activation {name!r} is not supported")
    products = f"{x} @ transpose({w}[{direction}])"
    products += f" + {bias}[{direction}, :{w.shape[1]}]" if bias else ""
    cell = RecurrentCell(
        node,
        r.shape[2],
        node.let("r", f"transpose({r}[{direction}])"),
        bias and node.let("bias", f"{bias}[{direction}, {w.shape[1]}:]"),
        peepholes and node.let("peepholes", f"{peepholes}[{direction}]"),
        activations,
    )
    return cell, node.let("inputs", products)


def _run(node: OnnxNode, direction: int, backwards: bool) -> list[Term]:
    """Every step's h, then the last of each state."""
    time, lengths = 1 if node["layout"] else 0, node.optional(4)
    require_steps(count := node.x.shape[time])
    cell, inputs = _cell(node, direction)
    zeros = call("broadcast", f"full({node.x.dtype}, 0)", [node.x.shape[1 - time], cell.size])
    state = [
        node.let("start", sliced(first, time, direction) if first else zeros)
        for first in map(node.optional, (5, 6) if node.op == "LSTM" else (5,))
    ]
    outputs: dict[int, Term] = {}
    for step in sorted(range(count), reverse=backwards):
        terms = _CELLS[node.op][0](cell, sliced(inputs, time, step), state)
        new = [node.let("h", term) for term in terms]
        outputs[step] = new[0]
        if lengths:  # past its end, a sequence gives zeros and keeps its state
            live = node.let("live", f"{lengths}[:, None] > {step}")
            outputs[step] = call("where", live, new[0], 0)
            pairs = zip(new, state, strict=True)
            new = [node.let("state", call("where", live, *pair)) for pair in pairs]
        state = new
    return [node.let("y", call("stack", [outputs[n] for n in range(count)], time)), *state]
