"""An op in stages, which a target takes as one piece or one by one."""

from collections.abc import Callable, Mapping
from typing import Any

from opspec_lowering.emit.linalg.bindings import ir
from opspec_lowering.emit.linalg.builder.core import Emitter, Value
from opspec_lowering.emit.linalg.builder.movement import barrier


def emit_stages(
    x: Value, stages: Mapping[str, Callable[[Value], Value]], name: str, fusion: str
) -> Value:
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
    return Value(result.type, emit)
