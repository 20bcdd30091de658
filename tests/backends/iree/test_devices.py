import pytest

from opspec.backends.iree.devices import Call
from opspec.base.cache import Module, digest_bytes
from opspec.run.options import Options
from opspec.run.runner import Runner
from opspec.verdict.deriving import derive_criteria
from opspec_lowering.graph.dtypes import DTYPES
from support import needs_device, program_of, target_named

# A copy that stops one element short.
SHORT_COPY = """
func.func @main(%x: tensor<9xT>, %out: tensor<9xT> {iree.abi.output = 0 : index}) -> tensor<9xT> {
  %head = tensor.extract_slice %x[0] [8] [1] : tensor<9xT> to tensor<8xT>
  %y = tensor.insert_slice %head into %out[0] [8] [1] : tensor<8xT> into tensor<9xT>
  return %y : tensor<9xT>
}
"""


@pytest.mark.parametrize(
    ("target_name", "dtype", "words"),
    [
        ("cpu", "f32", "or never written"),
        ("cpu", "bool", "all in the last element"),
        pytest.param("vulkan", "i32", "they were never written", marks=needs_device("vulkan")),
    ],
)
def test_an_unwritten_element_fails_even_where_zero_is_right(target_name, dtype, words):
    program = program_of(f"inputs:\n  x: full({dtype}[9], 0)\ngraph:\n  y: x\n")
    target = target_named(target_name)
    with Runner(Options()) as runner:
        session = runner.sessions.of(target)
        data = session.compiler.compile(SHORT_COPY.replace("T", DTYPES[dtype].mlir), target)
        types = [program.graph.outputs["y"].type]
        call = Call(Module(data, digest_bytes(data)), [program.inputs["x"]], types)
        (y,), *_ = session.devices.run(target.device.uri, call)
    report = str(derive_criteria(program).judge({"y": y}, prefilled=True))
    assert "1 of 9 elements is wrong" in report and words in report
