"""ROCm from discovery to download, through IREE's real HIP driver over stand_in_hip.c."""

import dataclasses
import shutil
import subprocess
from pathlib import Path

import pytest

from opspec.backends.iree import gpus
from opspec.backends.iree.backend import Iree
from opspec.backends.iree.targets import find_device
from opspec.backends.iree.toolchain import find_toolchain
from opspec.errors import OpspecError
from opspec.run.options import Options
from opspec.run.runner import Runner
from opspec.run.settings import Settings, TargetSettings
from opspec.run.targets import resolve_targets
from support import spec_of, target_named

NEGATION = "inputs:\n  x: f32[16]\ngraph:\n  y: -x\n"
MI300X = "MI300X/gfx942:sramecc+:xnack-/0123456789abcdef"
BUILT_IN = "Radeon Graphics/gfx1036/XX"
RX7900 = "RX 7900 XTX/gfx1100/fedcba9876543210"

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("hip") / "libamdhip64.so.7"
    source = Path(__file__).with_name("stand_in_hip.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", path, source], check=True)
    return path


@pytest.fixture
def machine(library, monkeypatch, tmp_path, unlisted_gpus):
    """Call it with the GPUs. That gives the file that lists where kernels were launched."""

    def having(*listed):
        monkeypatch.setenv("IREE_HIP_DYLIB_PATH", f"file:{library}")
        monkeypatch.setenv("STAND_IN_GPUS", ",".join(listed))
        monkeypatch.setenv("STAND_IN_ELEMENTS", "16")
        monkeypatch.setenv("STAND_IN_LOG", str(tmp_path / "launches"))
        return tmp_path / "launches"

    return having


def outcome_on(target, text=NEGATION):
    with Runner(Options(timeout=60)) as runner:
        return runner.run(spec_of(text).cases()[0], target)


@pytest.mark.parametrize("choice", [None, "as if by --iree"])
def test_a_case_goes_from_discovery_to_download(machine, choice):
    launches = machine(MI300X)
    target = target_named("rocm")
    assert (target.architecture, target.device.description) == ("gfx942", "MI300X")
    toolchain = dataclasses.replace(find_toolchain(), choice=choice)
    assert outcome_on(dataclasses.replace(target, backend=Iree(toolchain))).status == "passed"
    assert set(launches.read_text().split()) == {"0"}


def test_what_the_gpu_gives_is_judged(machine):
    machine(MI300X)
    assert (
        outcome_on(target_named("rocm"), NEGATION.replace("-x", "x * 3")).status == "wrong_result"
    )


def test_the_gpu_is_the_first_that_the_target_fits(machine):
    launches = machine(BUILT_IN, RX7900, MI300X)
    wanted = {"rocm": "RX 7900 XTX", "rocm:gfx1100": "RX 7900 XTX", "rocm:mi300x": "MI300X"}
    assert {name: target_named(name).device.description for name in wanted} == wanted
    assert target_named("rocm", ["--iree-rocm-target=gfx942"]).device.description == "MI300X"
    assert outcome_on(target_named("rocm:mi300x")).status == "passed"
    assert set(launches.read_text().split()) == {"2"}


def test_an_export_finds_its_gpu_without_the_compiler(machine):
    machine(RX7900, MI300X)
    runtime = dataclasses.replace(find_toolchain(), compiler=None)
    assert find_device("rocm", "mi300x", runtime).description == "MI300X"
    assert find_device("rocm", "gfx90a", runtime).description == (
        "no device for gfx90a: RX 7900 XTX takes rocm:gfx1100; MI300X takes rocm:gfx942"
    )


def test_gpus_without_a_uuid_are_told_apart(machine):
    launches = machine("First/gfx942/XX", "Second/gfx942/XX")
    own = {f"gpu{n}": TargetSettings(base="rocm", device=f"hip://{n}") for n in (1, 2)}
    second, absent = resolve_targets(["gpu1,gpu2"], Settings(targets=own))
    assert second.device.description == "Second"
    assert outcome_on(second).status == "passed"
    assert set(launches.read_text().split()) == {"1"}
    assert absent.device.description == "no hip://2 device: hip://0 is First, hip://1 is Second"


def test_a_gpu_that_the_compiler_does_not_know_is_named_once(machine):
    machine("Radeon VII/gfx906/XX")
    target = target_named("rocm")
    assert (
        "cannot compile for gfx906 (Radeon VII); use --target vulkan" in target.device.description
    )
    assert outcome_on(target).status == "compiled"
    with pytest.raises(OpspecError, match=r"rocm:gfx906: Unknown ROCM target 'gfx906'$"):
        target_named("rocm:gfx906")


def test_a_runtime_that_does_not_start_says_why(machine, monkeypatch):
    machine()
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "7")
    said = target_named("rocm").device.description
    assert "no ROCm-capable device is detected" in said
    assert "/dev/kfd" in said and "HIP_VISIBLE_DEVICES is '7'" in said


def test_a_library_with_only_a_versioned_name_gets_a_cure_that_works(machine, library, monkeypatch):
    machine(MI300X)
    monkeypatch.setenv("IREE_HIP_DYLIB_PATH", str(library.parent))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(library.parent))
    reason, cure = target_named("rocm").device.description.split("; ")[:2]
    assert reason.endswith(
        "libamdhip64.so: cannot open shared object file: No such file or directory"
    )
    monkeypatch.setenv(*cure.removeprefix("set ").split("="))
    gpus.list_gpus.cache_clear()
    assert target_named("rocm").device.description == "MI300X"


@pytest.mark.parametrize(("architecture", "names"), gpus.ROCM_PRODUCTS.items())
def test_a_product_means_what_it_does_to_the_compiler(architecture, names):
    command = [find_toolchain().compiler, "-", "--iree-hal-target-device=hip"]
    for name in names:
        flags = [f"--iree-rocm-target={name}", "--compile-to=preprocessing"]
        done = subprocess.run([*command, *flags], input="", capture_output=True, text=True)
        assert f'arch = "{architecture}"' in done.stdout, name
