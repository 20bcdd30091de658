import re
import struct
import subprocess

import pytest

import opspec
from opspec.backends.iree import gpus
from opspec.backends.iree.toolchain import find_toolchain
from opspec.run.options import Options
from opspec.run.runner import Runner
from opspec.run.settings import find_settings
from opspec_lowering.emit.linalg.style import Style
from support import ROOT, assert_passes, case_of, needs_device, spec_of, target_named

ONES = "inputs:\n  x: full(f32[4, 64], 1)\ngraph:\n  y: reduce_sum(x, axes=[1])\n"


def dump(*devices):
    return "".join(
        f"# ===\n# --device=d://{n}x\n#   GPU {n}\n# ===\n{d}\n" for n, d in enumerate(devices)
    )


def chosen(text, uri=None):
    return gpus.select_gpus(uri, gpus.parse_gpus(text))[0]


def vulkan(vendor, subgroup, kind="discrete-gpu", features=""):
    return (
        f"type: {kind}\nvendor_id: {vendor:#x}\nfeatures: {features}\nsubgroup: size={subgroup} o"
    )


@pytest.mark.parametrize(
    ("backend", "report", "architecture"),
    [
        ("vulkan", vulkan(0x10DE, 32), "pascal"),
        ("vulkan", vulkan(0x1002, 32), "rdna2"),
        ("vulkan", vulkan(0x1002, 64), "default"),
        ("vulkan", vulkan(0x13B5, 16), "valhall4"),
        ("vulkan", vulkan(0x13B5, 8), "default"),
        ("vulkan", vulkan(0x10005, 8), "default"),
        ("cuda", "- gpu-compute-capability: 7.5", "sm_75"),
        ("cuda", "- gpu-compute-capability: 9.0", "sm_89"),
        ("cuda", "- gpu-compute-capability: 12.0", "sm_120"),
        ("rocm", "- gpu-arch-name: gfx90a:sramecc+:xnack-", "gfx90a"),
    ],
)
def test_the_architecture_comes_from_the_device(backend, report, architecture):
    assert gpus.choose_architecture(backend, chosen(dump(report))) == architecture


def test_hardware_comes_before_software_unless_a_device_is_named():
    both = dump(vulkan(0x10005, 8, "cpu"), vulkan(0x10DE, 32, features="shaderFloat16=no"))
    assert chosen(both).name == "GPU 1"
    assert chosen(both, "d://0").name == chosen(both, "d://0x").name == "GPU 0"
    assert "Float16" not in gpus.list_vulkan_features(chosen(both))


def test_code_for_another_gpu_is_not_run():
    nvidia, lavapipe = (chosen(dump(vulkan(*each))) for each in [(0x10DE, 32), (0x10005, 8)])
    assert gpus.runs_on("vulkan", "ampere", nvidia)
    assert not gpus.runs_on("vulkan", "default", nvidia)
    assert not gpus.runs_on("vulkan", "ampere", lavapipe)
    turing = chosen(dump("- gpu-compute-capability: 7.5"))
    assert gpus.runs_on("cuda", "sm_70", turing) and not gpus.runs_on("cuda", "sm_80", turing)


@pytest.mark.parametrize(
    ("capability", "fitting", "others"),
    [
        ("7.5", "pascal turing sm_75", "ada rtx4090 ampere a100 rtx3090 sm_89 unheard-of"),
        ("8.6", "ampere a100 rtx3090ti", "ada rtx4090"),
        ("9.0", "ada rtx4090", "sm_120"),
    ],
)
def test_a_cuda_target_fits_by_its_capability_under_any_name(capability, fitting, others):
    card = chosen(dump(f"- gpu-compute-capability: {capability}"))
    names = f"{fitting} {others}".split()
    assert [name for name in names if gpus.runs_on("cuda", name, card)] == fitting.split()


RDNA, CDNA = ["rdna3", "gfx1100", "rx7900xtx"], ["cdna3", "gfx942", "mi300x"]


@pytest.mark.parametrize(
    ("name", "subgroup", "least", "fitting"),
    [
        ("AMD Radeon RX 7900 XTX", 32, "minSubgroupSize=32", RDNA),
        ("AMD Radeon RX 7900 XTX (RADV NAVI31)", 64, "minSubgroupSize=32", RDNA),
        ("AMD Radeon RX 7900 XTX", 64, "", RDNA),
        ("AMD Radeon RX 580 (RADV POLARIS10)", 64, "minSubgroupSize=64", []),
        ("AMD Instinct MI300X", 64, "minSubgroupSize=64", CDNA),
        ("AMD Radeon Graphics (RADV GFX940)", 64, "minSubgroupSize=64", CDNA),
    ],
)
def test_an_amd_target_runs_only_on_the_gpus_that_it_is_for(name, subgroup, least, fitting):
    gpu = chosen(dump(f"{vulkan(0x1002, subgroup)} {least}").replace("GPU 0", name))
    assert [each for each in RDNA + CDNA if gpus.runs_on("vulkan", each, gpu)] == fitting


def test_a_misfit_names_the_subgroup_size():
    lavapipe = chosen(dump(vulkan(0x10005, 8)))
    assert "subgroups of 8, not 32" in gpus.explain_misfit("vulkan", "rdna3", lavapipe)


@needs_device("vulkan")
def test_the_wrong_vulkan_target_is_caught_as_a_wrong_result():
    case = case_of(ONES)
    assert case.run("vulkan").status == "passed"
    outcome = case.run("vulkan", flags=["--iree-vulkan-target=valhall4"])
    assert outcome.status == "wrong_result"
    assert "4 of 4 elements are wrong" in outcome.message


@pytest.mark.parametrize(("architecture", "machine"), [("gfx942", 0x4C), ("gfx1100", 0x41)])
def test_a_rocm_module_holds_a_code_object_for_its_architecture(architecture, machine):
    text = opspec.load(ROOT / "specs/first/conv_bn.yaml").cases()[0].mlir()
    with Runner(Options()) as runner:
        target = target_named(f"rocm:{architecture}")
        module = runner.sessions.of(target).compiler.compile(text, target)
    starts = [found.start() for found in re.finditer(b"\x7fELF", module)]
    # e_machine is EM_AMDGPU, and the low byte of e_flags names the processor.
    assert {struct.unpack_from("<18xH28xB", module, start) for start in starts} == {(224, machine)}


@pytest.mark.parametrize(
    "target", ["cpu", "vmvx", pytest.param("vulkan", marks=needs_device("vulkan"))]
)
def test_f64_is_not_demoted(target):
    graph = "graph:\n  y: convert(convert(x, f64) + 1e-12 - convert(x, f64) > 0, i32)\n"
    assert_passes(f"inputs:\n  x: f32[8]\n{graph}expect:\n  y: full(i32[8], 1)\n", target=target)


@pytest.mark.parametrize("expression", ["c * c + 1", "c @ c", "exp(1.5)", "iota(f32[4], 0) * 2"])
def test_a_graph_of_constants_is_computed_on_the_device(expression):
    program = (
        spec_of(f"constants:\n  c: f32[2, 2]\ngraph:\n  y: {expression}\n").cases()[0].program()
    )
    command = [find_toolchain().compiler, "-", *target_named("cpu").flags, "--compile-to=stream"]
    done = subprocess.run(command, input=program.mlir(Style()), capture_output=True, text=True)
    assert "stream.cmd.dispatch" in done.stdout


def test_a_mistake_in_pyproject_is_located(tmp_path):
    (tmp_path / "pyproject.toml").write_text(
        "[project]\n\n[tool.opspec.targets.mine]\nflgas = []\n"
    )
    with pytest.raises(opspec.SpecError, match=r"pyproject\.toml:4:1: .* did you mean 'flags'"):
        find_settings(tmp_path)
