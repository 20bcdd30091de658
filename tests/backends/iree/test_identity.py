"""The cache's key covers all that the compiler loads or starts, or the cache is not used."""

import os
import shutil
import subprocess

import pytest

from faulty import toolchain
from opspec.backends.iree.identity import identify_compiler
from opspec.backends.iree.recipes import digest_recipe
from opspec.backends.iree.toolchain import find_toolchain
from opspec.run.options import Options
from opspec.run.runner import Runner
from support import RIGHT, spec_of, target_named

needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")


def build(path, source, *options):
    path.parent.mkdir(exist_ok=True)
    subprocess.run(["cc", "-xc", "-", "-o", path, *options], input=source, text=True, check=True)


def build_library(path, number, *options):
    build(path, f"int {path.stem}(void) {{ return {number}; }}", "-shared", "-fPIC", *options)


@pytest.fixture
def compiler(tmp_path):
    """A build with shared libraries, a linker and bitcode. It compiles nothing."""
    lib, program = tmp_path / "lib", tmp_path / "tools/iree-compile"
    linking = f"-L{lib}", f"-Wl,--no-as-needed,--enable-new-dtags,-rpath,{lib}"
    build_library(lib / "libMLIR.so", 1)
    build_library(lib / "libIREECompiler.so", 1, *linking, "-lMLIR")
    build(program, "int main(void) {}", *linking, "-lIREECompiler")
    shutil.copy(program, program.with_name("iree-lld"))
    (lib / "iree_platform_libs/rocm").mkdir(parents=True)
    (lib / "iree_platform_libs/rocm/ocml.bc").write_text("bitcode")
    return program


@needs_cc
@pytest.mark.parametrize(
    "part",
    [
        "tools/iree-compile",
        "tools/iree-lld",
        "lib/libIREECompiler.so",
        "lib/libMLIR.so",
        "lib/iree_platform_libs/rocm/ocml.bc",
    ],
)
def test_a_rebuilt_part_makes_another_compiler_even_with_its_old_size_and_time(compiler, part):
    before, path = identify_compiler(compiler), compiler.parent.parent / part
    data, status = path.read_bytes(), path.stat()
    path.write_bytes(data)
    assert before and identify_compiler(compiler) == before
    path.write_bytes(data[:-1] + b"!")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert identify_compiler(compiler) not in (before, None)


@needs_cc
@pytest.mark.parametrize(
    ("variable", "value"),
    [("LD_LIBRARY_PATH", ""), ("LD_PRELOAD", "libMLIR.so"), ("IREE_ANY_FILE", "libMLIR.so")],
)
def test_what_the_environment_has_it_load_is_covered(compiler, monkeypatch, variable, value):
    other, identities = compiler.parent.parent / "other", [identify_compiler(compiler)]
    for number in (2, 3):
        build_library(other / "libMLIR.so", number)
        with monkeypatch.context() as patch:
            patch.setenv(variable, str(other / value))
            identities.append(identify_compiler(compiler))
    assert len(set(identities) - {None}) == 3


@needs_cc
def test_a_linker_from_the_path_is_covered_unless_it_is_a_script(compiler, monkeypatch, tmp_path):
    compiler.with_name("iree-lld").unlink()
    monkeypatch.setenv("PATH", f"{tmp_path / 'path'}:{os.environ['PATH']}")
    identities = set()
    for number in (1, 2):
        build(tmp_path / "path/lld", f"int main(void) {{ return {number}; }}")
        identities.add(identify_compiler(compiler))
    assert len(identities - {None}) == 2
    (tmp_path / "path/lld").write_text("#!/bin/sh\n")
    assert identify_compiler(compiler) is None


@needs_cc
def test_a_launcher_in_c_has_no_identity(tmp_path):
    build(tmp_path / "iree-compile", '#include <stdlib.h>\nint main(void) { system("true"); }')
    assert identify_compiler(tmp_path / "iree-compile") is None


@pytest.mark.parametrize("variable", ["IREE_ANY", "LLVM_ANY", "MLIR_ANY"])
def test_its_variables_are_in_the_key(monkeypatch, variable):
    before = digest_recipe(find_toolchain(), [])
    monkeypatch.setenv(variable, "1")
    assert digest_recipe(find_toolchain(), []) not in (before, None)


@pytest.mark.parametrize(
    "flag",
    [
        "--iree-load-plugin=mine=plugin.so",
        "--iree-llvmcpu-link-embedded=false",
        "--iree-llvmcpu-embedded-linker-path=ld",
        "--iree-llvmcpu-target-triple=wasm32-unknown-emscripten",
    ],
)
def test_a_flag_that_loads_or_starts_more_turns_the_cache_off(flag):
    assert digest_recipe(find_toolchain(), [flag]) is None


def status_with(chain=None):
    with Runner(Options(jobs=1, data="given")) as runner:
        return runner.run(spec_of(RIGHT).cases()[0], target_named("vmvx", toolchain=chain)).status


def test_a_plugin_that_breaks_the_compiler_is_not_hidden_by_the_cache(monkeypatch, tmp_path):
    assert status_with() == "passed"
    (tmp_path / "plugin.so").write_text("garbage")
    monkeypatch.setenv("IREE_LOAD_PLUGINS", str(tmp_path / "plugin.so"))
    assert status_with() == "compile_error"


def test_a_compiler_that_is_rebuilt_behind_its_launcher_is_seen(tmp_path):
    inner, launcher = tmp_path / "inner", toolchain(tmp_path / "build") / "iree-compile"
    launcher.write_text(f'#!/bin/sh\nexec {toolchain(inner)}/iree-compile "$@"\n')
    first = find_toolchain(str(launcher.parent))
    assert (status_with(first), first.version) == ("passed", find_toolchain().version)
    shutil.rmtree(inner)
    toolchain(inner, "s/arith.addi/arith.subi/")
    assert status_with(find_toolchain(str(launcher.parent))) == "wrong_result"
    (inner / "iree-compile").write_text("#!/bin/sh\necho compiler version 3.99.0\n")
    assert find_toolchain(str(launcher.parent)).version == "3.99.0"
