"""What a worker runs for users' kernels, compilers and ops: see `serving.py`.

It repeats the start-up of the process that it works for, and then adopts what still differs.
"""

import importlib
import importlib.util
import pickle
import sys
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from opspec.backends.remote import Packed
from opspec.errors import OpspecError
from opspec.extension.hosting import Bind
from opspec.extension.kernels.calls import Call
from opspec.extension.ops.define import define_op
from opspec.harness.calls import KernelFault
from opspec.program.packages import load_op_packages
from opspec.run.conftests import load_conftest
from opspec.run.discovery import CONFTESTS_RUN
from opspec.run.user_code.definitions import CODE, Origin
from opspec.run.user_code.startup import become_worker
from opspec.run.user_code.states import Adopter, PackedValue, State, Unadoptable
from opspec_lowering.graph.errors import RuleError

Loaded = tuple[State, Any]
_startup_errors: list[str] = []  # of pytest's start-up


def host(serve: Callable[[], None], start: str, threads: str) -> None:
    become_worker()
    if start:
        from opspec.extension.pytest_replay import replay_pytest  # a command does not load pytest

        pytest_start, targets = pickle.loads(bytes.fromhex(start))
        _startup_errors.append(replay_pytest(pytest_start, targets, serve))
    serve()


class Handler:
    def __init__(self, start: str, threads: str) -> None:
        self._adopter = Adopter()
        self._state: State | None = None
        self._ops: dict[str, dict[str, Any]] = {}  # the arguments that define_op last had
        warnings.resetwarnings()  # pytest's -W is for tests

    def load(self, payload: Loaded) -> tuple[Loaded, str]:
        """With the reason, if the user's files do not load here."""
        state, held = payload
        try:
            _load_files(state)
            if isinstance(held, Call) and held.device:
                importlib.import_module("torch")
        except Exception as error:
            return payload, f"its files did not load there: {error}"
        return payload, "".join(_startup_errors)

    def adopt(
        self, loaded: tuple[Loaded, str], parcels: Mapping[int, PackedValue]
    ) -> list[int] | str:
        """The facts whose values it needs, or the reason that it cannot have this state."""
        (state, _), trouble = loaded
        if trouble or state is self._state:
            return trouble or []
        self._state = None
        try:
            wanted = self._adopter.adopt(state, parcels)
        except Unadoptable as name:
            return (
                f"{name} is different there, and cannot be sent. Set it as conftest.py is "
                "imported or in a hook such as pytest_configure, which a worker repeats"
            )
        self._state = None if wanted else state
        return wanted

    def call(self, loaded: tuple[Loaded, str], step: Any, *arguments: Any) -> tuple[Any, Any]:
        (state, held), _ = loaded
        self._define_received_ops()
        try:
            return step(CODE[state.key], held, *arguments), None
        except (OpspecError, RuleError, KernelFault) as error:
            return None, error

    def timed(
        self, loaded: tuple[Loaded, str], how: tuple[Bind, list[Packed]]
    ) -> Callable[[], Any]:
        ((state, held), _), (bind, inputs) = loaded, how
        return bind(CODE[state.key], held, inputs)

    def _define_received_ops(self) -> None:
        """It may have been sent an op that its own start-up lacked, or defined otherwise."""
        for name, functions in list(CODE.items()):
            if isinstance(functions, dict) and self._ops.get(name) != functions:
                define_op(name, **functions)
                self._ops[name] = dict(functions)


def _load_files(state: State) -> None:
    for file, surroundings in state.conftests:
        if file not in CONFTESTS_RUN and file.is_file():
            surroundings.enter()
            load_conftest(file)
    if state.key not in CODE:
        state.context.enter()
        load_op_packages()
    if state.key not in CODE and state.origin:
        _import_origin(state.origin)


def _import_origin(origin: Origin) -> None:
    if origin.name:
        sys.path.append(str(origin.file.parents[origin.name.count(".")]))
        importlib.import_module(origin.name)
        return
    found = importlib.util.spec_from_file_location(origin.file.stem, origin.file)
    assert found and found.loader
    sys.modules[found.name] = module = importlib.util.module_from_spec(found)
    found.loader.exec_module(module)
