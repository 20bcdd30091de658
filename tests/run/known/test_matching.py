import pytest

ALL = [f"a[{dtype}-N{n}-cpu]" for dtype in ("f32", "f16") for n in (1, 2, 3)]


@pytest.mark.parametrize(
    ("keys", "options", "matches"),
    [
        ("spec: a", {}, True),
        ("spec: a.yaml", {}, True),
        ("spec: ./a.yaml", {}, True),
        ("spec: '*'", {}, True),
        ("spec: [b, a]", {}, True),
        ("spec: ab", {}, False),
        ("spec: a, target: CPU", {}, True),
        ("spec: a, target: vulkan", {}, False),
        ("spec: a, target: cpu", {"targets": ["cpu:generic"]}, True),
        ("spec: a, target: cpu", {"targets": ["mine"]}, True),
        ("spec: a, target: mine", {}, False),
        ("spec: a, target: 'cpu:generic'", {}, False),
        ("spec: a, target: 'rocm:gfx9*'", {"targets": ["rocm"]}, True),
        ("spec: a, device: LLVMpipe", {"targets": ["vulkan"]}, True),
        ("spec: a, device: NVIDIA", {"targets": ["vulkan"]}, False),
        ("spec: a, iree: 3.14", {}, True),
        ("spec: a, iree: 3.1", {}, False),
        ("spec: a, iree: 3.10", {"iree": "3.10.0"}, True),
        ("spec: a, iree: 3.10", {"iree": "3.1.0"}, False),
        ("spec: a, iree: '>=3.3,<3.11'", {"iree": "3.10.0"}, True),
        ("spec: a, iree: '>=3.3,<3.11'", {}, False),
        ("spec: a, iree: '>=3.14'", {"iree": "unknown"}, True),
        ("spec: a, iree: 3.14", {"iree": "unknown"}, False),
        ("spec: a, fusion: merged", {}, False),
        ("spec: a, fusion: [merged, split]", {"fusion": "split"}, True),
        ("spec: a, where: seed == 3", {"seed": 3}, True),
        ("spec: a, where: seed == 3", {}, False),
        ("spec: a, stage: compare", {}, True),
        ("spec: a, stage: compile", {}, False),
        ("spec: a, message: '^wrong result: .* another type'", {}, True),
        ("spec: a, message: crash", {}, False),
    ],
)
def test_each_key_narrows_an_entry(suite, keys, options, matches):
    suite.know(keys)
    assert len(suite.covered(**options)) == 6 * matches


def test_where_sees_the_variables_and_the_test(suite):
    suite.know("spec: a, where: [T == f16, N > 1]")
    assert suite.covered() == ALL[4:]
    suite.know(
        """spec: a, where: "case == 'a[f32-N2]' and target == 'cpu' and spec == 'a.yaml'" """
    )
    assert suite.covered() == ALL[1:2]


def test_a_variable_of_another_spec_or_grid_matches_nothing(suite):
    suite.write("b.yaml", "sweep: [{N: [2]}, {M: [2]}]\ninputs: {x: f32}\ngraph: {y: -x}")
    suite.know("spec: '*', where: T == f16 and N > 2", "spec: b, where: M > 1")
    assert suite.covered() == [ALL[5], "b[M2-cpu]"]


def test_a_pass_is_reported_with_the_entry(suite):
    suite.know("spec: a, where: N == 1")
    outcome = suite.run("passed")[ALL[0]]
    assert (outcome.status, outcome.failed) == ("unexpected_pass", True)
    assert outcome.message.startswith("known-failures.yaml:2:3: listed as a known failure")


def test_an_intermittent_entry_allows_a_pass_but_no_other_failure(suite):
    suite.know("spec: a, intermittent: true")
    assert suite.covered() == ALL
    assert suite.run("passed")[ALL[0]].status == "passed"
    suite.know("spec: a, intermittent: true, stage: compile")
    assert suite.covered() == []


def test_another_failure_is_reported(suite):
    suite.know("spec: a, stage: compile")
    outcome = suite.run("crash")[ALL[0]]
    assert outcome.status == "crash"
    assert outcome.message.endswith("yaml:2:3: a different failure is known for this case")


def test_a_bad_spec_is_never_known(suite):
    suite.know("spec: a")
    assert suite.run("bad_spec")[ALL[0]].status == "bad_spec"


@pytest.mark.parametrize(
    ("stage", "status"),
    [("compile", "unexpected_pass"), ("compare", "compiled"), ("~", "compiled")],
)
def test_compiling_disproves_only_a_compile_failure(suite, stage, status):
    suite.know(f"spec: a, stage: {stage}")
    assert {each.status for each in suite.run("compiled", ["rocm"]).values()} == {status}


def test_a_file_covers_the_folders_below_it_only(suite):
    suite.write("sub/b.yaml")
    suite.know("spec: sub/*, where: N == 1 and T == f32")
    suite.know("spec: '*', where: N == 2 and T == f32", folder="sub")
    assert suite.covered() == ["b[f32-N1-cpu]", "b[f32-N2-cpu]"]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("{spec: a}", "2:3: failures.0 needs the key 'reason'"),
        ("{spec: a, reason: ' '}", "reason must say why"),
        ("{spec: [], reason: r}", "spec needs at least one name"),
        ("{spec: a, reason: r, targt: cpu}", "unknown key 'targt'; did you mean 'target'"),
        ("{spec: a, reason: r, message: (}", "message is not a regular expression"),
        ("{spec: a, reason: r, iree: new}", "iree must be versions such as 3.14"),
        ("{spec: a, reason: r, stage: link}", "'compile', 'run' or 'compare'"),
        ("{spec: a, reason: r, where: N > T}", "cannot compute 1 > f32"),
    ],
)
def test_a_bad_entry_fails_the_case_at_its_line(suite, entry, message):
    suite.write("known-failures.yaml", f"failures:\n- {entry}\n")
    outcome = suite.run("passed")[ALL[0]]
    assert outcome.status == "bad_spec"
    assert outcome.message.startswith("known-failures.yaml:2:")
    assert message in outcome.message
