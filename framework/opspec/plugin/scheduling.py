"""Sends each batch to one xdist worker. pytest warns if xdist is imported before it starts."""

from functools import cached_property

from xdist.scheduler import LoadScopeScheduling

from opspec.plugin.distribution import batch_numbers
from opspec.run.flags import DEFAULT_BATCH


class BatchScheduling(LoadScopeScheduling):  # type: ignore[misc]
    @cached_property
    def _numbers(self) -> dict[str, int]:
        most = self.config.getoption("opspec_batch") or DEFAULT_BATCH
        return batch_numbers(self.collection, self.numnodes, most)

    def _split_scope(self, nodeid: str) -> str:
        return f"batch {self._numbers[nodeid]}" if nodeid in self._numbers else nodeid
