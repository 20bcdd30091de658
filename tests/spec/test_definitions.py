import textwrap

import numpy as np
import pytest

import opspec
from support import case_of, error_of, program_of

INPUTS = "inputs: {x: 'values(i32[2], [1, 2])'}\n"


def spec(text):
    return INPUTS + textwrap.dedent(text)


def results(case):
    return {name: array.tolist() for name, array in case.expected.items()}


@pytest.fixture
def load(project):
    def write_and_load(text, **files):
        for name, content in files.items():
            project.write(f"{name.replace('__', '/')}.yaml", content)
        return opspec.load(project.write("spec.yaml", spec(text))).cases()[0]

    return write_and_load


def test_arguments_bind_by_position_keyword_and_default():
    text = spec("""
        define:
          affine(a, scale=2, shift=scale * 10): a * scale + shift
        graph:
          y: concat([affine(x), affine(x, 3), affine(shift=0, a=x)])
    """)
    assert results(case_of(text)) == {"y": [22, 24, 33, 36, 2, 4]}


def test_a_definition_gives_several_results_and_takes_a_function():
    text = spec("""
        define:
          twice(a): a * 2
          both(f, a):
            once: f(a)
            first, second: "[once, f(once)]"
        graph:
          p, q: both(twice, x)
    """)
    assert results(case_of(text)) == {"p": [2, 4], "q": [4, 8]}


def test_a_body_sees_variables_and_its_own_names_come_first():
    text = spec("""
        let: {k: 10, a: 7, hidden: 9}
        define:
          f(a):
            hidden: a + 1
            y: hidden * k
        graph:
          y: f(x) + a + hidden
    """)
    assert results(case_of(text)) == {"y": [36, 46]}


def test_each_call_has_its_own_nodes_and_constants():
    program = program_of(
        spec("""
        define:
          noisy(a):
            w: integers(i32[2], 0, 10000)
            y: a + w
        graph:
          y: noisy(x) - noisy(x)
    """)
    )
    names = [ref.name for node in program.graph.nodes for ref in node.results]
    first, second = program.constants.values()
    assert len(set(names)) == len(names) == 3
    assert first.tolist() != second.tolist()


def test_a_result_may_be_used_under_two_names():
    text = spec("""
        define:
          f(a):
            b: a + 1
            c: b
        graph:
          y: f(x)
          z: f(y) + y
        outputs: [y, z]
    """)
    assert results(case_of(text)) == {"y": [2, 3], "z": [5, 7]}


def test_a_definition_may_call_itself_and_take_an_ops_name():
    text = spec("""
        define:
          relu(a, times): a if times == 0 else relu(a + a, times - 1)
        graph:
          y: relu(x, 3)
    """)
    assert results(case_of(text)) == {"y": [8, 16]}


def test_taking_an_ops_name_changes_no_operator_and_no_promotion():
    text = spec("""
        define:
          add(a, b): a + b + 100
          getitem(a): a[::-1]
        graph:
          y: add(getitem(x), x * 2)
    """)
    assert results(case_of(text)) == {"y": [104, 105]}


@pytest.mark.parametrize(
    ("define", "call", "message"),
    [
        ("f(a): a + x", "f(x)", "unknown name 'x'"),
        ("f(a): a", "f(x, x)", "takes (a), got 2 arguments"),
        ("f(a, b): a", "f(x)", "needs 'b'; it takes (a, b)"),
        ("f(a, scale=1): a", "f(x, scal=2)", "did you mean 'scale'?"),
        ("block(a): a", "blok(x)", "did you mean 'block'?"),
        ("f(a): f(a)", "f(x)", "is there a cycle?"),
        ("f: x", "x", "expected a header such as block(x, w, stride=1), got 'f'"),
        ("f(a, a): a", "x", "expected a header"),
        ("f(a, 2): a", "x", "expected a header"),
        ("f(*a): a", "x", "expected a header"),
        ("f(a): {}", "x", "'f' needs at least one entry"),
        ("shape(a): a", "x", "'shape' is a built-in function"),
        ("f32(a): a", "x", "'f32' is a dtype"),
        ("f(true): x", "x", "'true' cannot be a parameter"),
        ("f(a): a\n  f(b): b", "x", "'f' is also defined at spec.yaml:3:3"),
        ("f(a): {a: a + 1}", "f(x)", "'a' is already"),
    ],
)
def test_a_mistake_is_named_with_its_place(define, call, message):
    error = error_of(f"{INPUTS}define:\n  {define}\ngraph:\n  y: {call}\n")
    assert error.startswith("spec.yaml:")
    assert message in error


def test_an_included_file_finds_files_beside_itself_and_counts_once(load, project):
    project.write("lib/base.yaml", "define:\n  shifted(a): a + load('shift.npy')")
    np.save(project.path / "lib/shift.npy", np.int32([10, 20]))
    case = load(
        "include: [lib/more.yaml, lib/../lib/base.yaml]\ngraph: {y: twice(shifted(x))}",
        lib__more="include: base.yaml\ndefine:\n  twice(a): shifted(shifted(a))",
    )
    assert results(case) == {"y": [31, 62]}


def test_an_included_file_may_be_saved_with_a_bom_and_crlf(load, project):
    (project.path / "lib.yaml").write_bytes(b"\xef\xbb\xbfdefine:\r\n  f(a): a * 3\r\n")
    assert results(load("include: lib.yaml\ngraph: {y: f(x)}")) == {"y": [3, 6]}


def test_an_error_in_an_included_body_shows_it_and_the_call(load):
    case = load("include: lib.yaml\ngraph:\n  y: f(x)", lib="define:\n  f(a):\n    b: a[5]")
    with pytest.raises(opspec.SpecError, match=r"^lib.yaml:3:8: .*\n  in f, called at spec.yaml:4"):
        case.mlir()


@pytest.mark.parametrize(
    ("library", "message"),
    [
        (
            "include: lob.yaml",
            r"^lib.yaml:1:10: there is no file lob.yaml; did you mean 'lib.yaml'",
        ),
        (
            "include: spec.yaml",
            r"^lib.yaml:1:10: the includes form a cycle: spec.yaml, lib.yaml, spec",
        ),
        ("defin: {}", r"^lib.yaml:1:1: .*did you mean 'define'"),
        ("graph: {y: 1}", r"^spec.yaml:2:10: lib.yaml has no `define`"),
        ("version: 2", r"^lib.yaml:1:10: .*format version 2"),
        ("", r"^lib.yaml:1:1: the file is empty"),
    ],
)
def test_a_bad_include_is_named_with_its_place(load, library, message):
    with pytest.raises(opspec.SpecError, match=message):
        load("include: lib.yaml\ngraph: {y: x}", lib=library)


def test_a_file_of_definitions_has_no_case(project):
    assert opspec.load(project.write("lib.yaml", "define:\n  f(a): a")).cases() == []
