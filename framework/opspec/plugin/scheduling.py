"""Sends each batch to one xdist worker. pytest warns if xdist is imported before it starts."""

from functools import cached_property
from typing import Any

from xdist.scheduler import LoadScopeScheduling

from opspec.plugin.distribution import assign_batches
from opspec.run.flags import DEFAULT_BATCH


class BatchScheduling(LoadScopeScheduling):  # type: ignore[misc]
    @cached_property
    def _numbers(self) -> dict[str, int]:
        most = self.config.getoption("opspec_batch") or DEFAULT_BATCH
        return assign_batches(self.collection, self.numnodes, most)

    def remove_node(self, node: Any) -> str | None:
        """xdist reports the test that killed a worker, and would then run it again as well."""
        for batch in self.assigned_work[node].values():
            if crashed := next((test for test, is_done in batch.items() if not is_done), None):
                batch[crashed] = True
                break
        else:
            crashed = None
        # Older releases would also hand out the finished batches again, and then wait for them.
        work = self.assigned_work[node]
        self.assigned_work[node] = {name: b for name, b in work.items() if not all(b.values())}
        super().remove_node(node)
        return crashed

    def _split_scope(self, nodeid: str) -> str:
        return f"batch {self._numbers[nodeid]}" if nodeid in self._numbers else nodeid
