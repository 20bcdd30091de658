"""Keeps a case's references in the cache, under a digest of all that they depend on."""

import contextlib
import pickle
from collections.abc import Callable
from typing import TypeVar

from opspec.base.cache import Cache
from opspec.program import fingerprint
from opspec.program.liberties import Liberties
from opspec.program.program import Program
from opspec.reference.kinds import is_user_op
from opspec.verdict.datasets.further import Choice, choose_data_sets
from opspec.verdict.deriving import Derivation, derive
from opspec_lowering.graph.subgraphs import runs

# With more elements in its outputs, a case would crowd others out of the cache.
_LARGEST = 1 << 18
_Kept = TypeVar("_Kept")


class References:
    """One case's data sets, and each one's criteria under each set of liberties."""

    def __init__(self, program: Program, cache: Cache) -> None:
        graph = program.graph
        self._is_small = sum(ref.type.size for ref in graph.outputs.values()) <= _LARGEST
        is_ours = not any(is_user_op(node.op) for node, _ in runs(graph.nodes))
        self._key = fingerprint.of_reference(program) if is_ours else None
        # A further data set follows from the given one, so its name stands for its values.
        self._inputs = self._key and fingerprint.of_arrays(program.inputs)
        self._cache = cache
        stored = self._key and cache.references(self._key)
        self._pickled: dict[object, bytes] = pickle.loads(stored) if stored else {}
        self._count = len(self._pickled)

    def choose(self, program: Program) -> Choice:
        return self._recall("data sets", lambda: choose_data_sets(program))

    def derive(self, program: Program, allow: Liberties) -> Derivation:
        def derive_whole() -> Derivation:
            derived = derive(program, allow)
            derived.criteria.gaps  # noqa: B018 (computed now, so that they are kept too)
            return derived

        if not self._is_small:
            return derive(program, allow)
        return self._recall((program.data_set, tuple(sorted(allow))), derive_whole)

    def _recall(self, what: object, make: Callable[[], _Kept]) -> _Kept:
        if (key := (what, self._inputs)) in self._pickled:
            found: _Kept = pickle.loads(self._pickled[key])
            return found
        made = make()
        if self._key:
            with contextlib.suppress(pickle.PicklingError, AttributeError):  # it holds a function
                self._pickled[key] = pickle.dumps(made, protocol=5)
        return made

    def save(self) -> None:
        if self._key and len(self._pickled) > self._count:
            self._cache.put_references(self._key, pickle.dumps(self._pickled, protocol=5))
