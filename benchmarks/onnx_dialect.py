"""Our meaning of `torch.operator "onnx.*"`, against the stored outputs of ONNX's node tests.

Each test goes through IREE's importer, and nothing is compiled.
"""

import warnings
from collections import Counter

import numpy as np
import onnx
from iree.compiler.extras import onnx_importer
from onnx.backend.test.case.node import collect_testcases

from opspec.errors import SpecError
from opspec.frontends.mlir.boundary import adapted
from opspec.frontends.mlir.editing import isolated, public_functions
from opspec.frontends.mlir.meaning import Translator
from opspec.mlir.parsing import parse
from opspec.reference.evaluation import evaluate
from opspec_lowering.graph import Ref, TensorType
from opspec_lowering.graph.dtypes import dtype_of


def is_plain(x):
    return isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "fiub" and x.size < 20_000


def import_model(model, arrays):
    """The module and its arguments. Settings become constants, as they are in an exported model."""
    inputs = {}
    for position, (declared, x) in enumerate(list(zip(model.graph.input, arrays, strict=True))):
        if position and (x.dtype.kind in "ib" or x.size <= 8):
            model.graph.initializer.append(onnx.numpy_helper.from_array(x, declared.name))
            model.graph.input.remove(declared)
        else:
            inputs[f"arg{position}"] = x
    info = onnx_importer.ModelInfo(model)
    made = info.create_module().operation
    onnx_importer.NodeImporter.define_function(info.main_graph, made).import_all()
    module = parse(made.get_asm(print_generic_op_form=True) + "\n", "model.mlir")
    return isolated(module, public_functions(module)[0].symbol), inputs


def is_near(y, wanted):
    """An integer that was rounded at a tie may be on either side, as in a verdict."""
    at_ties = np.where(y.dtype.is_integer & (y.radius == 1), 1, 0)
    return y.shape == np.shape(wanted) and np.allclose(
        y.value * 1.0, wanted * 1.0, 2e-3, 1e-3 + at_ties, True
    )


def judge(case):
    arrays, expected = case.data_sets[0]
    module, inputs = import_model(case.model, [*map(np.asarray, arrays)])
    refs = tuple(Ref(name, TensorType(dtype_of(x), x.shape)) for name, x in inputs.items())
    try:
        program = Translator(adapted(module), 16)(refs)
    except SpecError:
        return "have no meaning of ours"
    found = evaluate(program.graph, inputs | program.constants, {}).outputs.values()
    agrees = all(is_near(y.bounded, wanted) for y, wanted in zip(found, expected, strict=True))
    return "agree" if agrees else f"differs: {case.name}"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    cases = (each for each in collect_testcases() if "expanded" not in each.name)
    plain = (each for each in cases if all(is_plain(x) for xs in each.data_sets[0] for x in xs))
    for verdict, count in Counter(map(judge, plain)).most_common():
        print(f"{count:5,} {verdict}")
