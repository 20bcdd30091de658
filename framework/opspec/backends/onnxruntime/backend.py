"""The targets `onnxruntime`, `onnxruntime:PROVIDER` and `onnxruntime@RELEASE`."""

import dataclasses
import importlib.util
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from packaging.version import Version

from opspec.backends.emitting import (
    emit_graph,
    name_inputs,
    read_key_value_flags,
    require_extra,
    require_whole_bytes,
)
from opspec.backends.failure import Unsupported
from opspec.backends.host import read_cpu_info
from opspec.backends.liberties import list_onnx_runtime_liberties
from opspec.backends.onnxruntime.flags import Flags, find_fault, parse_flags
from opspec.backends.onnxruntime.optimizers import list_rules, list_transformers
from opspec.backends.processes import run_tool
from opspec.backends.protocol import Backend, CompileTask, Device, Resources, Target, TargetRequest
from opspec.backends.releases import ONNX_RUNTIME
from opspec.backends.remote import RemoteExecutable, RemoteSession
from opspec.backends.weights import WEIGHTS_FILE, Weights, find_weights
from opspec.backends.workers import WorkerKind
from opspec.base.cache import digest_bytes
from opspec.base.markdown import format_code_block
from opspec.errors import OpspecError
from opspec.program.liberties import liberties_named
from opspec.program.onnx import (
    Place,
    count_bytes,
    find_element_type,
    find_external_tensors,
    read_place,
    write_place,
)
from opspec.result.status import Stage
from opspec_lowering.emit.emission import Emission
from opspec_lowering.graph import Array, Ref
from opspec_lowering.graph.errors import suggestion
from opspec_lowering.graph.extents import is_dynamic
from opspec_lowering.graph.packing import is_packed
from opspec_lowering.graph.weights import list_weights

if TYPE_CHECKING:
    import onnx

CPU = "CPUExecutionProvider"
# The first release that is known to run each opset.
_OPSETS = {"1.15": 19, "1.17": 20, "1.18": 21, "1.22": 22, "1.23": 23, "1.32": 28}
_FIRST_FOR_NUMPY_2, _FIRST_TO_BIND_ANY_DTYPE = Version("1.19"), Version("1.20")
_FIRST_TO_TAKE_A_FOLDER = Version("1.21")
_FIRST_TO_TAKE_MAPPED_DATA = Version("1.24")
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_NO_FALLBACK = "session.disable_cpu_ep_fallback"


@dataclass(frozen=True)
class OnnxRuntime(Backend):
    folder: Path  # that holds the package
    release: str | None = None

    title = "ONNX Runtime"
    oldest = next(iter(_OPSETS))

    @classmethod
    def open(cls, release: str | None) -> Self:
        require_extra("onnxruntime", "the target onnxruntime", "onnx")
        if release is None:
            require_extra("onnxruntime", "the target onnxruntime", "onnxruntime")
            found = importlib.util.find_spec("onnxruntime")
            assert found and found.origin
            return cls(Path(found.origin).parent.parent)
        if not re.fullmatch(r"\d+\.\d+(\.\d+)?", release) or Version(release) < Version(cls.oldest):
            raise OpspecError(
                f"'{release}' is not a release of ONNX Runtime from {cls.oldest} on, such as 1.20.1"
            )
        wanted = [f"onnxruntime=={release}.*"]
        if Version(release) < _FIRST_FOR_NUMPY_2:
            wanted.append("numpy<2")
        return cls(ONNX_RUNTIME.fetch_release(release, wanted), release)

    @classmethod
    def check_variant(cls, kind: str, variant: str) -> None:
        if not re.fullmatch(r"\w*", variant):
            raise OpspecError(f"'{variant}' is not an execution provider's name, such as cuda")

    @cached_property
    def version(self) -> str:
        text = (self.folder / "onnxruntime/__init__.py").read_text(encoding="utf-8")
        found = re.search(r'__version__ = "(\d+\.\d+\.\d+)', text)
        return found[1] if found else "unknown"

    @property
    def choice(self) -> str | None:
        return self.release

    def fusions(self, target: Target) -> tuple[str, ...]:
        return ("auto", "split")

    def is_from(self, release: Version) -> bool:
        return self.version == "unknown" or Version(self.version) >= release

    @property
    def environment(self) -> dict[str, str]:
        paths = filter(None, [str(self.folder), os.environ.get("PYTHONPATH")])
        return {"PYTHONPATH": os.pathsep.join(paths)} if self.release else {}

    def target(self, request: TargetRequest) -> Target:
        flags = read_key_value_flags(request)
        variant = (request.variant or request.device or "cpu").lower()
        provider = CPU if variant == "cpu" else self._find_provider(variant)
        if fault := find_fault(flags, self.folder, provider != CPU):
            raise OpspecError(f"{self} refuses the flags of {request.name}: {fault}")
        self._check_optimizers(parse_flags(flags), provider)
        device = Device(provider, read_cpu_info() if provider == CPU else provider, provider != CPU)
        plain = Target(request.name, request.kind, variant, flags, device, self)
        allow = liberties_named(() if provider == CPU else "tf32,narrow")
        taken = list_onnx_runtime_liberties(provider != CPU)
        return dataclasses.replace(plain, allow=allow, allow_with=taken, takes_models=True)

    def _check_optimizers(self, flags: Flags, provider: str) -> None:
        if flags.disabled:
            known = list_transformers(self.folder, provider, flags.entries) + list_rules(
                self.folder
            )
            if name := next((name for name in flags.disabled if name not in known), ""):
                raise OpspecError(f"{self} has no optimizer '{name}'{suggestion(name, known)}")

    def _find_provider(self, word: str) -> str:
        first = f"import sys; sys.path.insert(0, {str(self.folder)!r})\n" if self.release else ""
        code = f"{first}import onnxruntime; print(*onnxruntime.get_available_providers())"
        names = run_tool([sys.executable, "-P", "-c", code]).stdout.decode().split()
        known = {name.lower().removesuffix("executionprovider"): name for name in names}
        if provider := known.get(word.removesuffix("executionprovider")):
            return provider
        hint = suggestion(word, known) or f"; it has {', '.join(known) or 'none that loads'}"
        raise OpspecError(f"this build of {self} has no execution provider '{word}'{hint}")

    def session(self, resources: Resources) -> "OnnxRuntimeSession":
        return OnnxRuntimeSession(self, resources)

    def model(self, task: CompileTask) -> "onnx.ModelProto":
        """For a script. A user's comes without its large weights."""
        own = task.onnx_file
        return own.build_outline(task.program.graph) if own else self._emit(task, ()).code

    def emit(self, task: CompileTask) -> Emission["onnx.ModelProto"]:
        """Large weights are external data, where the release can be given that."""
        weights = list_weights(task.program.graph) * self.is_from(_FIRST_TO_TAKE_MAPPED_DATA)
        return self._emit(task, [x for x in weights if x.type.dtype.bits >= 8 or is_packed(x.type)])

    def _emit(self, task: CompileTask, external: Sequence[Ref]) -> Emission["onnx.ModelProto"]:
        from opspec_lowering.emit.onnx import to_onnx

        newest = max(opset for first, opset in _OPSETS.items() if self.is_from(Version(first)))
        return emit_graph(task.program, partial(to_onnx, newest=newest, external=external))

    def source(self, task: CompileTask) -> str:
        from opspec.backends.onnxruntime.reproducer import show_model

        return f"{show_model(task, self.model(task))}\n# {choose_flags(task).level}\n"

    def reproducer(
        self,
        task: CompileTask,
        stage: Stage,
        expected: Callable[[], Mapping[str, Array]],
        spec: str,
    ) -> list[str]:
        code = self.write_script(task, {} if stage == "compile" else expected(), spec=spec)
        return [
            f"With `pip install onnx onnxruntime=={self.version}`:",
            format_code_block(code, "python"),
        ]

    def write_script(
        self,
        task: CompileTask,
        expected: Mapping[str, Array],
        suspects: Sequence[str] = (),
        spec: str = "",
    ) -> str:
        from opspec.backends.onnxruntime.reproducer import write_reproducer

        return write_reproducer(
            task, self.model(task), choose_flags(task), expected, suspects, spec
        )


def choose_flags(task: CompileTask) -> Flags:
    flags = parse_flags(task.target.flags)
    if task.target.fusion == "split":
        flags = flags._replace(level="ORT_DISABLE_ALL")
    if task.target.device.uri != CPU and not _has_shape_arithmetic(task):
        flags.entries.setdefault(_NO_FALLBACK, "1")
    return flags


def _has_shape_arithmetic(task: CompileTask) -> bool:
    """A provider leaves that to the CPU, by design."""
    if own := task.onnx_file:
        dims = (n for each in own.model.graph.input for n in each.type.tensor_type.shape.dim)
        return any(n.dim_param for n in dims)
    return any(is_dynamic(n) for ref in task.program.graph.inputs for n in ref.type.shape)


def _list_extents(task: CompileTask, model: "onnx.ModelProto") -> dict[str, int]:
    """The size of each dynamic extent, by its name in the model."""
    declared = {each.name: each.type.tensor_type.shape.dim for each in model.graph.input}
    return {
        axis.dim_param: int(extent)
        for name, ref in zip(name_inputs(task, model), task.program.graph.inputs, strict=True)
        for axis, extent in zip(declared[name], ref.type.shape, strict=False)
        if axis.dim_param
    }


def _place_weights(task: CompileTask, model: "onnx.ModelProto") -> Weights | None:
    """Gives each external tensor of a model of ours its place in the weights' file."""
    external = [each for each in model.graph.initializer if each.data_location]
    if not (weights := find_weights(task.program) if external else None):
        return None
    for tensor in external:
        at = weights.spans[tensor.name]
        write_place(tensor, Place(WEIGHTS_FILE, at.start, at.stop - at.start))
    return weights


class OnnxRuntimeSession(RemoteSession):
    def __init__(self, backend: OnnxRuntime, resources: Resources) -> None:
        super().__init__(resources)
        self._backend = backend

    def compile(self, task: CompileTask) -> RemoteExecutable:
        backend, graph, provider = self._backend, task.program.graph, str(task.target.device.uri)
        for ref in (*graph.inputs, *graph.outputs.values()):
            is_foreign = ref.type.dtype.numpy.isbuiltin != 1
            if is_foreign and not backend.is_from(_FIRST_TO_BIND_ANY_DTYPE):
                raise Unsupported(f"{backend} cannot be given {ref.type.dtype} from Python")
        model = backend.model(task) if task.onnx_file else backend.emit(task).code
        flags, weights = choose_flags(task), None
        refs = (*graph.inputs, *graph.outputs.values())
        types = [
            (find_element_type(x.type), x.type.dtype.numpy.name, x.type.dtype.bits // 8)
            for x in refs
        ]
        shapes = [tuple(map(int, ref.type.shape)) for ref in graph.outputs.values()]
        must_probe = provider != CPU and _NO_FALLBACK not in flags.entries
        extents = _list_extents(task, model) if must_probe else {}
        data: bytes | str
        if task.onnx_file:
            require_whole_bytes(graph, backend)
            data = self._pack_users_model(task, flags.entries)
        else:
            weights = _place_weights(task, model)
            data = model.SerializeToString()
        payload = data, *flags, extents, name_inputs(task, model), types, shapes
        service = WorkerKind(
            Path(__file__).with_name("worker.py"),
            [provider],
            backend.title,
            backend.environment,
            on_gpu=provider != CPU,
            load_stage="compile",
        )
        start = (
            data
            if isinstance(data, bytes)
            else repr((data, Path(data).stat().st_mtime_ns)).encode()
        )
        key = digest_bytes(start + repr((payload[1:], weights and weights.digest)).encode())
        return RemoteExecutable(
            self.workers(service),
            key,
            lambda: (*payload, {WEIGHTS_FILE: weights.map_file()} if weights else {}),
            graph.outputs,
            weights=weights,
        )

    def _pack_users_model(self, task: CompileTask, entries: dict[str, str]) -> bytes | str:
        """Its path, unless it differs from its file. Then `entries` may gain its data's folder."""
        own, graph = task.onnx_file, task.program.graph
        assert own
        if own.is_as_saved(graph):
            return str(own.path.absolute())
        can_refer = self._backend.is_from(_FIRST_TO_TAKE_A_FOLDER)
        if not (can_refer or own.fits_one_message):
            raise Unsupported(f"{self._backend} reads external data only beside a model's file")
        model = own.build_model(graph, loads_external_data=not can_refer)
        if tensors := list(find_external_tensors(model)):
            # It follows no link out of the folder, and Hugging Face's cache is made of links.
            places = list(map(read_place, tensors))
            files = {each.file: (own.path.parent / each.file).resolve() for each in places}
            entries[_DATA_FOLDER] = folder = os.path.commonpath([x.parent for x in files.values()])
            for tensor, place in zip(tensors, places, strict=True):
                file = os.path.relpath(files[place.file], folder)
                write_place(tensor, Place(file, place.offset, count_bytes(tensor)))
        return bytes(model.SerializeToString())
