"""Strided inputs: who gets the view, who gets the storage, and what keeps them."""

import re
from pathlib import Path

import numpy as np
import pytest

import opspec
from opspec.backends import registry
from opspec.backends.torch.backend import emit_script
from opspec.extension.kernels.registry import KERNELS
from opspec.frontends.yaml.writing import format_spec
from opspec.tools.reduce.editing import pin_data_set
from opspec_lowering.ops.views import find_views
from support import case_of, error_of, needs_extra, program_of

STRIDES = [(1, 5), (12, 1), (0, 1), (2, 1)]


def spec_with(strides, y="reduce_sum(x, 1)", tensor="f32[5, 9]"):
    return f"inputs:\n  x: strided({tensor}, {list(strides)})\ngraph:\n  y: {y}\n"


@pytest.fixture
def run(monkeypatch, tmp_path):
    monkeypatch.setattr(registry, "_registered", {})

    def outcome(function, spec, **options):
        KERNELS.clear()
        (tmp_path / "rows.yaml").write_text(spec)
        (case,) = opspec.load(tmp_path / "rows.yaml").cases()
        opspec.define_kernel("mine", "rows", function, **options)
        return case.run("mine")

    yield outcome
    KERNELS.clear()


@pytest.mark.parametrize("strides", STRIDES)
def test_every_data_set_is_the_view_and_a_missing_maximum_shows(strides):
    shown = set()
    for case in case_of(spec_with(strides, "softmax(x)")).datasets():
        x = case.inputs["x"]
        assert (x.shape, x.strides) == ((5, 9), tuple(4 * n for n in strides))
        with np.errstate(all="ignore"):
            right, wrong = np.exp(x - x.max(1, keepdims=True)), np.exp(x)
            assert case.check({"y": right / right.sum(1, keepdims=True)}).ok
            shown.add(case.check({"y": wrong / wrong.sum(1, keepdims=True)}).status)
    assert shown == {"passed", "wrong_result"}


@pytest.mark.parametrize("strides", STRIDES)
def test_a_kernel_gets_the_view_and_fails_if_it_takes_it_for_dense(run, strides):
    def right(x):
        assert x.strides == tuple(4 * n for n in strides)
        return x.sum(1)

    @np.errstate(all="ignore")  # it reads the guard bands
    def dense(x):
        return np.lib.stride_tricks.as_strided(x, x.shape, (36, 4)).sum(1)

    assert run(right, spec_with(strides)).status == "passed"
    assert run(dense, spec_with(strides)).status == "wrong_result"


@pytest.mark.parametrize(("column", "message"), [(8, "wrote to its input x"), (9, "between")])
def test_a_write_to_the_view_or_to_a_gap_fails(run, column, message):
    def writes(x):
        y = x.sum(1)
        np.lib.stride_tricks.as_strided(x, (5, 10))[0, column] = 77
        return y

    outcome = run(writes, spec_with((12, 1)))
    assert outcome.status == "wrong_result" and message in outcome.message


@needs_extra("torch")
def test_a_pytorch_kernel_gets_the_view(run):
    def kernel(x):
        assert x.stride() == (2, 1)
        return x.sum(1)

    assert run(kernel, spec_with((2, 1)), arrays="torch").status == "passed"


def test_pytorch_takes_the_view_and_iree_the_storage():
    program = program_of(spec_with((12, 1)))
    script = emit_script(program).code
    assert script.views == [((5, 9), (12, 1))] and "torch.sum(x, " in script.source
    assert emit_script(program, for_export=True).code.views == [None]
    assert re.search(r"@main\(%\w+: tensor<57xf32>", case_of(spec_with((12, 1))).mlir())


def test_a_printed_spec_keeps_the_view_and_its_data():
    program = program_of(spec_with((2, 1), tensor="normal(f32[5, 9], 0, 2)"))
    assert "x: strided(normal(f32[5, 9], 0.0, 2.0), [2, 1])" in format_spec(program, Path())
    for each in (program, pin_data_set(program_of(spec_with((2, 1))), "whole")):
        again = program_of(format_spec(each, Path()))
        assert find_views(again.graph)["x"].strides == (2, 1)
        assert again.inputs["x"].tobytes() == each.inputs["x"].tobytes()


def test_the_reducer_keeps_the_strides_of_a_kernels_view(quick):
    quick.write("rows.yaml", spec_with((12, 1)))
    quick.write(
        "conftest.py",
        """
        import numpy as np
        import opspec

        def dense(x):
            return np.lib.stride_tricks.as_strided(x, x.shape, (4 * x.shape[1], 4)).sum(1)

        opspec.define_kernel("dense", "rows", dense)
        """,
    )
    assert quick.opspec("reduce", "rows.yaml", "--target=dense", "--jobs=1").status == 0
    reduced = program_of((quick.path / "rows.reduced.yaml").read_text())
    view = find_views(reduced.graph)["x"]
    assert (view.shape, view.strides) == ((2, 1), (12, 1))


def test_an_export_holds_the_storage_and_passes(quick):
    quick.write("rows.yaml", spec_with((2, 1)))
    assert quick.opspec("export", "rows.yaml", "-o", "out").status == 0
    assert "1 passed" in quick.opspec("run", "out").output


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (spec_with([1]), "needs a stride of 0 or more for each axis of [5, 9], got [1]"),
        (spec_with([9, -1]), "needs a stride of 0 or more"),
        (spec_with([2**31, 1]), "must fit in i32"),
        (spec_with([1], "x", "f32[dynamic(3)]"), "a view's extents must be static"),
        (spec_with([1], "x", "u4[4]"), "u4 only stores values"),
        (spec_with([1], "x", "load('x.npy')"), "load the storage"),
        (spec_with([0], "x", "values(i32[2], [1, 2])"), "1 and 2 lie in the same place"),
        (spec_with([9, 1]).replace("inputs", "constants"), "'x': only an input can be strided"),
        (spec_with([9, 1], "-x") + "in_place: {y: x}", "'x' is strided, and only a dense input"),
    ],
)
def test_a_bad_view_is_refused_at_its_line(spec, message):
    assert re.match(r"spec.yaml:\d+:\d+: ", error_of(spec)) and message in error_of(spec)
