"""Plants typical faults of language models' kernels and of gradients, and counts those caught.

Nothing is compiled: a faulty result is the reference of the changed graph or data, rounded.
"""

import dataclasses
import re
from collections import Counter
from pathlib import Path

import click
import numpy as np

from opspec.frontends.yaml.spec import YamlSpec
from opspec.program.rounding import nearest
from opspec.reference.evaluation import evaluate_values
from opspec.run.selection import find_spec_files
from opspec.verdict.oracle import Oracle
from opspec_lowering.graph import Ref

SPECS = Path(__file__).parent.parent / "specs"
MOST_ELEMENTS = 100_000


def computed(program, data=(), nodes=None):
    graph = dataclasses.replace(program.graph, nodes=nodes or program.graph.nodes)
    values = evaluate_values(graph, program.inputs | program.constants | dict(data))
    return {name: nearest(y.value, y.dtype) for name, y in values.items()}


def given_as(program, *parameters):
    """Each input or constant that a node takes as one of these, with its data."""
    data = program.inputs | program.constants
    for node in program.graph.nodes:
        for ref in map(node.arguments.get, parameters):
            if isinstance(ref, Ref) and ref.name in data:
                yield node, ref.name, data[ref.name]


def swapped_nibbles(program):
    for name, x in (program.inputs | program.constants).items():
        if program.sources[name].type.dtype.bits == 4 and x.shape[-1] % 2 == 0:
            yield computed(program, {name: x.reshape(-1, 2)[:, ::-1].reshape(x.shape)})


def next_scale(program):
    for node, name, scale in given_as(program, "scale", "a_scale", "b_scale"):
        if node.arguments.get("block_size"):
            yield computed(program, {name: np.roll(scale, -1, node.arguments.get("axis", -1))})


def wrong_head(program):
    for node, name, x in given_as(program, "k", "v"):
        if node.op == "attention" and x.ndim > 2:
            yield computed(program, {name: np.roll(x, 1, -3)})


def window_off_by_one(program):
    nodes = program.graph.nodes
    for node in (n for n in nodes if n.op == "attention" and n.arguments["window"]):
        for window in (node.arguments["window"] - 1, node.arguments["window"] + 1):
            changed = dataclasses.replace(node, arguments={**node.arguments, "window": window})
            yield computed(program, nodes=tuple(changed if n is node else n for n in nodes))


def large_gradient(program):
    """In each output that its spec's line takes from `grad`."""
    right = computed(program)
    for name, ref in program.graph.outputs.items():
        at = program.locations.get(name)
        if at and re.search(r"\bgrad\(", Path(at.file).read_text().splitlines()[at.line - 1]):
            yield right | {name: nearest(right[name].astype(np.float64) * 1.01, ref.type.dtype)}


FAULTS = {
    "swapped nibbles": swapped_nibbles,
    "a scale from the next block": next_scale,
    "the wrong KV head": wrong_head,
    "a window off by one": window_off_by_one,
    "a gradient 1% too large": large_gradient,
}


def cases_in(paths):
    for path in find_spec_files(paths):
        for case in YamlSpec(path).cases("all"):
            if case.variables.get("size") != "full" and not case.spec.expect:
                yield case


@click.command(help=__doc__)
@click.argument("paths", nargs=-1, type=click.Path(exists=True, path_type=Path))
def main(paths):
    planted, caught = Counter(), Counter()
    for case in cases_in(paths or [SPECS / "llm", SPECS / "gradients"]):
        oracle = Oracle(program := case.program())
        if any(source.type.size > MOST_ELEMENTS for source in program.sources.values()):
            continue
        right = {name: y.tobytes() for name, y in computed(program).items()}
        for fault, plant in FAULTS.items():
            for wrong in plant(program):
                if changed := [name for name, y in wrong.items() if y.tobytes() != right[name]]:
                    verdict = oracle.judge(wrong, diagnose=False)
                    planted[fault] += 1
                    if verdict.status == "wrong_result":
                        caught[fault] += 1
                    else:
                        click.echo(f"missed: {fault} in {', '.join(changed)} of {case.id}")
    click.echo("| Fault | Planted | Caught |\n|---|---|---|")
    for fault in FAULTS:
        click.echo(f"| {fault} | {planted[fault]} | {caught[fault]} |")


if __name__ == "__main__":
    main()
