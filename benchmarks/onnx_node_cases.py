"""How many of ONNX's node tests import, and pass against ONNX's own expected values."""

import re
import shutil
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path

import click
import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from tqdm import tqdm

from opspec.cli.commands.running import open_runner
from opspec.frontends.onnx.spec import OnnxOptions
from opspec.frontends.yaml.spec import YamlSpec
from opspec.tools.importers.onnx.importing import import_models
from opspec.verdict.deriving import derive_criteria


def build(folder, wanted):
    """Writes the cases as test folders, the way that onnx's own repository holds them."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        cases = {case.name: case for case in collect_testcases(None)}
    if missing := sorted(set(wanted) - cases.keys()):
        raise click.ClickException(f"onnx {onnx.__version__} has no {', '.join(missing[:5])}")
    for case in (cases[name] for name in wanted or cases):
        (folder / case.name).mkdir(parents=True)
        onnx.save(case.model, folder / case.name / "model.onnx")
        for number, data_set in enumerate(case.data_sets):
            stored = folder / case.name / f"test_data_set_{number}"
            stored.mkdir()
            for kind, items in zip(("input", "output"), data_set, strict=True):
                for position, item in enumerate(items):
                    if isinstance(item, np.ndarray | np.generic):
                        item = numpy_helper.from_array(np.asarray(item))
                    # A sequence needs no file: the importer refuses its model anyway.
                    if isinstance(item, onnx.TensorProto):
                        onnx.save_tensor(item, stored / f"{kind}_{position}.pb")


def cause_of(message):
    """The line that says most, less what differs from case to case."""
    lines = [line.strip() for line in message.splitlines() if line.strip()] or [""]
    line = next((each for each in lines if "error:" in each), lines[0]).split("error: ")[-1]
    line = re.sub(r"\S+\.(yaml|onnx):\d+:\d+:? ?|test_data_set_\d+/\S+ | '[^']*'(?=:)", "", line)
    return re.sub(r"\b\d+(\.\d+)?\b", "N", line)[:140]


def print_groups(groups):
    for cause, names in sorted(groups.items(), key=lambda item: -len(item[1])):
        shown = [name.removeprefix("test_") for name in names]
        print(f"  {len(names):4}  {cause}\n        {', '.join(shown)}")


def needs_no_input(case):
    return not case.program().graph.inputs


def report_reference(cases):
    disagreeing = defaultdict(list)
    for case in cases:
        if derive_criteria(case.program()).conflict:
            disagreeing["the reference disagrees with ONNX"].append(case.id)
    count = sum(map(len, disagreeing.values()))
    print(f"reference: agrees with ONNX on {len(cases) - count}, disagrees on {count}")
    print_groups(disagreeing)


def report_target(cases, target, jobs, total, work):
    runner, targets = open_runner(work, target=[target], jobs=jobs, known_failures=False)
    with runner:
        results = tqdm(runner.run_all(cases, targets), target, len(cases), disable=None)
        outcomes = {case: each[0] for case, each in zip(cases, results, strict=True)}
    passed = [case for case, outcome in outcomes.items() if outcome.status == "passed"]
    constant = sum(map(needs_no_input, passed))
    print(f"{target}: {len(passed)} of {total} passed; {constant} of those read no input")
    failures, log = defaultdict(list), []
    for case, outcome in outcomes.items():
        if outcome.status != "passed":
            told = outcome.status != "wrong_result"
            failures[outcome.status + f": {cause_of(outcome.message)}" * told].append(case.id)
            log.append(f"== {case.id}: {outcome}\n")
    print_groups(failures)
    (work / f"{target.replace(':', '-')}.log").write_text("".join(log), encoding="utf-8")


@click.command(help=__doc__)
@click.argument("listed", metavar="[LIST]", required=False, type=click.File(encoding="utf-8-sig"))
@click.option("--target", "targets", multiple=True, help="repeats; with none, nothing is compiled")
@click.option(
    "--work",
    type=click.Path(file_okay=False, path_type=Path),
    help="keeps the test folders, the specs and each target's log here",
)
@click.option("--jobs", type=click.IntRange(1))
def main(listed, targets, work, jobs):
    wanted = list(dict.fromkeys(listed.read().split())) if listed else []
    with tempfile.TemporaryDirectory() as scratch:
        work = work or Path(scratch)
        folders, specs = work / "onnx-node-cases", work / "onnx-node-specs"
        for stale in (folders, specs):
            shutil.rmtree(stale, ignore_errors=True)
        build(folders, wanted)
        models = list(import_models([folders], specs, OnnxOptions()))
        cases = [
            case for model in models for path in model.specs for case in YamlSpec(path).cases()
        ]
        refused = defaultdict(list)
        for model in (each for each in models if each.reasons):
            refused[cause_of(model.reasons[0])].append(model.source.name)
        imported = sum(bool(model.specs) for model in models)
        print(f"onnx {onnx.__version__}: {imported} of {len(models)} cases import")
        print_groups(refused)
        report_reference(cases)
        for target in (name for text in targets for name in text.split(",")):
            report_target(cases, target, jobs, len(models), work)


if __name__ == "__main__":
    main()
