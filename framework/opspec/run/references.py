"""Keeps a case's references in the cache, under a digest of all that they depend on."""

import contextlib
import pickle

from opspec.base.cache import Cache
from opspec.program import fingerprint
from opspec.program.liberties import Liberties
from opspec.program.record import Program
from opspec.reference.kinds import is_users
from opspec.verdict.standards import Derivation, derive
from opspec_lowering.graph.subgraphs import runs

# With more elements in its outputs, a case would crowd others out of the cache.
_LARGEST = 1 << 18


class References:
    """Those of one case: of each data set, under each set of liberties."""

    def __init__(self, program: Program, cache: Cache) -> None:
        graph = program.graph
        is_small = sum(ref.type.size for ref in graph.outputs.values()) <= _LARGEST
        is_ours = not any(is_users(node.op) for node, _ in runs(graph.nodes))
        self._key = fingerprint.of_reference(program) if is_small and is_ours else None
        self._cache = cache
        stored = self._key and cache.references(self._key)
        self._pickled: dict[object, bytes] = pickle.loads(stored) if stored else {}
        self._count = len(self._pickled)

    def derive(self, program: Program, allow: Liberties) -> Derivation:
        if not self._key:
            return derive(program, allow)
        key = program.data_set, tuple(sorted(allow)), fingerprint.of_arrays(program.inputs)
        if key in self._pickled:
            found: Derivation = pickle.loads(self._pickled[key])
            return found
        derived = derive(program, allow)
        derived.standard.coverages  # noqa: B018 (computed now, so that they are kept too)
        with contextlib.suppress(pickle.PicklingError, AttributeError):  # it holds a function
            self._pickled[key] = pickle.dumps(derived, protocol=5)
        return derived

    def save(self) -> None:
        if self._key and len(self._pickled) > self._count:
            self._cache.put_references(self._key, pickle.dumps(self._pickled, protocol=5))
