"""What the cache spares a second run, and all that must make it a miss."""

import numpy as np
import pytest

import opspec
from opspec.program import fingerprint
from opspec.program.program import Program
from opspec.reference.registry import REFERENCES
from opspec.verdict import deriving
from opspec_lowering.ops import OPS
from support import outcomes_of, program_of

SPEC = """
inputs:
  x: f32[3, 4]
constants:
  c: full(f32[4], 0.0)
graph:
  y: reduce_sum(x[::1] * c + 0.5, axes=1)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OPSPEC_CACHE_DIR", str(tmp_path))
    return tmp_path


def test_a_hit_needs_no_lowering_and_no_reference_and_is_judged_anew(folder, monkeypatch):
    wrong = "inputs:\n  x: f32[7]\ngraph:\n  y: exp(x)\ntolerance:\n  f32: {scale: 0}\n"
    first = outcomes_of(SPEC, wrong, target="vmvx", jobs=1)
    assert [each.status for each in first.values()] == ["passed", "wrong_result"]
    with monkeypatch.context() as patch:
        patch.delattr(Program, "mlir")
        patch.delattr(deriving, "find_semantics")
        assert outcomes_of(SPEC, wrong, target="vmvx", jobs=1) == first
    for path in (folder / "references").iterdir():
        path.write_bytes(path.read_bytes()[:-9])
    assert outcomes_of(SPEC, wrong, target="vmvx", jobs=1) == first


def keys(text):
    program = program_of(text)
    reference = fingerprint.of_reference(program), fingerprint.of_arrays(program.inputs)
    return fingerprint.of_lowering(program), reference


@pytest.mark.parametrize(
    ("old", "new", "lowers_anew"),
    [
        ("0.5", "0.25", True),
        ("0.0", "-0.0", True),
        ("::1", "::-1", True),
        ("axes=1", "axes=0", True),
        ("f32[3, 4]", "f32[dynamic(3), 4]", True),
        ("f32[3, 4]", "f16[3, 4]", True),
        ("f32[3, 4]", "uniform(f32[3, 4], -1, 1)", False),
        ("inputs:", "seed: 1\ninputs:", False),
        ("inputs:", "\ninputs:", False),  # a report names the line
        ("1)\n", "1)\nallow: [tf32]\n", False),
        ("1)\n", "1)\ntolerance:\n  f32: {scale: 2}\n", False),
        ("1)\n", "1)\nexpect:\n  y: full(f32[3], 2)\n", False),
    ],
)
def test_each_change_is_in_the_key(old, new, lowers_anew):
    before, after = keys(SPEC), keys(SPEC.replace(old, new))
    assert before == keys(SPEC) and before[0] and before[1][0]
    assert (before[0] != after[0], before[1] != after[1]) == (lowers_anew, True)


def test_a_files_contents_are_in_the_key(tmp_path):
    found = set()
    for value in (1, 2):
        np.save(path := tmp_path / f"{value}.npy", np.full(4, value, np.float32))
        path = path.replace(tmp_path / "c.npy")
        found.update(keys(SPEC.replace("full(f32[4], 0.0)", f"load('{path}')")))
    assert len(found) == 4


def test_a_users_reference_is_never_cached(folder, monkeypatch):
    text = "inputs:\n  x: i32[3]\ngraph:\n  y: flip(x)\n"
    for table in (OPS, REFERENCES):
        monkeypatch.setitem(table, "flip", table["flip"])  # so that it is put back
    for reference, status in ((lambda x: x + x, "passed"), (lambda x: x, "wrong_result")):
        opspec.define_op("flip", lambda ops, x: x + x, reference)
        assert outcomes_of(text, target="vmvx")["s0"].status == status


def test_the_source_is_in_the_key_unless_it_was_edited_after_it_was_imported(tmp_path, monkeypatch):
    digests = set()
    for text in ("a = 1", "a = 2"):
        (tmp_path / "op.py").write_text(text)
        assert fingerprint._source.__wrapped__(tmp_path) is None
        with monkeypatch.context() as patch:
            patch.setattr(fingerprint, "_IMPORTED", np.inf)
            digests.add(fingerprint._source.__wrapped__(tmp_path))
    assert len(digests) == 2
