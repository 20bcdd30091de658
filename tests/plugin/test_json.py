"""`--json` from real runs, and a target's `sweep`."""

import json
import xml.etree.ElementTree as xml

import jsonschema
import pytest

from opspec.errors import OpspecError
from opspec.result.format import read_results
from opspec.run.settings import find_settings
from opspec.run.targets import resolve_targets
from support import REJECTED, RIGHT, ROOT

# A back end that is wrong with one flag's value, and in i8.
CONFTEST = f"""
import dataclasses, sys
sys.path.insert(0, {str(ROOT / "tests")!r})
from faulty import Pretended
from opspec.backends import registry

class Tuned(Pretended):
    def target(self, request):
        return dataclasses.replace(super().target(request), flags=request.own_flags)

    def compile(self, task):
        is_wrong = "--tile=true" in task.target.flags or task.program.inputs["x"].itemsize == 1
        return Pretended(lambda *_: is_wrong).compile(task)

registry.register("pretended", Tuned)
"""
DTYPES = "sweep: {T: [i8, i16, i32, u8]}\ninputs:\n  x: T[3]\ngraph:\n  y: x + x\n"
SWEEP = "[tool.opspec.targets.tuned]\nbase = '%s'\nsweep = {%s}\n"


def test_shards_and_workers_give_the_results_of_one_run(quick):
    quick.write("conftest.py", CONFTEST)
    quick.write("specs/a.yaml", DTYPES)
    quick.write("specs/bad.yaml", "graph: [")
    entry = "{spec: a, where: T == u8, intermittent: true, reason: It races.}"
    quick.write("specs/known-failures.yaml", f"failures: [{entry}]")
    run = ("run", "--target=pretended")
    assert quick.opspec(*run, "--json=one.json", "--junitxml=junit.xml").status == 1
    quick.opspec(*run, "--json=1.json", "--shard=1/2", "-p", "xdist", "-n", "1")
    quick.opspec(*run, "--json=2.json", "--shard=2/2")
    assert quick.opspec("merge", "1.json", "2.json", "--json=merged.json").status == 0

    one, merged = (read_results(quick.path / name) for name in ("one.json", "merged.json"))
    alike = [[r.model_dump(exclude={"seconds", "run"}) for r in f.results] for f in (one, merged)]
    assert alike[0] == alike[1] and one.runs[0].targets == merged.runs[0].targets
    assert [(each.id, each.status, each.found) for each in one.results] == [
        ("specs/a.yaml::a[i8-pretended]", "wrong_result", "wrong_result"),
        ("specs/a.yaml::a[i16-pretended]", "passed", "passed"),
        ("specs/a.yaml::a[i32-pretended]", "passed", "passed"),
        ("specs/a.yaml::a[u8-pretended]", "known_failure", "wrong_result"),
        ("specs/bad.yaml::bad", "bad_spec", "bad_spec"),
    ]
    known = one.results[3]
    assert known.reason == "It races."
    assert known.message == "some elements are wrong\nnote: it also fails with the data: extremes"
    assert known.intermittent and known.entries == ["specs/known-failures.yaml:1"]
    assert known.ops == ["add"]

    schema = json.loads(quick.opspec("schema", "results").output)
    jsonschema.validate(json.loads((quick.path / "merged.json").read_text()), schema)
    test = xml.parse(quick.path / "junit.xml").find(".//testcase[@name='a[i16-pretended]']")
    facts = dict(line.split("=", 1) for line in test.find("system-out").text.splitlines())
    wanted = {"outcome": "passed", "used": "0.0", "compiler": "IREE 3.14.0", "device": "a CPU"}
    assert {name: facts[f"opspec.{name}"] for name in wanted} == wanted


@pytest.mark.parametrize("signal", ["SIGKILL", "SIGINT"])
def test_a_run_that_is_stopped_leaves_no_results_that_seem_whole(quick, signal):
    quick.write("specs/a.yaml", f"sweep: {{n: [1, 2]}}\n{REJECTED}")
    assert quick.opspec("run", "--json=new.json").status == 0
    quick.write("old.json", (quick.path / "new.json").read_text())
    stop = f"'n2' in item.name and signal.raise_signal(signal.{signal})"
    # A shell's background job starts with SIGINT ignored.
    heed = "import signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)"
    quick.write("conftest.py", f"{heed}\ndef pytest_runtest_setup(item):\n    {stop}\n")
    quick.opspec("run", "--json=new.json")
    ended = quick.opspec("compare", "old.json", "new.json")
    assert ended.status == 2 and "new.json: cut short" in ended.output


def test_the_results_agree_with_a_status_that_the_page_has_changed(quick):
    quick.write("specs/a.yaml", REJECTED)
    assert quick.opspec("run", "--json=a.json", "--html=/dev/full").status == 4
    assert read_results(quick.path / "a.json").runs[0].exit_status == 4


def test_a_file_that_is_no_report_is_left_alone(quick):
    spec = quick.write("specs/a.yaml", REJECTED)
    ended = quick.opspec("run", "--json", "specs/a.yaml")
    assert ended.status == 4 and "left alone" in ended.output and spec.read_text() == REJECTED


def test_a_sweep_finds_the_value_that_breaks_a_case(quick):
    quick.write("conftest.py", CONFTEST)
    quick.write("specs/a.yaml", RIGHT)
    flags = "'--level' = ['O1', 3], '--tile' = [true, false], '--fuse' = ['', 'a b']"
    quick.write("pyproject.toml", SWEEP % ("pretended", flags))
    ended = quick.opspec("run", "--target=tuned")
    assert "4 failed, 4 passed" in ended.output
    assert "4  wrong result in specs/a.yaml (on tuned only with --tile=true; i32)" in ended.output
    assert "--target=tuned+3+true+a_b" in ended.output
    quick.write("specs/known-failures.yaml", "failures: [{spec: a, target: tuned, reason: r}]")
    assert "1 xfailed" in quick.opspec("run", "--target=tuned+o1+true+unset").output


@pytest.mark.parametrize(
    ("sweep", "why"),
    [
        ("'level' = [1]", "a flag starts with --"),
        ("'--level=1' = [1]", "toml:3:.*a key is a flag"),
        ("'--level' = []", "toml:3:.*at least one value"),
        ("'--level' = 'O2'", "toml:3:"),
        ("'--level' = ['a b', 'A/b']", "toml:3:.*the same name"),
        (", ".join(f"'--f{n}' = [1, 2]" for n in range(40)), "toml:3:.*limit of 256"),
        ("'--fixed' = [1]", "tuned sweeps --fixed, so neither"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_sweep_is_refused(tmp_path, sweep, why):
    (tmp_path / "pyproject.toml").write_text(SWEEP % ("cpu", sweep))
    with pytest.raises(OpspecError, match=why):
        resolve_targets(["tuned"], find_settings(tmp_path), ["--fixed=2"])
