import re

import numpy as np
import pytest

import opspec
from opspec.extension.ops.define import _origins
from opspec.reference.registry import REFERENCES
from opspec_lowering.ops import OPS
from support import ROOT, assert_passes, case_of, code_blocks, error_of

SPEC = "inputs:\n  x: uniform(f32[3, 17], -2, 2)\ngraph:\n  y: {}\n"
MODULE = """
    import opspec

    opspec.define_op("scaled", lambda ops, x: x * {0}, lambda x: x * {0})
"""


@pytest.fixture(autouse=True)
def own_ops_are_forgotten():
    saved = [(table, dict(table)) for table in (OPS, REFERENCES, _origins)]
    yield
    for table, before in saved:
        table.clear()
        table.update(before)


def install(project, name, text):
    project.write(f"{name}.py", text)
    project.write(f"{name}-1.dist-info/METADATA", f"Name: {name}\nVersion: 1\n")
    project.write(f"{name}-1.dist-info/entry_points.txt", f"[opspec.ops]\nops = {name}\n")


def test_a_package_on_pytests_pythonpath_offers_ops_and_targets(project):
    twice = 'import opspec\nopspec.define_op("twice", lambda ops, x: x + x, lambda x: x + x)\n'
    install(project, "doubling", twice)
    with (project.path / "doubling-1.dist-info/entry_points.txt").open("a") as file:
        file.write("[opspec.backends]\nfar = doubling:Missing\n")
    (project.path / "lib").mkdir()
    for path in list(project.path.glob("doubling*")):
        path.rename(project.path / "lib" / path.name)
    project.write("pytest.ini", "[pytest]\npythonpath = lib\n")
    project.write("a.yaml", "inputs: {x: 'i32[3]'}\ngraph: {y: twice(x)}\n")
    project.opspec("run", "a.yaml").assert_outcomes(passed=1)
    project.opspec("run", "a.yaml", "--target=fat").stderr.fnmatch_lines(
        ["*the targets are *far, *"]
    )


def test_the_manuals_example_passes_and_fails_with_a_wrong_reference(project):
    page = (ROOT / "docs/graphs.md").read_text(encoding="utf-8").partition("## Custom ops")[2]
    code, spec = (code_blocks(page, kind)[0] for kind in ("python", "yaml"))
    project.write("conftest.py", code + code.replace("cube_root", "off").replace("np.cbrt", "abs"))
    project.write("specs/root.yaml", spec)
    project.write("specs/off.yaml", spec.replace("cube_root", "off").replace(", f16", ""))
    result = project.pytest("specs", "--opspec-jobs=1")
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(["*off.yaml*elements are wrong*"])
    described = project.opspec("ops", "cube_root").stdout.str()
    assert "cube_root(x, gain=1.0)" in described
    assert "gain times the cube root." in described


def test_a_packages_op_is_found_and_the_projects_wins(project):
    install(project, "theirs", MODULE.format(3))
    project.write("specs/s.yaml", SPEC.format("scaled(x)"))
    assert "3.000000e+00" in project.opspec("lower", "specs/s.yaml").stdout.str()
    project.write("conftest.py", MODULE.format(5))
    assert "5.000000e+00" in project.opspec("lower", "specs/s.yaml").stdout.str()


def test_two_packages_with_one_name_are_named(project):
    install(project, "first", MODULE.format(3))
    install(project, "second", MODULE.format(5))
    result = project.opspec("ops")
    assert result.ret
    assert re.search(
        "did not load.*'scaled' is defined by both (first and second|second and first)",
        result.stderr.str(),
    )
    assert "Traceback" not in result.stderr.str()


def test_reductions_several_results_optional_tensors_and_dynamic_extents():
    def lowering(ops, x, weights=None, *, axis=0, to=None):
        total = ops.reduce_sum(x if weights is None else x * weights, axes=[axis])
        return total, ops.convert(x > [0.0, 0.5, 1.0], to)

    def reference(x, weights, *, axis, to):
        return (x if weights is None else x * weights).sum(axis), x > [0.0, 0.5, 1.0]

    def magnitude(x, weights, *, axis, to):
        return np.abs(x).sum(axis), 0

    opspec.define_op("summary", lowering, reference, ulps=8, magnitude=magnitude)
    assert_passes(
        """
        sweep: {T: [f32, f16]}
        inputs:
          x: T[dynamic(17), 3]
        graph:
          a, b: summary(x, to=i8)
          c, d: summary(x * 0.3, x, axis=1, to=u8)
        outputs: [a, b, c, d]
        """,
        jobs=1,
    )


@pytest.mark.parametrize(
    ("accuracy", "ulps_off", "ok"),
    [
        ({}, 0, True),
        ({}, 1, False),
        ({"ulps": 4}, 4, True),
        ({"ulps": 4}, 5, False),
        ({"ulps": 4, "magnitude": 8}, 32, True),
        ({"ulps": 4, "magnitude": 8}, 33, False),
        ({"ulps": 4, "magnitude": lambda x: 2 * x}, 8, True),
        ({"ulps": 4, "magnitude": lambda x: 2 * x}, 9, False),
    ],
)
def test_the_stated_accuracy_is_the_bound(accuracy, ulps_off, ok):
    opspec.define_op("same", lambda ops, x: x, lambda x: x, **accuracy)
    case = case_of("inputs:\n  x: values(f32[1], [1.5])\ngraph:\n  y: same(x)")
    assert case.check({"y": np.float32([1.5 + ulps_off * 2.0**-23])}).ok == ok


def test_an_operands_error_is_passed_on():
    opspec.define_op("steep", lambda ops, x: (x - 1) * 1024, lambda x: (x - 1) * 1024)
    case = case_of("inputs:\n  x: uniform(f16[99], 0, 0.01)\ngraph:\n  y: steep(x + 1)")
    device = (case.inputs["x"] + np.float16(1) - np.float16(1)) * np.float16(1024)
    assert case.check({"y": device}).ok
    assert not case.check({"y": device + 3}).ok


def test_a_reference_may_work_in_place():
    opspec.define_op("twice", lambda ops, x: x + x, lambda x: np.multiply(x, 2, out=x))
    case = case_of("inputs:\n  x: values(i32[2], [1, 2])\ngraph:\n  y: twice(x) + x")
    assert case.expected["y"].tolist() == [3, 6]


def test_an_op_takes_a_built_in_name_and_may_be_defined_again():
    for gain in (2, 3):
        opspec.define_op(
            "relu",
            lambda ops, x, *, gain=gain: ops.relu(x) * gain,
            lambda x, gain: np.maximum(x, 0) * gain,
        )
    case = case_of("inputs:\n  x: values(i32[2], [-1, 2])\ngraph:\n  y: relu(x)")
    assert case.expected["y"].tolist() == [0, 6]
    assert case.mlir().count("arith.muli") == 1


@pytest.mark.parametrize("name", ["sort", "argsort"])
def test_nothing_is_assumed_of_an_op_that_has_taken_a_built_in_name(name):
    opspec.define_op(name, lambda ops, x: x * 3, lambda x: x * 3)
    case = case_of(SPEC.format(f"softmax({name}(x) @ transpose(x)) @ x"))
    assert all(each.check(each.expected).ok for each in case.datasets())
    assert "iree_linalg_ext.sort" not in case.mlir()


def test_a_subgraph_takes_a_built_in_name():
    case = case_of("define:\n  sort(x): -x\n" + SPEC.format("sort(x)"))
    assert (case.expected["y"] == -case.inputs["x"]).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": "my op"}, "letters, digits and underscores"),
        ({"name": "add"}, "part of the spec language"),
        ({"name": "F32"}, "part of the spec language"),
        ({"lowering": None}, "lowering must be a function"),
        ({"lowering": lambda x: x}, "must take `ops`, named tensors"),
        ({"lowering": lambda ops, x, *more: x}, "must take `ops`, named tensors"),
        ({"lowering": lambda ops, x, alpha=1: x}, "put `*` before attributes"),
        ({"lowering": lambda ops, x, *, alpha=1: x}, "reference must take"),
        ({"ulps": -1}, "ulps must be a finite number"),
        ({"magnitude": lambda: 1}, "magnitude must take"),
    ],
)
def test_a_bad_definition_is_refused(changes, message):
    arguments = {"name": "own", "lowering": lambda ops, x: x, "reference": lambda x: x} | changes
    with pytest.raises(opspec.OpspecError, match=re.escape(message)):
        opspec.define_op(**arguments)
    assert "own" not in OPS


def needs_a_vector(ops, x):
    raise ValueError(f"x must have rank 1, got {x}")


@pytest.mark.parametrize(
    ("lowering", "message"),
    [
        (needs_a_vector, "x must have rank 1, got f32[3, 17]"),
        (lambda ops, x: ops.sigmod(x), "did you mean 'sigmoid'?"),
        (lambda ops, x: ops.invert(x), "invert: needs integers or bool"),
        (lambda ops, x: ops.elementwise("math.nothing", x), "MLIR has no op named"),
        (lambda ops, x: ops.elementwise("math.ctpop", x), "'math.ctpop' op operand #0 must be"),
        (lambda ops, x: x if x > 0 else -x, "use ops.where"),
        (lambda ops, x: None, "must return tensors"),
    ],
)
def test_a_lowerings_error_names_the_spec_and_the_function(lowering, message):
    opspec.define_op("own", lowering, lambda x: x)
    error = error_of(SPEC.format("own(x)"))
    assert error.startswith("spec.yaml:4:6: own 'y': ")
    assert message in error
    assert "test_extension.py:" in error


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (lambda x: x.T, "gives shape [17, 3], but its lowering gives i32[3, 17]"),
        (lambda x: x[9], "failed: IndexError"),
        (lambda x: None, "must return arrays of real numbers"),
        (lambda x: x, "values that its lowering's i32 cannot hold"),
    ],
)
def test_a_references_error_names_the_function(reference, message):
    opspec.define_op("own", lambda ops, x: ops.convert(x, "i32"), reference)
    with pytest.raises(opspec.SpecError, match=r"test_extension\.py:.*" + re.escape(message)):
        _ = case_of(SPEC.format("own(x)")).expected


def test_an_op_runs_on_other_compilers_unless_it_calls_mlir(project):
    project.write(
        "conftest.py",
        """
        import numpy as np
        import opspec

        opspec.define_op("twice", lambda ops, x: x + x, lambda x: 2 * x)
        opspec.define_op("thrice", lambda ops, x: x + x, lambda x: 3 * x)
        opspec.define_op("root", lambda ops, x: ops.elementwise("math.cbrt", x), np.cbrt)
        """,
    )
    for name in ("twice", "thrice", "root"):
        project.write(f"{name}.yaml", SPEC.format(f"{name}(x)"))
    ended = project.opspec("run", ".", "--target=onnxruntime")
    ended.assert_outcomes(passed=1, failed=1, skipped=1)
