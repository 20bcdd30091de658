"""A graph as MLIR by way of ONNX or PyTorch, through the importers in IREE's wheel."""

import dataclasses
import importlib.metadata
import importlib.util
import logging
import re
import textwrap
import threading
import warnings
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from opspec.backends.binaries import digest_files
from opspec.backends.emitting import emit_graph
from opspec.backends.failure import Failure, Unsupported
from opspec.backends.iree.diagnostics import CompilerRejection
from opspec.backends.iree.parameters import name_last_arguments
from opspec.backends.iree.session import CompiledFunction, IreeSession
from opspec.backends.iree.toolchain import Toolchain
from opspec.backends.protocol import CompileTask, Executable, Resources, Target
from opspec.backends.remote import pack_constants
from opspec.backends.torch.backend import emit_script, serialize_script
from opspec.base.cache import Cache, Module, digest_bytes
from opspec.program.program import Program
from opspec_lowering.emit.emission import Emission
from opspec_lowering.graph.weights import list_weights

_NEWEST_OPSET = 22  # the front end has neither Attention nor RMSNormalization
_LEFT_OVER = re.compile(r"failed to legalize operation 'torch\.")
_OP = re.compile(r'(?:(?<=torch\.operator ")|(?<=name = ")(?=onnx)|(?<== torch\.)(?=aten))[\w.]+')
_ONNX_OP = re.compile(r'see current operation: .*?name = "(onnx\.\w+)"')
# The importer gives no type to the result of an op that it does not know. The error then names
# some later op, which reads that result.
_UNTYPED_OP = re.compile(r'torch\.operator "(onnx\.\w+)".* -> !torch\.none *$', re.MULTILINE)
_OLDEST_OPSET = 17  # that IREE's manual advises
_MOST_NOTED = 1 << 20
_importing = threading.Lock()  # torch.export keeps its state in globals


class FrontEndSession(IreeSession):
    """The front ends' functions take no buffers for their results."""

    def __init__(self, toolchain: Toolchain, resources: Resources) -> None:
        super().__init__(toolchain, resources)
        self.compiler.may_share_functions = False  # that needs the text of our own lowering

    def compile(self, task: CompileTask) -> CompiledFunction:
        if task.target.fusion != "auto":
            raise Unsupported(f"--fusion {task.target.fusion} is for --via linalg")
        try:
            return super().compile(task)
        except CompilerRejection as rejection:
            if _LEFT_OVER.search(rejection.log):
                text = self._emit(task)
                named = _UNTYPED_OP.search(text) or _ONNX_OP.search(rejection.log)
                ops = named[1] if named else self._find_unlowered_ops(text, task.target)
                ops += _describe_old_opset(task)
                raise Unsupported(f"IREE's front end does not lower this {ops}") from None
            raise

    def function(self, task: CompileTask, module: Module) -> CompiledFunction:
        return dataclasses.replace(super().function(task, module), prefills=False)

    def _find_unlowered_ops(self, text: str, target: Target) -> str:
        """The error names the first op that is left, which is often a mere constant."""
        flags = (*target.flags, "--mlir-print-ir-after-failure")
        try:
            self.compiler.compile(text, dataclasses.replace(target, flags=flags))
        except CompilerRejection as rejection:
            return ", ".join(dict.fromkeys(_OP.findall(rejection.log))) or "op"
        return "op"

    def compile_together(self, tasks: Sequence[CompileTask]) -> list[Executable | None]:
        is_supported = tasks[0].target.fusion == "auto"
        return super().compile_together(tasks) if is_supported else [None] * len(tasks)

    def _emit(self, task: CompileTask, locations: bool = False) -> str:
        return import_to_mlir(task, self._cache)

    def _make_key(self, task: CompileTask, text: Callable[[], str]) -> str:
        return self.compiler.key(text(), task.target)


class RoutingSession(IreeSession):
    """Our own lowering, but for a user's ONNX model, which goes through IREE's importer."""

    def __init__(self, toolchain: Toolchain, resources: Resources) -> None:
        super().__init__(toolchain, resources)
        self._front_end = FrontEndSession(toolchain, resources)
        self._front_end.devices = self.devices

    def compile(self, task: CompileTask) -> CompiledFunction:
        return self._front_end.compile(task) if task.onnx_file else super().compile(task)

    def compile_together(self, tasks: Sequence[CompileTask]) -> list[Executable | None]:
        models, graphs = [t for t in tasks if t.onnx_file], [t for t in tasks if not t.onnx_file]
        made = super().compile_together(graphs) if graphs else []
        made += self._front_end.compile_together(models) if models else []
        return list(map(dict(zip(graphs + models, made, strict=True)).get, tasks))

    def function(self, task: CompileTask, module: Module) -> CompiledFunction:
        return (
            self._front_end.function(task, module)
            if task.onnx_file
            else super().function(task, module)
        )


def _describe_old_opset(task: CompileTask) -> str:
    opsets = task.onnx_file.model.opset_import if task.onnx_file else ()
    old = [e.version for e in opsets if e.domain in ("", "ai.onnx") and e.version < _OLDEST_OPSET]
    return f" of opset {old[0]}; try onnx.version_converter, or --via linalg" if old else ""


def emit_for_front_end(program: Program, via: str) -> Emission[Any]:
    if via == "torch":
        return emit_script(program, for_export=True)
    from opspec_lowering.emit.onnx import to_onnx

    external = [ref for ref in list_weights(program.graph) if ref.type.dtype.bits >= 8]
    return emit_graph(program, partial(to_onnx, newest=_NEWEST_OPSET, external=external))


def import_to_mlir(task: CompileTask, notes: Cache | None = None) -> str:
    """The function `main`, then its constants. Raises Failure."""
    via = task.via
    given, make = (
        _prepare_onnx_import(task) if via == "onnx" else _prepare_torch_import(task.program)
    )
    versions = [importlib.metadata.version(name) for name in (via, "iree-base-compiler")]
    # An editable install keeps its version while its importers change.
    key = digest_bytes(given + repr((versions, _digest_importers())).encode())
    if notes and (noted := notes.note(key)):
        return noted
    try:
        with _importing, warnings.catch_warnings(action="ignore"):
            text = _extract_function(make(), key[:12])
    except NotImplementedError as error:
        raise Unsupported(f"IREE's {via} importer: {str(error)[:300]}") from None
    except Exception as error:  # neither importer's errors have a base of their own
        why = f"the {via} importer failed: {type(error).__name__}: {str(error)[:1000]}"
        raise Failure("compile_error", "compile", why) from None
    if notes and len(text) < _MOST_NOTED:
        notes.put_note(key, text)
    return text


@cache
def _digest_importers() -> str | None:
    package = importlib.util.find_spec("iree.compiler")
    folders = package.submodule_search_locations or () if package else ()
    files = (file for each in folders for file in sorted(Path(each, "extras").glob("*.py")))
    return digest_files([Path(__file__), Path(__file__).with_name("onnx_import.py"), *files])


def _extract_function(module: str, suffix: str) -> str:
    """Out of its module, and with names for its constants that no other function has."""
    function, _, constants = module.removeprefix("module {\n").partition("\n}\n")
    names: dict[str, str] = {}

    def renamed(found: re.Match[str]) -> str:
        return names.setdefault(found[0], f"c{len(names)}_{suffix}")

    function = re.sub(r"(?<=dense_resource<)[^>]+", renamed, textwrap.dedent(function))
    return function + "\n" + re.sub(r'(?m)(?<=^      )\S.*?(?=: "0x)', renamed, constants)


def _prepare_onnx_import(task: CompileTask) -> tuple[bytes, Callable[[], str]]:
    from opspec.backends.iree.onnx_import import import_model, prepare_users_model

    if task.onnx_file:
        model, parameters = prepare_users_model(task.program)
    else:
        model = emit_for_front_end(task.program, "onnx").code
        refs = {ref.name: ref for ref in task.program.graph.constants}
        parameters = {x.name: refs[x.name] for x in model.graph.initializer if x.data_location}
    given = model.SerializeToString() + repr(parameters).encode()
    return given, partial(import_model, model, parameters)


def _prepare_torch_import(program: Program) -> tuple[bytes, Callable[[], str]]:
    if program.graph.in_place:
        raise Unsupported("IREE's torch importer is not given outputs in place")
    script = emit_for_front_end(program, "torch").code
    # The importer would print each weight, so they are arguments at first, and then parameters.
    by_name = {ref.name: ref for ref in list_weights(program.graph)}
    weights = {at: by_name[name] for at, name in script.graph_names.items() if name in by_name}
    weights = {at: ref for at, ref in weights.items() if at in script.constants}

    def make() -> str:
        import torch
        from iree.compiler.extras.fx_importer import FxImporter

        types = [ref.type for ref in (*program.graph.inputs, *weights.values())]
        examples = tuple(
            torch.empty(list(map(int, each.shape)), dtype=getattr(torch, each.dtype.numpy.name))
            for each in types
        )
        dynamic = [dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in script.dynamic_axes]
        dynamic += [{}] * len(weights)
        module = _build_with_weights_last(script, list(weights))
        # It would tell of each extent of 1 that it makes static.
        logging.getLogger("torch._export.non_strict_utils").setLevel(logging.ERROR)
        shapes = [tuple(dynamic)] if examples else None  # it sees no `*arguments` that are empty
        exported = torch.export.export(module, examples, dynamic_shapes=shapes)
        exported, importer = exported.run_decompositions(_choose_decompositions()), FxImporter()
        _copy_listed_constants(exported)
        try:
            importer.import_frozen_program(exported)
        except KeyError as error:
            if isinstance(error.args[0], torch.dtype):
                raise NotImplementedError(f"it lacks the dtype {error.args[0]}") from None
            raise
        name_last_arguments(importer.module_op, [ref.name for ref in weights.values()])
        importer.module_op.verify()
        return str(importer.module_op.get_asm(assume_verified=True))

    return serialize_script(script, program), make


def _build_with_weights_last(script: Any, weights: Sequence[str]) -> Any:
    """The script's module, which takes these of its constants after its inputs."""
    import torch

    from opspec.backends.torch.worker import build_module

    kept = {at: array for at, array in script.constants.items() if at not in weights}

    class Outer(torch.nn.Module):  # type: ignore[misc]
        def forward(self, *tensors: Any) -> Any:
            count = len(tensors) - len(weights)
            state = dict(self.inner.named_parameters()) | dict(
                zip(weights, tensors[count:], strict=True)
            )
            return type(self.inner).forward(SimpleNamespace(**state), *tensors[:count])

    outer = Outer()
    outer.inner = build_module(script.source, pack_constants(kept, {}), "cpu")
    return outer


def _copy_listed_constants(exported: Any) -> None:
    """The importer takes a constant anywhere but in a list, such as that of a `cat`."""
    import torch

    graph, given = exported.graph, exported.graph_signature.user_inputs
    constants = [each for each in graph.find_nodes(op="placeholder") if each.name not in given]
    for node in list(graph.nodes):
        listed = [item for each in node.args if isinstance(each, list) for item in each]
        for constant in (each for each in constants if each in listed):
            with graph.inserting_before(node):
                copy = graph.call_function(torch.ops.aten.clone.default, (constant,))
            copy.meta = dict(constant.meta)
            node.replace_input_with(constant, copy)


@cache
def _choose_decompositions() -> dict[Any, Any]:
    """PyTorch's own, for the ops that the front end has no name for."""
    import torch
    from iree.compiler import ir

    context = ir.Context()
    context.load_all_available_dialects()
    table = torch.export.default_decompositions()
    names = {op: f"torch.{op}".removesuffix(".default") for op in table.keys()}  # noqa: SIM118
    return {
        op: table[op] for op, name in names.items() if not context.is_registered_operation(name)
    }
