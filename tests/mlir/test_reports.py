"""Bug reports as they are pasted: a file with the commands in its comments."""

import numpy as np
import pytest

import opspec

ADD = """\
func.func @add(%a: tensor<3xf32>, %b: tensor<3xf32>) -> tensor<3xf32> {
  %y = arith.addf %a, %b : tensor<3xf32>
  return %y : tensor<3xf32>
}
"""
INTEGERS = """\
func.func @f(%a: tensor<2xi8>, %m: tensor<2xi1>, %n: index) -> (tensor<2xi8>, tensor<2xi1>, index) {
  return %a, %m, %n : tensor<2xi8>, tensor<2xi1>, index
}
"""
STAMP = "2025-03-01T10:00:00.1234567Z"
RUN = "// iree-run-module --module=m.vmfb --device=local-task"
GIVEN = f"{RUN} --input=3xf32=1,2,3 --input=3xf32=4"


@pytest.fixture(autouse=True)
def files(tmp_path):
    a, b = np.float32([1, 2, 3]), np.float32([4, 4, 4])
    np.save(tmp_path / "a.npy", a)
    np.save(tmp_path / "wide.npy", a.astype(float))
    with (tmp_path / "both.npy").open("wb") as file:
        np.save(file, a)
        np.save(file, b)
    np.concatenate([a, b]).tofile(tmp_path / "both.bin")
    (tmp_path / "flags").write_bytes(b'# data\r\n--input=@a.npy\r\n\r\n--input="3xf32=4 4 4"\r\n')
    (tmp_path / "loop").write_text("--flagfile=loop")


@pytest.mark.parametrize(
    "comment",
    [
        GIVEN,
        f"{RUN} --input=@a.npy --input='3xf32=[4 4 4]' --function=add | FileCheck %s",
        f"{RUN} --input=@both.npy --input=+both.npy",
        f"{RUN} --input=*both.npy",
        f"{RUN} --input=3xf32=@both.bin --input=3xf32=+both.bin",
        f"{RUN} --flagfile=flags",
        f'{RUN} \\\n//  --input="3xf32=1 2\n// 3"\n//  --input=3xf32=0x4',
        "// RUN: iree-compile %s | ../tools/iree-run-module --input=@a.npy --input=3xf32=4",
        "// It's `iree-run-mlir --input=\u201c3xf32=1 2 3\u201d --input=3xf32=4`, isn't it?",
        "// --input=3xf32=1,2,3\n// --input=3xf32=4",
    ],
)
def test_inputs_are_read_as_the_tool_reads_them(cases, comment):
    (case,) = cases(f"{comment}\n{ADD}")
    assert [x.tolist() for x in case.inputs.values()] == [[1, 2, 3], [4, 4, 4]]


@pytest.mark.parametrize(
    "comment",
    [
        "PS C:\\iree> .\\tools\\iree-run-module.exe {inputs} -{expected}",
        '"C:/Program Files/iree-run-module.exe" {inputs} -{expected}',
        "iree-run-module {inputs} ^\n// --device=local-task `\n// -{expected}",
        "iree-run-module {inputs} \\\n//\n// -{expected}",
        "iree-run-module {inputs} {expected}",
        "iree-run-module {inputs} \u2013device=local-task\n// \u2014expected_output=3xf32=6",
        "iree-compile f.mlir && A=1 time ./iree-run-module {inputs} -{expected}",
        "iree-compile f.mlir && $RUNNER {inputs} -{expected}",
        "iree-compile f.mlir\n// {inputs} -{expected}",
        "RUN: (iree-compile %s | iree-run-module {inputs} -{expected}) | FileCheck %s",
        "{stamp} + iree-run-module {inputs} \\\n// {stamp}  -{expected}",
    ],
)
def test_no_spelling_of_a_command_loses_its_expected_output(cases, comment):
    inputs, expected = "--input=3xf32=1 --input=3xf32=4", "-expected_output=3xf32=6"
    comment = comment.format(inputs=inputs, expected=expected, stamp=STAMP)
    (case,) = cases(f"// {comment}\n{ADD}")
    assert "--expected_output's values" in str(case.check({"result0": np.float32([5, 5, 5])}))


def test_an_expected_output_apart_from_its_command_is_an_error(cases):
    found = cases(f"{GIVEN}\n// and then\n// --expected_output=3xf32=6\n{ADD}")
    with pytest.raises(opspec.SpecError, match=r"f\.mlir:3:1: the command .*gives 0 values"):
        found[-1].mlir()


@pytest.mark.parametrize(("before", "each"), [("```mlir\n", ""), ("", f"{STAMP} ")])
def test_a_file_may_be_cut_from_a_page_or_a_log(cases, before, each):
    lines = f"{before}{GIVEN}\n{ADD}{before[:3]}".splitlines()
    (case,) = cases("".join(f"{each}{line}\r\n" for line in lines))
    assert case.expected["result0"].tolist() == [5, 6, 7]


def test_integers_go_by_their_width_and_a_scalar_needs_no_type(cases):
    (case,) = cases(f"{RUN} --input=2xui8=200,010 --input=2xi1 --input=7\n{INTEGERS}")
    assert [x.tolist() for x in case.inputs.values()] == [[-56, 8], [False, False], 7]


def test_each_command_is_a_case_of_the_function_that_it_names(cases):
    other = f"{RUN} --function=add --input=3xf32=5 --input=3xf32=6\n"
    found = cases(f"{GIVEN} --function=add\n{other}{other}{INTEGERS}{ADD}")
    assert [case.id for case in found] == ["f[f]", "f[add]", "f[add_2]"]
    assert [case.expected["result0"][0] for case in found[1:]] == [5, 11]
    first, second = cases(f"{ADD}// -----\n{GIVEN}\n{ADD}")
    assert (first.inputs["arg1"][0] == 4, second.inputs["arg1"][0] == 4) == (False, True)


def test_a_spec_with_inputs_ignores_the_command(cases):
    (case,) = cases(f"{RUN} --flagfile=gone\n{ADD}", "inputs:\n  a: f32[3]\n  b: full(f32[3], 9)")
    assert case.inputs["b"].tolist() == [9, 9, 9]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--input=3xf32=1", "gives 1 value, and the function has 2 arguments"),
        ("--expected_output=3xf32=1", "gives 0 values"),
        ("--input=3xf32=1,2 --input=3xf32", "it needs 3 numbers or one, and has 2"),
        ("--input=3xf32=1 2 3 --input=3xf32", "has spaces, so it needs quotes"),
        ("--input=3xf32=one --input=3xf32", "could not convert"),
        ("--input=4xf32 --input=3xf32", r"it is f32\[4\], where the function has tensor<3xf32>"),
        ("--input=@wide.npy --input=3xf32", r"it is f64\[3\]"),
        ("--input=@gone.npy --input=3xf32", "there is no file gone.npy"),
        ("--input=@a.npy --input=+a.npy", r"--input=\+a.npy"),
        ("--input=3xf32=@loop --input=3xf32=+loop", "it needs 12 bytes, and has 3"),
        ("--input=*both.npy --function=sub", "there is no function 'sub'"),
        ("--input=*both.npy --expected-output=3xf32", "did you mean 'expected_output'"),
        ("--input 3xf32=1", "needs its value after a `=`"),
        ("', '--input=*both.npy', '--expected_output=3xf32'", "inside another word"),
        ("--flagfile=loop", "names itself"),
    ],
)
def test_a_command_that_cannot_be_followed_is_an_error(cases, flags, message):
    with pytest.raises(opspec.SpecError, match=f"f.mlir:2:1: the command .*{message}"):
        cases(f"\n{RUN} {flags}\n{ADD}")[0].mlir()


def test_a_command_must_choose_among_several_functions(cases):
    with pytest.raises(opspec.SpecError, match="it needs --function"):
        cases(f"{GIVEN}\n{ADD}{INTEGERS}")


def test_expected_outputs_are_judged_with_the_given_data(cases):
    right = {"result0": np.float32([5, 6, 7])}
    (case,) = cases(f"{GIVEN} --expected_output=3xf32=5,6,7.0001\n{ADD}")
    assert case.check(right).ok
    assert not case.check({"result0": np.float32([5, 6, 7.0001])}).ok  # it is not the meaning
    other = case.datasets()[1]
    assert other.check({"result0": other.inputs["arg0"] + other.inputs["arg1"]}).ok
    (case,) = cases(f"{GIVEN} --expected_output=3xf32=5,6,7.01\n{ADD}")
    assert "--expected_output's values (as got) are not what" in str(case.check(right))
    (case,) = cases(f"{GIVEN} --expected_output=3xf32=5,6,7.01 --expected_f32_threshold=.1\n{ADD}")
    assert case.check(right).ok


def test_the_summary_gives_the_command_with_the_compilers_flags(quick):
    plain = "// iree-compile --iree-hal-target-backends=llvm-cpu f.mlir"
    quick.write("f.mlir", f"{plain}\n{plain} --iree-opt-level=O3\n{ADD}")
    output = quick.opspec("run", "f.mlir").output
    assert "f.mlir:1:" not in output
    assert "f.mlir:2: the flags in this comment are not in force" in output
    again = output.partition("to use them: opspec ")[2].splitlines()[0].split()
    assert again == ["run", "f.mlir", "--target=cpu", "--flag=--iree-opt-level=O3"]
    assert "not in force" not in quick.opspec(*again).output
