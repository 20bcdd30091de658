"""What a run can be told, whether by pytest, a command or a script."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from opspec.program.liberties import STRICT, Liberties
from opspec.run.flags import DEFAULT_BATCH
from opspec.run.settings import Settings

if TYPE_CHECKING:
    from opspec_lowering.linalg.module import Fusion


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_memory() -> int:
    """Half of what the machine, or the container that we are in, has."""
    limit = Path("/sys/fs/cgroup/memory.max")
    text = limit.read_text().strip() if limit.is_file() else ""
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(total, int(text) if text.isdigit() else 1 << 60) // 2


@dataclass(frozen=True)
class Options:
    settings: Settings = field(default_factory=Settings)
    fusion: "Fusion" = "auto"
    jobs: int = field(default_factory=cores)
    batch: int = DEFAULT_BATCH  # the most cases in one module
    cache: bool = True
    timeout: float = 300.0
    max_memory: int = field(default_factory=default_memory)
    require_device: bool = False
    twice: bool = False
    output_buffers: bool = True  # marked ones, so that an element that is never written shows
    known_failures: bool = True
    data: Literal["all", "given"] = "all"
    allow: Liberties = STRICT
    # Gives the settings of the specs in a folder, where they are not all to have `settings`.
    by_folder: Callable[[Path], Settings] | None = None

    def settings_of(self, spec: Path) -> Settings:
        return self.by_folder(spec.parent) if self.by_folder else self.settings
