"""In a worker, repeats pytest's start-up and collection, and serves in place of its tests.

The session never finishes, so no plugin writes its report.
"""

import faulthandler
import os
from collections.abc import Callable, Generator
from typing import Any

import pytest

from opspec.backends import registry
from opspec.extension.kernels.backend import OwnKernels
from opspec.run.user_code.startup import PytestStart

# Those that would start more processes, wait for a person, or empty what the run is writing.
_OPTIONS = {
    **{"numprocesses": 0, "dist": "no", "tx": [], "distload": False, "looponfail": False},
    **{"usepdb": False, "trace": False, "debug": None, "pastebin": None, "log_file": os.devnull},
    **{"cacheclear": False, "basetemp": None, "report_log": None, "xmlpath": None},
}


def replay_pytest(start: PytestStart, targets: list[str], serve: Callable[[], None]) -> str:
    """Returns only if pytest ends early, and then says how."""
    for name in targets:  # a script that calls pytest may have defined their kernels
        registry.register(name, OwnKernels)
    start.context.enter()
    replay = _Replay(start, serve)
    try:
        status = pytest.main(list(start.arguments), [*start.plugins, replay])
    except BaseException as error:
        return f"pytest's start-up raised {error!r} there"
    return f"pytest's start-up ended with status {int(status)} there{replay.error}"


class _Replay:
    def __init__(self, start: PytestStart, serve: Callable[[], None]) -> None:
        self._start, self._serve = start, serve
        self.error = ""

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> Generator[None, object, object]:
        for name in _OPTIONS.keys() & vars(config.option):
            setattr(config.option, name, _OPTIONS[name])
        if self._start.xdist_input is not None:
            config.workerinput, config.workeroutput = dict(self._start.xdist_input), {}
        try:
            return (yield)
        except pytest.UsageError as error:
            self.error = f": {error}"
            raise

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.error = f": {excinfo.exconly()}"

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        if capture := session.config.pluginmanager.get_plugin("capturemanager"):
            capture.stop_global_capturing()
        faulthandler.disable()  # its stacks would push a kernel's last words out of the report
        self._serve()
        return (yield)
