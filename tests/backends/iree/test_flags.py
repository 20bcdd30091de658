"""A flag is checked before any case runs, and the cache hides nothing that it reads or writes."""

import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from faulty import toolchain
from opspec.backends.iree.recipes import digest_recipe
from opspec.backends.iree.toolchain import find_toolchain
from opspec.cli import main
from opspec.errors import OpspecError
from opspec.run.options import Options
from opspec.run.runner import Runner
from support import spec_of, target_named

SPEC = "sweep:\n  n: [2, 3]\ninputs:\n  x: i32[n]\ngraph:\n  y: x + x\n"
SCRIPT = """
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    transform.yield
  }
}
"""
SCRIPT_FLAG = "--iree-preprocessing-transform-spec-filename=script.mlir"


def statuses(*flags):
    with Runner(Options(jobs=1)) as runner:
        target = target_named("vmvx", flags)
        ended = {outcome.status for (outcome,) in runner.run_all(spec_of(SPEC).cases(), [target])}
        return ended, runner.sessions.of(target).compiler.compiled


def test_a_script_that_is_overwritten_is_read_again(project):
    project.write("script.mlir", f"// {project.path}{SCRIPT}")
    assert statuses(SCRIPT_FLAG) == ({"passed"}, 2)
    assert statuses(SCRIPT_FLAG) == ({"passed"}, 0)
    project.write("script.mlir", "garbage")
    assert statuses(SCRIPT_FLAG) == ({"compile_error"}, 0)


def test_a_module_made_after_its_script_changed_is_not_kept_for_the_old_one(project):
    project.write("script.mlir", old := f"garbage {project.path}")
    target = target_named("vmvx", [SCRIPT_FLAG])
    with Runner(Options()) as runner:
        runner.sessions.of(target).compiler.key("", target)
        project.write("script.mlir", SCRIPT)
        assert runner.run(spec_of(SPEC).cases()[0], target).status == "passed"
    project.write("script.mlir", old)
    assert statuses(SCRIPT_FLAG) == ({"compile_error"}, 0)


@pytest.mark.parametrize(
    "flags",
    [
        ["--iree-codegen-tuning-spec-path=lib/deep/a.mlir"],
        ["-iree-codegen-tuning-spec-path", "lib/deep/a.mlir"],
        ["--iree-codegen-tuning-spec-path=with space.mlir"],
        ["--iree-link-bitcode=other.bc,lib/deep/a.mlir"],
        ["--iree-hal-substitute-executable-source=main=lib/deep/a.mlir"],
        ["--iree-codegen-transform-dialect-library=lib/deep/a.mlir@entry"],
        ["--iree-preprocessing-pass-pipeline=builtin.module(load{paths=lib/deep/a.mlir})"],
        ["--iree-hal-executable-object-search-path=lib"],
        ["@outer.txt"],
    ],
)
def test_a_file_is_in_the_key_however_it_is_named(project, flags):
    def after(text):
        project.write("lib/deep/a.mlir", text)
        project.write("with space.mlir", text)
        return digest_recipe(find_toolchain(), flags)

    project.write("outer.txt", "\ufeff@inner.txt\r\n")
    project.write("inner.txt", "--a\n--iree-codegen-tuning-spec-path='with space.mlir'\n")
    assert after("one") == after("one") != after("two")


def test_a_flag_file_and_the_linker_are_in_the_key(project, monkeypatch):
    keys = set()
    for level in "12":
        project.write("flags.txt", f"--iree-opt-level=O{level}")
        keys.add(digest_recipe(find_toolchain(), ["@flags.txt"]))
    monkeypatch.setenv("IREE_LLVM_EMBEDDED_LINKER_PATH", "ld")
    assert len(keys | {digest_recipe(find_toolchain(), ["@flags.txt"])}) == 3


def test_a_folder_named_like_a_value_is_not_in_the_key(project):
    before = digest_recipe(find_toolchain(), ["--iree-hal-target-device=cuda"])
    project.write("cuda/kernel.cu", "")
    assert digest_recipe(find_toolchain(), ["--iree-hal-target-device=cuda"]) == before


def test_a_flag_that_dumps_dumps_in_every_run_and_only_the_cases(project):
    flag = "--iree-hal-dump-executable-sources-to=dumps"
    target_named("vmvx", [flag])
    assert not Path("dumps").exists()
    for _ in range(2):
        assert statuses(flag) == ({"passed"}, 2)
        assert len(list(Path("dumps").iterdir())) == 2
        shutil.rmtree("dumps")


@pytest.mark.parametrize(
    ("name", "flag", "said"),
    [
        (
            "cpu",
            "--iree-opt-levle=O3",
            "argument '--iree-opt-levle=O3'. Did you mean '--iree-opt-l",
        ),
        ("cpu", "--iree-opt-level=O9", "not a valid optimization level"),
        ("cpu", "--iree-hal-dump-executable-filez-to=x", "Did you mean"),
        ("cpu", "iree-opt-level=O3", "a flag starts with --.* got 'iree-opt-level=O3'"),
        ("cpu", "@absent.txt", "cannot read the flag file absent.txt"),
        ("cpu", "-o=module.vmfb", "would take the module away"),
        ("vmvx", "--iree-preprocessing-transform-spec-filename=absent", "neither a file"),
        ("vmvx", "--compile-to=flow", "prints text in place of a module"),
        ("vulkan:rdna9", "--iree-opt-level=O1", "Unknown Vulkan target 'rdna9'"),
    ],
)
def test_a_mistyped_flag_is_refused(project, name, flag, said):
    with pytest.raises(OpspecError, match=f"refuses the flags of {name}: .*{said}"):
        target_named(name, [flag])


def test_a_targets_mistyped_flag_is_one_error_before_any_case(project):
    project.write("specs/s.yaml", SPEC)
    project.write("pyproject.toml", "[tool.opspec.targets.mine]\nbase = 'cpu'\nflags = ['--fast']")
    result = project.opspec("run", "specs", "--target", "cpu,mine")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert result.stderr.str().count("mine: Unknown command line argument '--fast'") == 1
    assert "passed" not in result.stdout.str()
    listed = CliRunner().invoke(main, ["targets", "mine", "cpu"])
    assert (listed.exit_code, "cpu: runs on" in listed.stdout) == (1, True)
    assert "'--fast'" in listed.stderr


def test_a_flag_that_breaks_only_some_kernels_is_left_to_the_cases(tmp_path):
    compiler = toolchain(tmp_path / "iree") / "iree-compile"
    breaks = 'case "$*" in *=O1*) edit=s/linalg.reduce/garbage/;; esac\nsed "$edit"'
    compiler.write_text(compiler.read_text().replace("sed ''", breaks))
    chain, flag = find_toolchain(str(compiler.parent)), "--iree-opt-level=O1"
    assert flag in target_named("vmvx", [flag], chain).flags


def test_a_flag_is_not_blamed_for_a_broken_compiler(tmp_path):
    broken = find_toolchain(str(toolchain(tmp_path / "broken", "s/func.func/funk/")))
    target = target_named("vmvx", ["--iree-opt-level=O1"], broken)
    assert "--iree-opt-level=O1" in target.flags
