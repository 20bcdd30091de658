"""What a worker runs for PyTorch's own bisector, whose test is its parent: see `serving.py`.

The bisector keeps its state in files, from which another worker's `torch.compile` reads what to
switch off. So a compiler or a kernel that crashes costs one step.
"""

import dataclasses
import queue
import threading
from typing import Any

from torch._inductor.compiler_bisector import CompilerBisector, ConfigChange


class Handler:
    def __init__(self, threads: str) -> None:
        self._verdicts = queue.Queue[bool]()
        self._news = queue.Queue[tuple[str, Any]]()

    def load(self, folder: str) -> None:
        CompilerBisector.in_process_cache = folder
        threading.Thread(target=self._bisect, daemon=True).start()

    def advance(self, _: None, is_right: bool | None) -> tuple[str, Any]:
        """Takes the last step's verdict. Gives the next `step`, the `result` or an `error`."""
        if is_right is not None:
            self._verdicts.put(is_right)
        return self._news.get()

    def _bisect(self) -> None:
        try:
            result = CompilerBisector.do_bisect(self._ask_parent)
            if result and result.subsystem:
                part = CompilerBisector.get_subsystem_object(result.backend, result.subsystem)
                if isinstance(part, ConfigChange):
                    result.debug_info = f"{part.config_field}={part.config_value}"
            self._news.put(("result", result and dataclasses.astuple(result)))
        except Exception as error:
            self._news.put(("error", str(error)))

    def _ask_parent(self) -> bool:
        backend, subsystem = CompilerBisector.get_backend() or "", CompilerBisector.get_subsystem()
        state = subsystem and CompilerBisector.get_run_state(backend, subsystem)
        self._news.put(("step", (backend, subsystem, state)))
        return self._verdicts.get()
