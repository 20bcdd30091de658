"""Runs a workflow's steps here, with stand-ins for GitHub's expressions, cache and artifacts."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import yaml

_TOKEN = re.compile(r"'[^']*'|&&|\|\||\w+(?:\.[\w-]+)+")


@dataclass
class Run:
    id: int  # which a re-run keeps, as it does the inputs and the artifacts
    inputs: dict
    attempts: int = 0
    artifacts: dict = field(default_factory=dict)


class Repository:
    def __init__(self, workflow, folder, specs=None, prelude=""):
        """`prelude` is shell code that comes before each step's own."""
        self.workflow = yaml.safe_load(workflow)
        self.folder, self.specs, self.prelude = folder, specs, prelude
        self.cache = {}  # the bytes of each key and path, the oldest first
        self._runs = 0

    def start(self, **inputs):
        self._runs += 1
        return Run(self._runs, inputs)

    def attempt(self, run, **variables):
        """How each job ended, with what it printed and then its summary."""
        run.attempts += 1
        ended = {}
        for name, job in self.workflow["jobs"].items():
            for shard in job.get("strategy", {}).get("matrix", {}).get("shard", [None]):
                ended[name] = _Job(self, run, shard, variables).run_steps(job["steps"])
        return ended


class _Job:
    def __init__(self, repository, run, shard, variables):
        self.repository, self.run, self.variables = repository, run, variables
        self.here = Path(tempfile.mkdtemp(dir=repository.folder))
        self.context = {"github.run_id": run.id, "github.run_attempt": str(run.attempts)}
        self.context |= {f"inputs.{name}": value for name, value in run.inputs.items()}
        self.context["matrix.shard"] = shard

    def run_steps(self, steps):
        status, printed = 0, ""
        (summary := self.here / "summary").touch()
        for step in steps:
            condition = step.get("if", "True")
            if (status and "always()" not in condition) or not self._evaluate(condition):
                continue
            if "uses" in step:
                action = step["uses"].removeprefix("actions/").partition("@")[0]
                self._act(action, self._expand_values(step.get("with", {})))
            elif not step["run"].startswith("pip install"):  # this opspec is the one to try
                ended = self._run_shell(step, summary)
                status, printed = status or ended.returncode, printed + ended.stdout
        return subprocess.CompletedProcess([], status, f"{printed}\n{summary.read_text()}")

    def _evaluate(self, expression):
        """GitHub's && and || give one of their operands, as Python's do."""

        def translate(token):
            if token[0].startswith("'"):
                return token[0]
            return {"&&": "and", "||": "or"}.get(token[0]) or repr(self.context.get(token[0]))

        functions = {"always": lambda: True, "hashFiles": lambda name: (self.here / name).exists()}
        return eval(_TOKEN.sub(translate, expression), functions)

    def _expand(self, text):
        def format_value(match):
            value = self._evaluate(match[1])
            return str(value).lower() if isinstance(value, bool) else str(value or "")

        return re.sub(r"\$\{\{ (.*?) \}\}", format_value, str(text))

    def _expand_values(self, mapping):
        return {name: self._expand(value) for name, value in mapping.items()}

    def _run_shell(self, step, summary):
        (outputs := self.here / "outputs").write_text("")
        variables = self.repository.workflow["env"] | self._expand_values(step.get("env", {}))
        variables |= {"GITHUB_STEP_SUMMARY": str(summary), "GITHUB_OUTPUT": str(outputs)}
        variables["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        ended = subprocess.run(
            ["bash", "-ec", f"{self.repository.prelude}\n{self._expand(step['run'])}"],
            cwd=self.here,
            env=os.environ | variables | self.variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for name, _, value in (line.partition("=") for line in outputs.read_text().splitlines()):
            self.context[f"steps.{step['id']}.outputs.{name}"] = value
        return ended

    def _act(self, action, given):
        cache, artifacts = self.repository.cache, self.run.artifacts
        if action == "checkout" and self.repository.specs:
            shutil.copytree(self.repository.specs, self.here / "specs")
        elif action == "upload-artifact":
            assert given["name"] not in artifacts or given.get("overwrite"), "409 Conflict"
            if files := {file.name: file.read_bytes() for file in self.here.glob(given["path"])}:
                artifacts[given["name"]] = files
        elif action == "download-artifact":
            for name in filter(lambda name: Path(name).match(given["pattern"]), artifacts):
                for file, data in artifacts[name].items():
                    (self.here / file).write_bytes(data)
        elif action == "cache/save":  # an entry never changes
            data = (self.here / given["path"]).read_bytes()
            cache.setdefault((given["key"], given["path"]), data)
        elif action == "cache/restore":  # by prefix, the newest first
            for prefix in (given["key"], *given.get("restore-keys", "").split()):
                for (key, path), data in reversed(cache.items()):
                    if key.startswith(prefix) and path == given["path"]:
                        (self.here / path).write_bytes(data)
                        return
