"""RNN, GRU and LSTM, with ONNX's operands: one `scan` for each direction."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from opspec_lowering.graph import TensorType
from opspec_lowering.graph.attributes import Kind, choice
from opspec_lowering.graph.dtypes import I32
from opspec_lowering.graph.errors import require
from opspec_lowering.ops.record import Operand, composite
from opspec_lowering.ops.tensor import Ops, Tensor

Direction = Literal["forward", "reverse", "bidirectional"]
_ACTIVATION = choice("sigmoid", "tanh", "relu", "softsign", "softplus")


def _activations(value: object) -> tuple[str, ...] | None:
    words = tuple(map(_ACTIVATION.read, value if isinstance(value, tuple) else (value,)))
    return None if None in words else words


Activations = Annotated[
    tuple[str, ...],
    Kind(f"a list, each {_ACTIVATION.description}", _activations, _ACTIVATION.choices),
]


@composite(expanded=True)
def rnn(
    ops: Ops,
    x: Operand,
    w: Operand,
    r: Operand,
    bias: Operand | None = None,
    lengths: Tensor | None = None,
    h: Operand | None = None,
    direction: Direction = "forward",
    activations: Activations = ("tanh",),
    clip: float | None = None,
    batch_first: bool = False,
) -> list[Tensor]:
    """ONNX's RNN: h = f(x @ wᵀ + h @ rᵀ + both biases), over x [T, N, I] in D directions. w is
    [D, H, I], r [D, H, H], the bias [D, 2H] and the first h [D, N, H]. Two results: every h,
    [T, D, N, H], and the last. Past its length in `lengths`, [N], a sequence gives zeros and keeps
    its state. `activations` are for one direction, or for each in turn. `clip` bounds what they
    are given. `batch_first` moves N to the front of x, the states and the results."""

    def step(cell: _Cell, own: Tensor, h: Tensor) -> list[Tensor]:
        return [cell.activate(0, own + cell.feed_back(h))]

    layer = _Layer(ops, x, w, r, bias, lengths, direction, activations, clip, batch_first)
    return layer.run(step, {"h": h}, gates=1, functions=1)


@composite(expanded=True)
def gru(
    ops: Ops,
    x: Operand,
    w: Operand,
    r: Operand,
    bias: Operand | None = None,
    lengths: Tensor | None = None,
    h: Operand | None = None,
    direction: Direction = "forward",
    activations: Activations = ("sigmoid", "tanh"),
    clip: float | None = None,
    batch_first: bool = False,
    linear_before_reset: bool = False,
) -> list[Tensor]:
    """ONNX's GRU. It is laid out as `rnn`, with 3H rows of weights: the update gate, the reset
    gate and the candidate. `linear_before_reset` resets h @ rᵀ and not h, as PyTorch does."""

    def step(cell: _Cell, own: Tensor, h: Tensor) -> list[Tensor]:
        fed = cell.feed_back(h, slice(None if linear_before_reset else 2 * cell.size))
        update, reset = (cell.activate(0, cell.gate(own, n) + cell.gate(fed, n)) for n in (0, 1))
        if linear_before_reset:
            past = reset * cell.gate(fed, 2)
        else:
            past = cell.feed_back(reset * h, slice(2 * cell.size, None))
        return [(1 - update) * cell.activate(1, cell.gate(own, 2) + past) + update * h]

    layer = _Layer(ops, x, w, r, bias, lengths, direction, activations, clip, batch_first)
    return layer.run(step, {"h": h}, gates=3, functions=2)


@composite(expanded=True)
def lstm(
    ops: Ops,
    x: Operand,
    w: Operand,
    r: Operand,
    bias: Operand | None = None,
    lengths: Tensor | None = None,
    h: Operand | None = None,
    c: Operand | None = None,
    peepholes: Operand | None = None,
    direction: Direction = "forward",
    activations: Activations = ("sigmoid", "tanh", "tanh"),
    clip: float | None = None,
    batch_first: bool = False,
) -> list[Tensor]:
    """ONNX's LSTM. It is laid out as `rnn`, with 4H rows of weights: the input, output and forget
    gates, and the candidate. `peepholes` are [D, 3H]. The third result is the last cell state."""

    def step(cell: _Cell, own: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        gates = own + cell.feed_back(h)

        def open_gate(number: int, seen: Tensor) -> Tensor:
            gate = cell.gate(gates, number)
            if peepholes is not None:
                gate += cell.gate(peepholes[cell.direction], number) * seen
            return cell.activate(0, gate)

        new = open_gate(2, c) * c + open_gate(0, c) * cell.activate(1, cell.gate(gates, 3))
        return [open_gate(1, new) * ops.call(cell.activations[2], new), new]

    layer = _Layer(ops, x, w, r, bias, lengths, direction, activations, clip, batch_first)
    _require_shape("peepholes", peepholes, [len(layer.reversals), 3 * layer.size])
    return layer.run(step, {"h": h, "c": c}, gates=4, functions=3)


@dataclass(frozen=True, eq=False)
class _Cell:
    """One direction's share of the operands."""

    ops: Ops
    direction: int
    size: int
    recurrent: Tensor  # [H, gates * H]
    bias: Tensor | None  # of the recurrent product
    activations: Sequence[str]
    clip: float | None

    def gate(self, x: Tensor, number: int) -> Tensor:
        return self._columns(x, slice(number * self.size, (number + 1) * self.size))

    def activate(self, number: int, x: Tensor) -> Tensor:
        bounded = x if self.clip is None else self.ops.clip(x, -self.clip, self.clip)
        y: Tensor = self.ops.call(self.activations[number], bounded)
        return y

    def feed_back(self, h: Tensor, gates: slice = slice(None)) -> Tensor:
        product = self.ops.matmul(h, self._columns(self.recurrent, gates))
        return product if self.bias is None else product + self._columns(self.bias, gates)

    def _columns(self, x: Tensor, which: slice) -> Tensor:
        return x if which == slice(None) else x[..., which]


Step = Callable[..., list[Tensor]]


@dataclass(frozen=True, eq=False)
class _Layer:
    ops: Ops
    x: Tensor
    w: Tensor
    r: Tensor
    bias: Tensor | None
    lengths: Tensor | None
    direction: str
    activations: Sequence[str]
    clip: float | None
    batch_first: bool

    def __post_init__(self) -> None:
        require(
            self.x.dtype.is_float and self.x.rank == self.r.rank == 3,
            f"x and r must be floats of rank 3, got {self.x} and {self.r}",
        )
        require(self.clip is None or 0 < self.clip < math.inf, "clip must be above 0 and finite")

    @property
    def size(self) -> int:
        return self.r.shape[2]

    @property
    def reversals(self) -> list[bool]:
        return {"forward": [False], "reverse": [True]}.get(self.direction, [False, True])

    def run(
        self, step: Step, starts: dict[str, Tensor | None], gates: int, functions: int
    ) -> list[Tensor]:
        ops, count, size = self.ops, len(self.reversals), self.size
        x = ops.transpose(self.x, [1, 0, 2]) if self.batch_first else self.x
        batch, shift = x.shape[1], int(self.batch_first)
        _require_shape("r", self.r, [count, gates * size, size])
        _require_shape("w", self.w, [count, gates * size, x.shape[2]])
        _require_shape("bias", self.bias, [count, 2 * gates * size])
        _require_shape("lengths", self.lengths, [batch])
        for name, start in starts.items():
            _require_shape(name, start, [batch, count, size] if shift else [count, batch, size])
        is_whole = self.lengths is None or self.lengths.dtype.is_integer
        require(is_whole, f"lengths must be integers, got {self.lengths}")
        require(
            len(self.activations) in (functions, count * functions),
            f"activations must list {functions}, or as many for each direction; "
            f"got {len(self.activations)}",
        )
        zeros = ops.broadcast(ops.convert(0.0, x.dtype), [batch, size])
        runs = []
        for number in range(count):
            own = [*[slice(None)] * shift, number]
            state = [zeros if s is None else s[own] for s in starts.values()]
            runs.append(self._run_direction(step, self._cell(number, functions), x, state))
        *lasts, every = zip(*runs, strict=True)
        y = ops.stack(every, 1)
        y = ops.transpose(y, [2, 0, 1, 3]) if shift else y
        return [y, *(ops.stack(last, shift) for last in lasts)]

    def _cell(self, number: int, functions: int) -> _Cell:
        ops, rows = self.ops, self.r.shape[1]
        bias = None if self.bias is None else self.bias[number, rows:]
        activations = [*self.activations, *self.activations][number * functions :]
        recurrent = ops.transpose(self.r[number])
        return _Cell(ops, number, self.size, recurrent, bias, activations, self.clip)

    def _run_direction(self, step: Step, cell: _Cell, x: Tensor, state: list[Tensor]) -> Any:
        """The last of each state, then every h."""
        ops, number = self.ops, cell.direction
        # For all steps at once, as libraries do it.
        own = ops.matmul(x, ops.transpose(self.w[number]))
        if self.bias is not None:
            own += self.bias[number, : self.r.shape[1]]
        xs = [own]
        if self.lengths is not None:  # how many steps each sequence has left
            times = ops.iota(TensorType(I32, (x.shape[0], 1, 1)))
            xs.append(ops.unsqueeze(ops.convert(self.lengths, I32, saturate=True), 1) - times)

        def body(*given: Tensor) -> list[Tensor]:
            old, (item, *left) = given[: len(state)], given[len(state) :]
            new = step(cell, item, *old)
            if not left:
                return [*new, new[0]]
            live = left[0] > 0
            kept = (ops.where(live, *pair) for pair in zip(new, old, strict=True))
            return [*kept, ops.where(live, new[0], 0)]

        return ops.scan(body, state, xs, reverse=self.reversals[number])


def _require_shape(name: str, x: Tensor | None, shape: Sequence[int]) -> None:
    wanted = [int(extent) for extent in shape]
    require(x is None or list(x.shape) == wanted, f"{name} must have the shape {wanted}, got {x}")
