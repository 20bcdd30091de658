"""Tabulates which op works in which dtype on which target, from runs of the shipped specs.

\b
opspec run specs --target cpu,vulkan --json here.json
python benchmarks/support_table.py here.json gpu.json > docs/support.md
"""

from collections import Counter, defaultdict
from pathlib import Path

import click

from opspec.cli.commands.common import EXISTING, select_cases
from opspec.errors import SpecError
from opspec.result.format import read_results
from opspec_lowering.graph.dtypes import DTYPES
from opspec_lowering.graph.folding import fold_calls
from opspec_lowering.ops import OPS

ROOT = Path(__file__).resolve().parent.parent
HEAD = """\
# What works where

These tables come from runs of the shipped specs at their default level, by
`benchmarks/support_table.py`. Each column is `opspec run specs --target NAME --json FILE`. A target
with no column has not been tabulated.

A cell lists the dtypes of an op's first tensor in cases that passed. A ~~struck~~ dtype occurs only
in cases that failed, perhaps for another op's fault; the reasons are in the `known-failures.yaml`
files under `specs/`. A dtype that is absent was not run, or is
[unsupported](compilers.md#unsupported-cases) there. An op does not count in a case in which it was
[replaced by other ops, or guarded](compilers.md#what-the-compiler-gets)."""


def list_uses(nodes):
    """Each op with the dtype of its first tensor."""
    return {(node.op, next(node.operands, node.results[0]).type.dtype.name) for node in nodes}


def list_tested(case, replaced, is_linalg):
    """The uses of ops that reached the compiler as themselves."""
    try:
        graph = case.program().graph
    except SpecError:
        return set()
    if not is_linalg:
        graph = fold_calls(graph, [each for each in graph.calls if each.op not in replaced])
    return {use for use in list_uses(graph.nodes) if use[0] not in replaced}


class Column:
    def __init__(self, title, compiler, device, is_linalg):
        self.title, self.compiler, self.device, self.is_linalg = title, compiler, device, is_linalg
        self.counts = Counter()
        self.passed, self.failed = defaultdict(set), defaultdict(set)

    def add(self, status, used, passed, failed):
        self.counts[status] += 1
        if passed or failed:
            for op, dtype in used:
                (self.failed if failed else self.passed)[op].add(dtype)

    def cell(self, op):
        seen = [name for name in DTYPES if name in self.passed[op] | self.failed[op]]
        return " ".join(name if name in self.passed[op] else f"~~{name}~~" for name in seen)


def empty_column(target, facts):
    title = "lavapipe" if "llvmpipe" in facts.device else f"`{target}`"
    if facts.via != "linalg":
        title += f" via {facts.via}"
    is_linalg = facts.compiler.startswith("IREE") and facts.via == "linalg"
    return Column(title, facts.compiler, facts.device, is_linalg)


def columns_of(paths, cases):
    named = {(case.spec.path.relative_to(ROOT).as_posix(), case.id): case for case in cases}
    columns = {}
    for results in map(read_results, paths):
        for each in results.results:
            if facts := results.target_of(each):
                key = each.target, facts.device, facts.via
                column = columns.setdefault(key, empty_column(each.target, facts))
                status = each.status.replace("_", " ")
                used = list_tested(named[each.spec, each.case], each.replaced, column.is_linalg)
                column.add(status, used, each.found == "passed", each.fails)
    return list(columns.values())


def section(title, columns):
    print(f"\n## {title}\n\n| Column | Compiler | Device | Outcomes |\n|---|---|---|---|")
    for each in columns:
        outcomes = ", ".join(f"{n:,} {status}" for status, n in each.counts.most_common())
        print(f"| {each.title} | {each.compiler} | {each.device} | {outcomes} |")
    print(f"\n| Op | {' | '.join(each.title for each in columns)} |\n|---|{'---|' * len(columns)}")
    for op in sorted(OPS):
        if any(cells := [each.cell(op) for each in columns]):
            print(f"| `{op}` | {' | '.join(cells)} |")


@click.command(help=__doc__)
@click.argument("runs", nargs=-1, required=True, type=EXISTING)
def main(runs):
    cases = select_cases([ROOT / "specs"])
    columns = columns_of(runs, cases)
    print(HEAD)
    section("IREE", [each for each in columns if each.is_linalg])
    section("Other compilers and front ends", [each for each in columns if not each.is_linalg])


if __name__ == "__main__":
    main()
