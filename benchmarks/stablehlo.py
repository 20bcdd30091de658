"""How often our meaning of StableHLO agrees with the results that its own test files store.

    python benchmarks/stablehlo.py PATH/TO/stablehlo/stablehlo/testdata [--every N] [--match GLOB]

Nothing is compiled. Files with complex numbers are left out. A file agrees if a front end of ours
reads it, its stored result is within the tolerance, and at most a tenth of it is unchecked.
"""

import argparse
from collections import defaultdict
from pathlib import Path

from opspec.errors import SpecError
from opspec.frontends.mlir.boundary import adapted
from opspec.frontends.mlir.meaning import Translator, build_with_enough_turns
from opspec.mlir.reading import parse_outlines
from opspec.mlir.syntax import Module
from opspec.program.mlir import UsersMlir
from opspec.program.program import Program
from opspec.verdict.deriving import derive_criteria
from opspec.verdict.gaps import is_too_large

BATCH = 100  # files for one iree-opt


def find_cause(module: Module) -> str:
    """Why the file does not agree, if it does not."""
    boundary = adapted(module)

    def build(turns: int) -> Program:
        translate = Translator(boundary, turns)
        made = translate(())
        own = UsersMlir("", "", "main", "", "", is_reference=True, checks=boundary.checks)
        return Program(made.graph, made.sources, mlir_file=own, translate=translate)

    criteria = derive_criteria(build_with_enough_turns(build))
    assert boundary.checks, "the file stores no result"
    if criteria.conflict:
        return "the stored result differs"
    # Without the stored values, which would fill the gaps themselves.
    derived = [each for each in criteria.expectations if each.source == "the reference"]
    if any(map(is_too_large, type(criteria)(derived).gaps)):
        why = criteria.causes[0].partition(": ")[2] if criteria.causes else "its bound is too wide"
        return f"over a tenth is unchecked: {why}"
    return ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--every", type=int, default=1, help="take only every Nth file")
    parser.add_argument("--match", default="*", help="take only the names that match this")
    arguments = parser.parse_args()
    texts = {
        p.stem: p.read_text() for p in sorted(arguments.folder.glob(f"{arguments.match}.mlir"))
    }
    names = [name for name, text in texts.items() if "complex<" not in text][:: arguments.every]
    by_cause = defaultdict(list)
    for start in range(0, len(names), BATCH):
        batch = names[start : start + BATCH]
        for name, module in zip(batch, parse_outlines([texts[n] for n in batch], "-"), strict=True):
            try:
                by_cause[find_cause(module)].append(name)
            except SpecError as error:
                by_cause[error.message].append(name)
    agreeing = len(by_cause.pop("", ()))
    print(f"{agreeing:,} of {len(names):,} files agree ({agreeing / len(names):.1%})")
    for cause, found in sorted(by_cause.items(), key=lambda each: -len(each[1])):
        print(f"{len(found):4}  {cause}: {', '.join(found)}")


if __name__ == "__main__":
    main()
