"""What a run can be told, whether by pytest, a command or a script."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import psutil

from opspec.program.liberties import STRICT, Liberties
from opspec.run.settings import Settings

if TYPE_CHECKING:
    from opspec_lowering.linalg.module import Fusion


def cores() -> int:
    process = psutil.Process()
    return (
        len(process.cpu_affinity() or ())
        if hasattr(process, "cpu_affinity")
        else psutil.cpu_count() or 1
    )


def default_memory() -> int:
    """Half of what the machine, or the container that we are in, has."""
    limit = Path("/sys/fs/cgroup/memory.max")
    text = limit.read_text().strip() if limit.is_file() else ""
    return min(int(psutil.virtual_memory().total), int(text) if text.isdigit() else 1 << 60) // 2


@dataclass(frozen=True)
class Options:
    settings: Settings = field(default_factory=Settings)
    fusion: "Fusion" = "auto"
    jobs: int = field(default_factory=cores)
    batch: int = 64  # the most cases in one module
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
