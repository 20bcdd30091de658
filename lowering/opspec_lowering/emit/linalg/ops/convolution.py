"""Convolution in its four directions, and changes of layout."""

import operator
from typing import Any

from opspec_lowering.emit.linalg import builder
from opspec_lowering.emit.linalg.builder import (
    Value,
)
from opspec_lowering.emit.linalg.ops.directions import Convolution
from opspec_lowering.emit.linalg.ops.lettered import Lettered, pack, unpack
from opspec_lowering.emit.linalg.walker import entry
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import DType
from opspec_lowering.graph.layouts import Storage, spatial_axes
from opspec_lowering.ops.convolution import count_leading
from opspec_lowering.ops.convolution_plan import ROLES, Stored, plan_convolution
from opspec_lowering.ops.rules import (
    choose_sum_dtypes,
)


def _define(op: str) -> None:
    def form(result: TensorType, results: object, **given: Any) -> Value:
        plan = plan_convolution(op, given)
        convolution = Convolution(
            plan.axes, plan.groups, plan.total, given["lowering"], given["trim"]
        )
        first, second = (
            unpack(given[name], getattr(plan, role).storage, plan.leading[role])
            for role, name in ROLES[op].items()
        )
        if op == "conv":
            storage = plan.y.storage
            y = convolution.forward(first, second, given["bias"], storage)
        elif op == "conv_backward_weights":
            storage = plan.w.storage
            y = convolution.backward_weights(first, second, storage.order)
        else:
            storage = plan.x.storage
            y = convolution.backward_data(first, second, given.get("bias"), storage)
        return pack(Lettered(builder.cast(y.tensor, result.dtype), y.letters), storage)

    entry(form, op)


for _op in ROLES:
    _define(_op)


@entry
def conv_backward_bias(
    dy: Value,
    layout: str | None,
    out_layout: str | None,
    accumulate: DType | None,
    result: TensorType,
) -> Value:
    own = out_layout or layout
    plain = unpack(dy, Storage.named(own, spatial_axes(dy.rank, own)), [0, *result.shape])
    others = [axis for axis, letter in enumerate(plain.letters) if letter != "C"]
    total, _ = choose_sum_dtypes(dy.dtype, accumulate, None)
    return builder.cast(builder.reduce(plain.tensor, others, 0, operator.add, total), result.dtype)


@entry
def relayout(
    x: Value, layout: str | None, out_layout: str | None, channels: int | None, filters: int | None
) -> Value:
    spatial = spatial_axes(x.rank, layout)
    source = Stored("x", x.shape, Storage.named(layout, spatial))
    plain = unpack(x, source.storage, count_leading(source, channels, filters))
    return pack(plain, Storage.named(out_layout, spatial))
