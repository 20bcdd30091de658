"""Runs specs with many seeds. Any failure is a false alarm, or a fault that nobody has listed.

python benchmarks/false_alarms.py specs --seeds 20 --target cpu
"""

from collections import Counter, defaultdict
from pathlib import Path

import click
from tqdm import tqdm

from opspec.cli.commands.common import EXISTING, keyword_option, options, select_cases
from opspec.cli.commands.running import open_runner
from opspec.run.pipeline import Job

SPECS = Path(__file__).parent.parent / "specs"


@click.command(help=__doc__)
@click.argument("paths", nargs=-1, type=EXISTING)
@click.option("--seeds", default=3, type=click.IntRange(1), help="how many seeds")
@click.option("--first-seed", default=0, type=click.IntRange(0))
@keyword_option
@options("target", "level", "dtype", "iree", "flag", "fusion", "jobs", "timeout")
def main(paths, seeds, first_seed, keyword, level, dtype, **settings):
    paths = paths or [SPECS]
    counts, largest, failures = defaultdict(Counter), {}, 0
    runner, targets = open_runner(paths[0], **settings)
    with runner:
        for seed in range(first_seed, first_seed + seeds):
            # A seed changes a module only through its constants, so the rest come from the cache.
            work = [Job(case, targets) for case in select_cases(paths, keyword, level, seed, dtype)]
            runner.start(work)
            for job in tqdm(work, f"seed {seed}", leave=False, disable=None):
                for each, outcome in zip(targets, job.outcomes.result(), strict=True):
                    name = f"{job.case.id_on(each.name)} --seed {seed}"
                    counts[each.name][outcome.status] += 1
                    if outcome.failed:
                        failures += 1
                        tqdm.write(f"{name}: {outcome}")
                    elif outcome.status == "passed" and outcome.verdict is not None:
                        key, used = (each.name, job.dtype), (outcome.verdict.used, name)
                        largest[key] = max(largest.get(key, used), used)
                        counts[each.name]["passed with a warning"] += bool(outcome.verdict.warnings)
                        for warning in outcome.verdict.warnings:
                            tqdm.write(f"{name}: warning: {warning}")
    click.echo(f"IREE {targets[0].backend.version}, seeds {first_seed} to {first_seed + seeds - 1}")
    for each in targets:
        summary = ", ".join(f"{n:,} {status}" for status, n in counts[each.name].most_common() if n)
        click.echo(f"\n{each.name} ({each.device.description}): {summary.replace('_', ' ')}")
        click.echo("  largest share of the tolerance; one rounding of a tie uses all of it:")
        for (name, output), (used, case) in sorted(largest.items()):
            if name == each.name and used:
                click.echo(f"  {output:<11} {used:6.1%}  {case}")
    click.echo(f"\n{failures:,} failed")
    raise SystemExit(bool(failures))


if __name__ == "__main__":
    main()
