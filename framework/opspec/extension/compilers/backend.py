"""The back end behind `define_compiler`'s targets. Each compiler is a subclass of its own."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

from opspec.backends.emitting import (
    emit_graph,
    read_key_value_flags,
    require_extra,
    require_whole_bytes,
)
from opspec.backends.host import read_cpu_info
from opspec.backends.liberties import ByOp
from opspec.backends.protocol import Backend, CompileTask, Device, Resources, Target, TargetRequest
from opspec.backends.remote import RemoteSession
from opspec.backends.scripts import COMPARISON, assemble_script, format_arrays
from opspec.base.markdown import format_code_block
from opspec.errors import OpspecError
from opspec.extension.compilers.calls import Compilation, bind_model, call_model, compile_model
from opspec.extension.hosting import HostedExecutable, Steps
from opspec.extension.kernels.binding import Binding
from opspec.extension.kernels.calls import Call
from opspec.harness.sources import locate_function
from opspec.program.fingerprint import digest_program
from opspec.program.liberties import Liberties
from opspec.result.status import Stage
from opspec.run.user_code.definitions import Definition
from opspec_lowering.emit.emission import Emission
from opspec_lowering.graph import Array
from opspec_lowering.graph.errors import suggestion

if TYPE_CHECKING:
    import onnx

_STEPS = Steps(call_model, bind_model, compile_model)


@dataclass(frozen=True)
class Compiler:
    """What `define_compiler` was told."""

    definition: Definition
    file: Path  # that made the call
    version: str
    opset: int | None
    allow: Liberties
    allow_with: ByOp
    device: str


@dataclass(frozen=True)
class OwnCompiler(Backend):
    compiler: ClassVar[Compiler]

    @classmethod
    def open(cls, release: str | None) -> Self:
        if release is not None:
            raise OpspecError(f"a compiler of your own has no other releases, got @{release}")
        require_extra("onnx", f"the target {cls.title}", "onnx")
        return cls()

    @classmethod
    def check_variant(cls, kind: str, variant: str) -> None:
        if variant:
            raise OpspecError(f"{kind} takes nothing after a colon; its function may take flags")

    @property
    def version(self) -> str:
        return self.compiler.version

    def __str__(self) -> str:
        return self.title if self.version == "unknown" else super().__str__()

    def target(self, request: TargetRequest) -> Target:
        own, flags = self.compiler, read_key_value_flags(request)
        if request.device:
            raise OpspecError(f"{request.name} takes its device from define_compiler")
        _check_flags(request.name, own.definition.code, _parse_flags(flags))
        is_cpu = own.device.lower() == "cpu"
        device = Device(own.device, read_cpu_info() if is_cpu else own.device, not is_cpu)
        plain = Target(request.name, request.kind, "", flags, device, self)
        return dataclasses.replace(
            plain, allow=own.allow, allow_with=own.allow_with, takes_models=True
        )

    def session(self, resources: Resources) -> "CompilerSession":
        return CompilerSession(self, resources)

    def emit(self, task: CompileTask) -> Emission["onnx.ModelProto"]:
        from opspec_lowering.emit.onnx import NEWEST_OPSET, to_onnx

        newest = self.compiler.opset or NEWEST_OPSET
        return emit_graph(task.program, partial(to_onnx, newest=newest))

    def model(self, task: CompileTask) -> "onnx.ModelProto":
        """A user's comes without its large weights."""
        own = task.onnx_file
        return own.build_outline(task.program.graph) if own else self.emit(task).code

    def source(self, task: CompileTask) -> str:
        from opspec.backends.onnxruntime.reproducer import show_model

        return f"{show_model(task, self.model(task))}\n"

    def reproducer(
        self,
        task: CompileTask,
        stage: Stage,
        expected: Callable[[], Mapping[str, Array]],
        spec: str,
    ) -> list[str]:
        from opspec.backends.onnxruntime.reproducer import (
            format_imports,
            format_inputs,
            format_loading,
        )

        flags, model = _parse_flags(task.target.flags), self.model(task)
        parts = [
            format_loading(task, model, spec),
            f"run = compiler(model{f', **{flags}' if flags else ''})",
        ]
        if stage != "compile":
            parts += [
                format_inputs(task, model),
                format_arrays("expected", expected()),
                f"outputs = run(inputs)\n{COMPARISON}",
            ]
        code = assemble_script(format_imports(task), *parts)
        place = locate_function(self.compiler.definition.code)
        return [f"With the function at {place} as `compiler`:", format_code_block(code, "python")]


def _parse_flags(flags: tuple[str, ...]) -> dict[str, str]:
    return dict(flag.split("=", 1) for flag in flags)


def _check_flags(name: str, function: Callable[..., object], flags: Mapping[str, str]) -> None:
    try:
        signature = inspect.signature(function)
    except ValueError:  # a builtin, whose call will say what it does not take
        return
    try:
        signature.bind(None, **flags)
    except TypeError as error:
        unknown = next((key for key in flags if key not in signature.parameters), "")
        hint = suggestion(unknown, list(signature.parameters)[1:]) if unknown else ""
        what = f"the function of {name} must take a model, and each flag by name"
        raise OpspecError(f"{locate_function(function)}: {what}: {error}{hint}") from None


class CompilerSession(RemoteSession):
    def __init__(self, backend: OwnCompiler, resources: Resources) -> None:
        super().__init__(resources)
        self._backend = backend

    def compile(self, task: CompileTask) -> HostedExecutable:
        graph, definition = task.program.graph, self._backend.compiler.definition
        inputs = {ref.name: ref.type for ref in graph.inputs}
        outputs = {name: ref.type for name, ref in graph.outputs.items()}
        call = Call(Binding({name: name for name in inputs}), inputs, list(inputs), outputs)
        model, own = self._backend.model(task), task.onnx_file
        held = Compilation(model.SerializeToString(), _parse_flags(task.target.flags), call)
        if own:
            require_whole_bytes(graph, self._backend)
            held.folder, held.digest = own.path.absolute().parent, digest_program(task.program)
        on_gpu = task.target.device.is_gpu
        return HostedExecutable(self, definition, _STEPS, held, graph.outputs, on_gpu)
