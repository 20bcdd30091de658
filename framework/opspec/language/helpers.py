"""The functions that expressions may call on numbers, lists and types."""

import inspect
from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import Any

from opspec.program import limits
from opspec.program.calls import bind, within_limits
from opspec_lowering.graph import Ref, Shape, TensorType, windows
from opspec_lowering.graph.attributes import DTYPE, LAYOUT, PADDING, TYPE, WHOLE, WHOLES, shown
from opspec_lowering.graph.dtypes import DType
from opspec_lowering.graph.errors import RuleError, require
from opspec_lowering.graph.extents import Dynamic, larger, smaller
from opspec_lowering.graph.layouts import Storage

_signature = cache(inspect.signature)


def call_plain(
    name: str, function: Callable[..., Any], arguments: list[Any], keywords: dict[str, Any]
) -> Any:
    try:
        parameters = _signature(function).parameters.values()
        if any(each.kind is each.VAR_POSITIONAL for each in parameters):
            require(not keywords, "takes no keyword arguments")
            return function(*arguments)
        required = [each.name for each in parameters if each.default is each.empty]
        return function(**bind([each.name for each in parameters], required, arguments, keywords))
    except RuleError as error:
        raise RuleError(f"{name}: {error}") from None


def make_tensor_type(dtype: DType, extents: Sequence[Any]) -> TensorType:
    for extent in extents:
        hint = "; unpack a list with *" if isinstance(extent, tuple) else ""
        whole = WHOLE.read(extent)
        if whole is None or whole < 0:
            raise RuleError(
                f"an extent must be a whole number, 0 or more, got {shown(extent)}{hint}"
            )
    return within_limits(TensorType(dtype, tuple(map(WHOLE.read, extents))))


def _read_numbers(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    items = arguments[0] if len(arguments) == 1 and isinstance(arguments[0], tuple) else arguments
    if not all(isinstance(item, int | float) for item in items):
        raise RuleError(f"needs numbers or one list of them, got {shown(items)}")
    return items


def _make_extreme(pick: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def helper(*arguments: Any) -> Any:
        items = _read_numbers(arguments)
        require(items, "needs at least one number")
        return reduce(pick, items)

    return helper


def _prod(*arguments: Any) -> Any:
    product = 1
    for item in _read_numbers(arguments):
        product *= item
        if isinstance(product, int) and product.bit_length() > limits.INTEGER_BITS:
            raise RuleError(f"the product is over the limit of {limits.INTEGER_BITS} bits")
    return product


def _abs(x: Any) -> Any:
    return abs(_read_numbers((x, 0))[0])


def _len(items: Any) -> int:
    require(isinstance(items, tuple), f"needs a list, got {shown(items)}")
    return len(items)


def _range(*ends: Any) -> tuple[int, ...]:
    wholes = WHOLES("each argument", ends)
    require(1 <= len(ends) <= 3 and wholes[2:] != (0,), "takes (stop) or (start, stop[, step])")
    numbers = range(*wholes)
    require(not numbers[limits.EXPRESSION_STEPS :], f"over {limits.EXPRESSION_STEPS:,} elements")
    return tuple(numbers)


def _round_up(n: Any, multiple: Any) -> Any:
    step = WHOLE("multiple", multiple)
    require(step >= 1, f"multiple must be at least 1, got {step}")
    return (WHOLE("n", n) + step - 1) // step * step


def _read_type(x: Any) -> TensorType:
    type_: TensorType = x.type if isinstance(x, Ref) else TYPE("its argument", x)
    return type_


def _conv_size(
    image: Any, filter: Any, padding: Any = 0, stride: Any = 1, dilation: Any = 1
) -> Shape:
    axes = windows.walk(
        WHOLES("image", image),
        WHOLES("filter", filter),
        PADDING("padding", padding),
        WHOLES("stride", stride),
        WHOLES("dilation", dilation),
    )
    return tuple(axis.out for axis in axes)


def _laid_out(type: Any, layout: Any) -> TensorType:
    plain = TYPE("type", type)
    storage = Storage.named(LAYOUT("layout", layout), plain.rank - 2)
    return within_limits(TensorType(plain.dtype, storage.stored(plain.shape)))


HELPERS: dict[str, Callable[..., Any]] = {
    "min": _make_extreme(smaller),
    "max": _make_extreme(larger),
    "abs": _abs,
    "len": _len,
    "prod": _prod,
    "range": _range,
    "round_up": _round_up,
    "bits": lambda dtype: DTYPE("dtype", dtype).bits,
    "signed": lambda dtype: DTYPE("dtype", dtype).is_signed,
    "floating": lambda dtype: DTYPE("dtype", dtype).is_float,
    "conv_size": _conv_size,
    "laid_out": _laid_out,
    "dynamic": lambda extent: Dynamic(WHOLE("extent", extent)),
    "shape": lambda x: _read_type(x).shape,
    "dtype": lambda x: _read_type(x).dtype,
}
