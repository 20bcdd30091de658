"""Lines of Python, and the module that holds them."""

import itertools
import keyword
import math
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from opspec_lowering.emit.emission import Emission, GivenData
from opspec_lowering.emit.preparation import avoid_no_axes, fill_extreme_of_nothing
from opspec_lowering.emit.torch.stages import Backward, Stages
from opspec_lowering.emit.translator import COMMON_DTYPES, Statement, Translator
from opspec_lowering.emit.walker import Table
from opspec_lowering.graph import Array, Graph, Node, Ref, Shape, TensorType
from opspec_lowering.graph.dtypes import I64, DType, dtype_of
from opspec_lowering.graph.extents import Dynamic, is_dynamic
from opspec_lowering.ops.record import Op, need
from opspec_lowering.ops.tensor import Tensor
from opspec_lowering.ops.views import View, find_views

_NAME = re.compile(r"(?:self\.)?[A-Za-z_]\w*")
_RESERVED = {"self", "torch", "F", "device", "float", "np"}
_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "floordiv": "//", "mod": "%"}
# Autograd would take these ops' formulas another way than their own gradients go, at a kink or
# through a NaN that is left unused.
_NOT_FOR_AUTOGRAD = ("prelu", "lp_pool", "attention", "convert", "cond")
_MODULE = """\
class Model(torch.nn.Module):
    def __init__(self, constants):
        super().__init__()
        for name, tensor in constants.items():
            setattr(self, name, torch.nn.Parameter(tensor, requires_grad=False))

    def forward({parameters}):
{body}
"""

entry = Table()


@dataclass(frozen=True)
class Script:
    """`source` defines `Model(constants)`, given the globals `torch`, `F` and `device`."""

    source: str
    constants: Mapping[str, Array]
    dynamic_axes: Sequence[Sequence[int]]  # of each input
    graph_names: Mapping[str, str]  # of those constants that the graph has, by their attributes
    # For each input, the shape and strides of the view of it that `forward` takes; else None.
    views: Sequence[tuple[Shape, Shape] | None]
    stages: Sequence[str] | None = None  # the methods to compile; None for all of `forward`


class Torch(Translator[str]):
    system, table, dtypes = "PyTorch", entry, COMMON_DTYPES
    more_preparation = (avoid_no_axes, fill_extreme_of_nothing)

    def __init__(self, data: GivenData, views: Mapping[str, View], is_staged: bool = False) -> None:
        super().__init__(data)
        self.is_staged = is_staged  # whether autograd is to be called between compiled methods
        self.dynamic_axes: dict[str, list[int]] = {}  # of each variable that a line writes
        self.is_differentiated = False  # whether autograd will go back over what is written now
        self._viewed = {view.result.name: name for name, view in views.items()}
        self.parameters: dict[str, str] = {}
        self.arrays: dict[str, Array] = {}
        self.graph_names: dict[str, str] = {}
        self._taken = set(_RESERVED)
        self._count = itertools.count(1)

    def _fresh(self, wanted: str = "") -> str:
        name = re.sub(r"[^A-Za-z0-9_]", "_", wanted)
        while not name[:1].isalpha() or keyword.iskeyword(name) or name in self._taken:
            name = f"t{next(self._count)}"
        self._taken.add(name)
        return name

    def emit_node(self, node: Node, tensors: Mapping[str, Tensor]) -> list[Tensor]:
        y = node.results[0]
        if y.name in self._viewed:  # the argument is the view already
            return [replace(tensors[self._viewed[y.name]], type=y.type, known=None)]
        return super().emit_node(node, tensors)

    def apply_form(
        self, form: Callable[..., Any], op: Op, arguments: Mapping[str, Any]
    ) -> tuple[Tensor, ...]:
        need(not (self.is_differentiated and form is op.formula and op.name in _NOT_FOR_AUTOGRAD))
        return super().apply_form(form, op, arguments)

    def define_function(
        self, types: Sequence[TensorType], write: Callable[[list[Tensor]], Tensor]
    ) -> "Code":
        """Adds a local function of such tensors, whose body `write` gives, and gives its name."""
        name, parameters = self._fresh(), [Tensor(each, self, self._fresh()) for each in types]
        with self.apart():
            result = write(parameters)
            lines = [*(each.code for each in self.find_live([result])), f"return {result.value}"]
        head = f"def {name}({', '.join(x.value for x in parameters)}):\n"
        code = head + textwrap.indent("\n".join(lines), "    ")
        self.statements.append(Statement([name], _NAME.findall(code), code))
        return Code(name)

    def call_autograd(self, y: Tensor, leaves: Sequence[Tensor], seed: Tensor) -> list[Tensor]:
        code = self.spell_call("self.pull_back", y, leaves, seed)
        gradients, call = self.lines(code, [x.type for x in leaves]), self.statements.pop()
        names = [x.value for x in leaves]
        self.statements.append(Backward(call.writes, call.reads, call.code, y.value, names))
        return gradients

    def rebind(self, tensors: Mapping[str, Tensor]) -> None:
        """Later nodes and the graph's outputs read these, in place of those of the same names."""
        assert isinstance(self.frame.tensors, dict)
        self.frame.tensors.update(tensors)

    def name_input(self, ref: Ref) -> str:
        self.parameters[ref.name] = self._fresh(ref.name)
        return self.parameters[ref.name]

    def store(self, array: Array, name: str) -> str:
        if name in self.data.filled and array.size and not _is_beyond_i64(array):
            return self._fill(array)
        # With a prefix, since a module has many attributes of its own.
        attribute = self._fresh(f"c_{name or next(self._count)}")
        self.arrays[attribute] = array
        if name:
            self.graph_names[attribute] = name
        return f"self.{attribute}"

    def _fill(self, array: Array) -> str:
        number, dtype = _element(array[(0,) * array.ndim]), dtype_of(array)
        assert dtype
        short = {"0": "zeros", "0.0": "zeros", "1": "ones", "1.0": "ones"}.get(repr(number))
        arguments = [array.shape] if short else [array.shape, number]
        call = self.spell_call(f"torch.{short or 'full'}", *arguments, dtype=dtype, device=DEVICE)
        return str(self.line(call, TensorType(dtype, array.shape)).value)

    def spell_number(self, array: Array) -> str:
        dtype = self.spell(dtype_of(array))
        return f"torch.tensor({self.spell(_element(array))}, dtype={dtype}, device=device)"

    def extent(self, extent: int) -> Tensor:
        return self.python("torch.full", (), extent, type=TensorType(I64), dtype=I64, device=DEVICE)

    def scalar(self, x: Tensor) -> Any:
        """A bare number as one, for the functions that take either."""
        if not x.is_literal or x.known is None or abs(_element(x.known)) == math.inf:
            return x
        number = _element(x.known)
        return number if x.dtype.is_float or abs(number) <= I64.highest else x

    def spell(self, argument: Any) -> str:
        match argument:
            case Dynamic() if argument.is_bound:
                return self._compute_extent(argument)
            case Dynamic():
                return str(int(argument))
            case float() if not math.isfinite(argument):
                return f'float("{argument}")'
            case DType():
                return f"torch.{argument.numpy.name}"
            case list() | tuple():
                return f"[{', '.join(map(self.spell, argument))}]"
            case slice(start=start, stop=stop, step=step):
                ends = ("" if n is None else self.spell(n) for n in (start, stop, step))
                return ":".join(ends).removesuffix(":")
            case Tensor():
                return str(argument.value)
        return argument if isinstance(argument, Code) else repr(argument)

    def _compute_extent(self, extent: Dynamic) -> str:
        how, first, second = extent.origin
        if how == "dim":
            return f"{self.parameters[first]}.shape[{second}]"
        if extent.formula not in self.computed_extents:
            a, b = self.spell(first), self.spell(second)
            code = f"{a} {_SYMBOLS[how]} {b}" if how in _SYMBOLS else f"torch.sym_{how}({a}, {b})"
            if self.is_staged:  # as an argument of another stage, it would be compiled in as fixed
                return f"({code})"
            self.computed_extents[extent.formula] = self.line(code, TensorType(I64))
        return str(self.computed_extents[extent.formula].value)

    def python(self, function: str, *arguments: Any, type: Any = None, **keywords: Any) -> Tensor:
        """A call. Its result has the type of our op's, unless another is given."""
        return self.line(self.spell_call(function, *arguments, **keywords), type)

    def spell_call(self, function: str, *arguments: Any, **keywords: Any) -> str:
        named = (f"{key}={self.spell(each)}" for key, each in keywords.items() if each is not None)
        return f"{function}({', '.join([*map(self.spell, arguments), *named])})"

    def line(self, code: str, type: TensorType | None = None) -> Tensor:
        return self.lines(code, [type or self.result], unpacks=False)[0]

    def lines(self, code: str, types: Sequence[TensorType], unpacks: bool = True) -> list[Tensor]:
        names = [self._fresh() for _ in types]
        target = ", ".join(names) + ("," if unpacks and len(names) == 1 else "")
        self.statements.append(Statement(names, _NAME.findall(code), f"{target} = {code}"))
        self.dynamic_axes.update(zip(names, map(_list_dynamic_axes, types), strict=True))
        return [Tensor(type_, self, name) for name, type_ in zip(names, types, strict=True)]


class Code(str):
    """An argument that is written as it stands."""


DEVICE = Code("device")


def _element(array: Array) -> Any:
    return array.item() if array.dtype.kind in "biu" else float(array)


def _is_beyond_i64(array: Array) -> bool:
    return array.dtype.kind == "u" and array.flat[0] > I64.highest


def _list_dynamic_axes(type_: TensorType) -> list[int]:
    return [axis for axis, extent in enumerate(type_.shape) if is_dynamic(extent)]


def to_torch(
    graph: Graph, data: GivenData, for_export: bool = False, for_compile: bool = False
) -> Emission[Script]:
    """Raises Inexpressible.

    A module `for_export` has no autograd in it, and makes a strided input's view from its storage.
    One `for_compile` calls autograd between its `stages`, where the graph has a gradient.
    """
    views = {} if for_export else find_views(graph)
    t = Torch(data, views, for_compile and any(each.op == "grad" for each in graph.calls))
    outputs = t.translate(graph, entry.keys() - {"grad"} if for_export else entry)
    if graph.in_place:  # an output may be a view of an input that is about to be overwritten
        outputs = [t.line(f"{each.value}.clone()", each.type) for each in outputs]
    statements = t.find_live(outputs)
    returned = {name: Code(each.value) for name, each in zip(graph.outputs, outputs, strict=True)}
    for output, tied in graph.in_place.items():
        code = f"{t.parameters[tied]}.copy_({returned[output]})"
        statements.append(Statement([], _NAME.findall(code), code))
        returned[output] = Code(t.parameters[tied])
    last = f"return {t.spell(list(returned.values()))}"
    lines, stages = [each.code for each in statements], None
    used = {name for line in (*lines, last) for name in _NAME.findall(line)}
    if any(isinstance(each, Backward) for each in statements):
        overwritten = [t.parameters[tied] for tied in graph.in_place.values()]
        stages = Stages(
            statements, t.parameters.values(), overwritten, _NAME.findall(last), t.dynamic_axes
        )
        lines = stages.lines
    source = _MODULE.format(
        parameters=", ".join(["self", *t.parameters.values()]),
        body=textwrap.indent("\n".join([*lines, last]), " " * 8),
    )
    script = Script(
        source + (stages.format_methods() if stages else ""),
        {name: array for name, array in t.arrays.items() if f"self.{name}" in used},
        [_list_dynamic_axes(ref.type) for ref in graph.inputs],
        t.graph_names,
        [(x.shape, x.strides) if (x := views.get(ref.name)) else None for ref in graph.inputs],
        list(stages.methods) if stages else None,
    )
    return t.finish(script)
