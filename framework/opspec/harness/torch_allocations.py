"""Puts the tensors that a kernel allocates from PyTorch between guard bands, and poisons them.

Inductor's generated code allocates without the dispatcher. Its tensors get no bands, and their
poison comes from `allocators.py`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from opspec.harness.arrays import name_dtype
from opspec.harness.bands import ALLOCATION_BYTE, choose_band_bytes
from opspec.result.findings import WroteOutside

_UNINITIALIZED = {
    *("aten::empty", "aten::empty_like", "aten::empty_strided", "aten::empty_permuted"),
    *("aten::new_empty", "aten::new_empty_strided"),
}
_INITIALIZED = {
    *("aten::zeros", "aten::zeros_like", "aten::new_zeros", "aten::ones", "aten::ones_like"),
    *("aten::new_ones", "aten::full", "aten::full_like", "aten::new_full", "aten::clone"),
}
# PyTorch's own kernels resize what they allocate, which a tensor between bands does not allow.
_OWN_NAMESPACES = {
    *("aten", "prim", "prims", "inductor", "mkl", "mkldnn", "onednn", "quantized", "profiler"),
    *("c10d", "_c10d_functional", "_quantized", "sparse"),
}
# Past this many bytes, the tensors that the kernel has dropped are checked and freed.
_SWEEP_BYTES = 64 << 20


@dataclass(frozen=True)
class _Allocation:
    memory: Any  # bytes, with the bands
    band: int
    storage: Any  # a weak reference to the part between them
    type: str
    itemsize: int


class GuardedAllocations(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, devices: set[str], float_poison: int, poison: int) -> None:
        super().__init__()
        self._devices, self._float_poison, self._poison = devices, float_poison, poison
        self._streams = [torch.cuda.current_stream(d) for d in devices if d.startswith("cuda")]
        self._live: list[_Allocation] = []
        self._unswept_bytes = 0
        self._strays: list[WroteOutside] = []

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Without this, `torch.compile` would run eager PyTorch in place of its own code."""
        return True

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if not isinstance(op, torch._ops.OpOverload):
            return op(*args, **kwargs)
        if op.namespace not in _OWN_NAMESPACES:
            return self._enter_custom_op(op, args, kwargs)
        name = op._schema.name
        if name in ("aten::resize_", "aten::resize_as_"):
            self._remove_bands(args[0])
        made = op(*args, **kwargs)
        is_new = (name in _UNINITIALIZED or name in _INITIALIZED) and "out" not in kwargs
        if is_new and self._is_plain(made) and made.numel() and not kwargs.get("pin_memory"):
            return self._guard_tensor(made, name in _INITIALIZED)
        return made

    def find_strays(self, outputs: Mapping[str, Any]) -> list[WroteOutside]:
        """After the call. A tensor that is one of the outputs goes by that name."""
        names = {StorageWeakRef(y.untyped_storage()): name for name, y in outputs.items()}
        for each in self._live:
            self._check_bands(each, names.get(each.storage, ""))
        return self._strays

    def _is_plain(self, tensor: Any) -> bool:
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
            return False
        return str(tensor.device) in self._devices and not (tensor.is_quantized or tensor.is_nested)

    def _enter_custom_op(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """A mode is off inside the op that it handles, and that is where a custom op allocates."""
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        if not all(map(self._is_plain, tensors)) or len({x.device for x in tensors}) != 1:
            return op(*args, **kwargs)
        backend = torch._C._dispatch_key_for_device(tensors[0].device.type)
        keys = torch._C.DispatchKeySet(torch._C._parse_dispatch_key(backend))
        with self:
            return op.redispatch(keys, *args, **kwargs)

    def _guard_tensor(self, tensor: Any, is_initialized: bool) -> Any:
        stream = tensor.is_cuda and torch.cuda.current_stream(tensor.device)
        # CUDA graphs warm up and record on a stream of their own, and keep track of each block.
        if not stream or stream in self._streams:
            tensor = self._add_bands(tensor, is_initialized)
        if is_initialized or (stream and torch.cuda.is_current_stream_capturing()):
            return tensor
        memory = tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())
        memory.fill_(self._float_poison if tensor.is_floating_point() else self._poison)
        if stream:  # the kernel expects no work of ours, and may go on in another stream
            stream.synchronize()
        return tensor

    def _add_bands(self, tensor: Any, keeps_values: bool) -> Any:
        size = tensor.untyped_storage().nbytes()
        band = choose_band_bytes(size)
        self._sweep(size + 2 * band)
        memory = tensor.new_full((size + 2 * band,), ALLOCATION_BYTE, dtype=torch.uint8)
        storage = memory.untyped_storage()[band:-band]
        guarded = tensor.new_empty(0).set_(storage, 0, tensor.shape, tensor.stride())
        if keeps_values:
            guarded.copy_(tensor)
        weak, type_ = StorageWeakRef(storage), f"{name_dtype(tensor)}{list(tensor.shape)}"
        self._live.append(_Allocation(memory, band, weak, type_, tensor.itemsize))
        return guarded

    def _remove_bands(self, tensor: Any) -> None:
        if self._is_plain(tensor) and not tensor.untyped_storage().resizable():
            place = tensor.storage_offset(), tensor.shape, tensor.stride()
            tensor.set_(tensor.untyped_storage().clone(), *place)

    def _sweep(self, new_bytes: int) -> None:
        self._unswept_bytes += new_bytes
        if self._unswept_bytes < _SWEEP_BYTES:
            return
        held, self._live, self._unswept_bytes = self._live, [], 0
        for each in held:
            if each.storage.expired():
                self._check_bands(each, "")
            else:
                self._live.append(each)

    def _check_bands(self, allocation: _Allocation, name: str) -> None:
        memory, band, size = allocation.memory, allocation.band, allocation.itemsize
        changed = torch.stack([memory[:band], memory[-band:]]) != ALLOCATION_BYTE
        if changed.count_nonzero():
            before, after = changed.view(2, -1, size).any(2).sum(1).tolist()
            what = f"a temporary {allocation.type}"
            self._strays.append(WroteOutside(name or what, before, 0, after))
