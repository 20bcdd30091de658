"""Loops, branches and recurrent layers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from opspec_lowering.emit.onnx.model import Onnx, entry
from opspec_lowering.graph import Graph, TensorType
from opspec_lowering.graph.dtypes import I32, I64
from opspec_lowering.ops.record import need
from opspec_lowering.ops.tensor import Tensor

Tensors = Sequence[Tensor] | None


@entry
def cond(t: Onnx, condition: Tensor, then: Graph, otherwise: Graph, args: Tensors) -> list[Tensor]:
    first, second = (t.write_body(body, args or ()) for body in (then, otherwise))
    return t.nodes("If", [condition], t.results, then_branch=first, else_branch=second)


@entry
def scan(
    t: Onnx,
    body: Graph,
    state: Tensors,
    xs: Tensors,
    args: Tensors,
    reverse: bool,
    length: int | None,
) -> list[Tensor]:
    state, step = state or (), t.write_body(body, args or ())
    if not xs:  # Scan needs something to step along
        ends = t.constant(0), t.extent(length or 0), t.constant(1)
        xs = [t.node("Range", *ends, type=TensorType(I64, (length or 0,)))]
        step = replace(step, inputs=[*step.inputs, Tensor(TensorType(I64), t, t.fresh("step"))])
    stacks = len(t.results) - len(state)
    return t.nodes(
        "Scan",
        [*state, *xs],
        t.results,
        body=step,
        num_scan_inputs=len(xs),
        scan_input_directions=[1] * len(xs) if reverse else None,
        scan_output_directions=[1] * stacks if reverse and stacks else None,
    )


def _define_layer(name: str, functions: int) -> None:
    def layer(t: Onnx, x: Tensor, r: Tensor, lengths: Tensor | None, **given: Any) -> list[Tensor]:
        directions, steps = r.shape[0], int(x.shape[given["batch_first"]])
        # It does not say what the last state of an empty sequence is.
        need(x.size and (lengths is None or lengths.is_within(1, steps)))
        later = (given[key] for key in ("h", "c", "peepholes") if key in given)
        counts = None if lengths is None else lengths.to(I32)
        return t.nodes(
            name.upper(),
            [x, given["w"], r, given["bias"], counts, *later],
            t.results,
            hidden_size=r.shape[2],
            direction=given["direction"],
            activations=[*map(str.capitalize, given["activations"] * 2)][: functions * directions],
            clip=given["clip"] and float(given["clip"]),
            layout=given["batch_first"] or None,
            linear_before_reset=given.get("linear_before_reset") or None,
        )

    entry[name] = layer


_define_layer("rnn", functions=1)
_define_layer("gru", functions=2)
_define_layer("lstm", functions=3)
