"""From a task to MLIR, a module and a function that can be called."""

import contextlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import cast

from opspec.backends.failure import Failure
from opspec.backends.iree.compiler import Compiler
from opspec.backends.iree.devices import Call, Devices
from opspec.backends.iree.parameters import Parameters, find_parameters
from opspec.backends.iree.toolchain import Toolchain
from opspec.backends.protocol import CallResult, CompileTask, Executable, Resources, Session, Target
from opspec.backends.weights import share_weights
from opspec.base.cache import Module, digest_bytes
from opspec.program import fingerprint
from opspec_lowering.emit.linalg.style import Fusion, Style
from opspec_lowering.graph import Array, TensorType
from opspec_lowering.graph.subgraphs import bodies
from opspec_lowering.graph.weights import SCOPE, list_weights

# Past these, a case's own compile time outweighs the fixed cost that a batch would share.
_BATCHABLE_CONSTANT_BYTES = 1 << 20
_BATCHABLE_NODES = 64


def emit_mlir(task: CompileTask, locations: bool = False) -> str:
    return task.program.mlir(_make_style(task, locations))


def _make_style(task: CompileTask, locations: bool = False) -> Style:
    fusion = cast(Fusion, task.target.fusion)
    return Style(fusion, task.target.stage_fusions, locations, task.output_buffers, True)


@dataclass
class CompiledFunction(Executable):
    devices: Devices
    target: Target
    module: Module
    outputs: Sequence[TensorType]
    prefills: bool = False
    is_shared: bool = False
    takes_any_input: bool = False
    tied: Collection[int] = ()  # the outputs that it takes no buffer for
    poisons: bool = True
    read_back: Sequence[int] = ()  # the inputs whose buffers hold the last outputs
    parameters: Parameters = field(default_factory=dict)

    def call(self, inputs: Mapping[str, Array], fresh: bool = False) -> CallResult:
        uri = str(self.target.device.uri)
        outputs, held, process = self.devices.run(uri, self._call(inputs, fresh))
        outputs += [held[place] for place in self.read_back]
        return CallResult(outputs, dict(zip(inputs, held, strict=True)), process)

    def with_output_types(self, types: Sequence[TensorType]) -> "CompiledFunction":
        return replace(self, outputs=types)

    def time(self, inputs: Mapping[str, Array], samples: int, seconds: float) -> list[float]:
        return self.devices.time(str(self.target.device.uri), self._call(inputs), samples, seconds)

    def _call(self, inputs: Mapping[str, Array], fresh: bool = False) -> Call:
        return Call(
            self.module,
            list(inputs.values()),
            self.outputs[: len(self.outputs) - len(self.read_back)],
            self.prefills,
            fresh,
            self.takes_any_input,
            self.tied,
            self.poisons,
            self.parameters,
        )


class IreeSession(Session):
    def __init__(self, toolchain: Toolchain, resources: Resources) -> None:
        self._cache = resources.cache
        self.compiler = Compiler(toolchain, resources)
        self.devices = Devices(toolchain, resources)

    def expect(self, target: Target) -> None:
        if target.device.uri:
            self.devices.expect(target.device.uri)

    def compile(self, task: CompileTask) -> CompiledFunction:
        key = self._make_key(task, lambda: self._emit(task))
        try:
            module = self.compiler.compile_alone(
                key, lambda: self._emit(task, locations=True), task.target
            )
        except Failure as failure:
            if own := task.program.mlir_file:
                failure.findings = tuple(
                    replace(each, location=each.location.replace("<stdin>", own.file))
                    for each in failure.findings
                )
            raise
        return self.function(task, module)

    def compile_together(self, tasks: Sequence[CompileTask]) -> list[Executable | None]:
        keys, texts = {}, dict[str, Callable[[], str]]()
        for task in filter(is_batchable, tasks):
            with contextlib.suppress(Exception, SystemExit):  # it will raise again, alone
                text = cache(partial(self._emit, task))
                keys[task] = self._make_key(task, text)
                texts[keys[task]] = text
        modules = self.compiler.compile_together(texts, tasks[0].target)
        found = (modules.get(keys.get(task, "")) for task in tasks)
        pairs = zip(tasks, found, strict=True)
        return [self.function(task, module) if module else None for task, module in pairs]

    def load(
        self,
        module: bytes,
        function: str,
        outputs: Sequence[TensorType],
        target: Target,
        weights: Mapping[str, Array],
    ) -> CompiledFunction:
        loaded = Module(module, digest_bytes(module), function)
        parameters = {SCOPE: share_weights(weights)} if weights else {}
        return CompiledFunction(self.devices, target, loaded, outputs, parameters=parameters)

    def close(self) -> None:
        self.devices.close()

    def _emit(self, task: CompileTask, locations: bool = False) -> str:
        return emit_mlir(task, locations)

    def _make_key(self, task: CompileTask, text: Callable[[], str]) -> str:
        """It goes by the MLIR, whose digest is noted so that a hit needs no lowering."""
        graph = fingerprint.of_lowering(
            task.program, _make_style(task), list_weights(task.program.graph)
        )
        digest = graph and self._cache.note(graph)
        if not digest:
            digest = digest_bytes(text().encode())
            if graph:
                self._cache.put_note(graph, digest)
        return self.compiler.make_key(digest, task.target)

    def function(self, task: CompileTask, module: Module) -> CompiledFunction:
        graph = task.program.graph
        types = [ref.type for ref in graph.outputs.values()]
        buffered, own = task.buffered_outputs, task.program.mlir_file
        tied = [n for n, name in enumerate(graph.outputs) if name not in buffered]
        return CompiledFunction(
            self.devices,
            task.target,
            module,
            types,
            bool(buffered) or (task.output_buffers and not own),
            not module.is_alone,
            takes_any_input=not (task.program.mlir_file or task.onnx_file),
            tied=tied,
            poisons=task.output_buffers,
            read_back=task.written_form.read_back if task.written_form else (),
            parameters=find_parameters(task),
        )


def is_batchable(task: CompileTask) -> bool:
    # A shared function has a wrapper of ours, and `in_place` is to test IREE's own.
    if task.program.mlir_file or task.program.graph.in_place:
        return False
    graph = task.program.graph
    if any(map(bodies, graph.nodes)):  # inside a branch of ours, its own may get other dispatches
        return False
    constant_bytes = sum(ref.type.nbytes for ref in graph.constants)
    return constant_bytes <= _BATCHABLE_CONSTANT_BYTES and len(graph.nodes) <= _BATCHABLE_NODES
