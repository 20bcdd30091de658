"""The convolution block: weights by name, its rules, and when it splits."""

from pathlib import Path

import numpy as np
import pytest

import opspec
from opspec.frontends.yaml.writing import format_spec
from opspec_lowering.emit.linalg.style import Style
from support import ROOT, assert_passes, case_of, error_of, program_of, spec_of


def block(arguments, weight="f32[5, 3, 3, 3]", bias="f32[5]", x="f32[1, 3, 4, 6]"):
    return f"""
        inputs:
          x: {x}
        constants:
          enc.weight: {weight}
          enc.bias: {bias}
        graph:
          y: conv_block(x, {arguments})
    """


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (block("'enk'"), "there is no constant or input 'enk.weight'"),
        (block("3"), "name must be quoted text, got 3"),
        (block("'enc', fusion='blur'"), "fusion must be one of none, upsample, pool, got 'blur'"),
        (block("'enc'", weight="f32[5, 3, 3]"), "enc.weight must have rank 4"),
        (block("'enc'", bias="f32[5, 1]"), "enc.bias must have rank 1, got f32[5, 1]"),
        (block("'enc'", bias="f32[4]"), "one value for each of 5 channels, got f32[4]"),
        (block("'enc'", x="f32[3, 4, 6]"), "x in NCHW must have rank 4, got [3, 4, 6]"),
        (block("'enc'", x="f32[1, 2, 4, 6]"), "there are 3 channels, so x needs that many"),
        (block("'enc', fusion=pool", x="f32[1, 3, 5, 6]"), "even height and width, got 5x6"),
        (block("'enc', x"), "has 3 input channels, which must be those of x [1, 3, 4, 6]"),
        (block("'enc', x, fusion=upsample"), "the same batch and image, after any upsampling"),
        (block("'enc', file='absent.npz'"), "absent.npz"),
    ],
)
def test_a_broken_rule_is_named_with_its_values(text, message):
    assert message in error_of(text)


@pytest.mark.parametrize("fusion", ["upsample", "pool"])
def test_a_block_splits_into_named_stages_behind_a_barrier(fusion):
    program = program_of(block(f"'enc', fusion={fusion}"))
    fused, split = (program.mlir(Style(stage_fusions=frozenset(each))) for each in ([fusion], []))
    assert fused == program.mlir(Style())
    assert split.count("optimization_barrier") == fused.count("optimization_barrier") + 1
    assert f'"enc_{fusion}"(' not in fused
    for text in (split, program.mlir(Style("split"))):
        assert f'"enc_{fusion}"(' in text
        assert '"enc"(' in text


def test_split_blocks_meet_the_same_reference():
    texts = [block(f"'enc', activation=relu, fusion={fusion}") for fusion in ("upsample", "pool")]
    assert_passes(*texts, fusion="split", jobs=1)


def test_a_target_with_an_unknown_fusion_is_an_error(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.opspec.targets.cpu]\nfusions = ["pol"]\n')
    (tmp_path / "spec.yaml").write_text("graph:\n  y: full(f32, 1) + 1\n")
    with pytest.raises(opspec.SpecError, match=r"pyproject.toml:2.*upsample"):
        opspec.load(tmp_path / "spec.yaml").cases()


def test_a_block_equals_its_ops_written_out():
    case = case_of("""
        inputs:
          x: f64[1, 3, 2, 3]
          skip: f64[1, 2, 4, 6]
          up.weight: f64[4, 5, 3, 3]
          up.bias: f64[4]
          down.weight: f64[2, 4, 3, 3]
          down.bias: f64[2]
        graph:
          a: conv_block(x, 'up', skip, activation=relu, fusion=upsample)
          blocks: conv_block(a, 'down', fusion=pool)
          b: relu(conv(concat([upsample(x, 2), skip], 1), up.weight, up.bias, padding=1))
          ops: max_pool(conv(b, down.weight, down.bias, padding=1), 2)
        outputs: [blocks, ops]
    """)
    np.testing.assert_allclose(case.expected["blocks"], case.expected["ops"], rtol=1e-12)


def test_weights_come_from_a_file_in_the_dtype_of_the_data(tmp_path):
    weights = {"enc.weight": np.full((1, 1, 1, 1), 3.0), "enc.bias": np.array([0.5])}
    np.savez(tmp_path / "net.npz", **weights)
    text = """
        inputs:
          x: full(f16[1, 1, 1, 1], 2)
        graph:
          y: conv_block(x, 'enc', file='net.npz')
    """
    program = spec_of(text, tmp_path / "spec.yaml").cases()[0].program()
    (tmp_path / "copy").mkdir()
    (tmp_path / "copy/spec.yaml").write_text(format_spec(program, tmp_path / "copy"))
    y = opspec.load(tmp_path / "copy/spec.yaml").cases()[0].expected["y"]
    assert (y.dtype, y.item()) == (np.float16, 6.5)


def test_a_block_survives_being_written_out():
    program = program_of(block("'enc', activation=relu, fusion=pool, filter_layout=NCHW8c8n"))
    again = program_of(format_spec(program, Path()))
    assert again.graph.nodes[0].arguments == program.graph.nodes[0].arguments


def test_the_u_nets_have_open_image_denoises_parameter_counts():
    path = ROOT / "specs/unet/unet.yaml"
    counts = {
        case.variables["network"]: sum(ref.type.size for ref in case.program().graph.constants)
        for case in spec_of(path.read_text(), path).cases("all")
        if "f32-NCHW-NCHW-channels9" in case.id
    }
    assert counts == {"small": 320_035, "base": 919_811, "large": 3_848_387}
