"""A kernel's tensors, in memory of ours that is laid out as the caller's was."""

import math
import sys
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from opspec.harness.bands import NAN_BYTE, choose_band_bytes
from opspec.result.findings import WroteOutside
from opspec_lowering.graph import Array, Shape, TensorType
from opspec_lowering.graph.dtypes import BY_NUMPY_NAME, DType


@dataclass(frozen=True)
class Layout:
    """Where a tensor lies in its storage. Strides and the offset are in elements."""

    dtype: DType
    shape: Shape
    strides: Shape
    offset: int
    storage: Hashable  # equal for views of the same memory
    storage_bytes: int
    device: str | None  # None for a NumPy array

    @classmethod
    def dense(cls, type_: TensorType, storage: Hashable, device: str | None) -> Self:
        shape = tuple(map(int, type_.shape))
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        size = type_.size * type_.dtype.numpy.itemsize
        return cls(type_.dtype, shape, strides, 0, storage, size, device)

    @classmethod
    def of_tensor(cls, tensor: Any) -> Self:
        dtype = BY_NUMPY_NAME[str(tensor.dtype).removeprefix("torch.")]
        storage, device = tensor.untyped_storage(), str(tensor.device)
        place = tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
        return cls(dtype, *place, (device, storage.data_ptr()), storage.nbytes(), device)

    @property
    def may_overlap_itself(self) -> bool:
        """As an expanded or an unfolded tensor does."""
        reach = 1
        for stride, extent in sorted(zip(self.strides, self.shape, strict=True)):
            if extent > 1 and stride < reach:
                return True
            reach += stride * (extent - 1)
        return False

    def view(self, memory: Array, start: int) -> Array:
        """The tensor in an array of bytes, in which its storage begins at `start`."""
        size = self.dtype.numpy.itemsize
        strides = [stride * size for stride in self.strides]
        offset = start + self.offset * size if math.prod(self.shape) else 0
        return np.ndarray(self.shape, self.dtype.numpy, memory.data, offset, strides)


def describe_placement(x: Any) -> object:
    """All that a kernel could change of a tensor, but for its values."""
    if isinstance(x, np.ndarray):
        return x.dtype, x.shape, x.strides, x.flags.writeable
    return x.dtype, x.shape, x.stride(), x.data_ptr()


def _has_history(x: Any) -> bool:
    return getattr(x, "requires_grad", False)


class _Storage:
    """The tensors that share some memory, and a guard band on either side of it."""

    def __init__(self, layouts: Mapping[str, Layout]) -> None:
        self.layouts = layouts
        self.size = max(each.storage_bytes for each in layouts.values())
        self.band = choose_band_bytes(self.size)
        self.device = next(iter(layouts.values())).device
        self._memory: Any = None
        self._tensors: dict[str, tuple[Any, object]] = {}
        self._image = np.empty(0, np.uint8)  # what the memory was last loaded with

    def draw_image(self, values: Mapping[str, Array], fill: int) -> Array:
        is_float = all(each.dtype.is_float for each in self.layouts.values())
        image = np.full(self.size + 2 * self.band, fill if is_float else NAN_BYTE, np.uint8)
        for name, layout in self.layouts.items():
            layout.view(image, self.band)[...] = values[name]
        return image

    def load(self, values: Mapping[str, Array], fill: int) -> None:
        self._image = self.draw_image(values, fill)
        if self.device is None:
            self._memory = np.empty_like(self._image) if self._memory is None else self._memory
            self._memory[:] = self._image
            return
        image = sys.modules["torch"].from_numpy(self._image)
        if self._memory is None:
            self._memory = image.to(self.device, copy=True)
        else:
            self._memory.copy_(image)

    def get_tensor(self, name: str) -> Any:
        """The object that the last call got, unless that call reshaped it or the like."""
        tensor, description = self._tensors.get(name, (None, None))
        if tensor is None or describe_placement(tensor) != description or _has_history(tensor):
            tensor = self._make_tensor(self.layouts[name])
            self._tensors[name] = tensor, describe_placement(tensor)
        if self.device:  # a cache that goes by the version is right, and must see a new one
            sys.modules["torch"].autograd.graph.increment_version(tensor)
        return tensor

    def _make_tensor(self, layout: Layout) -> Any:
        if self.device is None:
            return layout.view(self._memory, self.band)
        torch = sys.modules["torch"]
        # A slice of the storage, so that the offset is the caller's and not ours.
        storage = self._memory.untyped_storage()[self.band : self.band + self.size]
        empty = self._memory.new_empty(0, dtype=getattr(torch, layout.dtype.numpy.name))
        return empty.set_(storage, layout.offset, layout.shape, layout.strides)

    def read(self) -> tuple[dict[str, Array], list[WroteOutside]]:
        """The tensors, if any byte has changed; and the changes that are in none of them."""
        memory = self._memory if self.device is None else self._memory.cpu().numpy()
        image, self._image = self._image, np.empty(0, np.uint8)
        if np.array_equal(memory, image):
            return {}, []
        held = {name: each.view(memory, self.band).copy() for name, each in self.layouts.items()}
        for name, layout in self.layouts.items():
            layout.view(image, self.band)[...] = held[name]
        return held, list(self._describe_strays(np.flatnonzero(memory != image) - self.band))

    def _describe_strays(self, places: Array) -> Iterator[WroteOutside]:
        name, layout = next(iter(self.layouts.items()))
        elements = np.unique(places // layout.dtype.numpy.itemsize)
        last = layout.offset + int(np.dot(np.subtract(layout.shape, 1), layout.strides))
        before, after = int((elements < layout.offset).sum()), int((elements > last).sum())
        if len(elements):
            yield WroteOutside(name, before, len(elements) - before - after, after)


class GuardedArguments:
    """Each load puts new values at the same addresses, which fails a kernel that caches by those.

    Memory that is in no tensor, such as the gaps of a strided view, is treated as the bands are.
    """

    def __init__(self, layouts: Mapping[str, Layout], devices: Iterable[str] = ()) -> None:
        """`devices` are those that the kernel uses, if it may have no tensor there."""
        self.layouts = layouts
        groups: dict[Hashable, dict[str, Layout]] = {}
        for name, layout in layouts.items():
            groups.setdefault(layout.storage if layout.storage_bytes else name, {})[name] = layout
        self._storages = list(map(_Storage, groups.values()))
        self.devices = {each.device for each in self._storages if each.device}.union(devices)
        self.device = min(self.devices - {"cpu"}, default="cpu")  # where the work is done
        self.loads = 0

    @property
    def may_overlap(self) -> bool:
        """Whether two elements, of one tensor or of two, may be in the same place."""
        is_shared = len(self._storages) < len(self.layouts)
        return is_shared or any(each.may_overlap_itself for each in self.layouts.values())

    def load(self, values: Mapping[str, Array], fill: int = NAN_BYTE) -> dict[str, Any]:
        """Gives the tensors. `fill` is the byte for the bands around floats."""
        self.loads += 1
        for storage in self._storages:
            storage.load(values, fill)
        return {name: each.get_tensor(name) for each in self._storages for name in each.layouts}

    def read(self) -> tuple[dict[str, Array], list[WroteOutside]]:
        """Those tensors that may have changed since the load, and the writes outside them all."""
        found = [storage.read() for storage in self._storages]
        held = {name: array for arrays, _ in found for name, array in arrays.items()}
        return held, [stray for _, strays in found for stray in strays]

    def resolve_overlaps(self, values: Mapping[str, Array]) -> dict[str, Array]:
        """What the tensors would hold after a load: those that overlap cannot have any values."""
        held = dict(values)
        for storage in self._storages:
            image = storage.draw_image(values, NAN_BYTE)
            held |= {
                name: x.view(image, storage.band).copy() for name, x in storage.layouts.items()
            }
        return held
