"""The choices that change a graph's MLIR and not its meaning."""

from dataclasses import dataclass
from typing import Literal, get_args

Fusion = Literal["auto", "split", "merged"]
FUSIONS = get_args(Fusion)


@dataclass(frozen=True)
class Style:
    fusion: Fusion = "auto"
    # The named fusions of an op's stages that the target takes; None for all of them.
    stage_fusions: frozenset[str] | None = None
    # Whether each op carries its place in the spec. The compile cache's key is made without.
    locations: bool = True
    # Whether `main` takes a buffer for each result after its inputs, and writes into it.
    output_buffers: bool = False
    # Whether a large graph's weights are only named, as parameters that the runtime is given.
    parameters: bool = False

    def fuses(self, name: str) -> bool:
        return self.fusion != "split" and (self.stage_fusions is None or name in self.stage_fusions)
