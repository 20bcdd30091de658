"""Notes how pytest was started, and whose code is running, for the workers of users' code."""

import contextlib
from collections.abc import Generator
from dataclasses import replace
from types import ModuleType

import pytest

from opspec.run.user_code import startup


class StartupRecorder:
    def __init__(self, config: pytest.Config) -> None:
        """Before any conftest.py can change the environment or the working folder."""
        given = config.invocation_params
        names = (p.__name__ if isinstance(p, ModuleType) else p for p in given.plugins or ())
        startup.PYTEST_STARTS.append(
            startup.PytestStart(
                replace(startup.ProcessContext.capture(), folder=str(given.dir)),
                tuple(map(str, given.args)),
                tuple(name for name in names if isinstance(name, str)),
                None,
            )
        )
        self._starting = contextlib.ExitStack()
        self._starting.enter_context(startup.attribute_code_to("pytest"))
        config.add_cleanup(self._close)

    def _close(self) -> None:
        self._starting.close()
        startup.PYTEST_STARTS.pop()

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        if xdist_input := getattr(config, "workerinput", None):
            starts = startup.PYTEST_STARTS
            starts[-1] = replace(starts[-1], xdist_input=dict(xdist_input))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        self._starting.close()
        with startup.attribute_code_to("script"):
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if hasattr(item.parent, "opspec_kind"):
            return (yield)
        with startup.attribute_code_to("test"), startup.run_user_code_in_caller():
            return (yield)
