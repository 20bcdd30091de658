"""No attribute is ignored, and data keeps the promises that attributes make."""

import importlib
import importlib.util
import mmap
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import opspec
from meanings import evaluation, generic, meaning, meaning_of_text
from opspec import SpecError
from opspec.frontends.mlir.editing import mapped, with_set
from opspec.mlir import attributes, ops
from opspec.mlir.interpreter import Interpreter
from opspec.mlir.machine import IMPLEMENTATIONS
from opspec.mlir.ops.named import find_indexing_maps
from opspec.mlir.syntax import Op
from opspec_lowering.graph import Location

BOUND = "arith math affine cf func scf tensor linalg flow hal util iree_tensor_ext"
HOLDERS = ("func.func", "util.func", "util.global", "util.initializer", "cf.cond_br")


def list_defined_attributes():
    """By the Python bindings, and for dialects that have none by the verifiers' messages."""
    for dialect in BOUND.split():
        module = importlib.import_module(f"iree.compiler.dialects._{dialect}_ops_gen")
        for op in (each for each in vars(module).values() if hasattr(each, "_ODS_REGIONS")):
            getters = (x.fget.__code__ for x in vars(op).values() if isinstance(x, property))
            for code in (each for each in getters if "attributes" in each.co_names):
                yield from ((op.OPERATION_NAME, n) for n in code.co_consts if isinstance(n, str))
    folder = Path(importlib.util.find_spec("iree.compiler").origin).parent / "_mlir_libs"
    with next(folder.glob("*IREECompiler.*")).open("rb") as file:
        library = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    for found in re.finditer(rb"' op (?:requires )?attribute '(\w+)'", library):
        before = library[found.start() - 80 : found.start()]
        yield before.rpartition(b"'")[2].decode(errors="replace"), found[1].decode()


def is_evaluated(name):
    if name in IMPLEMENTATIONS or name in HOLDERS:
        return True
    op = Op(name, Location("f"), operand_types=("tensor<f32>",))
    return name.startswith("linalg.") and bool(name.endswith("generic") or find_indexing_maps(op))


def test_every_attribute_of_the_installed_dialects_has_been_thought_of():
    defined = {(op, key) for op, key in list_defined_attributes() if is_evaluated(op)}
    assert {("scf.for", "unsignedCmp"), ("iree_linalg_ext.scan", "inclusive")} <= defined
    assert {
        pair for pair in defined if pair[1] not in attributes.list_known_attributes(pair[0])
    } == set()


def test_an_attribute_that_is_said_to_be_honoured_is_read():
    folder = Path(ops.__file__).parent
    files = [*folder.glob("*.py"), folder.parent / "machine.py", folder.parent / "syntax.py"]
    source = "".join(each.read_text() for each in files)
    keys = " ".join(attributes.HONOURED.values()).split()
    assert [key for key in keys if f'"{key}"' not in source] == []


def test_an_attribute_of_a_later_release_is_refused_by_name():
    text = "func.func @main(%x: f32) -> f32 {\n%y = arith.negf %x : f32\nreturn %y : f32\n}"
    module = meaning_of_text(text).module
    root = mapped(module.root, lambda op: with_set(op, {"odd": "unit"}) if op.results else op)
    with pytest.raises(SpecError, match=r":2:.*arith.negf: .* its attribute odd"):
        Interpreter(replace(module, root=root)).explore({"x": np.float32(1)}, 10)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("to_nearest_even", [2048, -2052, 2050, np.inf]),
        ("to_nearest_away", [2050, -2052, 2050, np.inf]),
        ("toward_zero", [2048, -2050, 2048, 65504]),
        ("upward", [2050, -2050, 2050, np.inf]),
        ("downward", [2048, -2052, 2048, 65504]),
    ],
)
def test_a_truncation_rounds_as_its_mode_says(mode, expected):
    x = np.float32([2049, -2051, 2049.5, 1e6])
    y = meaning(f"%y = arith.truncf %a {mode} : !a to !y", "tensor<4xf16>", x)
    assert (y.value.tolist(), y.radius.any()) == (expected, False)


def test_a_sum_rounds_as_its_mode_says_however_small_a_term_is():
    a, b = np.float32([1, 1, 1]), np.float32([1e-30, -1e-30, 1])
    up, down = (
        meaning(f"%y = arith.addf %a, %b {mode} : !a", "tensor<3xf32>", a, b).value.tolist()
        for mode in ("upward", "downward")
    )
    assert (up, down) == ([1 + 2**-23, 1, 2], [1, 1 - 2**-24, 2])


PROMISES = [
    ("arith.addi %a, %b overflow<nsw> : !a", "nsw", [100, -100], [100, 100]),
    ("arith.addi %a, %b overflow<nuw> : !a", "nuw", [-1, 100], [1, 100]),
    ("arith.subi %a, %b overflow<nuw> : !a", "nuw", [1, -1], [2, 2]),
    ("arith.muli %a, %b overflow<nsw> : !a", "nsw", [16, -16], [8, 8]),
    ("arith.shli %a, %b overflow<nsw> : !a", "nsw", [1, -1], [7, 7]),
    ("arith.divsi %a, %b exact : !a", "exact", [7, -6], [3, 3]),
    ("arith.divui %a, %b exact : !a", "exact", [-6, -1], [3, 3]),
    ("arith.shrsi %a, %b exact : !a", "exact", [6, -4], [2, 2]),
    ("arith.uitofp %a nneg : !a to !y", "nneg", [-1, 1], [0, 0]),
]


@pytest.mark.parametrize(("op", "flag", "a", "b"), PROMISES, ids=[each[0] for each in PROMISES])
def test_a_broken_promise_is_poison_and_chosen_data_keeps_it(op, flag, a, b, tmp_path):
    result = "f32" if "!y" in op else "i8"
    found = evaluation(f"%y = {op}", f"tensor<2x{result}>", np.int8(a), np.int8(b))
    assert np.isinf(found.outputs["y"].bounded.radius).tolist() == [True, False]
    assert found.causes[0].endswith(f"breaks its promise {flag}")
    text = f"!a = tensor<64xi8>\n!y = tensor<64x{result}>\n"
    text += f"func.func @main(%a: !a, %b: !a) -> !y {{\n%y = {op}\nreturn %y : !y\n}}"
    (tmp_path / "f.mlir").write_text(text)
    inputs = opspec.load(tmp_path / "f.mlir").cases()[0].inputs
    assert len(set(inputs["arg0"].tolist())) > 4
    assert not meaning_of_text(text).explore(inputs, 10)[1].undefined


def test_fast_math_promises_that_there_is_no_nan_or_inf():
    a = np.float32([np.nan, np.inf, 1])
    for flags, expected in (("nnan", [1, 0, 0]), ("ninf", [0, 1, 0]), ("fast", [1, 1, 0])):
        y = meaning(
            f"%y = arith.maxnumf %a, %b fastmath<{flags}> : !a", "tensor<3xf32>", a, a[[2] * 3]
        )
        assert np.isinf(y.radius).tolist() == expected


def test_a_reduction_keeps_the_promise_of_its_body():
    body = "^bb0(%x: i8, %s: i8):\n%t = arith.addi %s, %x overflow<nsw> : i8\nlinalg.yield %t : i8"
    text = generic(["(i, j) -> (i, j)", "(i, j) -> (i)"], "pr", "ins(%a : !a) outs(%b : !b)", body)
    y = meaning(text, "tensor<2xi8>", np.int8([[100, 100], [1, 2]]), np.int8([0, 0]))
    assert (y.radius.tolist(), y.value[1]) == ([np.inf, 0], 3)


def test_a_loop_may_count_without_a_sign():
    body = """%low = arith.constant 100 : i8
              %high = arith.constant 255 : i8
              %step = arith.constant 50 : i8
              %y = scf.for unsigned %i = %low to %high step %step iter_args(%s = %a) -> !a : i8 {
                %t = arith.addi %s, %a : !a
                scf.yield %t : !a
              }"""
    assert meaning(body, "tensor<1xi32>", np.int32([1])).value.tolist() == [5]
