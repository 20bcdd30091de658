"""The child process that kernels run in, since a bad kernel takes its process with it.

It reads pickled requests from its parent on stdin and answers each on stdout.
"""

import contextlib
import os
import pickle
import sys
import time
from typing import Any

import iree.runtime as rt
import numpy as np
import psutil


class Session:
    def __init__(self, uri: str) -> None:
        self._config = rt.Config(device=rt.get_device(uri))
        self._modules: dict[str, Any] = {}
        if uri.startswith("vulkan") and sys.platform == "linux":
            _demote_spinners()

    def load(self, digest: str, data: bytes, keep: list[str]) -> None:
        self._modules = {name: self._modules[name] for name in keep}
        module = rt.VmModule.copy_buffer(self._config.vm_instance, data)
        self._modules[digest] = rt.load_vm_module(module, self._config)

    def call(self, digest: str, function: str, arguments: list[Any]) -> list[Any]:
        """Each result's bytes."""
        results = self._modules[digest][function](*self._uploaded(arguments))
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


def main(uri: str, threads: str) -> None:
    requests, answers = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # drivers print
    rt.flags.parse_flags(f"--task_topology_group_count={threads}")
    session = None
    while requests.peek(1):
        method, *arguments = pickle.load(requests)
        try:
            session = session or Session(uri)
            answer = True, getattr(session, method)(*arguments)
        except Exception as error:
            answer = False, str(error)
        pickle.dump(answer, answers, protocol=5)
        answers.flush()
        del answer, arguments
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
