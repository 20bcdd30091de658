"""Calls a compiled function on a device, always in another process."""

import functools
import json
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from opspec.backends.failure import Failure
from opspec.backends.iree import shims
from opspec.backends.iree.compiler import Compiler
from opspec.backends.iree.grouping import compute_selector
from opspec.backends.iree.parameters import Parameters, link_parameters
from opspec.backends.iree.toolchain import Toolchain
from opspec.backends.poison import POISON_BYTE
from opspec.backends.protocol import Resources
from opspec.backends.workers import WorkerKind, WorkerPool
from opspec.base.cache import GROUP_PREFIX, Module
from opspec.result.findings import Died
from opspec.verdict.report import SENTINEL_BYTE, make_prefill
from opspec_lowering.graph import Array, Shape, TensorType
from opspec_lowering.graph.dtypes import BOOL, dtype_of
from opspec_lowering.graph.packing import carrier, from_carrier, to_carrier

# Each result's shape and bytes; and each input's bytes, or None if they are as they were.
_Raw = tuple[Sequence[tuple[Sequence[int], Array]], Sequence[Array | None]]


@dataclass(frozen=True)
class Call:
    """One call of a compiled function: its inputs, its outputs' types, and how it is watched."""

    module: Module
    inputs: Sequence[Array]
    outputs: Sequence[TensorType]
    output_buffers: bool = True  # whether the function takes them, after its inputs
    in_new_process: bool = False  # where no earlier call has left anything in memory
    takes_any_input: bool = False  # as our lowering does: it neither traps nor hangs
    tied: Collection[int] = ()  # the outputs that it takes no buffer for even so
    poisons: bool = True  # whether to fill the buffers that the function allocates for itself
    parameters: Parameters = field(default_factory=dict)

    def arguments(self) -> list[tuple[Array, Shape]]:
        """Each array, and the shape that it is stretched to."""
        own = (carrier(t) for n, t in enumerate(self.outputs) if n not in self.tied)
        buffers = [(make_prefill(t.dtype), tuple(map(int, t.shape))) for t in own]
        inputs = [(array, array.shape) for array in map(to_carrier, self.inputs)]
        return inputs + buffers * self.output_buffers


def format_signature(type_: TensorType) -> str:
    """An argument's or result's type, as iree-run-module spells it."""
    type_ = carrier(type_)
    return "x".join([*map(str, map(int, type_.shape)), type_.dtype.mlir])


class Devices:
    """Makes calls in workers, or with the stock tools where another release was chosen."""

    def __init__(self, toolchain: Toolchain, resources: Resources) -> None:
        self._toolchain = toolchain
        self._resources = resources
        self._workers: dict[str, WorkerPool] = {}
        self._compile_shim = functools.cache(Compiler(toolchain, resources).compile_shim)

    def expect(self, uri: str) -> None:
        if self._toolchain.choice is None:
            self._get_pool(uri).start_one()

    def run(self, uri: str, call: Call) -> tuple[list[Array], list[Array], int]:
        """The outputs, what the inputs then hold, and the worker's id, if any. Raises Failure."""
        run = self._run_in_worker if self._toolchain.choice is None else self._run_tool
        # Waiting would hide a race among its own steps, and its outputs are marked in any event.
        if _waits_for_fills(uri) and call.output_buffers:
            call = replace(call, poisons=False)
        (results, buffers), process = run(uri, call)
        if len(results) != len(call.outputs):
            raise Failure("crash", "run", f"{len(results)} results for {len(call.outputs)} outputs")
        outputs = [
            _decode_output(*each, type_) for each, type_ in zip(results, call.outputs, strict=True)
        ]
        return outputs, list(map(_read_input, call.inputs, buffers)), process

    def time(self, uri: str, call: Call, samples: int, seconds: float) -> list[float]:
        """Samples of the seconds that a call takes, with its data already on the device."""
        tool = self._toolchain.runner.with_name("iree-benchmark-module")
        options = ["--benchmark_format=json", "--time_unit=us"]
        options += [f"--benchmark_repetitions={samples}", f"--benchmark_min_time={seconds}s"]
        with tempfile.TemporaryDirectory(prefix="opspec-") as scratch:
            folder, module = Path(scratch), call.module
            options += _write_modules(folder, [module.data], module.function)
            report = json.loads(self._run_stock_tool(tool, uri, call, folder, options))
        runs = (run for run in report["benchmarks"] if run["run_type"] == "iteration")
        return [run["real_time"] * 1e-6 for run in runs]

    def close(self) -> None:
        for workers in list(self._workers.values()):
            workers.close()

    def _get_pool(self, uri: str) -> WorkerPool:
        if uri not in self._workers:
            service = WorkerKind(
                Path(__file__).with_name("worker.py"),
                [uri, str(POISON_BYTE), "wait" * _waits_for_fills(uri)],
                "IREE's runtime",
                on_gpu=not uri.startswith("local"),
                spins=uri.startswith("vulkan"),  # on lavapipe
            )
            self._workers.setdefault(uri, WorkerPool(service, self._resources))
        return self._workers[uri]

    def _run_in_worker(self, uri: str, call: Call) -> tuple[_Raw, int]:
        module, workers = call.module, self._get_pool(uri)
        weights = " ".join(f"{scope} {each.digest}" for scope, each in call.parameters.items())
        key = f"{module.digest} {call.poisons} {weights}"

        def prepare() -> object:
            scopes = {scope: each.refer() for scope, each in call.parameters.items()}
            return _prepare_module(call), scopes

        # A CPU reads them in their file, which is mapped read-only.
        copied = "" if uri.startswith("local") else weights
        with workers.acquire(key, prepare, call.in_new_process, copied) as worker:
            raw: _Raw = worker.ask(
                "call",
                module.function,
                _find_selector(module),
                call.arguments(),
                len(call.inputs),
                call.takes_any_input,
            )
        return raw, worker.pid

    def _run_tool(self, uri: str, call: Call) -> tuple[_Raw, int]:
        """Another IREE's modules need its own runtime, and its stock tool is the stable way in."""
        data, function = call.module.data, call.module.function
        counts = len(call.arguments()), len(call.inputs), len(call.outputs)
        reader = self._compile_shim(shims.write_reader(data, function, *counts))
        modules = [_prepare_module(call), shims.bind_reader(reader, data, function)]
        if call.poisons and shims.allocates(data):
            poisoner = self._compile_shim(shims.write_poisoner(data, _waits_for_fills(uri)))
            modules.insert(0, shims.bind_poisoner(poisoner))
        with tempfile.TemporaryDirectory(prefix="opspec-") as scratch:
            folder = Path(scratch)
            files = [folder / f"output{n}.bin" for n in range(len(call.outputs) + len(call.inputs))]
            for file in files:
                file.touch()
            options = _write_modules(folder, modules, "main")
            options += [f"--output=@{file}" for file in files]
            self._run_stock_tool(self._toolchain.runner, uri, call, folder, options)
            held = [np.fromfile(file, np.uint8) for file in files]
        shapes = [carrier(type_).shape for type_ in call.outputs]
        return (list(zip(shapes, held, strict=False)), held[len(shapes) :]), 0

    def _run_stock_tool(
        self, tool: Path, uri: str, call: Call, folder: Path, options: list[str]
    ) -> bytes:
        command = [str(tool), f"--device={uri}"]
        command += [f"--task_topology_group_count={self._resources.threads}"]
        command += link_parameters(call.parameters, folder)
        for position, (array, shape) in enumerate(call.arguments()):
            (file := folder / f"{position}.bin").write_bytes(
                np.broadcast_to(array, shape).tobytes()
            )
            command += [
                f"--input={format_signature(TensorType(_find_type(array).dtype, shape))}=@{file}"
            ]
        done = self._resources.processes.run(command + options, self._resources.timeout, "run")
        if done.returncode:
            log = done.stderr.decode(errors="replace").strip()[-1000:]
            raise Failure("crash", "run", Died(tool.name, done.returncode, log))
        return done.stdout


def _waits_for_fills(uri: str) -> bool:
    """With fills of poison in its queue, IREE's Vulkan driver now and then loses lavapipe."""
    return uri.startswith("vulkan")


def _prepare_module(call: Call) -> bytes:
    return shims.redirect_allocations(call.module.data) if call.poisons else call.module.data


def _write_modules(folder: Path, modules: Sequence[bytes], function: str) -> list[str]:
    """Gives the options with which a stock tool calls this function of the last one."""
    files = [folder / f"module{n}" for n in range(len(modules))]
    for file, data in zip(files, modules, strict=True):
        file.write_bytes(data)
    return [*(f"--module={file}" for file in files), f"--function={function}"]


def _find_selector(module: Module) -> int | None:
    return compute_selector(module.key) if module.function.startswith(GROUP_PREFIX) else None


def _find_type(array: Array) -> TensorType:
    dtype = dtype_of(array)
    assert dtype
    return TensorType(dtype, array.shape)


def _read_input(given: Array, data: Array | None) -> Array:
    if data is None:
        return given
    type_ = _find_type(given)
    stored = carrier(type_)
    if data.size != stored.nbytes:
        raise Failure("crash", "run", f"an input of {type_} came back as {data.size} bytes")
    return from_carrier(data.view(stored.dtype.numpy).reshape(stored.shape), type_)


def _decode_output(shape: Sequence[int], data: Array, type_: TensorType) -> Array:
    if type_.dtype.bits == 4:
        return from_carrier(_decode_output(shape, data, carrier(type_)), type_)
    if tuple(shape) != type_.shape or data.size != type_.nbytes:
        got = f"{data.size} bytes in the shape {list(shape)}"
        raise Failure("wrong_result", "compare", f"an output should be {type_}, and is {got}")
    if type_.dtype == BOOL:  # kept as bytes if one was never written, so that it equals neither
        data = data if ((data == SENTINEL_BYTE) | (data == POISON_BYTE)).any() else data != 0
        return data.reshape(shape)
    return data.view(type_.dtype.numpy).reshape(shape)
