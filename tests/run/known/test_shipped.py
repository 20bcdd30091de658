"""The shipped entries. benchmarks/pins.py plants second faults under all of them."""

import pytest

import faulty
from opspec.backends.iree.toolchain import find_toolchain
from opspec.frontends.yaml.spec import YamlSpec
from opspec.run.conftests import load_conftests
from opspec.run.known.coverage import is_for_inconclusive
from opspec.run.known.entries import FILE_NAME, read_entries
from opspec.run.options import Options
from opspec.run.runner import Runner
from opspec.tools.known_failures.mistakes import EntryLinter
from support import ROOT, needs_device, target_named

ENTRIES = [e for path in (ROOT / "specs").rglob(FILE_NAME) for e in read_entries(path)]


def test_no_entry_has_a_slip():
    load_conftests([ROOT / "specs"])  # for the targets that they define
    assert not list(map(str, EntryLinter().lint_file(ENTRIES)))


def test_every_wrong_result_is_pinned():
    wrong = [e for e in ENTRIES if e.stage in (None, "compare") and not is_for_inconclusive(e)]
    # A changed input or an output of another shape has no values to pin; its message is the pin.
    valueless = ("wrote to its input", "an output should be")
    wrong = [e for e in wrong if not any(text in e.message.pattern for text in valueless)]
    assert not [str(each.location) for each in wrong if not each.wrong]


@pytest.mark.parametrize(
    ("spec", "case", "target", "edit"),
    [
        ("iree_faults/f64_expm1", "f64_expm1", "cpu", "s/math.expm1/math.log1p/"),
        pytest.param(
            "elementwise/integers",
            "integers[left_shift-i64]",
            "vulkan:default",
            "s/arith.shli/arith.xori/",
            marks=needs_device("vulkan"),
        ),
    ],
)
def test_a_second_fault_is_red(tmp_path, spec, case, target, edit):
    (case,) = (c for c in YamlSpec(ROOT / f"specs/{spec}.yaml").cases("all") if c.id == case)

    def outcome(toolchain):
        with Runner(Options(jobs=1)) as runner:
            return runner.run(case, target_named(target, (), toolchain))

    if not (first := outcome(find_toolchain())).entries:
        pytest.skip("the entry is for another device or release")
    assert first.status == "known_failure"
    second = outcome(find_toolchain(str(faulty.toolchain(tmp_path / "iree", edit))))
    assert second.status == "wrong_result"
    assert "this is not what the known failure pins" in second.message


@pytest.mark.parametrize("spec", ["narrow_native_attention", "concat_of_computed_bools"])
def test_a_crash_is_known_where_its_backtrace_has_no_names(monkeypatch, spec):
    monkeypatch.setenv("LLVM_DISABLE_SYMBOLIZATION", "1")  # as with no llvm-symbolizer
    (case,) = YamlSpec(ROOT / f"specs/fuzzed/{spec}.yaml").cases()
    with Runner(Options(jobs=1)) as runner:
        outcome = runner.run(case, target_named("cuda"))
    if not outcome.entries:
        pytest.skip("the entry is for another release")
    assert outcome.status == "known_failure"
