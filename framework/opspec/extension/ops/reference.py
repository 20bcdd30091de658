"""A user's NumPy function as a reference with an error bound."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from opspec.errors import SpecError
from opspec.extension.ops.calls import call_numpy
from opspec.harness.sources import locate_function
from opspec.program.rounding import spacing
from opspec.reference.bounded import (
    Bounded,
    downcast,
    make_error,
    with_flush_error,
    with_rounding_error,
)
from opspec.reference.registry import Reference
from opspec.run.user_code.definitions import Definition
from opspec_lowering.graph import Array, Ref, TensorType
from opspec_lowering.graph.dtypes import DType
from opspec_lowering.ops.record import Op

# The function is opaque, so its operands' errors are passed on by trying them. A few sign patterns
# fall short of the worst one for a result that depends on many elements, hence the margin.
_TRIALS = 16
_MARGIN = 4.0


def make_reference(op: Op, definition: Definition, ulps: float) -> Reference:
    function = definition.code["reference"]

    def reference(**arguments: Any) -> list[Bounded]:
        operands = {
            name: with_flush_error(x) for name, x in arguments.items() if isinstance(x, Bounded)
        }
        refs = {name: Ref(name, TensorType(x.dtype, x.shape)) for name, x in operands.items()}
        declared = op.result_types(arguments | refs)
        types = declared if isinstance(declared, list) else [declared]

        def results(values: Mapping[str, Array]) -> list[Array]:
            made = call_numpy(definition, "reference", {**arguments, **values})
            if [y.shape for y in made] != [type_.shape for type_ in types]:
                raise SpecError(
                    locate_function(function),
                    f"the reference of '{op.name}' gives {_format_shapes(made)}, "
                    f"but its lowering gives {', '.join(map(str, types))}",
                )
            return made

        exact = {name: x.value for name, x in operands.items()}
        values = results(exact)
        reaches = [np.zeros(y.shape) for y in values]
        for trial in _perturb_operands(operands):
            for reach, y, moved in zip(reaches, values, results(exact | trial), strict=True):
                np.maximum(reach, _MARGIN * _measure_distance(y, moved), out=reach)
        if any(x.error and not x.dtype.is_float and x.radius.any() for x in operands.values()):
            reaches = [np.full(y.shape, np.inf) for y in values]
        sizes = _compute_magnitudes(definition, arguments | exact, values)
        return [
            _add_error_bound(
                _require_fits(op, function, y, type_.dtype), type_.dtype, reach, size, ulps
            )
            for y, type_, reach, size in zip(values, types, reaches, sizes, strict=True)
        ]

    return reference


def _format_shapes(arrays: list[Array]) -> str:
    return "shape " + ", ".join(str(list(y.shape)) for y in arrays)


def _compute_magnitudes(
    op: Definition, arguments: Mapping[str, Any], values: list[Array]
) -> list[Array]:
    magnitude = op.code["magnitude"]
    if not callable(magnitude):
        return [np.array(magnitude)] * len(values)
    sizes = call_numpy(op, "magnitude", arguments)
    try:
        return [np.broadcast_to(size, y.shape) for size, y in zip(sizes, values, strict=True)]
    except ValueError:
        raise SpecError(
            locate_function(magnitude),
            f"the magnitude of '{op.key}' gives {_format_shapes(sizes)}, "
            f"which does not broadcast to its result's {_format_shapes(values)}",
        ) from None


def _perturb_operands(operands: Mapping[str, Bounded]) -> Iterator[dict[str, Array]]:
    """The inexact operands, with each element at one end of its interval."""
    inexact = {name: x for name, x in operands.items() if x.error and x.dtype.is_float}
    random = np.random.default_rng(0)
    for trial in range(_TRIALS if inexact else 0):
        moved = {}
        for name, x in inexact.items():
            signs = (-1.0) ** trial if trial < 2 else random.choice([-1.0, 1.0], x.shape)
            unknown = np.isinf(x.radius) & (trial == _TRIALS - 1)
            moved[name] = np.where(unknown, np.nan, x.value + signs * x.radius)
        yield moved


def _measure_distance(a: Array, b: Array) -> Array:
    gap = np.abs(a.astype(np.float64) - b)
    same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(same, 0, np.where(np.isnan(gap), np.inf, gap))


def _require_fits(op: Op, function: Callable[..., Any], y: Array, dtype: DType) -> Array:
    """Integers wrap, as the lowering's do. Anything else that the dtype would lose is a mistake."""
    wraps = dtype.is_integer and y.dtype.kind in "iu"
    if not (dtype.is_float or wraps or np.array_equal(y.astype(dtype.numpy), y)):
        raise SpecError(
            locate_function(function),
            f"the reference of '{op.name}' gives values that its lowering's {dtype} cannot hold",
        )
    return y


def _add_error_bound(value: Array, dtype: DType, reach: Array, size: Array, ulps: float) -> Bounded:
    y = Bounded(value, dtype.working, make_error(reach) if reach.any() else None)
    if not dtype.is_float:
        return y
    beyond = np.fmax(spacing(size, y.dtype) - spacing(y.value, y.dtype), 0)
    return downcast(with_rounding_error(y, y.dtype, ulps, ulps * beyond if ulps else 0.0), dtype)
