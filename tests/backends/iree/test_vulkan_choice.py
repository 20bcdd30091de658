"""lavapipe runs the sums, under a runner that describes it as some other device."""

import shlex

import pytest

from faulty import toolchain
from opspec.backends.iree import probes
from opspec.backends.iree.toolchain import find_toolchain
from opspec.errors import OpspecError
from support import target_named

pytestmark = pytest.mark.skipif(
    "llvmpipe" not in target_named("vulkan").device.description, reason="needs lavapipe"
)


@pytest.fixture
def iree(tmp_path):
    def build(description="", mlir=""):
        """Both are scripts for sed."""
        runner = toolchain(tmp_path / "iree", mlir) / "iree-run-module"
        real = shlex.quote(str(runner.resolve()))
        runner.unlink()
        runner.write_text(f'#!/bin/sh\n{real} "$@" | sed {shlex.quote(description)}\n')
        runner.chmod(0o755)
        return find_toolchain(str(runner.parent))

    return build


def posing_as(vendor, subgroup):
    return f"s/vendor_id: .*/vendor_id: {vendor:#x}/; s/ size=[0-9]* op/ size={subgroup} op/"


def vulkan(chain, *flags, name="vulkan"):
    return target_named(name, flags, chain)


def test_a_choice_that_adds_wrongly_gives_way(iree):
    chain = iree(posing_as(0x1002, 32))
    said = r"vulkan:rdna2 gives \d+ for a sum that is 253; so vulkan means vulkan:default"
    with pytest.warns(RuntimeWarning, match=said):
        cold = vulkan(chain)
    assert cold.architecture == "default" and cold.device.uri


def test_a_warm_run_tries_nothing(monkeypatch):
    cold = target_named("vulkan")
    monkeypatch.delattr(probes, "run_tool")
    monkeypatch.delattr(probes, "Devices")
    assert target_named("vulkan") == cold


def test_with_no_right_choice_nothing_runs_unless_one_is_named(iree):
    chain = iree(mlir="s/arith.addf/arith.maximumf/")
    said = "vulkan:default gives 7 for a sum that is 253.*--target vulkan:default"
    with pytest.raises(OpspecError, match=said):
        vulkan(chain)
    assert vulkan(chain, name="vulkan:default").device.uri


def test_a_forced_target_is_not_second_guessed(iree):
    target = vulkan(iree(posing_as(0x10DE, 32)), "--iree-vulkan-target=ampere")
    assert target.device.uri and "--iree-vulkan-dispatch-abi=bda" in target.flags
    assert "--iree-hal-memoization=false" in target.flags
    assert [flag for flag in target.flags if "vulkan-target=" in flag] == [
        "--iree-vulkan-target=ampere"
    ]


def test_a_release_that_hides_lavapipe_is_blamed(iree):
    assert vulkan(iree("d")).device.description == (
        "no vulkan device: IREE before 3.12 hides lavapipe; use a GPU or a later release"
    )


def test_the_loaders_reason_is_passed_on(monkeypatch, unlisted_gpus):
    monkeypatch.setenv("VK_ICD_FILENAMES", "absent.json")
    said = target_named("vulkan").device.description
    assert "VK_ERROR_INCOMPATIBLE_DRIVER; install" in said
    assert "VK_ICD_FILENAMES is 'absent.json'" in said
