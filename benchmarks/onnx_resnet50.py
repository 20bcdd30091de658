"""Imports the onnx package's ResNet-50 with random weights, runs it, and tries wrong results."""

import tempfile
from pathlib import Path

import click
import numpy as np
import onnx

import opspec
from opspec.frontends.onnx.spec import OnnxOptions
from opspec.tools.importers.onnx.importing import import_models

MODEL = Path(onnx.__file__).parent / "backend/test/data/light/light_resnet50.onnx"
FAULTS = {
    "zeroed": np.zeros_like,
    "every class equally likely": lambda y: np.full_like(y, y.mean()),
    "classes shifted by one": lambda y: np.roll(y, 1),
    "scaled by 1.1": lambda y: y * 1.1,
    "scaled by 1.01": lambda y: y * 1.01,
    "scaled by 1.001": lambda y: y * 1.001,
}


@click.command(help=__doc__)
@click.option("--target", "targets", multiple=True, help="repeats; with none, nothing is compiled")
def main(targets):
    with tempfile.TemporaryDirectory() as folder:
        (model,) = import_models([MODEL], Path(folder), OnnxOptions(random_weights=True))
        if model.reasons:
            raise click.ClickException("\n".join(model.reasons))
        (case,) = opspec.load(model.specs[0]).cases()
        ((name, y),) = case.expected.items()
        print(f"{y.size} probabilities, from {y.min():.2g} to {y.max():.2g}")
        print(f"the reference itself: {case.check({name: y})}")
        for fault, spoil in FAULTS.items():
            print(f"{fault}: {'MISSED' if case.check({name: spoil(y)}).ok else 'caught'}")
        for target in targets:
            outcome = case.run(target)
            print(f"{target}: {outcome.verdict if outcome.status == 'passed' else outcome}")


if __name__ == "__main__":
    main()
