"""The back end behind `define_kernel`'s targets. It compiles nothing, and calls the function."""

import dataclasses
import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from opspec.backends.emitting import require_extra
from opspec.backends.failure import Failure, Unsupported
from opspec.backends.protocol import (
    Backend,
    CompileTask,
    Executable,
    Resources,
    Target,
    TargetRequest,
)
from opspec.backends.remote import RemoteSession, pack_arrays
from opspec.backends.scripts import COMPARISON, assemble_script, format_arrays
from opspec.backends.torch.backend import TENSOR_CODE, find_device
from opspec.base.markdown import format_code_block
from opspec.errors import OpspecError
from opspec.extension.hosting import HostedExecutable, Steps
from opspec.extension.kernels.binding import Binding, bind_names
from opspec.extension.kernels.calls import Call, bind_kernel, call_kernel
from opspec.extension.kernels.registry import KERNELS, Kernel, find_kernel
from opspec.extension.user_code import to_plain_value
from opspec.harness.sources import locate_function
from opspec.program.case import Case
from opspec.program.program import Program
from opspec.result.findings import Diagnostic
from opspec.result.status import Stage
from opspec_lowering.graph import Array, Graph, Node, Ref, with_operands
from opspec_lowering.ops.views import View, find_views, list_viewed_inputs

# These follow from the tensors' shapes, so a kernel needs no telling when they shrink.
_OF_SHAPES = ("shape", "type")


@dataclass(frozen=True)
class OwnKernels(Backend):
    # For the reducer: the case that each task is a smaller form of.
    original: Case | None = None

    title = "your kernel"
    takes_any_graph = False

    @classmethod
    def open(cls, release: str | None) -> Self:
        if release is not None:
            raise OpspecError(f"a kernel of your own has no releases, got @{release}")
        return cls()

    @classmethod
    def check_variant(cls, kind: str, variant: str) -> None:
        if variant:
            raise OpspecError(f"{kind} takes nothing after a colon; define_kernel has `device`")

    @property
    def version(self) -> str:
        return "unknown"

    def __str__(self) -> str:
        return self.title

    def target(self, request: TargetRequest) -> Target:
        own = [each for each in KERNELS if each.target == request.kind]
        # With no kernel, it stands in a worker for a target of the calling script's.
        if own and (request.own_flags or request.run_flags):
            raise OpspecError(f"{request.name} is a kernel of your own, and takes no flag")
        if any(each.arrays == "torch" for each in own):
            require_extra("torch", f"the target {request.name}", "torch")
        devices = dict.fromkeys(each.device for each in own)
        found = find_device(next(iter(devices), "cpu"))
        if len(devices) > 1:
            found = dataclasses.replace(found, description=", ".join(devices))
        return Target(request.name, request.kind, "", (), found, self)

    def session(self, resources: Resources) -> "KernelSession":
        return KernelSession(self, resources)

    def for_smaller_forms(self, case: Case) -> Self:
        return dataclasses.replace(self, original=case)

    def bind_task(self, task: CompileTask) -> tuple[Kernel, Binding, dict[str, Any]]:
        """The task's kernel, how it is called, and the variables that it takes. Raises Failure."""
        case, graph = self.original or task.case, task.program.graph
        kernel = case and find_kernel(task.target.kind, case.spec.path)
        if not case or not kernel:
            raise Unsupported(f"no define_kernel gives {task.target.kind} a kernel for this spec")
        graph = dataclasses.replace(graph, inputs=list_viewed_inputs(graph))
        try:
            binding = bind_names(kernel.function, graph, case.variables)
        except TypeError as error:
            said = Diagnostic(str(error), location=str(locate_function(kernel.function)))
            raise Failure("crash", "run", said) from None
        tensors = {ref.name for ref in _list_tensors(task.program)}
        variables = {name: case.variables[name] for name in binding.names if name not in tensors}
        if self.original:
            variables = _shrink_variables(variables, self.original.program(), task.program)
        return kernel, binding, variables

    def variables(self, task: CompileTask) -> Mapping[str, Any]:
        return self.bind_task(task)[2]

    def reproducer(
        self,
        task: CompileTask,
        stage: Stage,
        expected: Callable[[], Mapping[str, Array]],
        spec: str,
    ) -> list[str]:
        kernel, binding, variables = self.bind_task(task)
        tensors = task.program.inputs | task.program.constants
        plain = {name: to_plain_value(value) for name, value in variables.items()}
        is_torch = kernel.arrays == "torch"
        lines = ["inputs = {name: tensor(array) for name, array in inputs.items()}"] * is_torch
        lines += [
            _write_view(name, view, is_torch)
            for name, view in find_views(task.program.graph).items()
            if name in binding.names
        ]
        lines += [
            *_write_call(binding, plain, task.program.graph),
            "if isinstance(outputs, dict):",
            "    outputs = [outputs[name] for name in expected]",
            "outputs = outputs if isinstance(outputs, (tuple, list)) else [outputs]",
        ]
        lines += ["outputs = [each.detach().cpu().double().numpy() for each in outputs]"] * is_torch
        code = assemble_script(
            "import torch" if is_torch else "",
            f"device = {kernel.device!r}\n\n{TENSOR_CODE}" if is_torch else "",
            format_arrays(
                "inputs", {name: tensors[name] for name in binding.names if name in tensors}
            ),
            format_arrays("expected", expected()),
            "\n".join([*lines, COMPARISON]),
        )
        return [
            f"With the function at {locate_function(kernel.function)} as `kernel`:",
            format_code_block(code, "python"),
        ]


def _write_view(name: str, view: View, is_torch: bool) -> str:
    """The line of a reproducer that makes a strided input of its storage."""
    x = f"inputs[{name!r}]"
    if is_torch:
        return f"{x} = {x}.as_strided({view.shape}, {view.strides})"
    steps = tuple(stride * view.result.type.dtype.numpy.itemsize for stride in view.strides)
    return f"{x} = np.lib.stride_tricks.as_strided({x}, {view.shape}, {steps})"


def _write_call(binding: Binding, variables: Mapping[str, Any], graph: Graph) -> list[str]:
    """The lines of a reproducer that call the kernel."""

    def write(name: str) -> str:
        return repr(variables[name]) if name in variables else f"inputs[{name!r}]"

    arguments = list(map(write, binding.positional))
    arguments += [f"{parameter}={write(name)}" for parameter, name in binding.keywords.items()]
    lines = []
    for parameter, name in binding.outputs.items():
        shape, dtype = (
            list(map(int, graph.outputs[name].type.shape)),
            graph.outputs[name].type.dtype,
        )
        lines += [f"{parameter} = torch.empty({shape}, dtype=torch.{dtype.numpy}, device=device)"]
        arguments += [f"{parameter}={parameter}"]
    if binding.state:
        state = ", ".join(f"{own!r}: {write(name)}" for own, name in binding.state.items())
        lines += [f"kernel.load_state_dict({{{state}}}, strict=False, assign=True)"]
    lines += [f"outputs = kernel({', '.join(arguments)})"]
    return lines + [f"outputs = [{', '.join(binding.outputs)}]"] * bool(binding.outputs)


def _shrink_variables(variables: Mapping[str, Any], old: Program, new: Program) -> dict[str, Any]:
    """The variables for a reduced case: one that equalled an extent shrinks with that extent.

    Raises Unsupported if more than the shapes changed, since the kernel is for one graph.
    """
    if list(map(_strip_shapes, old.graph.nodes)) != list(map(_strip_shapes, new.graph.nodes)):
        raise Unsupported("the kernel is for another graph")
    extents: dict[int, set[int]] = {}
    for was, now in zip(_list_extents(old), _list_extents(new), strict=True):
        extents.setdefault(int(was), set()).add(int(now))

    def follow_extents(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(follow_extents, value))
        sizes = extents.get(value, {value}) if type(value) is int else [value]
        if len(sizes) > 1:
            raise Unsupported("a variable would need two values")
        return next(iter(sizes))

    return {name: follow_extents(value) for name, value in variables.items()}


def _list_tensors(program: Program) -> list[Ref]:
    return [*program.graph.inputs, *program.graph.constants]


def _list_extents(program: Program) -> list[int]:
    """Of the tensors as a kernel gets them, and their strides, which a variable may stand for."""
    graph = program.graph
    shapes = [x.type.shape for x in (*list_viewed_inputs(graph), *graph.constants)]
    strides = [view.strides for view in find_views(graph).values()]
    return [number for numbers in (*shapes, *strides) for number in numbers]


def _strip_shapes(node: Node) -> object:
    arguments = with_operands(node.arguments, lambda each: getattr(each, "value", each.type.rank))
    return node.op, {name: each for name, each in arguments.items() if name not in _OF_SHAPES}


class KernelSession(RemoteSession):
    def __init__(self, backend: OwnKernels, resources: Resources) -> None:
        super().__init__(resources)
        self._backend = backend

    def compile(self, task: CompileTask) -> Executable:
        kernel, binding, variables = self._backend.bind_task(task)
        program, graph = task.program, task.program.graph
        refs = (*graph.inputs, *graph.constants, *graph.outputs.values())
        if kernel.arrays == "torch" and any(ref.type.dtype.bits < 8 for ref in refs):
            raise Unsupported("PyTorch has no tensors of single 4-bit elements")
        call = Call(
            binding,
            {ref.name: ref.type for ref in _list_tensors(program)},
            [ref.name for ref in graph.inputs],
            {name: ref.type for name, ref in graph.outputs.items()},
            kernel.device if kernel.arrays == "torch" else None,
            dict(zip(program.constants, pack_arrays(program.constants.values()), strict=True)),
            {name: to_plain_value(value) for name, value in variables.items()},
            graph.in_place,
            find_views(graph),
        )
        if call.device and kernel.definition.runs_here:
            importlib.import_module("torch")
        steps, on_gpu = Steps(call_kernel, bind_kernel), kernel.device != "cpu"
        return HostedExecutable(self, kernel.definition, steps, call, graph.outputs, on_gpu)
