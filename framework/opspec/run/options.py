"""What a run can be told, whether by pytest, a command or a script."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from opspec.backends.protocol import CompileTask, Target
from opspec.base.sizes import parse_size
from opspec.base.threads import count_cores
from opspec.errors import OpspecError
from opspec.program.liberties import STRICT, Liberties, liberties_named
from opspec.program.program import Program
from opspec.run.flags import DEFAULT_BATCH, FLAGS
from opspec.run.settings import Settings
from opspec.run.targets import resolve_targets


def choose_max_memory() -> int:
    """Half of what the machine, or the container that we are in, has."""
    limit = Path("/sys/fs/cgroup/memory.max")
    text = limit.read_text().strip() if limit.is_file() else ""
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(total, int(text) if text.isdigit() else 1 << 60) // 2


@dataclass(frozen=True)
class TargetChoice:
    """The options that say which targets to run on, and how cases are compiled for them."""

    names: Sequence[str] = ()
    flags: Sequence[str] = ()
    iree: str | None = None
    via: str | None = None
    fusion: str = "auto"

    def resolve(self, settings: Settings) -> list[Target]:
        """The chosen targets. Raises OpspecError for one on which no case could run."""
        return resolve_targets(self.names, settings, self.flags, self.iree, self.via, self.fusion)


@dataclass(frozen=True)
class Options:
    """How a runner is to work. `make_options` builds it from what a user gave."""

    settings: Settings = field(default_factory=Settings)
    targets: TargetChoice = TargetChoice()
    jobs: int = field(default_factory=count_cores)
    batch: int = DEFAULT_BATCH  # the most cases in one module
    cache: bool = True
    timeout: float = 300.0
    max_memory: int = field(default_factory=choose_max_memory)
    require_device: bool = False
    twice: bool = False
    output_buffers: bool = True  # marked ones, so that an element that is never written shows
    known_failures: bool = True
    hints: bool = True  # whether to find the liberties under which a wrong result would pass
    data: Literal["all", "given"] = "all"
    allow: Liberties = STRICT
    layers: bool | None = None  # None for where the whole graph's tolerance is coarse
    # Gives the settings of the specs in a folder, where they are not all to have `settings`.
    by_folder: Callable[[Path], Settings] | None = None

    def settings_of(self, spec: Path) -> Settings:
        return self.by_folder(spec.parent) if self.by_folder else self.settings

    def resolve_targets(self, spec: Path | None = None) -> list[Target]:
        """The chosen targets, as the project of this spec defines them, or else the run's own."""
        return self.targets.resolve(self.settings_of(spec) if spec else self.settings)

    def liberties(self, target: Target, program: Program) -> Liberties:
        """The liberties that a program's kernel has on a target, beside its spec's own `allow`."""
        is_torch = program.mlir_file and program.mlir_file.is_torch
        is_torch = is_torch or CompileTask(program, target).via != target.via
        taker = target.behind_front_end() if is_torch else target
        return self.allow | taker.liberties(program.graph)


def make_options(
    settings: Settings,
    by_folder: Callable[[Path], Settings] | None = None,
    *,
    target: Sequence[str] = (),
    flag: Sequence[str] = (),
    iree: str | None = None,
    via: str | None = None,
    fusion: str = "auto",
    allow: Iterable[str] | str = (),
    jobs: int | None = None,
    batch: int | None = None,
    timeout: float | None = None,
    max_memory: str | None = None,
    **fields: Any,
) -> Options:
    """Builds options from a user's values, which have their names on the command line.

    None stands for the default. `fields` are those of Options that need no reading. Raises
    OpspecError.
    """
    for name, value in {"via": via or "linalg", "fusion": fusion}.items():
        if value not in (choices := FLAGS[name]["choices"]):
            raise OpspecError(f"{name} must be one of {', '.join(choices)}, got {value!r}")
    for name, number in {"jobs": jobs, "batch": batch, "timeout": timeout}.items():
        if number is not None:
            if not 0 < number < 1e6:
                raise OpspecError(f"--{name} must be above 0 and below a million, got {number}")
            fields[name] = number
    if max_memory:
        fields["max_memory"] = parse_size(max_memory, "--max-memory")
    targets = TargetChoice(target, flag, iree, via, fusion)
    return Options(settings, targets, allow=liberties_named(allow), by_folder=by_folder, **fields)
