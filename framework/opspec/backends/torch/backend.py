"""The targets `torch` and `inductor`, with a device after a colon."""

import ast
import dataclasses
import importlib.metadata
import pickle
import re
import sys
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from opspec.backends.emitting import emit_graph, read_key_value_flags, require_extra
from opspec.backends.host import read_cpu_info
from opspec.backends.liberties import list_torch_liberties
from opspec.backends.processes import run_tool
from opspec.backends.protocol import Backend, CompileTask, Device, Resources, Target, TargetRequest
from opspec.backends.remote import RemoteExecutable, RemoteSession, pack_arrays, pack_constants
from opspec.backends.scripts import COMPARISON, assemble_script, format_arrays
from opspec.backends.torch.inductor import CachedCompile, InductorCache
from opspec.backends.weights import find_weights
from opspec.backends.workers import WorkerKind, WorkerPool
from opspec.base.cache import digest_bytes
from opspec.base.markdown import format_code_block
from opspec.errors import OpspecError
from opspec.program import fingerprint
from opspec.program.program import Program
from opspec.result.status import Stage
from opspec_lowering.emit.emission import Emission
from opspec_lowering.graph import Array
from opspec_lowering.graph.errors import suggestion

if TYPE_CHECKING:
    from opspec_lowering.emit.torch import Script

_NAME_OF_DEVICE = """\
import sys, torch
device = torch.zeros(1, device=sys.argv[1]).device
print(getattr(torch.get_device_module(device), "get_device_name", str)(device))
"""
_TRY_OPTIONS = """\
import pickle, sys, torch
try:
    torch.compile(lambda: None, options=pickle.load(sys.stdin.buffer))
except (RuntimeError, TypeError, ValueError) as error:
    from torch._inductor import list_options
    why = " ".join(str(error).partition(", known options")[0].split())
    print(why, *list_options(), sep="\\n")
"""
TENSOR_CODE = """\
def tensor(array):
    bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
    return bits.view(getattr(torch, array.dtype.name)).to(device)
"""


@dataclass(frozen=True)
class PyTorch(Backend):
    bisection: Path | None = None  # the state of PyTorch's bisector, which each compile obeys

    title = "PyTorch"

    @classmethod
    def open(cls, release: str | None) -> Self:
        if release is not None:
            raise OpspecError(f"opspec runs the installed PyTorch: pip install torch=={release}")
        require_extra("torch", "this target", "torch")
        return cls()

    @classmethod
    def check_variant(cls, kind: str, variant: str) -> None:
        if not re.fullmatch(r"([a-z]\w*(:\d+)?)?", variant):
            raise OpspecError(f"'{variant}' is not a device of PyTorch's, such as cuda or cuda:1")

    @cached_property
    def version(self) -> str:
        found = re.match(r"\d+\.\d+\.\d+", importlib.metadata.version("torch"))
        return found[0] if found else "unknown"

    def target(self, request: TargetRequest) -> Target:
        flags = read_key_value_flags(request)
        if flags and request.kind == "torch":
            raise OpspecError(f"{request.name} compiles nothing, so it takes no flag: {flags[0]}")
        uri = request.device or request.variant or "cpu"
        device, family = find_device(uri), uri.partition(":")[0]
        plain = Target(request.name, request.kind, family, flags, device, self)
        if flags:
            _check_options(plain)
        taken = list_torch_liberties(request.kind == "inductor", family != "cpu", flags)
        return dataclasses.replace(plain, allow_with=taken)

    def session(self, resources: Resources) -> "PyTorchSession":
        return PyTorchSession(resources, self.bisection)

    def emit(self, task: CompileTask) -> Emission["Script"]:
        return emit_script(task.program, for_compile=task.target.kind == "inductor")

    def source(self, task: CompileTask) -> str:
        return self.emit(task).code.source

    def reproducer(
        self,
        task: CompileTask,
        stage: Stage,
        expected: Callable[[], Mapping[str, Array]],
        spec: str,
    ) -> list[str]:
        note = "PyTorch's tracker also asks for the output of `python -m torch.utils.collect_env`."
        return [format_code_block(self.write_script(task, expected()), "python"), note]

    def write_script(self, task: CompileTask, expected: Mapping[str, Array]) -> str:
        module, options = self.emit(task).code, _read_compile_options(task.target)
        lines = [
            "model = Model({name: tensor(array) for name, array in constants.items()})",
            "arguments = [tensor(array) for array in inputs.values()]",
        ]
        lines += [
            f"arguments[{at}] = arguments[{at}].as_strided{view}"
            for at, view in enumerate(module.views)
            if view
        ]
        if options is not None:
            lines += [
                f"torch._dynamo.maybe_mark_dynamic(arguments[{at}], {list(axes)})"
                for at, axes in enumerate(module.dynamic_axes)
                if axes
            ]
            given = f", options={options}" if options else ""
            parts = ["model"] if module.stages is None else [f"model.{x}" for x in module.stages]
            lines += [
                f"{each} = torch.compile({each}, fullgraph=True{given})  # compare without"
                for each in parts
            ]
        lines.append("outputs = [each.cpu().double().numpy() for each in model(*arguments)]")
        return assemble_script(
            "import torch\nimport torch.nn.functional as F",
            f"device = {task.target.device.uri!r}",
            module.source,
            TENSOR_CODE,
            format_arrays("constants", module.constants),
            format_arrays("inputs", task.program.inputs),
            format_arrays("expected", expected),
            "\n".join([*lines, COMPARISON]),
        )


@cache
def find_device(uri: str) -> Device:
    """The device of this name, such as `cuda:1`. Raises OpspecError if PyTorch cannot use it."""
    if uri == "cpu":
        # PyTorch has other kernels for it, with faults of their own.
        has_avx512 = "avx512f" in read_cpu_info("flags").split()
        return Device(uri, f"{read_cpu_info()} with AVX-512" if has_avx512 else read_cpu_info())
    done = run_tool([sys.executable, "-P", "-c", _NAME_OF_DEVICE, uri], 300)
    if done.returncode:
        lines = done.stderr.decode(errors="replace").strip().splitlines()
        why = next((line for line in reversed(lines) if "Error" in line), "it failed")
        raise OpspecError(f"PyTorch cannot use the device {uri}: {why[:300]}")
    return Device(uri, done.stdout.decode().strip(), is_gpu=True)


def emit_script(
    program: Program, for_export: bool = False, for_compile: bool = False
) -> Emission["Script"]:
    from opspec_lowering.emit.torch import to_torch

    return emit_graph(program, partial(to_torch, for_export=for_export, for_compile=for_compile))


def serialize_script(module: "Script", program: Program) -> bytes:
    """All that tells one module and its arguments' types from another."""
    types = repr((program.graph.inputs, module.views))
    return repr((module.source, fingerprint.of_arrays(module.constants), types)).encode()


def _read_compile_options(target: Target) -> dict[str, Any] | None:
    """Those of torch.compile; None for eager."""

    def value(text: str) -> Any:
        try:
            return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
        except (ValueError, SyntaxError):
            return text

    pairs = (flag.split("=", 1) for flag in target.flags)
    return {key: value(text) for key, text in pairs} if target.kind == "inductor" else None


def _check_options(target: Target) -> None:
    """Raises OpspecError for one that Inductor lacks, or for a value of another type."""
    options = _read_compile_options(target) or {}
    done = run_tool([sys.executable, "-P", "-c", _TRY_OPTIONS], 300, pickle.dumps(options))
    if lines := done.stdout.decode(errors="replace").splitlines():
        why, *known = lines
        hint = next((suggestion(key, known) for key in options if key not in known), "")
        raise OpspecError(f"{target.backend} refuses the flags of {target.name}: {why}{hint}")


class PyTorchSession(RemoteSession):
    def __init__(self, resources: Resources, bisection: Path | None = None) -> None:
        super().__init__(resources)
        self._bisection = bisection
        self._cache = InductorCache(resources)

    def compile(self, task: CompileTask) -> RemoteExecutable:
        program, options = task.program, _read_compile_options(task.target)
        module = emit_script(program, for_compile=options is not None).code
        device = str(task.target.device.uri)
        outputs, weights = program.graph.outputs, find_weights(program)

        def payload() -> object:
            examples = [] if options is None else pack_arrays(program.inputs.values())
            filed = weights.refer() if weights else {}
            places = {at: filed[name] for at, name in module.graph_names.items() if name in filed}
            constants = pack_constants(module.constants, places), module.graph_names
            sizes = [ref.type.nbytes for ref in outputs.values()]
            layouts = module.dynamic_axes, module.views
            return module.source, module.stages, *constants, *layouts, sizes, options, examples

        def find_workers(environment: Mapping[str, str]) -> WorkerPool:
            service = WorkerKind(
                Path(__file__).with_name("worker.py"),
                [device, str(self._bisection or "")],
                "PyTorch",
                {"TORCHINDUCTOR_COMPILE_THREADS": "1", **environment},
                on_gpu=device != "cpu",
                load_stage="run" if options is None else "compile",
            )
            return self.workers(service)

        key = digest_bytes(serialize_script(module, program) + repr(options).encode())
        if self._bisection:  # each step compiles the same module in another way
            key = uuid.uuid4().hex
        if options is None:
            return RemoteExecutable(find_workers({}), key, payload, outputs, weights=weights)
        workers = find_workers(self._cache.environment)
        return CachedCompile(
            workers, key, payload, outputs, self._cache, find_workers, weights=weights
        )

    def close(self) -> None:
        super().close()
        self._cache.close()
