"""The dialect's own ops: constants, lists, symbolic sizes, and tensors that can be overwritten."""

import re
from dataclasses import dataclass
from typing import Any

from opspec.frontends.mlir.translation import Translation, translates
from opspec.mlir.affine import parse_map
from opspec.mlir.literals import parse_elements, parse_integers
from opspec.mlir.syntax import Op
from opspec_lowering.graph.errors import require
from opspec_lowering.ops.tensor import Tensor


@translates("torch.constant.none", "torch.constant.device")
def _nothing(t: Translation, op: Op, operands: list[Any]) -> None:
    """Where a tensor lies has no bearing on its values."""


@translates(*(f"torch.constant.{kind}" for kind in ("int", "float", "bool", "number")))
def _number(t: Translation, op: Op, operands: list[Any]) -> Any:
    return parse_elements(op.get("value"))[0].item()


@translates("torch.constant.str")
def _text(t: Translation, op: Op, operands: list[Any]) -> str:
    return op.get("value")[1:-1]


@translates("torch.vtensor.literal")
def _literal(t: Translation, op: Op, operands: list[Any]) -> Tensor:
    return t.add_literal(op.get("value")).to(t.get_result_dtype())


@translates("torch.prim.ListConstruct", "torch.prim.TupleConstruct")
def _pack(t: Translation, op: Op, operands: list[Any]) -> list[Any]:
    return [operands]


@translates("torch.prim.ListUnpack", "torch.prim.TupleUnpack")
def _unpack(t: Translation, op: Op, operands: list[Any]) -> list[Any]:
    require(len(operands[0]) == len(op.results), f"it has {len(operands[0])} items to unpack")
    return list(operands[0])


@translates("torch.derefine", "torch.prim.unchecked_cast", "torch.copy.to_vtensor")
@translates("torch.copy.to_tensor")
def _pass_on(t: Translation, op: Op, operands: list[Any]) -> list[Any]:
    if not op.name.startswith("torch.copy"):
        require_values(op)
    return operands


@translates("torch_c.from_builtin_tensor", "torch_c.to_builtin_tensor")
@translates("torch.tensor_static_info_cast")
def _retype(t: Translation, op: Op, operands: list[Any]) -> Any:
    """A builtin integer has no sign."""
    require_values(op)
    return operands[0].to(t.get_result_dtype())


def require_values(op: Op) -> None:
    """Two `!torch.tensor` may share their elements, which the values of a graph never do."""
    is_mutable = any(re.search(r"(torch\.|<)tensor\b", each) for each in op.operand_types)
    require(not is_mutable, "it takes a tensor that has no value semantics")


@translates("torch.overwrite.tensor.contents")
def _overwrite(t: Translation, op: Op, operands: list[Any]) -> list[Any]:
    new, old = operands
    require(new.type == old.type, f"it overwrites {old} with {new}")
    t.values[op.operands[1]] = new
    return []


@translates("torch.prim.If")
def _if(t: Translation, op: Op, operands: list[Any]) -> list[Any]:
    require(isinstance(operands[0], bool), "its condition depends on data")
    return t.run(op.regions[not operands[0]][0], [])


@translates("torch.runtime.assert")
def _assert(t: Translation, op: Op, operands: list[Any]) -> list[Any]:
    require(operands[0] is True, f"it may fail: {op.get('message')}")
    return []


@dataclass
class _Symbol:
    low: int
    high: int
    size: int | None = None  # once a tensor has shown it


@translates("torch.symbolic_int")
def _symbol(t: Translation, op: Op, operands: list[Any]) -> _Symbol:
    return _Symbol(*parse_integers(op.get("min_val")), *parse_integers(op.get("max_val")))


@translates("torch.bind_symbolic_shape")
def _bind_shape(t: Translation, op: Op, operands: list[Any]) -> list[Any]:
    """The compiler relies on these promises, so extents that break one are refused."""
    x, *symbols = operands
    extents, broken = parse_map(op.get("shape_expressions")), f"{x} does not have that shape"
    for axis, extent in enumerate(x.shape):
        sizes = [each.size or 0 for each in symbols]
        start = extents(sizes)[axis]
        for n, symbol in enumerate(symbols):
            step = extents([*sizes[:n], 1, *sizes[n + 1 :]])[axis] - start
            if symbol.size is None and step:
                symbol.size = (extent - start) // step
                require(symbol.low <= symbol.size <= symbol.high, broken)
                break
    if all(each.size is not None for each in symbols):
        require(tuple(extents([each.size for each in symbols])) == x.shape, broken)
    return []
