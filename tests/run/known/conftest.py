"""Runs in which the test, not IREE, says which cases fail."""

import dataclasses
import json
import textwrap
from pathlib import Path

import pytest
from click.testing import CliRunner

from faulty import Pretended, outcome_saying
from opspec.backends.host import read_cpu_info
from opspec.backends.protocol import Device, Target
from opspec.cli import main
from opspec.frontends.yaml.spec import YamlSpec
from opspec.result.findings import Died, TimedOut
from opspec.result.format import Result
from opspec.result.last_run import LAST_RUN, encode_last_run
from opspec.result.outcome import Outcome
from opspec.run.known.matching import KnownFailures
from opspec.run.selection import find_spec_files
from runs import run_of

SPEC = """
sweep: {T: [f32, f16], N: [1, 2, 3]}
inputs: {x: "T[N]"}
graph: {y: x + x}
"""
OUTCOMES = {
    "passed": Outcome("passed", "compare"),
    "compiled": outcome_saying("compiled", "compile", "compiled, not run"),
    "wrong_result": outcome_saying("wrong_result", "compare", "y has another type"),
    "compile_error": outcome_saying("compile_error", "compile", "error: op (x) needs 7 <f16>"),
    "crash": Outcome("crash", "run", (Died("the kernel's process", -11),)),
    "timeout": Outcome("timeout", "compile", (TimedOut("iree-compile", 1),)),
    "bad_spec": outcome_saying("bad_spec", "spec", "unknown name"),
}
TARGETS = {
    "cpu": ("cpu", "host", Device("local-task", read_cpu_info())),
    "cpu:generic": ("cpu", "generic", Device("local-task", read_cpu_info())),
    "vulkan": ("vulkan", "", Device("vulkan", "llvmpipe (LLVM 15.0.6, 256 bits)")),
    "rocm": ("rocm", "gfx942", Device(None, "no rocm device")),
    "mine": ("cpu", "host", Device("local-task", read_cpu_info())),
}


class Suite:
    def __init__(self):
        self.file = Path("known-failures.yaml")
        self.write("a.yaml")

    def write(self, name, text=SPEC):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(textwrap.dedent(text).lstrip("\n").encode())

    def know(self, *entries, folder="."):
        lines = "".join(f"- {{{entry}, reason: why}}\n" for entry in entries)
        self.write(f"{folder}/known-failures.yaml", "failures:\n" + lines)

    def run(
        self, status, targets=("cpu",), iree="3.14.0", fusion="auto", seed=0, level=None, options=()
    ):
        """`status` is one or an outcome, or gives one for each test's id: None if it is not run."""
        flags = tuple(word.removeprefix("--flag=") for word in options if "--flag=" in word)
        options = [*options, *[f"--level={level}"] * bool(level)]
        known, outcomes, records = KnownFailures(iree), {}, []
        cases = [c for path in find_spec_files([Path()]) for c in YamlSpec(path).cases(level, seed)]
        for case, name in ((case, name) for case in cases for name in targets):
            test = case.id_on(name)
            if (chosen := status(test) if callable(status) else status) in (None, False, ""):
                continue
            backend, architecture, device = TARGETS[name]
            target = Target(name, backend, architecture, flags, device, Pretended(version=iree))
            target = dataclasses.replace(target, fusion=fusion)
            ended = OUTCOMES[chosen] if isinstance(chosen, str) else chosen
            outcomes[test] = outcome = known.apply(case, target, ended)
            names = {"spec": str(case.spec.path), "name": test, "case": case.id, "target": name}
            entries = [f"{file}:{line}" for file, line in outcome.entries]
            records.append(Result.from_outcome(outcome, **names, entries=entries))
        options += [f"--fusion={fusion}"] * (fusion != "auto") + [f"--seed={seed}"] * bool(seed)
        results = run_of(*records, options=options)
        for name, facts in (held := results.runs[0].targets).items():
            device = TARGETS[name][2].description
            held[name] = facts.model_copy(
                update={"device": device, "system": "IREE", "version": iree}
            )
        self.write(f".pytest_cache/v/{LAST_RUN}", json.dumps(encode_last_run(results)))
        return outcomes

    def covered(self, status="wrong_result", **options):
        outcomes = self.run(status, **options)
        return [test for test, each in outcomes.items() if each.status == "known_failure"]

    def update(self, *arguments):
        return CliRunner().invoke(main, ["known-failures", "update", *arguments])

    def settle(self, status, **options):
        """Runs, updates, and checks that the same run is then green. Gives the file's text."""
        self.run(status, **options)
        result = self.update("--reason", "new")
        assert result.exit_code == 0, result.output
        assert not [test for test, each in self.run(status, **options).items() if each.failed]
        return self.file.read_bytes().decode() if self.file.exists() else None


@pytest.fixture
def suite(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Suite()
