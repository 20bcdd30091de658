"""The IR that the compiler prints between its passes."""

import re
import time
from dataclasses import dataclass
from pathlib import Path

from opspec.backends.failure import Failure
from opspec.backends.processes import Processes
from opspec.errors import OpspecError
from opspec.tools.explain.subject import MODEL, FailingCase

_HEADER = re.compile(rb"// -----// IR Dump (?:Before|After) \S+?( Failed)?(?:: | \()([\w-]*)")
# It only runs other passes.
_ADAPTOR = "iree-op-pipeline-adaptor"
_LOG_BYTES = 2 << 30


@dataclass(frozen=True)
class Dump:
    """The IR before or after one pass, as a range of the compiler's log."""

    name: str  # of the pass, as on a command line
    failed: bool
    log: Path
    start: int
    end: int

    def text(self) -> str:
        with self.log.open("rb") as file:
            file.seek(self.start)
            text = file.read(self.end - self.start).decode(errors="replace")
        # Diagnostics and a crash's trace may follow the module.
        end = re.search(r"^\}.*\n(\n\{-#\n(?:.*\n)*?#-\}\n)?", text, re.M)
        return text[: end.end()] if end else text


@dataclass(frozen=True)
class Log:
    dumps: list[Dump]
    timed_out: bool
    silent_seconds: float  # since it last printed anything


def compile_with_dumps(failing: FailingCase, seconds: float, *flags: str) -> Log:
    """Compiles with these flags for printing, into a file, as the dumps may not fit in memory."""
    folder, timed_out = failing.scratch, False
    (folder / MODEL).write_text(failing.mlir, encoding="utf-8")
    log = folder / f"{len(list(folder.glob('*.log')))}.log"
    command = [str(failing.compiler), str(folder / MODEL), "--mlir-disable-threading"]
    command += [*failing.target.flags, *flags]
    with log.open("wb") as file:

        def keep(data: bytes) -> None:
            if file.tell() > _LOG_BYTES:
                size = f"{_LOG_BYTES >> 20:,} MiB"
                raise OpspecError(f"the compiler printed over {size} of IR; reduce the case first")
            file.write(data)
            file.flush()  # its time of change says how long the compiler has been silent

        try:
            Processes().run(command, seconds, "compile", on_log=keep)
        except Failure as failure:
            timed_out = failure.status == "timeout"
    return Log(_find_dumps(log), timed_out, time.time() - log.stat().st_mtime)


def _find_dumps(log: Path) -> list[Dump]:
    headers, position = [], 0
    with log.open("rb") as file:
        for line in file:
            if found := _HEADER.match(line):
                headers.append((found, position, position + len(line)))
            position += len(line)
    ends = [start for _, start, _ in headers[1:]] + [position]
    dumps = (
        Dump(found[2].decode(), bool(found[1]), log, start, end)
        for (found, _, start), end in zip(headers, ends, strict=False)
    )
    return [each for each in dumps if each.name != _ADAPTOR]
