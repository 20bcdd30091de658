"""Calls a compiled function on a device, always in another process."""

import contextlib
import json
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from opspec.backends.iree.processes import Processes, death
from opspec.backends.iree.toolchain import Toolchain
from opspec.base.cache import Module
from opspec.run.outcome import Failure
from opspec.verdict.report import SENTINEL_BYTE, prefill
from opspec_lowering.graph import Array, Shape, TensorType
from opspec_lowering.graph.dtypes import BOOL, dtype_of

_MODULES_KEPT = 4
# Each holds a context on the GPU, and more of them would only wait for it.
_WORKERS_PER_GPU = 8


@dataclass(frozen=True)
class Call:
    module: Module
    inputs: Sequence[Array]
    outputs: Sequence[TensorType]
    output_buffers: bool = True  # whether the function takes them, after its inputs
    in_new_process: bool = False  # where no earlier call has left anything in memory

    def arguments(self) -> list[tuple[Array, Shape]]:
        """Each array, and the shape that it is stretched to."""
        buffers = [(prefill(t.dtype), tuple(map(int, t.shape))) for t in self.outputs]
        return [(array, array.shape) for array in self.inputs] + buffers * self.output_buffers


def signature(type_: TensorType) -> str:
    """A type as iree-run-module spells it."""
    return "x".join([*map(str, map(int, type_.shape)), type_.dtype.mlir])


class Devices:
    """Long-lived workers, started when first needed and again after one dies."""

    def __init__(self, toolchain: Toolchain, processes: Processes, timeout: float) -> None:
        self._toolchain = toolchain
        self._processes = processes
        self._timeout = timeout
        self._workers: dict[str, list[_Worker]] = {}
        self._changed = threading.Condition()
        self.threads = 1

    def run(self, uri: str, call: Call) -> list[Array]:
        """Raises Failure."""
        if self._toolchain.choice is not None or call.in_new_process:
            results = self._run_tool(uri, call)
        else:
            with self._worker(uri, call.module) as worker:
                request = "call", call.module.digest, call.module.function, call.arguments()
                results = worker.ask(request, self._timeout)
        return [_typed(*result, type_) for result, type_ in zip(results, call.outputs, strict=True)]

    def time(self, uri: str, call: Call, samples: int, seconds: float) -> list[float]:
        """Samples of the seconds that a call takes, with its data already on the device."""
        tool = self._toolchain.runner.with_name("iree-benchmark-module")
        options = ["--benchmark_format=json", "--time_unit=us"]
        options += [f"--benchmark_repetitions={samples}", f"--benchmark_min_time={seconds}s"]
        with tempfile.TemporaryDirectory(prefix="opspec-") as scratch:
            report = json.loads(self._stock(tool, uri, call, Path(scratch), options))
        runs = (run for run in report["benchmarks"] if run["run_type"] == "iteration")
        return [run["real_time"] * 1e-6 for run in runs]

    def close(self) -> None:
        for worker in [worker for workers in self._workers.values() for worker in workers]:
            if not worker.busy:
                worker.end()

    @contextlib.contextmanager
    def _worker(self, uri: str, module: Module) -> Iterator["_Worker"]:
        with self._changed:
            workers = self._workers.setdefault(uri, [])
            while (worker := self._free_worker(workers, uri, module)) is None:
                self._changed.wait()
            worker.busy = True
            fresh = worker.reserve(module)
        broken = True  # after any error the device's state is not to be trusted
        try:
            worker.pause(False)
            if fresh:
                worker.ask(("load", module.digest, module.data, worker.loaded[:-1]), self._timeout)
            yield worker
            worker.pause(uri.startswith("vulkan"))  # idle, it would spin on lavapipe
            broken = False
        finally:
            if broken:
                worker.end()
            with self._changed:
                worker.busy = False
                if broken:
                    workers.remove(worker)
                self._changed.notify_all()

    def _free_worker(self, workers: list["_Worker"], uri: str, module: Module) -> "_Worker | None":
        self._processes.check()
        on_gpu = not uri.startswith("local")
        holders = [worker for worker in workers if module.digest in worker.loaded]
        idle = [worker for worker in workers if not worker.busy]
        # A GPU's driver compiles a module again as it loads, which takes longer than to wait.
        if holders and (on_gpu or any(worker in idle for worker in holders)):
            return next((worker for worker in holders if worker in idle), None)
        if not idle and not (on_gpu and len(workers) >= _WORKERS_PER_GPU):
            workers.append(_Worker(uri, self.threads, self._processes))
            return workers[-1]
        return min(idle, key=lambda worker: worker.last_used, default=None)

    def _run_tool(self, uri: str, call: Call) -> list[tuple[Sequence[int], Array]]:
        """Another IREE's modules need its own runtime, and its stock tool is the stable way in."""
        with tempfile.TemporaryDirectory(prefix="opspec-") as scratch:
            files = [Path(scratch, f"output{n}.bin") for n in range(len(call.outputs))]
            for file in files:
                file.touch()
            options = [f"--output=@{file}" for file in files]
            self._stock(self._toolchain.runner, uri, call, Path(scratch), options)
            results = zip(call.outputs, files, strict=True)
            return [(type_.shape, np.fromfile(file, np.uint8)) for type_, file in results]

    def _stock(self, tool: Path, uri: str, call: Call, folder: Path, options: list[str]) -> bytes:
        (folder / "module").write_bytes(call.module.data)
        command = [str(tool), f"--device={uri}", f"--module={folder}/module"]
        command += [f"--function={call.module.function}"]
        command += [f"--task_topology_group_count={self.threads}"]
        for position, (array, shape) in enumerate(call.arguments()):
            (file := folder / f"{position}.bin").write_bytes(
                np.broadcast_to(array, shape).tobytes()
            )
            dtype = dtype_of(array)
            assert dtype
            command += [f"--input={signature(TensorType(dtype, shape))}=@{file}"]
        done = self._processes.run(command + options, self._timeout, "run")
        if done.returncode:
            log = done.stderr.decode(errors="replace").strip()[-1000:]
            raise Failure("crash", "run", f"{tool.name} {death(done.returncode)}\n{log}".strip())
        return done.stdout


def _typed(shape: Sequence[int], data: Array, type_: TensorType) -> Array:
    if tuple(shape) != type_.shape or data.size != type_.nbytes:
        got = f"{data.size} bytes in the shape {list(shape)}"
        raise Failure("wrong_result", "compare", f"an output should be {type_}, and is {got}")
    if type_.dtype == BOOL:  # kept as bytes if one was never written, so that it equals neither
        data = data if (data == SENTINEL_BYTE).any() else data != 0
        return data.reshape(shape)
    return data.view(type_.dtype.numpy).reshape(shape)


class _Worker:
    def __init__(self, uri: str, threads: int, processes: Processes) -> None:
        self._processes = processes
        self._paused = False
        self.busy = False
        self.last_used = 0.0
        self.loaded: list[str] = []  # digests, the most recently used last
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed in `end`)
        limits = {"LP_NUM_THREADS": str(threads), "OPENBLAS_NUM_THREADS": "1"}
        # By path and with -P: it needs nothing of ours, and nothing from the working folder.
        command = [
            sys.executable,
            "-P",
            str(Path(__file__).with_name("worker.py")),
            uri,
            str(threads),
        ]
        pipe = subprocess.PIPE
        self._child = processes.start(
            command, stdin=pipe, stdout=pipe, stderr=self._log, env=limits | dict(os.environ)
        )

    def reserve(self, module: Module) -> bool:
        """Counts the module as loaded, and says whether it has yet to be."""
        others = [digest for digest in self.loaded if digest != module.digest]
        fresh = len(others) == len(self.loaded)
        self.loaded = [*others[1 - _MODULES_KEPT :], module.digest]
        self.last_used = time.monotonic()
        return fresh

    def pause(self, paused: bool) -> None:
        if paused != self._paused:
            self._child.send_signal(signal.SIGSTOP if paused else signal.SIGCONT)
            self._paused = paused

    def ask(self, request: tuple[Any, ...], timeout: float) -> Any:
        child = self._child
        assert child.stdin and child.stdout
        with self._processes.deadline(child, timeout, "run", "the kernel"):
            try:
                pickle.dump(request, child.stdin, protocol=5)
                child.stdin.flush()
                succeeded, answer = pickle.load(child.stdout)
            except (OSError, EOFError, pickle.UnpicklingError):
                how = death(child.wait())
                self._log.seek(0)
                log = self._log.read().decode(errors="replace").strip()[-1000:]
                raise Failure(
                    "crash", "run", f"the kernel's process {how}\n{log}".strip()
                ) from None
        if not succeeded:
            raise Failure("crash", "run", f"IREE's runtime failed: {answer[:1000]}")
        return answer

    def end(self) -> None:
        self._processes.end(self._child)
        self._log.close()
