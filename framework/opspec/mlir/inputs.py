"""Data for a function, from its signature and from what its ops do with each argument."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from opspec.errors import SpecError
from opspec.mlir.machine import Explorer, Mismatch, Need, Trace
from opspec.mlir.types import Type
from opspec.program.data import Source
from opspec.reference.bounded import Bounded
from opspec_lowering.graph import Shape, TensorType
from opspec_lowering.graph.errors import RuleError

# What a `?` is, and what it is next if the function cannot run with that.
_EXTENTS = (12, 32, 128, 1)
_ROUNDS = 8
_STEPS = 10_000  # for loops. A longer one is left to the device, which --timeout watches
Sources = dict[str, Source]


def fits(tensor: TensorType, type_: Type) -> bool:
    """An integer with no sign fits either."""
    extents = type_.extents or ()
    is_same = tensor.dtype == type_.dtype or tensor.dtype.mlir == type_.element
    pairs = zip(tensor.shape, extents, strict=False)
    return is_same and tensor.rank == len(extents) and all(n in (None, own) for own, n in pairs)


def make_default_sources(arguments: Mapping[str, Type], extent: int = _EXTENTS[0]) -> Sources:
    sources = {}
    for name, type_ in arguments.items():
        assert type_.dtype
        shape = tuple(extent if n is None else n for n in type_.extents or ())
        sources[name] = Source("default", TensorType(type_.dtype, shape))
    return sources


def list_dynamic_axes(arguments: Mapping[str, Type]) -> list[tuple[str, int]]:
    return [
        (name, axis)
        for name, type_ in arguments.items()
        for axis, extent in enumerate(type_.extents or ())
        if extent is None
    ]


def choose_extents(
    explorer: Explorer, arguments: Mapping[str, Type], seed: int
) -> tuple[Sources, list[Bounded], Trace]:
    """As `fit_sources`, after choosing a value for each `?`."""
    errors = []
    is_dynamic = any(None in (type_.extents or ()) for type_ in arguments.values())
    for extent in _EXTENTS if is_dynamic else _EXTENTS[:1]:
        sources = make_default_sources(arguments, extent)
        for _ in range(_ROUNDS):
            try:
                return fit_sources(explorer, sources, seed)
            except SpecError as error:
                errors.append(error)
                cause = error.__cause__
            mended = (
                _mend_mismatch(sources, arguments, cause, extent)
                if isinstance(cause, Mismatch)
                else None
            )
            if mended in (None, sources):
                break
            sources = mended or sources
    if is_dynamic and isinstance(errors[0].__cause__, RuleError | ValueError):
        hint = "; a spec with `mlir:` can choose the dynamic extents in its `inputs`"
        raise SpecError(errors[0].location, errors[0].message + hint)
    raise errors[0]


def _mend_mismatch(
    sources: Sources, arguments: Mapping[str, Type], clash: Mismatch, extent: int
) -> Sources:
    """Changes one extent that we chose ourselves and that may be behind a mismatch."""
    choices = []
    for origins, shape, axis in clash.places:
        gap = sum(clash.extents) - 2 * shape[axis]
        for name in origins:
            own, declared = sources[name].type, arguments[name].extents or ()
            for place in (n for n, each in enumerate(declared) if each is None):
                if own.shape[place] == extent and extent + gap > 0:
                    # An input that has the tensor's shape most likely is that tensor.
                    unlike = own.shape != shape, shape[axis] != extent, place != axis
                    choices.append((unlike, name, place, extent + gap))
    if not choices:
        return sources
    _, name, place, wanted = min(choices)
    own = sources[name].type
    shape = (*own.shape[:place], wanted, *own.shape[place + 1 :])
    return sources | {name: Source("default", replace(own, shape=shape))}


def fit_sources(
    explorer: Explorer, sources: Sources, seed: int
) -> tuple[Sources, list[Bounded], Trace]:
    """Narrows the inputs that are bare types to what their readers need. Also gives that run."""
    bare = {name for name, source in sources.items() if source.generator == "default"}
    # Wide integers first could be a loop's bound, or a tensor's extent.
    trial = {
        name: _confine_source(sources[name], 1, 2) for name in bare if _is_integer(sources[name])
    }
    ranges: dict[str, tuple[float, float]] = {}
    for turn in range(_ROUNDS):
        data = {name: each.array(name, seed) for name, each in (sources | trial).items()}
        results, trace = explorer.explore(data, _STEPS)
        changed = _narrow_sources(sources, bare, trace.needs, ranges, seed, halves=turn > 0)
        if (not trial and changed == sources) or turn == _ROUNDS - 1:
            break
        sources, trial = changed, {}
    return sources, results, trace


def _is_integer(source: Source) -> bool:
    return source.type.dtype.is_integer


def _narrow_sources(
    sources: Sources,
    bare: set[str],
    needs: Sequence[Need],
    ranges: dict[str, tuple[float, float]],
    seed: int,
    halves: bool,
) -> Sources:
    """`ranges` are those chosen so far, and are updated."""
    sources, before = dict(sources), dict(ranges)
    for need in needs:
        integers = {name for name in need.origins & bare if _is_integer(sources[name])}
        # An integer is kept in range even where the function clamps it, or nearly all would be.
        is_whole = isinstance(need.low, int)
        for name in integers if is_whole else need.origins & bare if not need.is_met else ():
            low, high = ranges.get(name, (-math.inf, math.inf))
            if not is_whole and (low > need.high or high < need.low):
                continue  # another op needs it elsewhere
            low, high = max(low, need.low), min(high, need.high)
            if not is_whole and low < 0 and before.get(name) == (low, high):
                low, high = low / 2, high / 2  # it still overflows
            if halves and is_whole and not need.is_met and before.get(name) == (low, high):
                low, high = _shrink_range(int(low), int(high))
            ranges[name] = min(low, high), high
            sources[name] = _confine_source(sources[name], *ranges[name])
    steps = dict[str, int]()
    for need in needs:
        for name in need.origins & bare if need.multiple_of > 1 else ():
            steps[name] = math.lcm(steps.get(name, 1), need.multiple_of)
    for name, step in steps.items():
        sources[name] = _make_multiples(sources[name], step, name, seed)
    for need in needs:
        for name in need.origins & bare if need.distinct_in else ():
            sources[name] = _make_distinct(sources[name], need.distinct_in, seed)
    return sources


def _shrink_range(low: int, high: int) -> tuple[int, int]:
    """For integers that are scaled or added to on the way to the op that needs them in range."""
    if low < 0 < high:
        return -math.isqrt(-low), math.isqrt(high)
    return low, low + (math.isqrt(high - low) if high - low > 1 << 24 else (high - low) // 4)


def _make_multiples(source: Source, step: int, name: str, seed: int) -> Source:
    if not _is_integer(source) or step > source.type.dtype.highest:
        return source
    drawn = source.array(name, seed).reshape(-1)
    return Source("values", source.type, tuple((drawn - np.fmod(drawn, step)).tolist()))


def _confine_source(source: Source, low: float, high: float) -> Source:
    dtype = source.type.dtype
    if dtype.is_float:
        return Source("uniform", source.type, (float(low), float(min(high, dtype.highest))))
    ends = (min(max(math.ceil(end), dtype.lowest), dtype.highest) for end in (low, high))
    return Source("integers", source.type, tuple(ends))


def _make_distinct(source: Source, extents: Shape, seed: int) -> Source:
    type_, depth = source.type, len(extents)
    rows, room = type_.size // depth, math.prod(extents)
    if not _is_integer(source) or rows > room or rows * depth != type_.size:
        return source
    if max(extents) - 1 > type_.dtype.highest:
        return source
    chosen = np.random.default_rng(abs(seed)).choice(room, rows, replace=False)
    places = np.stack(np.unravel_index(chosen, extents), -1)
    return Source("values", type_, tuple(places.reshape(-1).tolist()))


def zero_integers(sources: Sources) -> Sources:
    """Sets bare integers to 0, an index into anything, for a function that could not be tried."""
    bare = (name for name, s in sources.items() if s.generator == "default" and _is_integer(s))
    return sources | {name: _confine_source(sources[name], 0, 0) for name in bare}
