"""The program that computes a problem."""

import math
from typing import Any

from opspec.frontends.miopen.problem import Problem
from opspec.program.builder import GraphBuilder
from opspec.program.data import Source
from opspec.program.program import Program
from opspec.program.tracing import GraphOps
from opspec_lowering.graph import Location, TensorType
from opspec_lowering.graph.dtypes import DTYPES, F32, I8, I32
from opspec_lowering.graph.layouts import Storage
from opspec_lowering.ops.tensor import Tensor


class ProblemBuilder:
    """Raises RuleError."""

    def __init__(self, problem: Problem, at: Location) -> None:
        # Of the inputs that have a layout: that, and the type in N, C, spatial order.
        self.layouts: dict[str, tuple[TensorType, str]] = {}
        self._problem = problem
        self._dtype = DTYPES[problem.dtype]
        self._at = at
        self._builder = GraphBuilder()
        self._ops = GraphOps(self._builder, at)

    def build_program(self, seed: int) -> Program:
        p, ops, outputs = self._problem, self._ops, {}
        forward, data, weights = (name in p.directions for name in ("fwd", "bwd", "wrw"))
        needed = {"x": forward or weights, "w": p.has_conv and (forward or data)}
        needed["dy"] = data or weights
        given = {name: self._add_operand(name, n) for n, name in enumerate(needed) if needed[name]}
        read = {
            name: self._cast_operand(name, given[name], p.casts[n])
            for n, name in enumerate(needed)
            if name in given
        }
        if forward:
            outputs["y"] = self._name(self._add_forward(read["x"], read.get("w")), "y")
        if data:
            outputs["dx"] = self._name(self._add_backward_data(read["dy"], read["w"]), "dx")
        if weights:
            outputs["dw"] = self._name(self._add_backward_weights(read["x"], read["dy"]), "dw")
        if p.has_bias and (data or weights):
            db = ops.conv_backward_bias(given["dy"], layout=p.find_layout(2))
            outputs["db"] = self._name(db, "db")
        graph = self._builder.graph({name: y.value for name, y in outputs.items()}, self._at)
        return Program(graph, self._builder.sources, seed=seed)

    def _name(self, latest: Tensor, name: str) -> Tensor:
        assert self._builder.nodes[-1].results == (latest.value,)
        return self._ops.tensor(*self._builder.rename_last([name]))

    def _add_input(self, name: str, type_: TensorType, layout: str | None, *data: Any) -> Tensor:
        """`data` is a generator's name and its arguments."""
        if layout:
            self.layouts[name] = type_, layout
            stored = Storage.named(layout, type_.rank - 2).stored(type_.shape)
            type_ = TensorType(type_.dtype, stored)
        source = Source(data[0] if data else "default", type_, data[1:])
        return self._ops.tensor(self._builder.input(name, source))

    def _add_operand(self, name: str, position: int) -> Tensor:
        p = self._problem
        type_ = TensorType(self._dtype, p.shapes[position])
        return self._add_input(name, type_, p.find_layout(position), *self._choose_data())

    def _choose_data(self) -> tuple[Any, ...]:
        p = self._problem
        if self._dtype == I8:
            return "integers", -128, 127
        # A sum of n products of numbers within ±r has the deviation √n·r²/3. Eight must fit.
        x, w, y = map(math.prod, p.shapes)
        terms = {"fwd": w // p.filters, "bwd": w // p.channels}
        terms["wrw"] = max(x // p.channels, y // p.filters)
        room = self._dtype.highest * 3 / 8 / math.sqrt(max(terms[each] for each in p.directions))
        reach = 2.0 ** math.floor(math.log2(room) / 2)
        return () if reach >= 1 else ("uniform", -reach, reach)

    def _cast_operand(self, name: str, x: Tensor, dtype: str) -> Tensor:
        return self._name(x.to(DTYPES[dtype]).to(x.dtype), f"{name}_cast") if dtype else x

    def _add_forward(self, x: Tensor, w: Tensor | None) -> Tensor:
        p, ops, bias = self._problem, self._ops, None
        if p.has_bias:
            dtype = I32 if self._dtype == I8 else self._dtype
            bias = self._add_input("bias", TensorType(dtype, (p.filters,)), None)
        if p.is_transposed:
            x = ops.conv_transpose(
                x, w, bias, output_padding=p.output_padding, **self._list_attributes()
            )
        elif p.has_conv:
            x = self._name(ops.conv(x, w, bias, **self._list_attributes()), "convolved")
        if p.norm:
            x = self._name(self._add_norm(x), "normalised")
        if p.activation == "relu":
            return ops.relu(x)
        return ops.activation(x, p.activation, **dict(p.parameters)) if p.activation else x

    def _add_norm(self, x: Tensor) -> Tensor:
        p, ops, layout = self._problem, self._ops, self._problem.find_layout(2)
        by_channel = p.norm == "channel"
        type_ = TensorType(F32, (p.filters,) if by_channel else (1, *p.shapes[2][1:]))
        own = None if by_channel else layout
        scale, shift, mean = (self._add_input(n, type_, own) for n in ("scale", "shift", "mean"))
        variance = self._add_input("variance", type_, own, "uniform", 0.1, 1)
        if by_channel:
            return ops.batch_norm(x, scale, shift, mean, variance, layout=layout)
        return ((x - mean) / ops.sqrt(variance + 1e-5) * scale + shift).to(self._dtype)

    # A transposed convolution is the data gradient of a plain one, which takes y to x.
    def _add_backward_data(self, dy: Tensor, w: Tensor) -> Tensor:
        if self._problem.is_transposed:
            return self._ops.conv(dy, w, **self._list_attributes(is_reversed=True))
        return self._ops.conv_backward_data(
            dy, w, self._find_stored_shape(0), **self._list_attributes()
        )

    def _add_backward_weights(self, x: Tensor, dy: Tensor) -> Tensor:
        is_reversed = self._problem.is_transposed
        operands, shape = (dy, x) if is_reversed else (x, dy), self._find_stored_shape(1)
        return self._ops.conv_backward_weights(
            *operands, shape, **self._list_attributes(is_reversed)
        )

    def _find_stored_shape(self, position: int) -> tuple[int, ...]:
        p = self._problem
        return Storage.named(p.layouts[position], len(p.image)).stored(p.shapes[position])

    def _list_attributes(self, is_reversed: bool = False) -> dict[str, Any]:
        """The attributes that a convolution and its gradients have in common."""
        p = self._problem
        of_x, of_w, of_y = p.layouts[:: -1 if is_reversed else 1]
        others = {"filter_layout": of_w, "out_layout": of_y}
        return {
            **{
                "padding": p.padding,
                "stride": p.stride,
                "dilation": p.dilation,
                "groups": p.groups,
            },
            "layout": p.find_layout(2 if is_reversed else 0),
            **{name: layout for name, layout in others.items() if layout != of_x},
        }
