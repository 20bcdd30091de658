"""What a worker runs for IREE: see `serving.py`. It imports nothing of opspec's."""

import contextlib
import os
import sys
import time
from typing import Any

import iree.runtime as rt
import numpy as np
import psutil


class Handler:
    def __init__(self, uri: str, threads: str) -> None:
        rt.flags.parse_flags(f"--task_topology_group_count={threads}")
        self._config = rt.Config(device=rt.get_device(uri))
        if uri.startswith("vulkan") and sys.platform == "linux":
            _demote_spinners()

    def load(self, data: bytes) -> Any:
        module = rt.VmModule.copy_buffer(self._config.vm_instance, data)
        return rt.load_vm_module(module, self._config)

    def call(self, module: Any, function: str, arguments: list[Any]) -> list[Any]:
        """Each result's bytes."""
        results = module[function](*self._uploaded(arguments))
        return [
            self._download(each) for each in (results if isinstance(results, tuple) else [results])
        ]

    def _uploaded(self, arguments: list[Any]) -> list[Any]:
        uploaded = []
        while arguments:  # emptied as it goes, to hold one copy of large data
            array, shape = arguments.pop(0)
            uploaded.append(rt.asdevicearray(self._config.device, np.broadcast_to(array, shape)))
        return uploaded

    def _download(self, array: Any) -> Any:
        # DeviceArray.to_host() raises on Vulkan, so this copies through a staging buffer.
        device, view = self._config.device, array._buffer_view
        size = view.byte_length
        if size == 0:
            return list(view.shape), np.empty(0, np.uint8)
        staging = device.allocator.allocate_buffer(
            memory_type=int(rt.MemoryType.HOST_LOCAL | rt.MemoryType.DEVICE_VISIBLE),
            allowed_usage=int(rt.BufferUsage.TRANSFER_TARGET | rt.BufferUsage.MAPPING_SCOPED),
            allocation_size=view.get_buffer().byte_length(),
        )
        semaphore = device.create_semaphore(0)
        before, after = (rt.HalFence.create_at(semaphore, value) for value in (0, 1))
        device.queue_copy(view.get_buffer(), staging, before, after)
        after.wait()
        return list(view.shape), staging.map().asarray([size], np.dtype(np.uint8)).copy()


def _demote_spinners() -> None:
    """On lavapipe the driver's waiting threads spin, and would take most of a kernel's core."""
    process = psutil.Process()
    before = {thread.id: thread.user_time + thread.system_time for thread in process.threads()}
    time.sleep(0.1)
    for thread in process.threads():
        busy = thread.user_time + thread.system_time > before.get(thread.id, 0)
        if busy and thread.id != process.pid:
            with contextlib.suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, thread.id, 10)
