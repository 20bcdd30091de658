"""On every path into IREE's runtime, inputs are read back and fresh memory is poisoned."""

import dataclasses
import os

import numpy as np
import pytest

from faulty import toolchain
from opspec.backends.iree.devices import Call
from opspec.backends.iree.toolchain import find_toolchain
from opspec.backends.poison import POISON_BYTE
from opspec.backends.protocol import CompileTask
from opspec.base.cache import Module, digest_bytes
from opspec.run.options import Options
from opspec.run.runner import Runner
from opspec.run.settings import Settings
from opspec.run.targets import resolve_targets
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import I8
from support import ROOT, needs_device, program_of, spec_of, target_named

# It doubles %x where that lies, and writes only the start of its second result.
CARELESS = """
module @named {
func.func @careless(%x: tensor<4xi8> {iree.abi.output = 0 : index}, %y: tensor<4xi8>)
    -> (tensor<4xi8>, tensor<9xi8>) {
  %twice = arith.addi %x, %x : tensor<4xi8>
  %empty = tensor.empty() : tensor<9xi8>
  %part = tensor.insert_slice %y into %empty[0] [4] [1] : tensor<4xi8> into tensor<9xi8>
  return %twice, %part : tensor<4xi8>, tensor<9xi8>
}
}
"""
GPUS = [pytest.param(name, marks=needs_device(name)) for name in ("vulkan", "cuda")]
TIED = "inputs:\n  x: f32[8, 4]\n  new: f32[8, 4]\ngraph:\n  y: x + new\nin_place: {y: x}\n"


def call_careless(target, **options):
    x, y = np.arange(1, 9, dtype=np.int8).reshape(2, 4)
    with Runner(Options()) as runner:
        session = runner.sessions.of(target)
        data = session.compiler.compile(CARELESS, target)
        module, types = Module(data, digest_bytes(data), "careless"), [(4,), (9,)]
        call = Call(module, [x, y], [TensorType(I8, shape) for shape in types], False, **options)
        (_, part), inputs, _ = session.devices.run(target.device.uri, call)
    return part.tolist(), [each.tolist() for each in inputs]


@pytest.mark.parametrize("path", ["worker", "fresh", "stock tool"])
@pytest.mark.parametrize("name", ["cpu", "vmvx", *GPUS])
def test_a_changed_input_and_an_unwritten_element_show(name, path):
    target = target_named(name)
    if path == "stock tool":
        target = with_stock_tool(target)
    part, inputs = call_careless(target, in_new_process=path == "fresh")
    assert part == [5, 6, 7, 8, *[POISON_BYTE] * 5]
    assert inputs == [[2, 4, 6, 8], [5, 6, 7, 8]]


def with_stock_tool(target):
    chosen = dataclasses.replace(target.backend.toolchain, choice="installed")
    return dataclasses.replace(
        target, backend=dataclasses.replace(target.backend, toolchain=chosen)
    )


def test_the_stock_tool_still_passes_fences_to_a_function_that_takes_them():
    target = with_stock_tool(target_named("vmvx", ["--iree-execution-model=async-external"]))
    assert call_careless(target)[1] == [[2, 4, 6, 8], [5, 6, 7, 8]]


@pytest.mark.parametrize("is_stock", [False, True])
def test_each_case_of_a_batch_returns_its_own_inputs(is_stock):
    target = with_stock_tool(target_named("vmvx")) if is_stock else target_named("vmvx")
    text = "inputs:\n  x: {0}[3, 2]\n  z: bool[5]\ngraph:\n  y: convert(x, i32)\n"
    tasks = [CompileTask(program_of(text.format(dtype)), target) for dtype in ("i8", "u4", "i16")]
    with Runner(Options(cache=False)) as runner:
        executables = runner.sessions.of(target).compile_together(tasks)
        for task, executable in zip(tasks, executables, strict=True):
            assert executable.is_shared
            returned = executable.call(task.program.inputs)
            np.testing.assert_equal(dict(returned.inputs), task.program.inputs)


@pytest.mark.parametrize(
    ("edit", "status"), [("", "passed"), ("s/ {iree.abi.output = [^}]*}//g", "wrong_result")]
)
def test_a_build_that_drops_a_tie_fails(tmp_path, edit, status):
    build = find_toolchain(str(toolchain(tmp_path / "build", edit)))
    with Runner(Options(jobs=1, data="given")) as runner:
        outcome = runner.run(spec_of(TIED).cases()[0], target_named("vmvx", toolchain=build))
    assert outcome.status == status


def test_a_sum_that_starts_from_fresh_memory_fails_where_that_is_zero(tmp_path):
    """IREE's allocator for the CPU hands out zeros."""
    forgets = "s/^\\( *%[0-9a-z_]*\\) = linalg.fill .* outs(\\(.*\\) : \\(.*\\)) ->.*"
    forgets += "/\\1 = util.optimization_barrier \\2 : \\3/"
    build = find_toolchain(str(toolchain(tmp_path / "build", forgets)))
    text = "inputs:\n  x: f32[4, 8]\ngraph:\n  y: barrier(reduce_sum(x, 1)) * 2\n"
    (target,) = resolve_targets(["vmvx"], Settings(), (), build.choice)
    for marks, status in [(False, "passed"), (True, "wrong_result")]:
        with Runner(Options(jobs=1, data="given", output_buffers=marks)) as runner:
            assert runner.run(spec_of(text).cases()[0], target).status == status


@pytest.mark.slow
@pytest.mark.skipif("OPSPEC_TEST_IREE" not in os.environ, reason="set it to a release, such as 3.0")
def test_another_release_is_watched_too():
    target = target_named("cpu", toolchain=find_toolchain(os.environ["OPSPEC_TEST_IREE"]))
    part, inputs = call_careless(target)
    assert (part[4:], inputs[0]) == ([POISON_BYTE] * 5, [2, 4, 6, 8])
    with Runner(Options(jobs=1)) as runner:  # it allocates nothing
        assert runner.run(spec_of(TIED).cases()[0], target).status == "passed"


@pytest.mark.parametrize("stock", [False, True])
def test_an_allocation_that_signals_no_fence_is_not_raced_by_its_poison(quick, stock):
    """IREE makes one in this spec's loops, and uses the buffer at once."""
    if stock:
        toolchain(quick.path / "build")
    spec = ROOT / "specs/control/examples.yaml"
    assert quick.opspec("run", spec, "--twice", *["--iree=build"] * stock).status == 0
