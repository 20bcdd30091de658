"""A log or a script as a spec: a case for each distinct problem among its commands."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from opspec.base.names import show_path
from opspec.errors import SpecError
from opspec.frontends.miopen.building import ProblemBuilder
from opspec.frontends.miopen.log import Command, find_commands
from opspec.frontends.miopen.problem import Problem, format_extents, read_problem
from opspec.frontends.miopen.shrinking import shrink_problem
from opspec.program.case import Case, Spec, combine_seeds
from opspec.program.program import Program
from opspec_lowering.graph import Location, TensorType
from opspec_lowering.graph.errors import RuleError


class MiopenSpec(Spec):
    tags = ("miopen",)

    def __init__(self, path: Path, content: bytes, max_macs: float | None = None) -> None:
        """`content` is the file's, which may be a stream. Larger problems are shrunk."""
        super().__init__(path, Location(show_path(path)))
        self._text = content.decode("utf-8-sig", errors="replace")
        self._max_macs = max_macs

    def find_commands(self) -> Iterator[Command]:
        return find_commands(self._text)

    def read_case(self, command: Command, seed: int = 0) -> "MiopenCase":
        """Raises SpecError."""
        at = Location(self.location.file, command.line)
        try:
            asked = read_problem(command)
            problem = shrink_problem(asked, self._max_macs) if self._max_macs else asked
        except RuleError as error:
            raise SpecError(at, error.rule) from None
        notes = asked.notes
        if problem != asked:
            notes += (f"Shrunk from a batch of {asked.batch} at {format_extents(asked.image)}.",)
        return MiopenCase(self, name_problem(asked), seed, problem, notes, at)

    def cases(self, level: str | None = None, seed: int = 0) -> list["MiopenCase"]:
        cases: dict[str, MiopenCase] = {}
        for case in (self.read_case(command, seed) for command in self.find_commands()):
            cases.setdefault(case.label, case)
        return list(cases.values())


@dataclass(frozen=True, eq=False, slots=True)
class MiopenCase(Case):
    problem: Problem
    notes: tuple[str, ...]  # how it differs from what the driver would run
    location: Location

    def program(self) -> Program:
        return self.build_with_layouts()[0]

    def build_with_layouts(self) -> tuple[Program, dict[str, tuple[TensorType, str]]]:
        """Also gives each input that has a layout: its type in N, C, spatial order, and that."""
        builder = ProblemBuilder(self.problem, self.location)
        try:
            return builder.build_program(combine_seeds(0, self.seed)), builder.layouts
        except RuleError as error:
            raise SpecError(self.location, error.rule, error.subject) from None


def name_problem(problem: Problem) -> str:
    """Such as conv_f16_n8_c64_56x56_k64_3x3_p1_nhwc_fwd. Different problems get different names."""
    p = problem
    conv = "convt" if p.is_transposed else "conv"
    steps = [conv if p.has_conv else "", "bias" if p.has_bias else ""]
    steps += [{"element": "bnelem", "channel": "bn"}.get(p.norm, ""), p.activation]
    steps += [f"{name[0]}{n}".removesuffix(".0").replace("-", "m") for name, n in p.parameters]
    sizes = [p.dtype, f"n{p.batch}", f"c{p.channels}", format_extents(p.image)]
    sizes += [f"k{p.filters}", format_extents(p.window)] if p.has_conv else []
    geometry = {"p": p.padding, "s": p.stride, "d": p.dilation, "g": (p.groups,)}
    for letter, numbers in (geometry | {"o": p.output_padding}).items():
        if set(numbers) - {0 if letter in "po" else 1}:
            sizes.append(letter + format_extents(numbers if len(set(numbers)) > 1 else numbers[:1]))
    layouts = p.layouts if len(set(p.layouts)) > 1 else [p.find_layout(0) or ""]
    sizes += map(str.lower, layouts)
    sizes += [name + cast for name, cast in zip(("x", "w", "dy"), p.casts, strict=True) if cast]
    return "_".join(filter(None, [*steps, *sizes, *p.directions]))
