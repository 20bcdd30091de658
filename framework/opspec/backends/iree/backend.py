"""IREE as a back end."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from opspec.backends.emitting import require_extra
from opspec.backends.iree.front_ends import (
    FrontEndSession,
    RoutingSession,
    emit_for_front_end,
    import_to_mlir,
)
from opspec.backends.iree.reproducer import write_steps
from opspec.backends.iree.session import IreeSession, emit_mlir
from opspec.backends.iree.targets import build_target
from opspec.backends.iree.toolchain import Toolchain, find_toolchain
from opspec.backends.protocol import Backend, CompileTask, Resources, Target, TargetRequest
from opspec.errors import OpspecError
from opspec.mlir.reading import add_release
from opspec.result.status import Stage
from opspec_lowering.emit.emission import Emission
from opspec_lowering.emit.linalg.style import FUSIONS
from opspec_lowering.graph import Array

_LAVAPIPE_TURNS = 65_535
# One thread may work through several elements, and the cap is on all of its loops together.
_NEAR_THE_CAP = _LAVAPIPE_TURNS // 16


@dataclass(frozen=True)
class Iree(Backend):
    toolchain: Toolchain

    title = "IREE"
    compiles_mlir = True
    release_option = "iree"

    @classmethod
    def open(cls, release: str | None) -> Self:
        toolchain = find_toolchain(release)
        if release and toolchain.compiler:
            add_release(toolchain.compiler.parent)
        return cls(toolchain)

    @classmethod
    def check_variant(cls, kind: str, variant: str) -> None:
        if not re.fullmatch(r"[\w.+-]*", variant) or (variant and kind == "vmvx"):
            raise OpspecError(f"'{variant}' is not an architecture of {kind}")

    @property
    def version(self) -> str:
        return self.toolchain.version

    @property
    def choice(self) -> str | None:
        return self.toolchain.choice

    @property
    def untested(self) -> str:
        return self.toolchain.untested

    def target(self, request: TargetRequest) -> Target:
        if request.via in (None, "linalg"):
            target = build_target(request, self.toolchain, self)
            return dataclasses.replace(target, takes_models=request.via is None)
        via = str(request.via)
        require_extra(via, f"--via {via}", via)
        target = build_target(request, self.toolchain, IreeFrontEnd(self.toolchain))
        return dataclasses.replace(target.behind_front_end(), via=via, takes_models=via == "onnx")

    def session(self, resources: Resources) -> IreeSession:
        return RoutingSession(self.toolchain, resources)

    def fusions(self, target: Target) -> tuple[str, ...]:
        return FUSIONS

    def source(self, task: CompileTask) -> str:
        return import_to_mlir(task) if task.onnx_file else emit_mlir(task)

    def reproducer(
        self,
        task: CompileTask,
        stage: Stage,
        expected: Callable[[], Mapping[str, Array]],
        spec: str,
    ) -> list[str]:
        return write_steps(task, self.source(task), stage, expected, spec)

    def remark(self, target: Target, longest_loop: int) -> str:
        if "llvmpipe" not in target.device.description or longest_loop <= _NEAR_THE_CAP:
            return ""
        return (
            f"lavapipe ends a kernel's loops after {_LAVAPIPE_TURNS:,} turns in all, and one "
            f"element here may take {longest_loop:,}; try a smaller size, or another device"
        )


@dataclass(frozen=True)
class IreeFrontEnd(Iree):
    """IREE for the targets whose graphs reach it through its ONNX or PyTorch front end."""

    compiles_mlir = False

    def session(self, resources: Resources) -> IreeSession:
        return FrontEndSession(self.toolchain, resources)

    def fusions(self, target: Target) -> tuple[str, ...]:
        return ("auto",)

    def emit(self, task: CompileTask) -> Emission[Any]:
        return emit_for_front_end(task.program, task.target.via)

    def source(self, task: CompileTask) -> str:
        return import_to_mlir(task)

    def reproducer(
        self,
        task: CompileTask,
        stage: Stage,
        expected: Callable[[], Mapping[str, Array]],
        spec: str,
    ) -> list[str]:
        plain = dataclasses.replace(task, output_buffers=False)
        return super().reproducer(plain, stage, expected, spec)
