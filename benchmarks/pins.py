"""Runs the cases of every known failure that is a wrong result, at every level.

\b
python benchmarks/pins.py record figures.json.gz --target cpu,vulkan --seeds 20
python benchmarks/pins.py write figures.json.gz
python benchmarks/pins.py plant --target cpu,vulkan
"""

import dataclasses
import functools
import gzip
import json
from collections import Counter, defaultdict
from pathlib import Path

import click
import numpy as np

from opspec.backends.protocol import CallResult, Device, Executable, Target
from opspec.base import files
from opspec.cli.commands.common import keyword_option, load_conftests, options
from opspec.cli.commands.running import open_runner
from opspec.program.case import Case
from opspec.run.known.coverage import Attempt, attempts_of, find_covered, is_for_inconclusive
from opspec.run.known.entries import FILE_NAME, read_entries
from opspec.run.known.matching import KnownFailures, names_spec
from opspec.run.pipeline import Job
from opspec.run.prepared import PreparedCase
from opspec.run.selection import filter_by_keyword
from opspec.run.targets import open_backend
from opspec.tools.known_failures.editing import edit_entries
from opspec.tools.known_failures.pinning import Observation, make_pin
from opspec.tools.known_failures.results import LastRun, is_seeded
from opspec.verdict.report import make_prefill
from opspec_lowering.graph.dtypes import dtype_of

SPECS = Path(__file__).resolve().parent.parent / "specs"
# One op of the MLIR lowered as another.
SWAPS = {
    "arith.shli": "arith.xori",
    "arith.shrui": "arith.xori",
    "arith.addi": "arith.subi",
    "arith.remsi": "arith.andi",
    "arith.addf": "arith.subf",
    "arith.mulf": "arith.addf",
    "arith.remf": "arith.mulf",
    "arith.sitofp": "arith.uitofp",
    "arith.extsi": "arith.extui",
    "math.powf": "arith.mulf",
    **{f"math.{op} ": "math.floor " for op in ("exp", "expm1", "sin", "cos", "tan", "acos")},
    **{f"math.{op} ": "math.floor " for op in ("sinh", "cosh", "asinh", "acosh")},
}
# What a kernel could do to any output.
SPOILS = {
    "zeroed": np.zeros_like,
    "all ones": np.ones_like,
    "last element not stored": lambda y: np.append(y.flat[:-1], make_prefill(dtype_of(y))).reshape(
        y.shape
    ),
    "negated": lambda y: ~y if y.dtype == bool else -y,
    "tripled": lambda y: y + y + y,
    "stored one element on": lambda y: np.roll(y, 1),
    "second half zeroed": lambda y: np.where(np.arange(y.size).reshape(y.shape) * 2 < y.size, y, 0),
}


def is_for_wrong_results(entry):
    return entry.stage in (None, "compare") and not is_for_inconclusive(entry)


def listed_cases(keyword=None):
    """Of the specs that such an entry names."""
    load_conftests([SPECS])
    run = LastRun([])
    entries = [entry for path in SPECS.rglob(FILE_NAME) for entry in read_entries(path)]
    entries = list(filter(is_for_wrong_results, entries))
    specs = [
        spec
        for spec in run.specs_under(SPECS)
        if any(spec.is_relative_to(e.folder) and names_spec(e, spec) for e in entries)
    ]
    return filter_by_keyword([case for spec in specs for case in run.every_case(spec)], keyword)


def entries_for(known, case, target):
    return list(filter(is_for_wrong_results, known.find(case, target)))


def name_of(case):
    return f"{case.spec.path.relative_to(SPECS).as_posix()}::{case.id}"


@click.group(help=__doc__)
def main():
    pass


@main.command()
@click.argument("output", type=Path)
@click.option("--seeds", default=10, type=click.IntRange(1), help="how many seeds")
@click.option("--first-seed", default=0, type=click.IntRange(0))
@keyword_option
@options("target", "iree", "flag", "fusion", "jobs")
def record(output, seeds, first_seed, keyword, **run):
    """Saves how wrong each case is. It fails if an entry does not hold for one of the seeds."""
    runner, targets = open_runner(SPECS, **run)
    records, failures = [], 0
    with runner:
        listed = {
            case: [target for target in targets if entries_for(runner.known(target), case, target)]
            for case in listed_cases(keyword)
        }
        for seed in range(first_seed, first_seed + seeds):
            jobs = [Job(dataclasses.replace(c, seed=seed), on) for c, on in listed.items() if on]
            runner.start(jobs)
            for job in jobs:
                for target, outcome in zip(job.targets, job.outcomes.result(), strict=True):
                    if outcome.failed:
                        failures += 1
                        click.echo(f"{job.case.id_on(target.name)} --seed {seed}: {outcome}")
                    records.append(
                        {"case": name_of(job.case), "seed": seed, "status": outcome.status}
                        | {"target": [target.name, target.kind, target.architecture]}
                        | {"device": target.device.description, "fusion": target.fusion}
                        | {"iree": targets[0].backend.version}
                        | {"attempts": list(map(dataclasses.asdict, attempts_of(outcome)))}
                    )
            files.write_file(output, gzip.compress(json.dumps(records).encode(), 1))
    click.echo(f"IREE {targets[0].backend.version}: {failures:,} of {len(records):,} runs are red")
    raise SystemExit(bool(failures))


@main.command()
@click.argument("figures", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
def write(figures):
    """Pins each entry that has no pin to all that these records show of it."""
    cases = {name_of(case): case for case in listed_cases()}
    lists, sightings = {}, defaultdict(list)
    for each in (r for path in figures for r in json.loads(gzip.decompress(path.read_bytes()))):
        case = dataclasses.replace(cases[each["case"]], seed=each["seed"])
        target = Target(*each["target"], (), Device("", each["device"]), open_backend())
        target, key = dataclasses.replace(target, fusion=each["fusion"]), each["iree"]
        attempts = list(map(Attempt.from_record, each["attempts"]))
        for entry in entries_for(lists.setdefault(key, KnownFailures(key)), case, target):
            failures = [] if entry.wrong else find_covered(entry, attempts)
            if failures and all(attempt.wrong for attempt in failures):
                passes = [attempt for attempt in attempts if not attempt.failed]
                sightings[entry.place].append(Observation([*failures, *passes], is_seeded(case)))
    for path in SPECS.rglob(FILE_NAME):
        changes = {
            number: {"wrong": make_pin(seen, entry.data, entry.intermittent)}
            for number, entry in enumerate(read_entries(path))
            if (seen := sightings[entry.place])
        }
        if changes:
            files.write_file(path, edit_entries(path, path.read_text(), changes, []))
            click.echo(f"{path.relative_to(SPECS.parent)}: {len(changes)} pinned")


class Faulty(Executable):
    """A case's kernel with a second fault. It keeps the results that it gave."""

    prefills = True

    def __init__(self, case: Case, target, runner, swap=None, spoil=None):
        self._trial = PreparedCase(case, [target], runner.options)
        self._runner, self._spoil = runner, spoil
        self._target, self.results = target, []
        self.text = target.backend.source(self._trial.task(target))
        if swap:
            self.text = self.text.replace(swap, SWAPS[swap])

    @functools.cached_property
    def _function(self):
        session, target = self._runner.sessions.of(self._target), self._target
        key = session.compiler.key(self.text, target)
        module = session.compiler.compile_alone(key, lambda: self.text, target)
        return session.function(self._trial.task(target), module)

    def call(self, inputs, fresh=False):
        returned = self._function.call(inputs, fresh)
        return CallResult(self._spoiled(returned.outputs), returned.inputs)

    def _spoiled(self, results):
        if self._spoil:
            results = [np.asarray(SPOILS[self._spoil](y)).astype(y.dtype) for y in results]
        self.results += [y.astype(np.float64) + 0.0 for y in results]
        return results

    def ended(self):
        trial, target = self._trial, self._target
        trial.executables[target.name] = self
        (outcome,) = trial.outcomes(self._runner.sessions)
        return outcome, self._runner.known(target).apply(trial.case, target, outcome)

    def differs_from(self, other):
        pairs = zip(self.results, other.results, strict=False)
        return not all(np.array_equal(a, b, equal_nan=True) for a, b in pairs)


def second_faults(case, target, runner):
    """Each fault that changes a result, and whether the case is red with it."""
    alone = Faulty(case, target, runner)
    if alone.ended()[1].failed:
        raise click.ClickException(f"{case.id_on(target.name)} is red with no second fault")
    faults = [{"swap": op} for op in SWAPS if op in alone.text]
    for fault in [*faults, *({"spoil": name} for name in SPOILS)]:
        trial = Faulty(case, target, runner, **fault)
        outcome, judged = trial.ended()
        if outcome.status == "wrong_result" and trial.differs_from(alone):
            (name,) = fault.values()
            yield (
                f"{name.strip()} as {SWAPS[name].strip()}" if name in SWAPS else name,
                judged.failed,
            )


@main.command()
@click.option("--misses", is_flag=True, help="list the faults that stayed green")
@keyword_option
@options("target", "iree", "flag", "fusion", "jobs", "seed")
def plant(misses, keyword, seed, **run):
    """Plants second faults. It fails if none turns some case of an entry red."""
    runner, targets = open_runner(SPECS, **run)
    planted, caught, blind = Counter(), Counter(), []
    with runner, np.errstate(all="ignore"):
        for case in (dataclasses.replace(each, seed=seed) for each in listed_cases(keyword)):
            for target in targets:
                if not (entries := entries_for(runner.known(target), case, target)):
                    continue
                faults = dict(second_faults(case, target, runner))
                key = f"{entries[0].location} {case.spec.name}"
                planted[key] += len(faults)
                caught[key] += sum(faults.values())
                blind += [case.id_on(target.name)] * (not any(faults.values()))
                for fault in (name for name, is_red in faults.items() if misses and not is_red):
                    click.echo(f"green: {case.id_on(target.name)}: {fault}")
    for key in planted:
        click.echo(f"{caught[key]:4} of {planted[key]:<4} {key}")
    click.echo(f"{caught.total():,} of {planted.total():,} second faults are red")
    if blind:
        raise click.ClickException(f"no second fault shows in {', '.join(blind)}")


if __name__ == "__main__":
    main()
