"""Makes subgraphs of the functions that a loop or a branch is given."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from opspec.program import limits
from opspec.program.builder import GraphBuilder
from opspec.program.data import Load, Source
from opspec_lowering.graph import Graph, Location, Node, Number, Ref, TensorType, with_operands
from opspec_lowering.graph.attributes import BODY, shown
from opspec_lowering.graph.errors import require
from opspec_lowering.graph.extents import Dynamic
from opspec_lowering.graph.subgraphs import runs
from opspec_lowering.ops import OPS
from opspec_lowering.ops.control import count_steps
from opspec_lowering.ops.record import Op
from opspec_lowering.ops.tensor import as_tuple


def body_parameters(op: Op) -> list[str]:
    return [name for name, each in op.parameters.items() if each.kind is BODY]


def add_with_bodies(builder: GraphBuilder, op: Op, written: Mapping[str, Any], at: Location) -> Any:
    """Each body is a function of Refs. Whatever else it reads becomes one of the node's `args`."""
    given = {name: value for name, value in written.items() if value is not None}
    types = []
    for name in ("state", "xs"):
        if tensors := tuple(
            builder.tensor(x, at, name=name) for x in as_tuple(given.pop(name, ()))
        ):
            given[name] = tensors
        types += [x.type for x in tensors]
    if "xs" in op.parameters:
        xs = [x.type for x in given.get("xs", ())]
        count_steps(xs, None if xs else 0)
        types[len(types) - len(xs) :] = [TensorType(x.dtype, x.shape[1:]) for x in xs]
    args = [
        builder.operand(x) if isinstance(x, Source | Load) else x
        for x in as_tuple(given.pop("args", ()))
    ]
    traced = {}
    for name in body_parameters(op):
        wrong = f"{name} must be {BODY.description}, got {shown(given.get(name))}"
        require(callable(given.get(name)), wrong)
        traced[name] = _trace_body(builder, given[name], types, args, at)
    free = tuple(dict.fromkeys(x for body in traced.values() for x in _find_free(builder, body)))
    for name, body in traced.items():
        given[name] = Graph((*body.inputs, *free), (), body.nodes, body.outputs, at)
    made = builder.apply(op, [], given | {"args": free or None}, at)
    count = sum(times for _, times in runs(builder.nodes[-1:]))
    require(
        count <= limits.NODE_RUNS,
        f"its steps come to {count:,} nodes, over the limit of {limits.NODE_RUNS:,}",
    )
    return made


def replay_body(builder: GraphBuilder, body: Graph, arguments: Sequence[Ref]) -> tuple[Ref, ...]:
    """Adds the body's nodes, on these arguments. Types are worked out anew."""
    refs = dict(zip((ref.name for ref in body.inputs), arguments, strict=True))
    for node in body.nodes:
        made = replay_node(builder, node, refs)
        refs.update(zip((ref.name for ref in node.results), made, strict=True))
    return tuple(refs[ref.name] for ref in body.outputs.values())


def replay_node(builder: GraphBuilder, node: Node, refs: Mapping[str, Ref]) -> tuple[Ref, ...]:
    """The node, on the tensors that now stand for its operands."""
    op = OPS[node.op]
    arguments = with_operands(node.arguments, lambda x: refs[x.name] if isinstance(x, Ref) else x)

    def function(body: Graph) -> Callable[..., tuple[Ref, ...]]:
        return lambda *given: replay_body(builder, body, given)

    with builder.marking(node.step), builder.within(node.scope):
        if names := body_parameters(op):
            bodies = {name: function(arguments[name]) for name in names}
            add_with_bodies(builder, op, arguments | bodies, node.location)
        else:
            builder.add(op, _retype_numbers(op, arguments), node.location)
    return builder.nodes[-1].results


def _retype_numbers(op: Op, arguments: dict[str, Any]) -> dict[str, Any]:
    """Bare numbers follow the tensors that they promote with."""
    promoted = {name: value for name, value in arguments.items() if op.parameters[name].promoted}
    tensors = Node(op.name, promoted, (), Location("")).operands
    dtypes = {x.type.dtype for x in tensors if isinstance(x, Ref)}
    require(len(dtypes) <= 1, "the operands would need a conversion")

    def follow(x: Ref | Number) -> Ref | Number:
        if isinstance(x, Ref) or not dtypes or x.type.dtype in dtypes:
            return x
        (dtype,) = dtypes
        return Number((float if dtype.is_float else int)(x.value), TensorType(dtype))

    return arguments | with_operands(promoted, follow)


def _trace_body(
    builder: GraphBuilder,
    function: Callable[..., Any],
    types: Sequence[TensorType],
    args: Sequence[Any],
    at: Location,
) -> Graph:
    inputs = tuple(Ref(builder.fresh(), type_) for type_ in types)
    with builder.apart() as nodes:
        made = as_tuple(function(*inputs, *args))
        require(made, "the body gives nothing")
        results = [builder.tensor(y, at, name="each result of the body") for y in made]
    return Graph(inputs, (), tuple(nodes), {str(n): y for n, y in enumerate(results)}, at)


def _find_free(builder: GraphBuilder, body: Graph) -> Iterator[Ref]:
    """What it reads from outside. For a dynamic extent, that is the inputs that it comes from."""
    own = {ref.name for ref in (*body.inputs, *(y for node in body.nodes for y in node.results))}
    read = (*(x for node in body.nodes for x in node.operands), *body.outputs.values())
    yield from (x for x in read if isinstance(x, Ref) and x.name not in own)
    pending, seen = [value for node in body.nodes for value in node.arguments.values()], set()
    while pending:
        match value := pending.pop():
            case tuple():
                pending += value
            case slice():
                pending += [value.start, value.stop, value.step]
            case TensorType():
                pending += value.shape
            case Number():
                pending.append(value.value)
            case Dynamic() if value.formula not in seen:
                seen.add(value.formula)
                pending += value.origin
                if value.origin[:1] == ("dim",):
                    yield from (ref for ref in builder.inputs if ref.name == value.origin[1])
