"""What tests share: specs from text, and the command line in a scratch folder."""

import dataclasses
import importlib.util
import re
import sys
import textwrap
from pathlib import Path

import pytest

import opspec
from opspec.backends.iree.backend import Iree
from opspec.frontends.yaml.spec import YamlSpec
from opspec.run.options import Options
from opspec.run.runner import Runner
from opspec.run.settings import Settings
from opspec.run.targets import resolve_targets

ROOT = Path(__file__).parent.parent
# What a run or an export imports late.
RUN_MODULES = [f"opspec.plugin.{name}" for name in ("specs", "exports", "terminal", "failures")]
RUN_MODULES += [f"iree.compiler.dialects.{name}" for name in ("arith", "func", "linalg", "tensor")]
RUN_MODULES += [f"opspec.tools.results.{name}" for name in ("page", "texts")]
RUN_MODULES += [f"opspec.cli.commands.{name}" for name in ("run", "check", "export", "reduce")]
RUN_MODULES += ["opspec.backends.iree.backend", "filelock", "psutil", "packaging.specifiers"]
# No f32 exponential is exact, so a tolerance of nothing fails it.
WRONG = "inputs:\n  x: f32[7]\ngraph:\n  y: exp(x)\ntolerance:\n  f32: {scale: 0}\n"
RIGHT = "inputs:\n  x: i32[3]\ngraph:\n  y: x + x\n"
# It passes with neither a compiler nor a device.
REJECTED = "expect_error: inner\ninputs:\n  x: f32[2, 3]\ngraph:\n  y: x @ x\n"


def code_blocks(markdown, language):
    return re.findall(rf"^```{language}\n(.*?)^```", markdown, re.S | re.M)


def spec_of(text, path="spec.yaml"):
    return YamlSpec(Path(path), textwrap.dedent(text))


def program_of(text):
    return spec_of(text).cases()[0].program()


def case_of(text, seed=0):
    """The first case, as the public API gives it."""
    return opspec.Case(spec_of(text).cases(seed=seed)[0], Settings())


def is_not_wrong(verdict):
    """For tests of the bound alone, to which an inconclusive result is no false alarm."""
    return verdict.ok or str(verdict).startswith("inconclusive")


def error_of(text):
    """The message that a broken spec is refused with."""
    with pytest.raises(opspec.SpecError) as caught:
        for case in spec_of(text).cases():
            case.program()
    return str(caught.value)


def target_named(name, flags=(), toolchain=None):
    (target,) = resolve_targets([name], Settings(), flags, toolchain and toolchain.choice)
    return dataclasses.replace(target, backend=Iree(toolchain)) if toolchain else target


def outcomes_of(*texts, target="cpu", fusion="auto", **options):
    """Each case's outcome by its id. Many cases in one call share their compiles."""
    cases = [case for n, text in enumerate(texts) for case in spec_of(text, f"s{n}.yaml").cases()]
    with Runner(Options(**options)) as runner:
        results = runner.run_all(cases, [dataclasses.replace(target_named(target), fusion=fusion)])
        return {case.id: outcomes[0] for case, outcomes in zip(cases, results, strict=True)}


def assert_passes(*texts, target="cpu", **options):
    outcomes = outcomes_of(*texts, target=target, **options)
    assert outcomes
    failures = [f"{name}: {each}" for name, each in outcomes.items() if each.status != "passed"]
    assert not failures, "\n".join(failures)


def needs_device(name):
    return pytest.mark.skipif(not target_named(name).device.uri, reason=f"no {name} device")


def needs_extra(module):
    return pytest.mark.skipif(not importlib.util.find_spec(module), reason=f"no {module}")


def is_wrong(*arguments, **options):
    """Whether `opspec.check` finds a wrong result, as opposed to failing for another reason."""
    return opspec.check(*arguments, **options).status == "wrong_result"


class Project:
    def __init__(self, pytester):
        self.pytester = pytester
        self.path = pytester.path

    def write(self, name, text):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return path

    def opspec(self, *arguments, **options):
        return self.pytester.run(sys.executable, "-m", "opspec", *map(str, arguments), **options)

    def pytest(self, *arguments):
        return self.pytester.runpytest_subprocess(*arguments)


class QuickProject(Project):
    """Each command gives its `status` and its `output`."""

    def __init__(self, forks, path):
        self._forks = forks
        self.path = path

    def opspec(self, *arguments):
        return self._forks.other(self.path, *arguments)

    def python(self, code):
        return self._forks.other(self.path, code=textwrap.dedent(code))

    def pytest(self, *arguments):
        words = ["-p", "opspec", *arguments]
        return self.python(f"import pytest; raise SystemExit(pytest.main({words}))")
