"""The ops on numbers and lists, which are mostly extents. They run while translating."""

import math
import operator
from collections.abc import Callable
from typing import Any

_ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
_ARITHMETIC |= {"div": operator.truediv, "floordiv": operator.floordiv, "remainder": operator.mod}
_ARITHMETIC |= {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_FORMS = ("", ".int", ".float", ".bool", ".int_float", ".float_int", ".int_list")

# They take no tensor's elements.
SCALARS: dict[str, Callable[..., Any]] = {
    **{name + form: function for name, function in _ARITHMETIC.items() for form in _FORMS},
    **dict.fromkeys(("neg.int", "neg.float"), operator.neg),
    **dict.fromkeys(("Int.float", "Int.bool", "Int.Scalar"), int),
    **dict.fromkeys(("Float.Scalar", "Float.int", "sym_float"), float),
    **dict.fromkeys(("Bool.int", "Bool.float"), bool),
    **dict.fromkeys(("prim.max.int", "sym_max"), max),
    **dict.fromkeys(("prim.min.int", "sym_min"), min),
    **dict.fromkeys(("size.int", "sym_size.int"), lambda x, axis: x.shape[axis]),
    **dict.fromkeys(("numel", "sym_numel"), lambda x: x.size),
    "size": lambda x: list(x.shape),
    "dim": lambda x: x.rank,
    "sqrt.int": math.sqrt,
    "ceil.float": math.ceil,
    "len.t": len,
    "add.t": operator.add,
    "__getitem__.t": operator.getitem,
    "__not__": operator.not_,
    "__and__.bool": operator.and_,
    "__or__.bool": operator.or_,
}
