"""Open Image Denoise's convolution block, whole or in the stages that it splits into."""

from collections.abc import Callable
from functools import partial
from typing import Any

from opspec_lowering.emit.linalg import builder
from opspec_lowering.emit.linalg.builder import (
    Reader,
    Scalar,
    Value,
)
from opspec_lowering.emit.linalg.ops.lettered import Lettered
from opspec_lowering.emit.linalg.walker import Linalg, entry_on_tensors
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.layouts import Storage
from opspec_lowering.ops.tensor import Tensor


@entry_on_tensors
def conv_block(ops: Linalg, x: Tensor, name: str, fusion: str, **given: Any) -> Tensor:
    storage = Storage.named(given["layout"], 2)

    def convolve(image: Value) -> Any:
        return _convolve(ops, ops.wrap(image), storage, **given).value

    stages: dict[str, Callable[[Value], Value]] = {name: convolve}
    if fusion == "upsample":
        stages = {f"{name}_upsample": partial(_upsample, storage=storage), **stages}
    if fusion == "pool":
        stages[f"{name}_pool"] = partial(_pool, ops, storage=storage)
    return ops.wrap(builder.emit_stages(x.value, stages, name, fusion))


def _convolve(
    ops: Linalg,
    x: Tensor,
    storage: Storage,
    skip: Tensor | None,
    weight: Tensor,
    bias: Tensor,
    **given: Any,
) -> Tensor:
    if skip is not None:
        x, weight = _join_sources(x, skip, weight, storage, given["channels"])
    layout = given["filter_layout"]
    # Behind a barrier, since a real engine repacks its weights once, when it loads them.
    filters = ops.barrier(ops.relayout(weight, out_layout=layout)) if layout else weight
    y = ops.conv(
        x,
        filters,
        bias,
        padding="same_upper",
        layout=given["layout"],
        filter_layout=layout or "NCHW",
        in_channels=weight.shape[1],
        out_channels=weight.shape[0],
        lowering=given["lowering"],
    )
    return ops.relu(y) if given["activation"] == "relu" else y


def _join_sources(
    x: Tensor, skip: Tensor, weight: Tensor, storage: Storage, channels: int | None
) -> tuple[Tensor, Tensor]:
    """x and `skip` side by side, each in whole blocks, and the weight to match."""
    ops, room = x.ops, storage.room(x.shape, "x")[1]
    if channels is not None and (gap := room - channels):
        x = ops.relayout(x, str(storage), str(storage), channels)  # its padding may hold anything
        front = ops.pad(weight[:, :channels], [(0, gap)], axes=1)
        weight = ops.concat([front, weight[:, channels:]], 1)
    return ops.concat([x, skip], storage.order.index("C")), weight


def _upsample(x: Value, storage: Storage) -> Value:
    doubled = [storage.order.index(letter) for letter in "HW"]

    def nearest(at: list[Scalar], source: Reader) -> Scalar:
        return source[[i / 2 if axis in doubled else i for axis, i in enumerate(at)]]

    shape = tuple(2 * n if axis in doubled else n for axis, n in enumerate(x.shape))
    return builder.generate(TensorType(x.dtype, shape), nearest, x)


def _pool(ops: Linalg, y: Value, storage: Storage) -> Value:
    def pool(image: Value, layout: str) -> Value:
        pooled: Value = ops.max_pool(ops.wrap(image), 2, layout=layout).value
        return pooled

    if not storage.blocks:
        return pool(y, storage.order)
    # As channels last, with every other outer axis in the batch.
    lanes = "".join(map(str, range(len(storage.blocks))))
    whole = Lettered(y, storage.order + lanes)
    image = whole.join("NC", "N").join(lanes, "C").reorder("NHWC")
    small = Lettered(pool(image.tensor, "NHWC"), "NHWC")
    small = small.split("C", lanes, [whole.extents[lane] for lane in lanes])
    small = small.split("N", "NC", [whole.extents[letter] for letter in "NC"])
    return small.reorder(whole.letters).tensor
