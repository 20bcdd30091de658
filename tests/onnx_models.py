"""ONNX models and test folders from ONNX's text format, for the importer's tests."""

import numpy as np
import onnx
import onnx.parser
from click.testing import CliRunner
from onnx import numpy_helper

from opspec.cli import main
from opspec.frontends.yaml.spec import YamlSpec


def model_of(graph, opset=21, **initializers):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>'
    model = onnx.parser.parse_model(f"{header}\nmain {graph}")
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(array), name) for name, array in initializers.items()
    )
    return model


def save(path, model):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def save_folder(folder, model, *data_sets):
    """A data set is a list of inputs and a list of outputs."""
    save(folder / "model.onnx", model)
    for number, data_set in enumerate(data_sets):
        for kind, arrays in zip(("input", "output"), data_set, strict=True):
            for position, array in enumerate(arrays):
                file = folder / f"test_data_set_{number}" / f"{kind}_{position}.pb"
                save(file, numpy_helper.from_array(np.asarray(array)))
    return folder


def run_import(*arguments):
    return CliRunner().invoke(
        main, ["import", "onnx", *map(str, arguments)], catch_exceptions=False
    )


def imported(source, *options):
    """The spec that a model file or a test folder becomes."""
    folder = source.parent / "specs"
    result = run_import(source, "-o", folder, *options)
    assert result.exit_code == 0, result.output
    return YamlSpec(folder / f"{source.stem}.yaml")


def refusal(source, *options):
    folder = source.parent / "specs"
    result = run_import(source, "-o", folder, *options)
    assert result.exit_code == 1
    assert not list(folder.glob("*"))
    return result.stderr


def f32(*values):
    return np.array(values, np.float32)
