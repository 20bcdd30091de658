"""What a failure's report says, and that the commands it names show the same failure."""

import os
import re
import shlex

import pytest

from faulty import toolchain
from support import RIGHT, WRONG, needs_device, outcomes_of

LONG_LOOP = """
sweep:
  N: [60000, 70000]
inputs:
  a: full(f32[N, 3], 1)
  b: full(f32[N, 4], 1)
graph:
  y: einsum([a, b], "km,kn->mn")
"""
# On lavapipe this reads workgroup memory too early, where a second call finds the right values.
STALE_READ = """
sweep: {n: [2, 3]}
inputs:
  a: f32[2, 2, 2, 2]
  b: f16[2, 2, 2, 2]
graph:
  y: matmul(a, convert(b, f32), out=f16) * n
"""


def said(ended, label):
    return re.search(f"^{label}: (.*)", ended.output, re.M)[1]


def test_rerun_has_every_option_that_can_bear_on_the_outcome(quick):
    quick.write("my specs/a.yaml", WRONG)
    options = ["--seed=3", "--data=given", "--allow=tf32", "--no-cache", "--batch=1", "--twice"]
    first = quick.opspec("run", "my specs", *options, "--shard=1/1", "--html=page.html")
    _, *words = shlex.split(said(first, "rerun"))
    assert words[:3] == ["run", "my specs/a.yaml::a[cpu]", "--target=cpu"]
    assert sorted(words[3:]) == sorted(options)


@pytest.mark.slow
def test_a_data_set_is_named_by_the_run_its_folder_and_reduce(quick):
    # Halves go away from zero, which default data never shows.
    iree = f"--iree={toolchain(quick.path / 'iree', 's/math.roundeven/math.round/')}"
    quick.write("a.yaml", "inputs:\n  x: f32[8]\ngraph:\n  y: round(x)\n")
    named = "with the data set 'halves'"
    ended = quick.opspec("run", "a.yaml", iree, "--html=page.html")
    assert ended.status == 1 and named in ended.output
    assert named.replace("'", "&#39;") in (quick.path / "page.html").read_text()
    folder = said(ended, "files")
    assert named in quick.opspec("run", folder).output
    assert quick.opspec("run", folder, "--data=given").status == 0
    reduced = quick.opspec("reduce", "a.yaml", iree, "--jobs=1", "--time=0.1s")
    assert f"a[cpu] {named}: wrong result" in reduced.output
    assert named in (quick.path / "a.reduced.md").read_text().replace("''", "'")
    assert quick.opspec("run", "a.reduced.yaml", iree, "--data=given").status == 1


def test_a_liberty_is_named_and_goes_with_an_export(quick):
    # A tanh that is accurate only in absolute terms.
    rounded = (
        r"s/\(%\w*\) = math.tanh \(%\w*\) : f32/"
        r"%t = math.tanh \2 : f32\n%c = arith.constant 1.0 : f32\n"
        r"%u = arith.addf %t, %c : f32\n\1 = arith.subf %u, %c : f32/"
    )
    iree = f"--iree={toolchain(quick.path / 'iree', rounded)}"
    quick.write("a.yaml", "inputs:\n  x: uniform(f32[64], -0.001, 0.001)\ngraph:\n  y: tanh(x)\n")
    ended = quick.opspec("run", "a.yaml", iree)
    assert said(ended, "note").startswith("it would pass with --allow fast_math")
    assert quick.opspec("export", "a.yaml", "-o", "out", iree, "--allow=fast_math").status == 0
    assert quick.opspec("run", "out").status == 0
    assert quick.opspec("run", said(ended, "files")).status == 1


@needs_device("vulkan")
def test_on_lavapipe_the_cap_on_loops_is_named_and_a_steady_failure_is_not_called_unsteady():
    outcomes = outcomes_of(LONG_LOOP, WRONG, STALE_READ, target="vulkan", jobs=1, data="given")
    short, long, other, stale, sibling = outcomes.values()
    assert short.status == "passed"
    assert "lavapipe ends a kernel's loops after 65,535 turns" in long.message
    assert other.status == "wrong_result" and "65,535" not in other.message
    assert stale.status == "wrong_result" and "passed when compiled alone" not in stale.message
    assert sibling.status == "wrong_result"  # though the first has left the right values behind


def test_a_name_that_pytest_cannot_record_is_refused(quick):
    quick.write(os.fsdecode(b"specs/caf\xe9.yaml"), RIGHT)
    ended = quick.opspec("run", "specs")
    assert ended.status == 4 and "not UTF-8; rename" in ended.output
