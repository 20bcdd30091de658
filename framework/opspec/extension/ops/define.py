"""`opspec.define_op`: a user's own op, from a lowering on existing ops and a NumPy reference."""

import inspect
import keyword
import math
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from opspec.errors import OpspecError
from opspec.extension.ops.calls import call_lowering
from opspec.extension.ops.lowering import make_formula
from opspec.extension.ops.reference import make_reference
from opspec.program.packages import importing
from opspec.reference import evaluation  # noqa: F401  the built-in references must come first
from opspec.reference.registry import REFERENCES
from opspec.run.user_code.definitions import add_definition
from opspec_lowering.graph.attributes import PLAIN_KINDS, Kind
from opspec_lowering.graph.dtypes import DType, dtype_named
from opspec_lowering.ops import OPS
from opspec_lowering.ops.record import Op
from opspec_lowering.ops.tensor import Tensor

FAMILY = "your_own"
# Operators and promotion call these. No name may ever join them: a user may have taken it.
_RESERVED = {
    *("add", "subtract", "multiply", "divide", "floor_divide", "mod", "pow", "negative", "matmul"),
    *("less", "less_equal", "greater", "greater_equal", "equal", "not_equal", "invert", "convert"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift", "getitem"),
    *("abs", "minimum", "maximum"),
    *("true", "false", "inf", "nan", "none", "elementwise"),
}
# For each op that was defined here, the entry point that it came from, if any.
_origins: dict[str, str] = {}


def define_op(
    name: str,
    lowering: Callable[..., Any],
    reference: Callable[..., Any],
    *,
    ulps: float = 0.0,
    magnitude: float | Callable[..., Any] = 0.0,
) -> None:
    """Adds an op that specs can call, in place of any other of this name.

    `lowering(ops, *tensors, **attributes)` builds it from `ops.NAME(...)`, and
    `reference(*arrays, **attributes)` computes it in NumPy. A float result may be off by its own
    rounding and `ulps` more, counted at its own size or at `magnitude`, whichever is larger.
    """
    _require_name(name)
    try:
        signature = _read_signature(lowering)
        _require_takes("reference", reference, signature)
        _require_size("ulps", ulps)
        if callable(magnitude):
            _require_takes("magnitude", magnitude, signature)
        else:
            _require_size("magnitude", magnitude)
    except OpspecError as error:
        raise OpspecError(f"op '{name}': {error}") from None
    origin = importing.get()
    if origin and _origins.get(name, origin) != origin:
        if _origins[name]:
            raise OpspecError(f"op '{name}' is defined by both {_origins[name]} and {origin}")
        return  # the project's own op wins, whichever was loaded first
    functions = {"lowering": lowering, "reference": reference, "magnitude": magnitude}
    definition = add_definition(name, f"the op '{name}'", functions)
    formula = make_formula(name, signature, partial(call_lowering, definition))
    formula.__doc__ = inspect.getdoc(lowering) or inspect.getdoc(reference)
    OPS[name], _origins[name] = Op(name, FAMILY, formula, is_composite=True), origin
    REFERENCES[name] = make_reference(OPS[name], definition, ulps)


def _require_name(name: object) -> None:
    if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
        raise OpspecError(f"an op's name is letters, digits and underscores, got {name!r}")
    is_dtype = (dtype := dtype_named(name)) and not dtype.is_storage  # those came later
    if keyword.iskeyword(name) or name.lower() in _RESERVED or is_dtype:
        raise OpspecError(f"'{name}' is part of the spec language; give the op another name")


def _require_size(what: str, value: object) -> None:
    if not (isinstance(value, int | float) and 0 <= value < math.inf):
        raise OpspecError(f"{what} must be a finite number, 0 or more, got {value!r}")


def _read_signature(lowering: Callable[..., Any]) -> inspect.Signature:
    """The op's parameters, annotated as those of a built-in op are."""
    if not callable(lowering):
        raise OpspecError(f"lowering must be a function, got {lowering!r}")
    written = inspect.signature(lowering)
    parameters = list(written.parameters.values())[1:]
    tensors = [each for each in parameters if each.kind == each.POSITIONAL_OR_KEYWORD]
    attributes = [each for each in parameters if each.kind == each.KEYWORD_ONLY]
    if not tensors or len(tensors) + len(attributes) < len(parameters):
        raise OpspecError(
            f"lowering must take `ops`, named tensors, then `*` and named attributes, got {written}"
        )
    for each in tensors:
        if each.default is not each.empty and each.default is not None:
            raise OpspecError(
                f"the tensor '{each.name}' may only default to None; put `*` before attributes"
            )
    return inspect.Signature(
        [each.replace(annotation=Tensor) for each in tensors]
        + [
            each.replace(annotation=Annotated[object, _infer_kind(each.default)])
            for each in attributes
        ]
    )


def _parse_attribute(value: object) -> object:
    if isinstance(value, tuple):
        items = tuple(map(_parse_attribute, value))
        return None if None in items else items
    return value if isinstance(value, int | float | str | DType) else None


def _infer_kind(default: object) -> Kind:
    return PLAIN_KINDS.get(
        type(default), Kind("a number, text, a dtype or a list of them", _parse_attribute)
    )


def _require_takes(what: str, function: Callable[..., Any], signature: inspect.Signature) -> None:
    if not callable(function):
        raise OpspecError(f"{what} must be a function, got {function!r}")
    try:
        own = inspect.signature(function)
    except ValueError:  # some of NumPy's functions have none
        return
    names = signature.parameters
    attributes = {name: None for name, each in names.items() if each.kind == each.KEYWORD_ONLY}
    try:
        own.bind(*[None] * (len(names) - len(attributes)), **attributes)
    except TypeError as error:
        raise OpspecError(
            f"{what} must take the lowering's parameters after `ops` ({', '.join(names)}): {error}"
        ) from None
