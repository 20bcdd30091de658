"""Emits each case as ONNX, imports that again, and judges the import's reference by the case's.

python benchmarks/onnx_round_trip.py specs
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

from onnx import numpy_helper

import opspec
from opspec.backends.emitting import emit_graph
from opspec.backends.failure import Unsupported
from opspec.frontends.onnx.spec import OnnxOptions
from opspec.run.selection import find_spec_files
from opspec.tools.importers.onnx.importing import import_models
from opspec_lowering.emit.onnx import to_onnx

MOST_ELEMENTS = 100_000


def round_trip(case: opspec.Case, folder: Path) -> str:
    """`same`, or else what happened."""
    try:
        model = emit_graph(case._program, to_onnx).code
    except Unsupported:
        return "not emitted"
    data = folder / "model/test_data_set_0"
    data.mkdir(parents=True)
    (data.parent / "model.onnx").write_bytes(model.SerializeToString())
    for kind, arrays in (("input", case.inputs), ("output", case.expected)):
        for at, array in enumerate(arrays.values()):
            tensor = numpy_helper.from_array(array)
            (data / f"{kind}_{at}.pb").write_bytes(tensor.SerializeToString())
    (imported,) = import_models([data.parent], folder / "specs", OnnxOptions())
    if imported.reasons:
        return f"not imported: {imported.reasons[0]}"
    values = opspec.load(imported.specs[0]).cases()[0].expected.values()
    verdict = case.check(dict(zip(case.expected, values, strict=True)))
    return "same" if verdict.ok else f"differs: {verdict}"


def main(paths: list[str]) -> int:
    counts = Counter[str]()
    for path in find_spec_files(list(map(Path, paths))):
        for case in opspec.load(path).cases():
            if case._case.spec.expect_error:
                continue
            nodes = case._program.graph.nodes
            refs = (ref for node in nodes for ref in (*node.operands, *node.results))
            if sum(ref.type.size for ref in refs) > MOST_ELEMENTS:
                result = "too large"
            else:
                with tempfile.TemporaryDirectory() as scratch:
                    result = round_trip(case, Path(scratch))
            counts[result.partition(":")[0]] += 1
            if ":" in result:
                print(case.id, result)
    print(dict(counts))
    return int(counts["differs"] > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
