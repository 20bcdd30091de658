"""Which of a spec's tensors and variables goes to which parameter of a kernel."""

import dataclasses
import inspect
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opspec.harness.arrays import name_dtype
from opspec.harness.modules import is_module, list_state, match_state
from opspec_lowering.graph import Graph


@dataclass(frozen=True)
class Binding:
    """Each value is the name of one of the spec's tensors or variables."""

    keywords: Mapping[str, str]
    positional: Sequence[str] = ()
    state: Mapping[str, str] = field(default_factory=dict)  # a module's parameters and buffers
    outputs: Mapping[str, str] = field(default_factory=dict)  # what an op is given to write into

    @property
    def names(self) -> list[str]:
        return [*self.positional, *self.keywords.values(), *self.state.values()]


class _Parameter(NamedTuple):
    name: str
    is_required: bool
    takes_tensor: bool = True


def is_torch_op(function: object) -> bool:
    return _list_schemas(function) is not None


def bind_names(function: Callable[..., Any], graph: Graph, variables: Collection[str]) -> Binding:
    """Raises TypeError, with a message for the user, if the kernel needs what the spec lacks."""
    tensors = [ref.name for ref in (*graph.inputs, *graph.constants)]
    offered = list(dict.fromkeys([*tensors, *variables]))
    if (schemas := _list_schemas(function)) is not None:
        return _bind_op(schemas, graph, tensors, offered)
    if is_module(function):
        return _bind_module(function, graph, offered)
    parameters, variadic = _read_signature(function)
    keywords = _bind_parameters(parameters, offered, ())
    takes_all = inspect.Parameter.VAR_KEYWORD in variadic
    return Binding({name: name for name in offered} if takes_all else keywords)


def _read_signature(function: Callable[..., Any]) -> tuple[list[_Parameter], set[object]]:
    """The named parameters, and the kinds of the others."""
    try:
        listed = inspect.signature(function).parameters.values()
    except ValueError:  # a builtin with no signature
        raise TypeError("it has no named parameters; wrap it in a lambda") from None
    named = [each for each in listed if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    variadic: set[object] = {each.kind for each in listed if each not in named}
    return [_Parameter(each.name, each.default is each.empty) for each in named], variadic


def _bind_parameters(
    parameters: Sequence[_Parameter], offered: Sequence[str], in_order: Sequence[str]
) -> dict[str, str]:
    """By name. A tensor parameter that has no namesake takes the next unused one of `in_order`."""
    bound = {each.name: each.name for each in parameters if each.name in offered}
    spare = [name for name in in_order if name not in bound]
    for each in (each for each in parameters if each.name not in bound):
        if each.takes_tensor and spare:
            bound[each.name] = spare.pop(0)
        elif each.is_required:
            raise TypeError(f"it takes '{each.name}', and the spec has {', '.join(offered)}")
    return bound


def _bind_module(module: Any, graph: Graph, offered: Sequence[str]) -> Binding:
    """`forward` takes the inputs, and the parameters and buffers take the tensors that remain."""
    own = list_state(module)
    forward = getattr(module, "_orig_mod", module).forward
    parameters, variadic = _read_signature(forward)
    namesakes = {name.replace(".", "_") for name in own}
    inputs = [ref.name for ref in graph.inputs if ref.name not in namesakes]
    wanted = [each._replace(takes_tensor=each.is_required) for each in parameters]
    binding = Binding(_bind_parameters(wanted, offered, inputs))
    if not parameters and variadic:
        binding = Binding({}, inputs)
    refs = [ref for ref in (*graph.inputs, *graph.constants) if ref.name not in binding.names]
    types = {ref.name: f"{ref.type.dtype}{list(map(int, ref.type.shape))}" for ref in refs}
    own_types = {name: f"{name_dtype(x)}{list(x.shape)}" for name, x in own.items()}
    state = match_state(own_types, types)
    parameter = sys.modules["torch"].nn.Parameter
    if lost := [name for name in own if name not in state and isinstance(own[name], parameter)]:
        left = [f"{name} {types[name]}" for name in types if name not in state.values()]
        raise TypeError(
            f"the spec has no tensor for {', '.join(f'{name} {own_types[name]}' for name in lost)}"
            f"; {'it has ' + ', '.join(left) if left else 'forward takes all that it has'}"
        )
    return dataclasses.replace(binding, state=state)


def _list_schemas(function: Any) -> list[Any] | None:
    """Of an op in `torch.ops`, or one from `torch.library.custom_op`. A packet has several."""
    ops = getattr(sys.modules.get("torch"), "_ops", None)
    if ops and isinstance(function, ops.OpOverloadPacket):
        return [getattr(function, name)._schema for name in function.overloads()]
    op = getattr(function, "_opoverload", function)
    return [op._schema] if ops and isinstance(op, ops.OpOverload) else None


def _bind_op(
    schemas: Sequence[Any], graph: Graph, tensors: Sequence[str], offered: Sequence[str]
) -> Binding:
    """The first overload that takes the most of the spec's tensors."""
    bindings, errors = [], []
    for schema in schemas:
        written = [x.name for x in schema.arguments if x.alias_info and x.alias_info.is_write]
        # An op that returns nothing writes its results into tensors that it is given.
        is_out = not schema.returns and not graph.in_place
        outputs = dict(zip(written if is_out else (), graph.outputs, strict=False))
        parameters = [
            _Parameter(
                x.name, not x.has_default_value(), str(x.type).endswith(("Tensor", "Tensor]"))
            )
            for x in schema.arguments
            if x.name not in outputs
        ]
        try:
            bindings.append(
                Binding(_bind_parameters(parameters, offered, tensors), outputs=outputs)
            )
        except TypeError as error:
            errors.append(error)
    if not bindings:
        raise errors[0]
    return max(bindings, key=lambda each: len(set(each.names) & set(tensors)))
