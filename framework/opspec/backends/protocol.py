"""All that the rest of opspec knows of a compiler.

A `Backend` makes targets and sessions. A `Session` compiles each `CompileTask` to an `Executable`,
which turns inputs into outputs. Nothing here judges a result.
"""

import fnmatch
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from opspec.backends.failure import Unsupported
from opspec.backends.liberties import OF_IREES_FRONT_ENDS, ByOp
from opspec.backends.processes import Processes
from opspec.base.cache import Cache
from opspec.program.case import Case
from opspec.program.liberties import STRICT, Liberties, limit_to_op
from opspec.program.mlir import WrittenForm
from opspec.program.onnx import UsersOnnx
from opspec.program.program import Program
from opspec.result.status import Stage
from opspec_lowering.emit.emission import Emission
from opspec_lowering.graph import Array, Graph, Ref, TensorType
from opspec_lowering.graph.subgraphs import runs


@dataclass(frozen=True)
class TargetRequest:
    """A target as the user asked for it: `KIND:VARIANT`, and what settings and options add."""

    name: str  # as in a test's id
    kind: str  # such as `cpu`; empty for a user's target that has no base
    variant: str = ""
    own_flags: tuple[str, ...] = ()  # of a user's target
    run_flags: tuple[str, ...] = ()  # of --flag
    device: str | None = None
    via: str | None = None  # the value of --via, or of a user's target's `via`


@dataclass(frozen=True)
class Device:
    """The hardware that a target's kernels run on."""

    uri: str | None  # None if there is none, and then cases are only compiled
    description: str  # its name, or else what is missing
    is_gpu: bool = False  # then each process that uses it holds a context there
    is_wanted: bool = True  # false for a user's target that asks only for compiling

    @property
    def is_missing(self) -> bool:
        """Whether the target wants a device, and has none."""
        return self.is_wanted and self.uri is None


@dataclass(frozen=True)
class Target:
    """A way to compile and run: a back end, its flags, a device, and the liberties it takes."""

    name: str
    kind: str
    architecture: str
    flags: tuple[str, ...]
    device: Device
    backend: "Backend"
    # Of the fusions between one op's stages, those that it takes; None for all.
    stage_fusions: frozenset[str] | None = None
    allow: Liberties = STRICT  # those that its system takes by default, and the user's
    # More that its system takes, each only in the nodes of these ops. They have wildcards.
    allow_with: ByOp = ()
    # The values of --via and --fusion. What they mean is up to the back end.
    via: str = "linalg"
    fusion: str = "auto"
    takes_models: bool = False  # whether it is given a user's ONNX model, and not our graph of it
    family: str = ""  # the user's target whose `sweep` gave this one
    sweep: tuple[tuple[str, str], ...] = ()  # each swept flag, and its value here

    def behind_front_end(self) -> "Target":
        """With the liberties that IREE's front ends for PyTorch and ONNX take."""
        in_ops = self.allow_with + OF_IREES_FRONT_ENDS
        return replace(self, allow=self.allow | {"narrow"}, allow_with=in_ops)

    def choose_via(self, is_model: bool) -> str:
        """The way by which a graph, or a user's ONNX model, reaches IREE."""
        is_imported = is_model and self.takes_models and self.backend.release_option == "iree"
        return "onnx" if is_imported else self.via

    def liberties(self, graph: Graph) -> Liberties:
        ops = {node.op for node, _ in runs(graph.nodes)}
        return self.allow.union(
            limit_to_op(liberty, op)
            for liberty, names in self.allow_with
            for name in names
            # An MLIR file has no nodes, but its evaluator names its steps after our ops.
            for op in fnmatch.filter(ops or names, name)
        )


@dataclass(frozen=True, eq=False)
class CompileTask:
    """A program to compile for a target. Its data sets all run through the one executable."""

    program: Program
    target: Target
    # Whether to pass in a marked buffer for each output, where the back end can. Without, IREE
    # runs the function as its stock tools would, in memory that is not poisoned.
    output_buffers: bool = True
    case: Case | None = None  # where the program came from

    @property
    def onnx_file(self) -> UsersOnnx | None:
        """The user's model, if the compiler is to get that in place of the graph."""
        return self.program.onnx_file if self.target.takes_models else None

    @property
    def via(self) -> str:
        return self.target.choose_via(bool(self.program.onnx_file))

    @property
    def written_form(self) -> WrittenForm | None:
        """A user's function is called as it is written, unless output buffers are ruled out."""
        own = self.program.mlir_file
        return own.written_form if own and self.output_buffers else None

    @property
    def buffered_outputs(self) -> dict[str, Ref]:
        """Those that the function takes a buffer for, after its inputs."""
        graph, form = self.program.graph, self.written_form
        if self.program.mlir_file or self.onnx_file or not self.output_buffers:
            outputs = list(graph.outputs.items())
            return dict(outputs[number] for number in (form.output_buffers if form else ()))
        return {name: y for name, y in graph.outputs.items() if name not in graph.in_place}


@dataclass
class Resources:
    """What a session may use."""

    cache: Cache
    processes: Processes  # starts every child, so that none outlives the run
    timeout: float  # for one compile, or one call
    threads: int = 1  # for each of those; the scheduler may change it between them


@dataclass(frozen=True)
class CallResult:
    """What one call left behind."""

    outputs: list[Array]  # in order, each of its declared shape and dtype
    # What every input's buffer holds afterwards, by name. One that is unchanged, bit for bit, may
    # be the very array that was given. A constant that is passed as a tensor is here if it changed.
    inputs: Mapping[str, Array]
    process: int = 0  # the id of the worker that made the call, if there can be several


class Executable(ABC):
    """A compiled program that can be called."""

    # Whether it was compiled with other cases. If it fails, it is then compiled and run alone.
    is_shared: bool = False
    # Whether each output's buffer holds `prefill` before a call.
    prefills: bool = False
    # With further data, a pass takes at least this many calls. For code that could count them.
    least_calls: int = 0

    @abstractmethod
    def call(self, inputs: Mapping[str, Array], fresh: bool = False) -> CallResult:
        """Calls it once, on copies of the inputs. Raises Failure.

        With `fresh` it runs in a new process, where no earlier call has left anything in memory.
        """

    def with_output_types(self, types: Sequence[TensorType]) -> "Executable":
        """The same executable, for a call of an MLIR file with other dynamic extents."""
        raise Unsupported("this target cannot run a module with other extents")

    def time(self, inputs: Mapping[str, Array], samples: int, seconds: float) -> list[float]:
        """The seconds that a call takes, in samples of about `seconds` each. Raises Failure."""
        raise Unsupported("this target cannot time a kernel")


class Session(ABC):
    """A back end at work in one process. Several threads may call it at once."""

    def expect(self, target: Target) -> None:  # noqa: B027
        """Cases for this target are on their way. What is slow to start may start now."""

    @abstractmethod
    def compile(self, task: CompileTask) -> Executable:
        """Compiles one task alone. Raises Failure, or SpecError for a mistake of the spec's.

        A back end that cannot write an output into an input's buffer raises Unsupported here.
        """

    def compile_together(self, tasks: Sequence[CompileTask]) -> list[Executable | None]:
        """Compiles tasks of one target as a batch, where that is faster.

        It gives None for each task that it leaves to `compile`. Do so for a task that raises, since
        an error from here fails them all.
        """
        return [None] * len(tasks)

    def load(
        self,
        module: bytes,
        function: str,
        outputs: Sequence[TensorType],
        target: Target,
        weights: Mapping[str, Array],
    ) -> Executable:
        """Makes an executable of the module that an export holds. Needs no compiler.

        The function takes only its inputs, of which some may be tied to outputs.
        """
        raise Unsupported("this target cannot run an export")

    def close(self) -> None:  # noqa: B027
        """The children that `Resources.processes` started have been killed by now."""


class Backend(ABC):
    """One release of a compiler. Those that are equal share a session, so it is hashable."""

    compiles_mlir: ClassVar[bool] = False  # a user's file, in `Program.mlir_file`
    title: ClassVar[str]  # as in "IREE 3.14.0"
    # The option that chooses a release. Without one, a target's name does, after an @.
    release_option: ClassVar[str] = ""
    # False if it has code for certain specs, so that only their shapes and data may change.
    takes_any_graph: ClassVar[bool] = True

    @property
    @abstractmethod
    def version(self) -> str:
        """The release's number, or `unknown` for a build with none."""

    @property
    def choice(self) -> str | None:
        """The release that `open` was given; None for the installed one."""
        return None

    @property
    def untested(self) -> str:
        """A sentence for the user, if opspec is not tested with this release."""
        return ""

    @classmethod
    @abstractmethod
    def open(cls, release: str | None) -> Self:
        """The installed release, or another. Raises OpspecError, which says what to install."""

    @classmethod  # noqa: B027
    def check_variant(cls, kind: str, variant: str) -> None:
        """Raises OpspecError for what cannot follow `KIND:`. Needs no compiler and no device."""

    @abstractmethod
    def target(self, request: TargetRequest) -> Target:
        """Chooses a target's flags and device. Raises OpspecError if no case could run on it."""

    @abstractmethod
    def session(self, resources: Resources) -> Session: ...

    def fusions(self, target: Target) -> tuple[str, ...]:
        """The values of `--fusion` that mean something on this target."""
        return ("auto",)

    def for_smaller_forms(self, case: Case) -> Self:
        """The back end for the smaller programs that the reducer makes from this case."""
        return self

    def variables(self, task: CompileTask) -> Mapping[str, Any]:
        """The variables that a reduced spec must keep for this task's kernel."""
        return {}

    def emit(self, task: CompileTask) -> Emission[Any] | None:
        """For a back end that is given another system's ops: what `emit_graph` made of the task.

        A run gives it no data that breaks one of the assumptions there. Raises Failure.
        """
        return None

    def source(self, task: CompileTask) -> str:
        """What the compiler is given, as text that names no place in a spec; else empty."""
        return ""

    def reproducer(
        self,
        task: CompileTask,
        stage: Stage,
        expected: Callable[[], Mapping[str, Array]],
        spec: str,
    ) -> list[str]:
        """Paragraphs of Markdown that show a failure at this stage with the stock tools alone.

        `spec` is the name of the file that holds the task's program.
        """
        return []

    def remark(self, target: Target, longest_loop: int) -> str:
        """A limit of the device that could explain a wrong result, given the case's longest sum."""
        return ""

    def __str__(self) -> str:
        return f"{self.title} {self.version}"
