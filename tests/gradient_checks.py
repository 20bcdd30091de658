"""Random graphs in f64 with their gradients, for checks that need no compiler."""

import dataclasses

import numpy as np

from opspec.program.builder import GraphBuilder
from opspec.program.data import Source
from opspec.program.tracing import add_call
from opspec.reference.evaluation import evaluate_values
from opspec.tools.reduce.editing import list_reads
from opspec_lowering.graph.pruning import prune
from opspec_lowering.ops import OPS


def with_gradients(program):
    """The name of its last float output, the float tensors that it comes from, and the program
    with the input `dy` and an output for each one's gradient. None if there is none."""
    graph = program.graph
    floats = [(name, y) for name, y in graph.outputs.items() if y.type.dtype.is_float]
    if not floats:
        return None
    name, y = floats[-1]
    read = {x.name for node in prune(graph.nodes, [y.name]) for x in list_reads(node)}
    xs = [x for x in (*graph.inputs, *graph.constants) if x.name in read and x.type.dtype.is_float]
    if not xs:
        return None
    builder = GraphBuilder()
    builder.inputs, builder.constants = list(graph.inputs), list(graph.constants)
    builder.nodes, builder.sources = list(graph.nodes), dict(program.sources)
    static = dataclasses.replace(y.type, shape=tuple(map(int, y.type.shape)))
    dy = builder.input("dy", Source("default", static))
    builder.path.append("grad")
    found = add_call(builder, OPS["grad"], [y, tuple(xs), dy], {}, graph.location)
    outputs = {f"d_{x.name}": g for x, g in zip(xs, found, strict=True)}
    backward = builder.graph(outputs, graph.location)
    return name, xs, dataclasses.replace(program, graph=backward, sources=builder.sources)


def values(program, **replaced):
    made = evaluate_values(program.graph, program.inputs | program.constants | replaced)
    return {name: y.value for name, y in made.items()}


def disagreement_with_differences(program):
    """Along a random direction for each tensor. At a kink either side is right."""
    name, xs, backward = with_gradients(program)
    gradients, data = values(backward), backward.inputs | backward.constants
    random, step = np.random.default_rng(0), 1e-7
    for x in xs:
        direction = random.normal(size=data[x.name].shape)
        moved = (data[x.name] + side * step * direction for side in (-1, 0, 1))
        low, middle, high = (values(program, **{x.name: each})[name] for each in moved)
        terms = gradients[f"d_{x.name}"] * direction
        sides = [np.sum(rise * data["dy"]) / step for rise in (middle - low, high - middle)]
        slack = 1e-5 * np.sqrt(np.sum(terms**2)) + 1e-7 * np.sqrt(np.sum(middle**2))
        if not min(sides) - slack <= terms.sum() <= max(sides) + slack:
            return f"{x.name}: {terms.sum()} against {sides}"
    return ""
