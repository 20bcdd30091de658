"""Plants faults in IREE's results and in the graphs that it runs, and counts what each rule sees.

python benchmarks/planted_faults.py specs --target cpu

A fault counts if it changes the value of a float output, however little; -0 equals 0 and NaN
equals NaN. Known failures and cases that do not run are left out.
"""

import dataclasses
import zlib
from collections import Counter
from pathlib import Path

import click
import numpy as np
from faults import IN_LOWERING, IN_OUTPUTS
from tqdm import tqdm

from opspec.backends.failure import Failure
from opspec.backends.iree.session import is_batchable
from opspec.cli.commands.common import EXISTING, keyword_option, options, select_cases
from opspec.cli.commands.running import open_runner
from opspec.errors import SpecError
from opspec.program.case import Case
from opspec.program.program import Program
from opspec.run.pipeline import Job
from opspec.verdict.comparison import compare, measure_rms_error
from opspec.verdict.deriving import derive_criteria

SPECS = Path(__file__).parent.parent / "specs"
COLUMNS = ("f64", "f32", "f16", "bf16", "fp8")
BATCH = 48
# (atol, rtol). Both compare other dtypes exactly.
IREE = {"f64": (1e-4, 1e-5), "f32": (1e-4, 1e-5), "f16": (1e-3, 1e-5), "bf16": (1e-2, 1e-5)}
TORCH = {"f64": (1e-7, 1e-7), "f32": (1e-5, 1.3e-6), "f16": (1e-5, 1e-3), "bf16": (1e-5, 1.6e-2)}


def same(a, b):
    a, b = a.astype(np.float64), b.astype(np.float64)
    return (a == b) | (np.isnan(a) & np.isnan(b))


def rms_passes(expectation, expected, got):
    rest = ~(same(expected, got) & ~np.isfinite(expected))
    return measure_rms_error(expected[rest], got[rest]) <= 80 * expectation.dtype.epsilon


def allclose(table):
    def passes(expectation, expected, got):
        atol, rtol = table.get(expectation.dtype.name, (0, 0))
        return np.allclose(got.astype(np.float64), expected, rtol, atol, equal_nan=True)

    return passes


# The other rules get the same rounded f64 reference, and forgive a NaN or Inf that it has too.
RULES = {
    "opspec": lambda expectation, _, got: compare(expectation, got).ok,
    "RMS ≤ 80·eps": rms_passes,
    "IREE's runner": allclose(IREE),
    "PyTorch": allclose(TORCH),
}


@dataclasses.dataclass(frozen=True, eq=False)
class Mutant:
    """Stands in for a case."""

    case: Case
    mutated: Program

    def __getattr__(self, name):
        return getattr(self.case, name)

    def program(self):
        return self.mutated


def mutated(program, mutation):
    graph = dataclasses.replace(program.graph, nodes=mutation.nodes or program.graph.nodes)
    copy = dataclasses.replace(program, graph=graph)
    for kind in ("inputs", "constants"):
        vars(copy)[kind] = {n: mutation.data.get(n, a) for n, a in getattr(program, kind).items()}
    return copy


def column(dtype):
    return "fp8" if dtype.bits == 8 else dtype.name


class Experiment:
    def __init__(self, runner, target, compiles):
        self.runner, self.target, self.compiles = runner, target, compiles
        self.planted, self.caught = Counter(), Counter()  # by fault and column, then rule too
        self.left_out, self.compiled = Counter(), Counter()
        self.misses = []
        self.waiting = []  # mutants that need a module of their own

    def run(self, prepared, inputs=None):
        session, name = self.runner.sessions.of(self.target), self.target.name
        executable = prepared.executables.get(name) or session.compile(prepared.task(self.target))
        results = executable.call(inputs or prepared.program.inputs).outputs
        return dict(zip(prepared.program.graph.outputs, results, strict=True))

    def count(self, fault, case, expectations, outputs):
        """Under the dtype of the first of the outputs; a rule that rejects any has caught it."""
        key = fault, column(expectations[0].dtype)
        self.planted[key] += 1
        pairs = [(each, each.rounded.astype(np.float64)) for each in expectations]
        for rule, passes in RULES.items():
            caught = not all(passes(each, rounded, outputs[each.name]) for each, rounded in pairs)
            self.caught[*key, rule] += caught
            if rule == "opspec" and caught == (fault == "none"):
                self.misses.append(f"{fault}: {key[1]} {case.id} {expectations[0].name}")

    def plant(self, fault, case, expectations, right, wrong):
        changed = [e for e in expectations if not same(right[e.name], wrong[e.name]).all()]
        if changed:
            self.count(fault, case, changed, wrong)
        else:
            self.left_out["faults that changed nothing"] += 1

    def try_case(self, prepared):
        case, program = prepared.case, prepared.program
        status = self.runner.finish(prepared)[0].status
        if status not in ("passed", "wrong_result"):
            self.left_out[f"cases ({status.replace('_', ' ')})"] += 1
            self.misses += [f"did not run: {case.id}: {status}"] * (status != "known_failure")
            return
        right = self.run(prepared)
        derived = derive_criteria(program).expectations[: len(right)]  # `expect` does not help us
        floats = [each for each in derived if each.dtype.is_float and each.value.size]
        self.count("none", case, floats, right)
        random = np.random.default_rng([case.seed, zlib.crc32(case.id.encode())])
        for fault, spoil in IN_OUTPUTS.items():
            chosen = floats[random.integers(len(floats))]
            if (wrong := spoil(right[chosen.name], random)) is not None:
                self.plant(fault, case, [chosen], right, {chosen.name: wrong})
        for fault, mutate in IN_LOWERING.items():
            if (mutation := mutate(program)) is None:
                continue
            copy, key = mutated(program, mutation), (fault, column(floats[0].dtype))
            if not mutation.nodes and mutation.data.keys() <= program.inputs.keys():
                self.plant(fault, case, floats, right, self.run(prepared, copy.inputs))
            elif self.compiled[key] < self.compiles and is_batchable(prepared.task(self.target)):
                self.compiled[key] += 1
                self.waiting.append((Mutant(case, copy), fault, case, floats, right))

    def try_mutants(self):
        jobs = {Job(mutant, [self.target]): rest for mutant, *rest in self.waiting}
        self.waiting = []
        ran = 0
        self.runner.prepare(list(jobs))
        for job in (job for job in jobs if job.prepared):
            try:
                self.plant(*jobs[job], self.run(job.prepared))
                ran += 1
            except (Failure, SpecError) as error:
                fault, case, *_ = jobs[job]
                self.misses.append(f"did not run: {fault}: {case.id}: {str(error)[:200]!r}")
        for job in (job for job in jobs if job.outcomes.done()):
            fault, case, *_ = jobs[job]
            why = job.outcomes.exception() or job.outcomes.result()[0]
            self.misses.append(f"did not run: {fault}: {case.id}: {str(why)[:200]!r}")
        self.left_out["mutated graphs that did not run"] += len(jobs) - ran

    def share(self, faults, columns, rule):
        keys = [(fault, each) for fault in faults for each in columns]
        return sum(self.caught[*key, rule] for key in keys), sum(self.planted[k] for k in keys)


def is_subject(case, max_elements):
    if case.spec.expect_error:
        return False
    graph = case.program().graph
    results = [ref for node in graph.nodes for ref in node.results]
    if any(ref.type.size > max_elements for ref in (*graph.inputs, *results)):
        return False
    return any(ref.type.dtype.is_float and ref.type.size for ref in graph.outputs.values())


def table(title, header, rows):
    click.echo(f"\n{title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        click.echo("| " + " | ".join(row) + " |")


def report(experiment):
    faults, share = [*IN_OUTPUTS, *IN_LOWERING], experiment.share

    def percent(caught, planted):
        return f"{caught / planted:.1%}" if planted else "-"

    rows = [[rule, *(percent(*share(faults, [c], rule)) for c in COLUMNS)] for rule in RULES]
    rows.append(["Faults planted", *(f"{share(faults, [c], '')[1]:,}" for c in COLUMNS)])
    table("Faults caught", ["Rule", *COLUMNS], rows)
    rows = [[rule, *(f"{share(['none'], [c], rule)[0]:,}" for c in COLUMNS)] for rule in RULES]
    rows.append(["Correct results", *(f"{share(['none'], [c], '')[1]:,}" for c in COLUMNS)])
    table("False alarms", ["Rule", *COLUMNS], rows)
    rows = [
        [fault, f"{share([fault], COLUMNS, '')[1]:,}"]
        + [percent(*share([fault], COLUMNS, rule)) for rule in RULES]
        for fault in faults
    ]
    table("By fault, over all dtypes", ["Fault", "Planted", *RULES], rows)
    click.echo("\nLeft out: " + ", ".join(f"{n:,} {why}" for why, n in experiment.left_out.items()))


@click.command(help=__doc__)
@click.argument("paths", nargs=-1, type=EXISTING)
@click.option("--max-elements", default=1_000_000, help="leave out cases with a larger tensor")
@click.option("--compiles", default=8, help="the most mutated graphs for each fault and dtype")
@click.option("--every", default=1, type=click.IntRange(1), help="take only one case in so many")
@click.option("--misses", is_flag=True, help="list opspec's misses and false alarms")
@keyword_option
@options("target", "level", "dtype", "seed", "iree", "flag", "jobs")
def main(paths, max_elements, compiles, every, misses, keyword, level, dtype, seed, **run):
    paths = paths or [SPECS]
    cases = select_cases(paths, keyword, level, seed, dtype)
    # Shuffled, so that --every and --compiles favour no family.
    cases.sort(key=lambda case: zlib.crc32(case.id.encode()))
    cases = [case for case in cases[::every] if is_subject(case, max_elements)]
    runner, targets = open_runner(paths[0], **run)
    with runner, np.errstate(all="ignore"):
        for target in targets:
            experiment = Experiment(runner, target, compiles)
            for start in tqdm(range(0, len(cases), BATCH), leave=False, disable=None):
                jobs = [Job(case, [target]) for case in cases[start : start + BATCH]]
                runner.prepare(jobs)
                for job in (job for job in jobs if job.outcomes.done()):
                    job.outcomes.result()  # raises what kept it from being prepared
                while jobs:
                    experiment.try_case(jobs.pop(0).prepared)
                if len(experiment.waiting) >= BATCH or start + BATCH >= len(cases):
                    experiment.try_mutants()
            version, device = targets[0].backend.version, target.device.description
            click.echo(f"IREE {version}, {target.name} ({device}), {len(cases):,} cases")
            report(experiment)
            if misses:
                click.echo("\n".join(["", *sorted(experiment.misses)]))


if __name__ == "__main__":
    main()
