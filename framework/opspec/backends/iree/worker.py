"""What a worker runs for IREE: see `serving.py`. It imports nothing of opspec's."""

import contextlib
import os
import sys
import time
import zlib
from typing import Any

import iree.runtime as rt
import numpy as np

_INPUTS_REMEMBERED = 4096


class Handler:
    def __init__(self, uri: str, poison: str, waits: str, threads: str) -> None:
        os.environ.setdefault("LP_NUM_THREADS", threads)  # lavapipe's
        rt.flags.parse_flags(f"--task_topology_group_count={threads}")
        self._config = rt.Config(device=rt.get_device(uri))
        self._poisoner = _make_poisoner(self._config, int(poison), bool(waits))
        self._is_gpu = not uri.startswith("local")
        self._callers: dict[int, object] = {}  # by an input's checksum, the last case to get it
        if uri.startswith("vulkan") and sys.platform == "linux":
            _demote_spinners()

    def load(self, payload: tuple[bytes, dict[str, dict[str, Any]]]) -> Any:
        """Of a module, and of its parameters by scope and key."""
        (data, scopes), instance = payload, self._config.vm_instance
        module = rt.VmModule.copy_buffer(instance, data)
        imported = [*self._config.default_vm_modules, self._poisoner]
        if providers := [_make_provider(*each) for each in scopes.items()]:
            imported.append(rt.create_io_parameters_module(instance, *providers))
        return module, rt.VmContext(instance, [*imported, module])

    def call(
        self,
        loaded: Any,
        function: str,
        selector: int | None,
        arguments: list[Any],
        inputs: int,
        takes_any_input: bool,
    ) -> tuple[list[Any], list[Any]]:
        """Each result's shape and bytes; and each input's bytes, or None if they are unchanged.

        The first `inputs` of the arguments are inputs, and the rest are the outputs' buffers.
        """
        caller = id(loaded), function, selector
        if self._is_gpu and takes_any_input and self._is_repeat(caller, arguments[:inputs]):
            # A kernel that reads workgroup memory before it is written would find the right values
            # there, left by another case with the same data. A call on zeros overwrites them.
            zeros = [(np.zeros((), array.dtype), shape) for array, shape in arguments]
            self._invoke(loaded, function, selector, list(map(self._upload, zeros)))
        sums = [zlib.crc32(array.ravel().view(np.uint8)) for array, _ in arguments[:inputs]]
        views = []
        while arguments:  # emptied as it goes, to hold one copy of large data
            views.append(self._upload(arguments.pop(0)))
        results = self._invoke(loaded, function, selector, views)
        changes = list(map(self._read_change, views, sums))
        return [(list(view.shape), self._download(view)) for view in results], changes

    def _read_change(self, view: Any, checksum: int) -> Any:
        if self._is_gpu or not view.byte_length:
            held = self._download(view)
        else:  # where it lies, which is much faster
            held = view.map().asarray([view.byte_length], np.dtype(np.uint8))
        return None if zlib.crc32(held) == checksum else held.copy()

    def _is_repeat(self, caller: object, inputs: list[Any]) -> bool:
        if len(self._callers) > _INPUTS_REMEMBERED:
            self._callers = dict(list(self._callers.items())[_INPUTS_REMEMBERED // 2 :])
        sums = [zlib.crc32(array.flat[:256].tobytes()) for array, _ in inputs]
        is_repeat = any(self._callers.pop(each, caller) != caller for each in sums)
        self._callers |= dict.fromkeys(sums, caller)
        return is_repeat

    def _invoke(
        self, loaded: Any, function: str, selector: int | None, views: list[Any]
    ) -> list[Any]:
        module, context = loaded
        if (found := module.lookup_function(function)) is None:
            raise LookupError(f"the module has no function '{function}'")
        given, results = rt.VmVariantList(len(views)), rt.VmVariantList(1)
        for view in views:
            given.push_ref(view)
        if selector is None:
            context.invoke(found, given, results)
        else:
            lists = rt.VmVariantList(3)
            lists.push_int(selector)
            lists.push_list(given)
            lists.push_list(results)
            context.invoke(found, lists, rt.VmVariantList(0))
        return [results.get_as_object(n, rt.HalBufferView) for n in range(len(results))]

    def _upload(self, argument: tuple[Any, tuple[int, ...]]) -> Any:
        array, shape = argument
        whole = array if array.shape == shape else np.full(shape, array)
        return rt.asdevicearray(self._config.device, whole)._buffer_view

    def _download(self, view: Any) -> Any:
        # DeviceArray.to_host() raises on Vulkan, so this copies through a staging buffer.
        device = self._config.device
        size = view.byte_length
        if size == 0:
            return np.empty(0, np.uint8)
        staging = device.allocator.allocate_buffer(
            memory_type=int(rt.MemoryType.HOST_LOCAL | rt.MemoryType.DEVICE_VISIBLE),
            allowed_usage=int(rt.BufferUsage.TRANSFER_TARGET | rt.BufferUsage.MAPPING_SCOPED),
            allocation_size=view.get_buffer().byte_length(),
        )
        semaphore = device.create_semaphore(0)
        before, after = (rt.HalFence.create_at(semaphore, value) for value in (0, 1))
        device.queue_copy(view.get_buffer(), staging, before, after)
        after.wait()
        return staging.map().asarray([size], np.dtype(np.uint8)).copy()


def _make_provider(scope: str, entries: dict[str, Any]) -> Any:
    index = rt.ParameterIndex()
    for key, data in entries.items():
        index.add_buffer(key, data)
    return index.create_provider(scope=scope)


def _make_poisoner(config: Any, poison: int, waits: bool) -> Any:
    """The module `psn` of `shims.py`, whose allocation is the HAL's and then a fill."""
    hal = next(module for module in config.default_vm_modules if module.name == "hal")
    context = rt.VmContext(config.vm_instance, [hal])

    def call_hal(name: str, *arguments: Any) -> Any:
        given, results = rt.VmVariantList(len(arguments)), rt.VmVariantList(1)
        for each in arguments:
            (given.push_int if isinstance(each, int) else given.push_ref)(each)
        context.invoke(hal.lookup_function(name), given, results)
        return results.get_as_ref(0) if len(results) else None

    def allocate(_: object, device: Any, queue: int, wait: Any, signal: Any, *request: int) -> Any:
        _pool, _types, _usage, size, _flags = request
        ready = call_hal("fence.create", device, 0)
        buffer = call_hal("device.queue.alloca", device, queue, wait, ready, *request)
        has_fence = signal.isinstance(rt.HalFence)  # without one, nothing later would wait
        is_queued = has_fence and not waits
        filled = signal if is_queued else call_hal("fence.create", device, 0)
        call_hal("device.queue.fill", device, queue, ready, filled, buffer, 0, size, poison, 1, 0)
        if not is_queued:
            filled.deref(rt.HalFence).wait()
        if has_fence and not is_queued:
            call_hal("fence.signal", signal)
        return buffer

    interface = rt.PyModuleInterface("psn", lambda _: None)
    interface.export("device.queue.alloca", "0rIrrIiiII_r", allocate)
    return interface.create()


def _demote_spinners() -> None:
    """On lavapipe the driver's waiting threads spin, and would take most of a kernel's core."""
    import psutil  # other workers start sooner without it

    process = psutil.Process()
    before = {thread.id: thread.user_time + thread.system_time for thread in process.threads()}
    time.sleep(0.1)
    for thread in process.threads():
        busy = thread.user_time + thread.system_time > before.get(thread.id, 0)
        if busy and thread.id != process.pid:
            with contextlib.suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, thread.id, 10)
