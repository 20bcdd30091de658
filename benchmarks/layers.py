"""Plants a fault in one block of specs/models/transformer.yaml, and sees where layers place it.

IREE compiles the faulty graph, and the verdict goes by the spec as it is written.
"""

import dataclasses
import math
from pathlib import Path
from unittest import mock

import click
import numpy as np

import opspec
from opspec.backends.iree.session import IreeSession
from opspec.program.held import hold_array
from opspec.result.findings import WrongLayer
from opspec_lowering.graph import Node, Ref

SPEC = Path(__file__).parent.parent / "specs/models/transformer.yaml"


def find_node(program, op, block, place=0):
    scope = f"y.four_blocks_{block // 4 + 1}.block_{block % 4 + 1}"
    return [n for n in program.graph.nodes if n.op == op and n.scope.startswith(scope)][place]


def edit(program, old, new, **constants):
    """The program with new nodes in the place of an old one, and with new or changed constants."""
    graph, at = program.graph, program.graph.nodes.index(old)
    sources = {name: hold_array(array) for name, array in constants.items()}
    added = (Ref(name, each.type) for name, each in sources.items() if name not in program.sources)
    nodes = (*graph.nodes[:at], *new, *graph.nodes[at + 1 :])
    graph = dataclasses.replace(graph, nodes=nodes, constants=(*graph.constants, *added))
    return dataclasses.replace(program, graph=graph, sources={**program.sources, **sources})


def with_arguments(node, **changes):
    return dataclasses.replace(node, arguments={**node.arguments, **changes})


def use_tanh(program, block):
    node = find_node(program, "gelu", block)
    return edit(program, node, [with_arguments(node, approximate="tanh")])


def unscale_head(program, block):
    node = find_node(program, "attention", block)
    q = node.arguments["q"]
    factors = np.ones((q.type.shape[0], 1, 1), q.type.dtype.numpy)
    factors[0] = math.sqrt(q.type.shape[-1])
    operands = {"a": q, "b": Ref("factors", hold_array(factors).type)}
    scaling = Node("multiply", operands, (Ref("unscaled", q.type),), node.location)
    return edit(
        program, node, [scaling, with_arguments(node, q=scaling.results[0])], factors=factors
    )


def scale_weight(place):
    def plant(program, block):
        node = find_node(program, "gemm", block, place)
        weight = program.constants[name := node.arguments["b"].name]
        return edit(program, node, [node], **{name: (weight * 1.02).astype(weight.dtype)})

    return plant


# Each with the end of the name of the layer that it is in.
FAULTS = {
    "none": (lambda program, block: program, None),
    "tanh's gelu for erf's": (use_tanh, ".y.dense_1"),
    "one head unscaled": (unscale_head, ""),
    "the keys' weight 2% off": (scale_weight(1), ".mixed.heads_2.dense"),
    "the last weight 2% off": (scale_weight(5), ".y.dense_2"),
}


def run_with_fault(case, target, plant, block, layers):
    compile_ = IreeSession.compile

    def compile_faulty(session, task):
        return compile_(session, dataclasses.replace(task, program=plant(task.program, block)))

    with mock.patch.object(IreeSession, "compile", compile_faulty):
        return case.run(target, layers=layers)


@click.command(help=__doc__)
@click.option("--target", default="cpu")
@click.option("--dtype", "dtypes", multiple=True, default=["f16", "bf16"])
@click.option("--block", default=6, type=click.IntRange(1, 12))
def main(target, dtypes, block):
    print("| dtype | Fault | The whole graph alone | By default | First wrong layer | Placed |")
    print("|---|---|---|---|---|---|")
    cases = {case.variables["T"]: case for case in opspec.load(SPEC).cases("all")}
    scope = f"y.four_blocks_{(block - 1) // 4 + 1}.block_{(block - 1) % 4 + 1}"
    for dtype in dtypes:
        for fault, (plant, ending) in FAULTS.items():
            alone, outcome = (
                run_with_fault(cases[dtype], target, plant, block - 1, layers)
                for layers in (False, None)
            )
            first = next((e for e in outcome.findings if isinstance(e, WrongLayer)), None)
            layer = f"{first.name}, {first.used:.2g} tolerances off" if first else "none"
            is_placed = (first and first.name) == (None if ending is None else scope + ending)
            is_placed &= not (first and first.others)
            cells = [
                dtype,
                fault,
                alone.status,
                outcome.status,
                layer,
                "yes" if is_placed else "NO",
            ]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
