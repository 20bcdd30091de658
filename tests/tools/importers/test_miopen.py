import math
from pathlib import Path

import numpy as np
import pytest
import yaml
from click.testing import CliRunner

import opspec
from opspec.cli import main
from opspec.frontends.miopen.flags import BASES
from support import assert_passes

FLAGS = "-n 2 -c 4 -H 7 -W 6 -k 8 -y 3 -x 2 -p 1 -q 0 -u 2 -v 1 -m conv -g 2 -F 1"
LINE = f"MIOpenDriver convfp16 {FLAGS}"
NAME = "conv_f16_n2_c4_7x6_k8_3x2_p1x0_s2x1_g2_fwd.yaml"
SMALL = "-n 2 -c 4 -H 7 -W 6 -k 8"


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(text, *options):
    return CliRunner().invoke(main, ["import", "miopen", "-", "-o", "out", *options], input=text)


def names():
    return sorted(path.name for path in Path("out").glob("*"))


def imported(line, *options):
    result = run(line, *options)
    assert result.exit_code == 0, result.output
    return Path(result.stdout.splitlines()[0])


def graph_of(line):
    return yaml.safe_load(imported(line).read_text())["graph"]


def case_of(line, *options):
    return opspec.load(imported(line, *options)).cases()[0]


def test_a_spec_is_short_and_keeps_its_line():
    path = imported(f"./bin/{LINE} -I nhwc -O NHWC -t 1")
    assert path.name == "conv_f16_n2_c4_7x6_k8_3x2_p1x0_s2x1_g2_nhwc_nchw_nhwc_fwd.yaml"
    assert path.read_text() == (
        f"description: ./bin/{LINE} -I nhwc -O NHWC -t 1\n"
        "tags: [miopen]\n"
        "inputs:\n"
        "  x: laid_out(f16[2, 4, 7, 6], NHWC)\n"
        "  w: f16[8, 2, 3, 2]\n"
        "graph:\n"
        "  y: conv(x, w, padding=[1, 0], stride=[2, 1], groups=2, "
        "layout=NHWC, filter_layout=NCHW)\n"
    )


@pytest.mark.parametrize(
    "text",
    [
        f"MIOpen(HIP): Command [LogCmdConvolution] ./bin/{LINE}",
        f"4242 MIOpen(OpenCL)  12.5: Command [LogCmdFindConvolution] ./bin/{LINE}",
        f"\ufeff{LINE}\r\n\r\n",
        f"\x1b[32m$ MIOPEN_FIND_MODE=1 /opt/rocm/bin/{LINE}\x1b[0m",
        f"C:\\rocm\\MIOpenDriver.exe convfp16 {FLAGS}",
        f"MIOpenDriver: convfp16 {FLAGS}",
        f"convfp16 {FLAGS}",
        f"[12:00:01] CONVFP16\t{FLAGS}",
        f"{LINE} 2>&1 | tee -a log",
        f"{LINE}; echo -n done",
        f"{LINE} # or -n 4",
        f"It fails with `{LINE}` on -O2 builds.",
        f"The command is {LINE}.",
        f'  "{LINE}",',
        LINE.replace(" -k", " \\ \r\n   -k").replace(" conv ", " \\\n> conv "),
        LINE.replace(" -m", "\n  -m"),
        f"MIOpenDriver convfp16 -n 9 -S -1 {FLAGS} '-#' 0 -\\$ 0 -^ 0 -! 1 -& 1 -~ 2 -M 1 -J 0",
        f"Building MIOpenDriver is well-documented\n{LINE}\nother -m conv -g 1\nstats: conv, 3",
        f"{LINE}\n{LINE} --iter 5 && {LINE} -V 0",
    ],
)
def test_a_command_is_found_however_it_is_quoted(text):
    result = run(text)
    assert (result.exit_code, names()) == (0, [NAME]), result.output


@pytest.mark.parametrize(
    ("words", "why"),
    [
        ("bnorm -n 1", "cannot import 'bnorm'; only conv, CBAInfer and CAInfer"),
        ("convfp61 -n 1", "did you mean 'convfp16'"),
        ("conv --batchsze 1", "'--batchsze' is not a flag of conv; did you mean '--batchsize'"),
        ("conv --batchsize=1", "a value goes after a space"),
        ("conv \u2013n 1", "is not a flag of conv"),
        ("conv -n 1 -c", "-c has no value"),
        ("conv -n 0", "-n must be a whole number from 1 to"),
        ("conv -n 1,024 -c 3", "got '1,024'"),
        ("conv -p -1", "-p must be a whole number from 0"),
        ("conv -g 2", "2 groups must divide the 3 input and 32 output channels"),
        ("conv -m deconv", "-m must be one of conv, trans, got 'deconv'"),
        ("conv -I NDHWC", "-I must be one of NCHW, NHWC, CHWN"),
        ("conv -H 2", "the output would be empty: a 2x32 image, a 3x3 filter"),
        ("conv -m trans -H 2 -y 1 -p 1", "the output would be empty"),
        ("conv -m trans -Y 1", "output padding 1x0 must be below the stride 1x1"),
        ("conv -Z 1 -L 4", "blocks of 4 must divide the 3 input"),
        ("conv -L 4", "-L must be one of 1"),
        ("conv -n 2000000000", "over the limit"),
        ("convint8 -F 2", "forward only"),
        ("CBAInfer -F 7", "-F must be a whole number from 0 to 6"),
        ("CBAInfer -m 8 -A nan", "-A must be a finite number"),
    ],
)
def test_a_bad_line_is_named_once_and_stops_no_other(words, why):
    result = run(f"noise\nMIOpenDriver {words}\n{LINE}\nMIOpenDriver {words}")
    assert (result.exit_code, names()) == (1, [NAME])
    assert result.stderr.startswith("<stdin>:2: ")
    assert result.stderr.count(why) in (1, 2) and result.stderr.count("<stdin>") == 1
    assert "3 commands: 1 written, 2 refused" in result.stdout


def test_a_file_without_commands_is_an_error():
    result = run(LINE.encode("utf-16"))
    assert result.exit_code == 1
    assert "was found; is it a log, saved as UTF-8?" in result.stderr


def test_nothing_is_overwritten_unasked():
    path = imported(LINE)
    assert run(f"$ {LINE} -t 1").stdout == "1 command: 1 unchanged\n"
    path.write_text(edited := path.read_text() + "seed: 1\n")
    assert "exists and differs; --force overwrites it" in run(LINE).stderr
    assert path.read_text() == edited
    assert imported(LINE, "--force").read_text() != edited
    path.write_text("")
    assert imported(LINE).read_text()


def test_every_flag_that_changes_the_problem_changes_the_name():
    common = "-n 3,-c 8,-k 16,-g 2,-H 9,-W 9,-y 1,-x 1,-p 1,-q 1,-u 3,-v 3,-l 2,-j 2,-f NHWC,-_ 3"
    plain = "-F 1,-F 6,-b 1,-m trans,-m trans -X 1,-U fp8,-R fp8,-T bf8,-O CHWN,-Z 1 -L 4"
    fused = "-F 1,-F 2,-F 3,-F 4,-F 5,-J 6,-M 1,-m 1,-m 6,-m 6 -A -1,-m 6 -B .5,-m 6 -G 2"
    lines = [f"conv {SMALL} -u 2 -v 2 {each}" for each in f"{common},{plain}".split(",")]
    lines += [f"CBAInfer {SMALL} {each}" for each in fused.split(",")]
    result = run("\n".join(lines))
    assert result.stdout.endswith(f"{len(lines)} commands: {len(lines)} written\n"), result.output


@pytest.mark.parametrize("base", BASES)
def test_each_base_has_its_dtype_and_defaults(base):
    case = case_of(f"MIOpenDriver {base} -H 4 -W 4")
    endings = {"bfp16": "bfloat16", "fp16": "float16", "int8": "int8"}
    endings |= {"bfp8": "float8_e5m2fnuz", "fp8": "float8_e4m3fnuz", "": "float32"}
    assert case.inputs["x"].dtype.name == next(v for k, v in endings.items() if base.endswith(k))
    assert case.expected["y"].shape == (100 if base.startswith("conv") else 32, 32, 2, 2)
    assert all(np.isfinite(each.astype(float)).all() for each in case.expected.values())


@pytest.mark.parametrize(
    ("flags", "outputs"),
    [("-F 0", "y dx dw"), ("-F 2", "dx"), ("-F 5", "y dw"), ("-F 4 -b 1", "dw db")],
)
def test_directions(flags, outputs):
    assert list(case_of(f"conv {SMALL} {flags}").expected) == outputs.split()


@pytest.mark.parametrize(
    "flags",
    [
        "-u 2 -p 1 -g 2 -j 2",
        "-m trans -u 2 -v 3 -X 2 -p 1 -g 2 -I NHWC -f CHWN",
        "-m trans -Z 1 -L 4 -f CHWN",
        "-_ 3 -! 4 -@ 2 -# 2 -$ 1 -O NDHWC",
    ],
)
def test_the_directions_are_adjoint(flags):
    case = case_of(f"conv {SMALL} {flags}")
    tensors = {name: each.astype(float) for name, each in (case.inputs | case.expected).items()}
    sums = [np.sum(tensors[name] * tensors[f"d{name}"]) for name in "xwy"]
    assert all(tensors[name].shape == tensors[f"d{name}"].shape for name in "xwy")
    assert sums == pytest.approx([sums[0]] * 3, abs=1e-4)


@pytest.mark.parametrize(
    ("flags", "y"),
    [
        ("-z same -y 4 -x 5", "conv(x, w, padding=[1, 2])"),
        ("-z same -u 2 -v 2", "conv(x, w, padding=[1, 0], stride=2)"),
        ("-z valid -p 2", "conv(x, w)"),
        ("-z valid -p 2 -l 2", "conv(x, w, padding=[2, 0], dilation=[2, 1])"),
        ("-z valid -p 1 -q 1 -m trans", "conv_transpose(x, w, padding=1)"),
    ],
)
def test_pad_modes_are_the_drivers(flags, y):
    assert graph_of(f"conv {SMALL} -F 1 {flags}") == {"y": y}


def test_a_logged_grouped_transpose_gives_the_channels_of_one_group():
    line = f"MIOpenDriver conv {SMALL} -m trans -g 2 -F 1"
    assert case_of(line).inputs["w"].shape == (4, 4, 3, 3)
    assert case_of(f"Command [LogCmdConvolution] {line}").inputs["w"].shape == (4, 8, 3, 3)


def test_a_cast_rounds_the_operand():
    assert graph_of(f"convfp16 {SMALL} -F 1 -U bf8 -R fp16 -T fp8") == {
        "x_cast": "convert(convert(x, f8e5m2fnuz), f16)",
        "y": "conv(x_cast, w)",
    }


def test_a_fused_line_reads_its_own_letters():
    assert graph_of(f"CBAInfer {SMALL} -F 0 -M 1 -m 6 -A 2. -B 0.5 -G 3") == {
        "convolved": "conv(x, w, bias)",
        "normalised": "batch_norm(convolved, scale, shift, mean, variance)",
        "y": "activation(normalised, mode=power, alpha=2.0, beta=0.5, gamma=3.0)",
    }
    case = case_of(f"CBAInfer {SMALL} -F 2 -I NHWC")
    x, scale, shift, mean, variance = case.inputs.values()
    assert (x.shape, scale.shape) == ((2, 7, 6, 4), (1, 7, 6, 4))
    wanted = np.maximum((x - mean) / np.sqrt(variance + 1e-5) * scale + shift, 0)
    np.testing.assert_allclose(case.expected["y"], wanted, atol=1e-5)


LOGGED_FUSION = "MIOpen(HIP): Command [LogCmdFusion] ./bin/MIOpenDriver"
FILTER = "-k 4 -y 3 -x 3 -p 1 -q 1 -u 1 -v 1 -l 1 -j 1 -g 1"


def test_a_log_of_fusions():
    lines = [
        "CBAInfer -F 2 -n 2 -c 4 -H 8 -W 8 -m 1",
        "CBAInfer -F 2 -n 2 -c 4 -H 8 -W 8 -m 0",
        "CBAInfer -J 2 -n 2 -c 4 -H 9 -W 9 -m 1 -I 0",
        f" -J 6 -n 2 -c 4 -H 8 -W 8 {FILTER}",
    ]
    result = run("".join(f"{LOGGED_FUSION} {line}\n" for line in lines))
    assert result.stdout.endswith("4 commands: 4 written\n")
    assert names() == [
        "bn_relu_f32_n2_c4_8x8_fwd.yaml",
        "bn_relu_f32_n2_c4_9x9_fwd.yaml",
        "bnelem_relu_f32_n2_c4_8x8_fwd.yaml",
        "conv_bias_f32_n2_c4_8x8_k4_3x3_p1_fwd.yaml",
    ]


@pytest.mark.parametrize(
    ("line", "start"),
    [
        (f"{LOGGED_FUSION} CBAInfer -J 2 -n 2 -c 4 -D 3 -H 8 -W 8 -m 1", "bn_relu_f32_n2_c4_3x8x8"),
        (f"{LOGGED_FUSION} CBAInfer -F 2 -n 2 -m 1 -m 5", "bn_abs_f32"),
        ("MIOpenDriver CBAInfer -J 2 -n 2 -m 1 -I 0", "bn_relu_f32"),
        ("MIOpenDriver CBAInfer -F 2 -n 2 -m 1", "bnelem_logistic_f32"),
        (f"{LOGGED_FUSION} fp16 -J 6 -n 2 {FILTER}", "conv_bias_f16"),
        (f"{LOGGED_FUSION} bfp16 -J 3 -n 2 {FILTER}", "conv_bnelem_bf16"),
    ],
)
def test_a_fusion_has_the_letters_of_whoever_wrote_it(line, start):
    assert imported(line).name.startswith(start)


def test_max_macs_shrinks_only_batch_and_image():
    case = case_of("conv -n 64 -c 4 -k 8 -H 1001 -W 800 -u 3 -v 2 -F 1", "--max-macs=1e6")
    x, w, y = case.inputs["x"].shape, case.inputs["w"].shape, case.expected["y"].shape
    assert (x[:2], w, x[2] % 3, x[3] % 2) == ((2, 4), (8, 4, 3, 3), 1001 % 3, 0)
    assert 4e5 < math.prod(y) * 4 * 9 <= 1e6


def test_max_macs_keeps_tensors_small_and_small_problems_whole():
    huge = case_of("conv -n 1 -c 1 -k 1 -y 1 -x 1 -H 3000 -W 3000 -F 1", "--max-macs=1e7")
    assert huge.inputs["x"].size <= 1e5
    assert case_of(LINE, "--max-macs=1e7").inputs["x"].shape == (2, 4, 7, 6)
    assert "at its smallest it needs 96 multiply-adds" in run(LINE, "--max-macs=95").stderr


def test_imported_specs_pass():
    lines = [f"conv {SMALL} -m trans -u 2 -Y 1 -b 1", f"CBAInferfp16 {SMALL} -m 8 -A 0.1"]
    assert_passes(*(imported(line).read_text() for line in lines))
