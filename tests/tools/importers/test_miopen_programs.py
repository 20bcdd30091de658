"""A test program's line gives the problem of the driver's line that means the same."""

from pathlib import Path

import pytest
from click.testing import CliRunner

from opspec.cli import main
from opspec.frontends.miopen.spec import MiopenSpec

SIZES = "--input 2 8 9 7 --weights 4 8 3 2"
FLAGS = f"--half {SIZES} --pads_strides_dilations 1 0 2 1 1 3"
SAME = "-n 2 -c 8 -H 9 -W 7 -k 4 -y 3 -x 2"
DRIVER = f"convfp16 {SAME} -p 1 -q 0 -u 2 -v 1 -l 1 -j 3"
HALVES = "-A 0.5 -B 0.5 -G 0.5"


def read(text):
    spec = MiopenSpec(Path("log"), text.encode())
    (command,) = spec.find_commands()
    return spec.read_case(command)


@pytest.mark.parametrize(
    "text",
    [
        f"bin/test_conv2d {FLAGS}",
        f"\ufeff$ MIOPEN_FIND_MODE=normal ../bin/test_immed_conv2d {FLAGS} --enable-fdb 0 \r\n",
        f"11: /build/bin/test_conv2d_find2 -v {FLAGS} --cmode conv --pmode default 2>&1 | tee log",
        "11: Test command: /bin/test_conv2d " + " ".join(f'"{word}"' for word in FLAGS.split()),
        "/bin/test_conv2d;" + ";".join(FLAGS.split()),
        f"COMMAND $<TARGET_FILE:test_conv2d> {FLAGS} --cmode convfp16 --search)",
        f"With `test_conv_extra {FLAGS}` it fails.",
        f"It fails with TEST_CONV2D.EXE {FLAGS.upper()}.",
        f"test_conv2d {FLAGS.replace('2 8 9 7', '2, 8, 9, 7')} --batch_size 64",
        f"./test_conv2d \\\n  --verbose\n  --group-count 1\n  {FLAGS}\nFAILED: 0.14",
        f'export MINE="{FLAGS}"\n./bin/test_conv2d ${{MINE}}',
        f"make -j test_conv2d && ctest -R test_conv2d --verbose\n[ RUN ]\n--verbose {FLAGS}",
    ],
)
def test_a_line_is_found_however_it_was_pasted(text):
    assert read(text).problem == read(DRIVER).problem


@pytest.mark.parametrize(
    ("line", "driver"),
    [
        (f"conv2d {SIZES} --disable-backward-data", f"conv {SAME} -F 5"),
        (f"conv2d --bfloat16 {SIZES} --disable-forward", f"convbfp16 {SAME} -F 6"),
        (f"conv2d --int8 {SIZES} --output_type int32", f"convint8 {SAME}"),
        (f"conv2d {SIZES} --pmode same --out_layout NHWC", f"conv {SAME} -z same -O NHWC"),
        ("conv2d --input 2 8 9 7 --weights 4 2 3 2 --group-count 4", f"conv {SAME} -g 4"),
        (
            "conv2d --input 2 8 9 7 --weights 8 3 2 4 --fil_layout CHWN --tensor_vect 1 "
            "--vector_length 4",
            f"conv {SAME} -f CHWN -Z 1 -L 4",
        ),
        (
            "conv2d --input 2 8 9 7 --weights 8 2 3 2 --group-count 2 --cmode trans "
            "--pads_strides_dilations 0 0 3 2 1 1 --trans_output_pads 2 1",
            f"conv {SAME} -m trans -g 2 -u 3 -v 2 -p 2 -q 1 -Y 2 -X 1",
        ),
        (
            "conv2d --batch_size 2 --input_channels 8 --output_channels 4 --group-count 2 "
            "--spatial_dim_elements 9 7 --filter_dims 3 2",
            f"conv {SAME} -g 2",
        ),
        ("conv2d --float", "conv -n 1 -c 32 -H 28 -W 28 -k 64"),
        (
            "conv3d --input 2 8 5 9 7 --weights 4 8 1 3 2 "
            "--pads_strides_dilations 0 1 2 3 2 1 1 2 3 --in_layout NDHWC",
            f"conv {SAME} -_ 3 --in_d 5 --fil_d 1 -p 1 -q 2 --conv_stride_d 3 -u 2 -l 2 -j 3 "
            "-I NDHWC",
        ),
        (f"cba_inference --half {SIZES}", f"CBAInferfp16 {SAME} -F 4"),
        (f"cba_inference {SIZES} --test_activ 0", f"CBAInfer {SAME} -F 6"),
        (f"cba_inference {SIZES} --bmode 0 --amode 6", f"CBAInfer {SAME} -F 5 -m 6 {HALVES}"),
        (f"cbna_inference {SIZES} --amode 8 --alpha 2", f"CBAInfer {SAME} -M 1 -m 8 -A 2"),
        (f"cbna_inference {SIZES} --test_activ 0", f"CBAInfer {SAME} -M 1 -m 0"),
        (
            "na_inference --input 2 8 9 7 --amode MIOPENACTIVATIONABS --batch-norm-mode 0",
            f"CBAInfer {SAME} -F 2 -m 5",
        ),
    ],
)
def test_flags_mean_what_they_do_in_the_program(line, driver):
    assert read(f"bin/test_{line}").problem == read(driver).problem


def test_what_the_line_does_not_say_is_noted():
    assert read(f"test_conv2d {FLAGS}").notes == ()
    assert "--filter_dims is 3 3" in read("test_conv2d --input 2 8 9 7").notes[-1]
    line = "test_conv2d --input 2 4 9 7 --weights 4 4 3 3 --cmode trans --pads_strides_dilations"
    assert "by its stride less 1" in read(f"{line} 0 0 2 2 1 1").notes[0]


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("bin/test_lstm --batch-size 32", "cannot import 'test_lstm'"),
        ("bin/test_conv2d_bias --output 1 2 3 4", "cannot import 'test_conv2d_bias'"),
        ("bin/test_conv2d --half --all", "with --all and no --batch_size it runs many problems"),
        (f"test_conv2d {FLAGS} --all", "with --all and no --pmode"),
        (f"test_conv2d {FLAGS} --disable-foward", "did you mean '--disable-forward'?"),
        (f"test_conv2d {FLAGS} $MORE", "the value of $MORE is not in the file"),
        (f"for N in 1 2; do test_conv2d {FLAGS} --group-count $N; done", "the value of $N"),
        (f"${{DTYPE}} {SIZES}", "the value of ${DTYPE} is not in the file"),
        (f"test_conv2d {FLAGS.replace('--', chr(0x2013))}", "is not a flag of test_conv2d"),
        (f"test_conv2d {FLAGS[:-2]}", "--pads_strides_dilations must be 6 whole numbers"),
        (f"test_conv3d {SIZES}", "--input must be 5 whole numbers, got '2 8 9 7'"),
        (f"test_conv2d {FLAGS} --group-count 2", "8 channels, but the weights are for 16"),
        (f"test_conv2d {FLAGS} --pmode full", "--pmode must be one of default, same, valid"),
        (f"test_conv2d {FLAGS} --in_layout", "--in_layout has no value"),
        (f"test_conv2d --int8 {SIZES} --disable-forward", "disables every direction"),
        (f"test_conv2d --int8 {SIZES} --output_type int8", "--output_type must be one of int32"),
    ],
)
def test_a_line_that_cannot_be_followed_is_named(tmp_path, line, why):
    result = CliRunner().invoke(
        main, ["import", "miopen", "-", "-o", tmp_path], f"N=1\n{DRIVER}\n{line}"
    )
    assert (result.exit_code, result.stdout.splitlines()[-1]) == (
        1,
        "2 commands: 1 written, 1 refused",
    )
    assert result.stderr.startswith("<stdin>:3: ")
    assert why in result.stderr
