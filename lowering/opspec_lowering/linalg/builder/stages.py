"""An op in stages, which a target takes as one piece or one by one."""

from collections.abc import Callable, Mapping
from typing import Any

from opspec_lowering.linalg.bindings import ir
from opspec_lowering.linalg.builder.core import Emitter, Tensor
from opspec_lowering.linalg.builder.movement import barrier


def staged(
    x: Tensor, stages: Mapping[str, Callable[[Tensor], Tensor]], name: str, fusion: str
) -> Tensor:
    """One piece under `name` where the style has this fusion. Elsewhere each stage goes under its
    own name, with a barrier between."""

    def emit(emitter: Emitter) -> Any:
        y, splits = x, not emitter.style.fuses(fusion)
        for position, (own, stage) in enumerate(stages.items()):
            y = stage(barrier(y) if splits and position else y)
            emitter.locations[y] = ir.Location.name(own if splits else name, ir.Location.current)
        return emitter(y)

    result = x
    for stage in stages.values():
        result = stage(result)
    return Tensor(result.type, emit)
