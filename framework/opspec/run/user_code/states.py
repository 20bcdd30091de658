"""The state that a user's function depends on: taken in one process, and adopted in another.

A worker that has repeated our start-up has nearly all of it. What remains is what start-up does
not repeat, such as a temporary folder or random weights, and what has been changed since.
"""

import contextlib
import functools
import os
import pickle
import stat
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import psutil

from opspec.base.cache import digest_bytes
from opspec.run.user_code.definitions import CODE, Definition, Origin
from opspec.run.user_code.fingerprints import fingerprint_value, is_tensor
from opspec.run.user_code.reachable import MISSING, Fact, list_facts, read_part
from opspec.run.user_code.startup import CONFTEST_LOADS, ProcessContext
from opspec.run.user_code.torch_settings import read_torch_settings, write_torch_settings


@dataclass(frozen=True)
class State:
    """All that a worker must have in common with this process to run one user's function."""

    key: str
    origin: Origin | None
    conftests: list[tuple[Path, ProcessContext]]
    context: ProcessContext
    torch_settings: Mapping[str, Any]
    facts: list[Fact]


class PackedValue(NamedTuple):
    """A value on its way to a worker. Some numbers mean nothing in another process."""

    pickled: bytes  # empty if it cannot be
    is_address: bool
    is_open_file: bool


class Snapshot:
    """A state, with the values that a worker may ask for."""

    def __init__(self, definition: Definition) -> None:
        facts, self._values = list_facts(CODE, definition.key)
        self.state = State(
            definition.key,
            definition.origin,
            list(CONFTEST_LOADS),
            ProcessContext.capture(),
            read_torch_settings(),
            facts,
        )
        self.digest = digest_bytes(repr(self.state).encode(errors="backslashreplace"))
        self.refusal = ""  # why no worker can have it, once that is known
        self.answers: dict[bytes, Any] = {}  # of calls that would give the same again

    @property
    def holds_gpu_memory(self) -> bool:
        return any(is_tensor(each) and each.device.type != "cpu" for each in self._values)

    def pack_value(self, fact: int) -> PackedValue:
        value, pickled = self._values[fact], b""
        with contextlib.suppress(Exception):  # the worker decides whether it can do without
            pickled = cloudpickle.dumps(value)
        return PackedValue(pickled, _is_address(value), _is_open_file(value))


def _is_open_file(value: object) -> bool:
    """Not one of those that pytest or a worker holds, which are pipes or have no name."""
    with contextlib.suppress(OSError, OverflowError):
        if type(value) is int and value > 2:
            found = os.fstat(value)
            return stat.S_ISREG(found.st_mode) and found.st_nlink > 0
    return False


def _is_address(value: object) -> bool:
    """Such as a C library's handle."""
    if type(value) is not int or value < 1 << 22 or (value < 1 << 32 and value % (1 << 16) == 0):
        return False
    regions = (each.addr.split("-") for each in psutil.Process().memory_maps(grouped=False))
    return any(int(start, 16) <= value < int(end, 16) for start, end in regions)


class Unadoptable(Exception):
    """A worker cannot be given some value. The error's text is that value's name."""


class Adopter:
    """Brings a worker into a state. It takes each value once, so a kernel's changes to it last."""

    def __init__(self) -> None:
        self._context: ProcessContext | None = None
        self._torch_settings: Mapping[str, Any] = {}
        # By an object's id and its part: the fingerprint taken, and the object, to keep its id.
        self._taken: dict[tuple[int, str, Any], tuple[Any, object]] = {}

    def adopt(self, state: State, sent: Mapping[int, PackedValue]) -> list[int]:
        """Gives the facts whose values it has yet to be sent. Raises Unadoptable."""
        if state.context != self._context:
            state.context.enter()
            self._context = state.context
        if state.torch_settings != self._torch_settings and "torch" in sys.modules:
            write_torch_settings(state.torch_settings)
            self._torch_settings = state.torch_settings
        owners: dict[int, Any] = {-1: CODE}
        wanted = []
        for index, fact in enumerate(state.facts):
            if fact.owner not in owners:
                continue
            owner, is_list = owners[fact.owner], fact.access == "keys"
            part = id(owner), fact.access, None if is_list else fact.key
            taken = (fact.key if is_list else fact.fingerprint), owner
            is_taken = part in self._taken and self._taken[part][0] == taken[0]
            value = None if is_list else read_part(owner, fact.access, fact.key)
            if is_list:
                _drop_other_keys(owner, list(owner) if is_taken else fact.key)
            elif _fits(value, fact):
                owners[index] = value
            elif value is MISSING and fact.access in ("link", "import"):
                continue
            elif not is_taken and index not in sent:
                wanted.append(index)
                continue
            elif not is_taken:
                _take_value(state.facts, index, owners, sent[index])
            self._taken[part] = taken
        return wanted


def _fits(value: Any, fact: Fact) -> bool:
    return value is not MISSING and (
        not fact.fingerprint or fingerprint_value(value) == fact.fingerprint
    )


def _drop_other_keys(entries: dict[Any, Any], keys: Any) -> None:
    for key in entries.keys() - keys:
        if isinstance(key, str):
            del entries[key]


def _take_value(facts: list[Fact], index: int, owners: dict[int, Any], packed: PackedValue) -> None:
    fact = facts[index]
    own = read_part(owners[fact.owner], fact.access, fact.key)
    if packed.is_address or (packed.is_open_file and _is_open_file(own)):
        return
    with contextlib.suppress(Exception):  # whatever the cause, the value is then still another
        value = pickle.loads(packed.pickled)
        if not _copy_into(own, value):
            _write_part(facts, index, owners, value)
    if _fits(now := read_part(owners[fact.owner], fact.access, fact.key), fact):
        owners[index] = now
    elif not (own is MISSING and fact.access == "entry"):  # a cache, which it will fill itself
        raise Unadoptable(fact.name)


def _copy_into(own: Any, value: Any) -> bool:
    """An array stays where it is if it can, since views and pointers may refer to it."""
    if type(own) is not type(value) or not (isinstance(own, np.ndarray) or is_tensor(own)):
        return False
    if (own.dtype, own.shape, own.device) != (value.dtype, value.shape, value.device):
        return False
    try:
        (own.data if is_tensor(own) else own)[...] = value
    except (ValueError, RuntimeError):  # it is read-only, or broadcast
        return False
    return True


def _write_part(facts: list[Fact], index: int, owners: dict[int, Any], value: Any) -> None:
    """An owner that cannot be changed is replaced in its own owner."""
    fact = facts[index]
    owner = owners[fact.owner]
    if isinstance(owner, tuple):
        items = [*owner[: fact.key], value, *owner[fact.key + 1 :]]
        owners[fact.owner] = getattr(owner, "_make", type(owner))(items)
        _write_part(facts, fact.owner, owners, owners[fact.owner])
    elif type(owner) is functools.partial:
        parts: dict[str, Any] = {"func": owner.func, "args": owner.args, "keywords": owner.keywords}
        parts[fact.key] = value
        owners[fact.owner] = functools.partial(parts["func"], *parts["args"], **parts["keywords"])
        _write_part(facts, fact.owner, owners, owners[fact.owner])
    elif fact.access == "cell":
        owner.__closure__[fact.key].cell_contents = value
    elif fact.access == "attribute":
        (setattr if isinstance(owner, type) else object.__setattr__)(owner, fact.key, value)
    else:
        owner[fact.key] = value
