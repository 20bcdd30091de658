"""Compares `grad` with PyTorch's autograd, on the fuzzer's graphs and on recurrent layers.

In f64 the values must agree. In f32 and f16, autograd's results go through the verdict.
"""

import itertools
import sys
import warnings
from collections import Counter
from pathlib import Path

import click
import numpy as np
import torch

from opspec_lowering.ops import OPS

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from gradient_checks import disagreement_with_differences, values, with_gradients
from opspec.backends.failure import Unsupported
from opspec.backends.torch.backend import emit_script
from opspec.frontends.yaml.spec import YamlSpec
from opspec.frontends.yaml.writing import format_spec
from opspec.tools.fuzz.graphs import GraphGenerator
from opspec.verdict.deriving import derive_criteria
from opspec_lowering.graph.dtypes import DTYPES


def by_autograd(program, name, xs, dy):
    script = emit_script(program, for_export=True).code
    scope = {"torch": torch, "F": torch.nn.functional, "device": "cpu"}
    exec(script.source, scope)
    model = scope["Model"]({key: torch.tensor(array) for key, array in script.constants.items()})
    tensors = {key: torch.tensor(array) for key, array in program.inputs.items()}
    wanted = [tensors[x.name].requires_grad_() for x in xs]
    y = dict(zip(program.graph.outputs, model(*tensors.values()), strict=True))[name]
    found = torch.autograd.grad(y, wanted, torch.tensor(dy), materialize_grads=True)
    return {f"d_{x.name}": g.numpy() for x, g in zip(xs, found, strict=True)}


def agree(ours, theirs):
    return np.allclose(ours, theirs, rtol=1e-8, atol=1e-10 * max(np.abs(theirs).max(initial=0), 1))


def outcome(program, dtype):
    """None for a graph that cannot be compared."""
    floats = {x.type.dtype for node in program.graph.nodes for x in (*node.operands, *node.results)}
    if {each for each in floats if each.is_float} != {dtype} or program.graph.constants:
        return None
    if len(program.graph.nodes) < 2 or not (made := with_gradients(program)):
        return None
    name, xs, backward = made
    try:
        theirs = by_autograd(program, name, xs, backward.inputs["dy"])
    except (Unsupported, RuntimeError):  # PyTorch lacks the op or its derivative
        return None
    if not all(np.isfinite(g).all() for g in theirs.values()) or not any(
        g.any() for g in theirs.values()
    ):
        return None
    if dtype.bits < 64:
        verdict = derive_criteria(backward).judge(theirs)
        return "agree" if verdict.ok else f"{str(verdict).splitlines()[0]}"
    ours = values(backward)
    if all(agree(ours[key], theirs[key]) for key in ours):
        return "agree"
    return disagreement_with_differences(program) or "differ, and finite differences allow ours"


def recurrent_layers():
    """ONNX's order of the gates is not PyTorch's."""
    for cell, order in (("rnn", [0]), ("gru", [1, 0, 2]), ("lstm", [0, 2, 3, 1])):
        rows, more = 4 * len(order), ", linear_before_reset=true" if cell == "gru" else ""
        text = f"""\
inputs: {{x: 'f64[6, 3, 5]', w: 'f64[2, {rows}, 5]', r: 'f64[2, {rows}, 4]', dy: 'f64[6, 2, 3, 4]'}}
graph:
  y: {cell}(x, w, r, direction=bidirectional{more})[0]
  dx, dw, dr: grad(y, [x, w, r], dy)
"""
        program = YamlSpec(Path("layer.yaml"), text).cases()[0].program()
        x, w, r, dy = (torch.tensor(a, requires_grad=True) for a in program.inputs.values())
        weights = {}
        for (number, end), (kind, ours) in itertools.product(
            enumerate(["", "_reverse"]), (("ih", w), ("hh", r))
        ):
            gates = ours[number].reshape(len(order), 4, -1)
            weights[f"weight_{kind}_l0{end}"] = gates[order].reshape(rows, -1)
        layer = getattr(torch.nn, cell.upper())(5, 4, bias=False, bidirectional=True).double()
        y = torch.func.functional_call(layer, weights, x)[0].reshape(6, 3, 2, 4).transpose(1, 2)
        theirs = torch.autograd.grad(y, [x, w, r], dy)
        is_same = all(map(agree, values(program).values(), (g.numpy() for g in theirs)))
        yield cell, is_same


@click.command(help=__doc__)
@click.option("--graphs", default=200, show_default=True)
@click.option("--dtype", default="f64", type=click.Choice(["f64", "f32", "f16"]), show_default=True)
@click.option("--seed", default=0)
def main(graphs, dtype, seed):
    warnings.simplefilter("ignore")
    names = [name for name, op in OPS.items() if op.is_differentiable and op.family != "control"]
    generator = GraphGenerator(seed, sorted(names), [DTYPES[dtype]])
    outcomes, ops = Counter(), set()
    for program in filter(None, map(generator.generate, itertools.count())):
        if found := outcome(program, DTYPES[dtype]):
            outcomes[found] += 1
            ops.update(node.op for node in program.graph.nodes)
            if found != "agree":
                print(f"# {found}\n{format_spec(program, Path())}")
        if outcomes.total() == graphs:
            break
    print(f"{outcomes['agree']} of {graphs} graphs in {dtype} agree; they hold {len(ops)} ops")
    for cell, is_same in recurrent_layers():
        print(f"{cell}: {'agrees' if is_same else 'DIFFERS'} with torch.nn.{cell.upper()}")


if __name__ == "__main__":
    main()
