"""Registers an op by a function whose keywords are the attributes that it honours."""

import inspect
import re
from collections.abc import Callable
from typing import Any, TypeVar

from opspec.frontends.mlir.translation import Translation, translates
from opspec.mlir.literals import parse_elements
from opspec.mlir.parsing import parse_dictionary, split_list
from opspec.mlir.syntax import Op
from opspec_lowering.graph import Ref
from opspec_lowering.graph.errors import require
from opspec_lowering.graph.extents import broadcast_shape
from opspec_lowering.ops.tensor import Tensor

Ints = list[int]
_Function = TypeVar("_Function", bound=Callable[..., Any])
# Hints and promises. A lower `precision_config` is a liberty, which is the target's to take.
_WITHOUT_EFFECT = {
    "precision_config",
    "indices_are_sorted",
    "known_expanding_dimensions",
    "known_nonexpanding_dimensions",
}


def stablehlo(*names: str, is_elementwise: bool = False) -> Callable[[_Function], _Function]:
    """The function takes the translation, the operands, and then the attributes by keyword.

    A name with no dialect is StableHLO's. An op with any other attribute is refused.
    """

    def register(function: _Function) -> _Function:
        parameters = inspect.signature(function).parameters.values()
        keywords = {each.name for each in parameters if each.kind == each.KEYWORD_ONLY}

        def translate(t: Translation, op: Op, operands: list[Any]) -> Any:
            unknown = ", ".join(sorted(op.properties.keys() - keywords - _WITHOUT_EFFECT))
            require(not unknown, f"opspec has no meaning of its own for its {unknown}")
            given = {key: parse_attribute(text) for key in keywords if (text := op.get(key))}
            if not is_elementwise:
                require(not t.is_mapping, "it is in a region that is applied to each element")
                return function(t, *operands, **given)
            y = function(t, *(strip_broadcast(t, x) for x in operands), **given)
            shapes = [x.shape for x in operands]
            is_broadcast = op.name.startswith("chlo.") or len(set(shapes) - {()}) < 2
            require(is_broadcast or t.is_mapping, f"its operands differ in shape: {operands}")
            return t.broadcast(y, broadcast_shape(*shapes))

        translates(*(name if "." in name else f"stablehlo.{name}" for name in names))(translate)
        return function

    return register


def strip_broadcast(t: Translation, x: Tensor) -> Tensor:
    """What x is a broadcast of. Our ops broadcast by themselves."""
    while (node := t.find_maker(x)) and node.op == "broadcast":
        assert isinstance(node.arguments["x"], Ref)
        x = t.ops.tensor(node.arguments["x"])
    return x


def parse_attribute(text: str) -> Any:
    """A number, a bool, an enum's word, a list or a dict. Anything else stays text."""
    if text in ("true", "false"):
        return text == "true"
    if found := re.fullmatch(r"(-?\d+)( : \w+)?", text):
        return int(found[1])
    if text.startswith("dense<") or re.match(r"-?\d", text):
        return parse_elements(text)[0].tolist()
    if found := re.fullmatch(r"array<\w+:?(.*)>|\[(.*)\]", text):
        return [*map(parse_attribute, split_list(f"[{found[1] or found[2] or ''}]"))]
    if found := re.fullmatch(r'#\w+<\w+ (\w+)>|"(.*)"', text):
        return found[1] or found[2]
    if found := re.fullmatch(r"#stablehlo\.(?:dot|gather|scatter)(<.*>)", text):
        return {key: parse_attribute(each) for key, each in parse_dictionary(found[1]).items()}
    return text
