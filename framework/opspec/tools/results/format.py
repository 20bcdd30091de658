"""The file that `--json` writes. `opspec schema results` prints these models."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Literal, Self

import pydantic
from pydantic import Field

from opspec.backends.failure import Stage
from opspec.errors import OpspecError
from opspec.run.outcome import Status

FORMAT_NAME = "opspec-results"
FORMAT_VERSION = 1
# pytest can fail what opspec did not: a weak pass under `-W error`, or any other test.
Reported = Status | Literal["too_weak", "failed"]
NOT_RUN = ("skipped", "unsupported")


class _Record(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, use_attribute_docstrings=True)


class TargetFacts(_Record):
    compiler: str
    """With its version."""
    device: str
    """Its name, or else why there is none."""
    flags: list[str]
    via: str = "linalg"
    """How a graph reaches IREE."""
    liberties: str = ""
    """Those that the target itself allows."""
    family: str = ""
    """The target whose `sweep` gave this one."""
    sweep: dict[str, str] = {}
    """This combination's value of each swept flag."""


class RunRecord(_Record):
    """One `opspec run`."""

    opspec: str
    started: pydantic.AwareDatetime
    seconds: float
    options: list[str]
    """Those that choose targets and cases, or bear on a verdict."""
    shard: tuple[pydantic.PositiveInt, pydantic.PositiveInt] | None = None
    targets: dict[str, TargetFacts] = {}
    exit_status: int
    ending: str
    """Empty if every test ran. Otherwise `cut short`, `refused` or the like, and why."""
    notes: list[str] = []
    count: pydantic.NonNegativeInt
    """How many of the results are this run's."""


class WrongOutput(_Record):
    output: str
    data_set: str
    size: int
    count: int
    """Of wrong elements."""


class HeatMapRecord(_Record):
    output: str
    axes: str
    image: Annotated[str, Field(pattern=r"^data:image/png;base64,[A-Za-z0-9+/=]+$")]
    rows: pydantic.PositiveInt
    columns: pydantic.PositiveInt


class Result(_Record):
    """A case on a target. With no target: a spec that cannot be read, or another failing test."""

    spec: str
    name: str
    """As pytest prints it after `::`."""
    case: str = ""
    target: str = ""
    run: pydantic.NonNegativeInt = 0
    """Its place in `runs`."""
    status: Reported
    found: Reported
    """The status that it would have with no known failures."""
    stage: Stage = "spec"
    message: str = ""
    dtype: str = ""
    dtypes: list[str] = []
    """Those for which `--dtype` selects it. Where this is left out, `dtype` stands for it."""
    variables: dict[str, str] = {}
    ops: list[str] = []
    used: float | None = None
    """The worst element's share of its tolerance."""
    checked: float | None = None
    """The share of elements in which a grossly wrong value would fail."""
    warnings: list[str] = []
    """Why a pass proves little."""
    wrong: list[WrongOutput] = []
    heat_maps: list[HeatMapRecord] = []
    entries: list[str] = []
    """The file and line of each known failure that covers it."""
    reason: str = ""
    """Of the known failure that it is."""
    intermittent: bool = False
    """Whether that known failure comes and goes."""
    rerun: str = ""
    seconds: float = 0.0

    @property
    def id(self) -> str:
        return f"{self.spec}::{self.name}" if self.name else self.spec

    @property
    def is_red(self) -> bool:
        """Whether it fails a run."""
        return self.status not in ("passed", "compiled", "known_failure", *NOT_RUN)

    @property
    def fails(self) -> bool:
        """Whether it went wrong, as a known failure or not."""
        return self.found not in ("passed", "compiled", *NOT_RUN)


class Results(_Record):
    """Every result of a run, or of several that were merged. A key at its default is left out."""

    format: Literal["opspec-results"]
    version: Literal[1]
    runs: Annotated[list[RunRecord], Field(min_length=1)]
    results: list[Result]

    @classmethod
    def of(cls, runs: list[RunRecord], results: list[Result]) -> Self:
        ordered = sorted(results, key=lambda each: (each.spec, _natural(each.name), each.name))
        return cls(format="opspec-results", version=1, runs=runs, results=ordered)

    @pydantic.model_validator(mode="after")
    def _is_whole(self) -> Self:
        if Counter(each.run for each in self.results) != Counter(
            {number: run.count for number, run in enumerate(self.runs)}
        ):
            expected = sum(run.count for run in self.runs)
            raise ValueError(f"its runs had {expected:,} results, and it has {len(self.results):,}")
        for each in self.results:
            if each.target and each.target not in self.runs[each.run].targets:
                raise ValueError(f"the run of {each.id} has no target '{each.target}'")
        return self

    def target_of(self, result: Result) -> TargetFacts | None:
        return self.runs[result.run].targets.get(result.target)

    def text(self) -> str:
        """A line for each result, so that grep and diff work."""
        runs = [run.model_dump(mode="json") for run in self.runs]
        head = json.dumps({"format": self.format, "version": self.version, "runs": runs}, indent=1)
        lines = ",\n".join(each.model_dump_json(exclude_defaults=True) for each in self.results)
        return f'{head[:-2]},\n "results": [\n{lines}\n ]\n}}\n'


def _natural(name: str) -> str:
    """Puts N2 before N10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)


def read_results(path: Path) -> Results:
    try:
        written = json.loads(path.read_bytes())
        if not isinstance(written, dict) or written.get("format") != FORMAT_NAME:
            is_bench = isinstance(written, dict) and written.get("format") == "opspec-bench"
            hint = "; compare times with `opspec bench --compare`" if is_bench else ""
            raise OpspecError(f"{path} is not the output of `opspec run --json`{hint}")
        if isinstance(version := written.get("version"), int) and version > FORMAT_VERSION:
            raise OpspecError(
                f"{path} is in format version {version}, and this opspec reads "
                f"{FORMAT_VERSION}; upgrade opspec"
            )
        return Results.model_validate(written)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        where = ".".join(str(part) for part in first["loc"] if "[" not in str(part))
        why = ": ".join(filter(None, [where, first["msg"].removeprefix("Value error, ")]))
        raise OpspecError(f"{path} is damaged: {why}") from None
    except json.JSONDecodeError as error:
        why = error.msg.removesuffix(" at") if error.doc.strip() else "it is empty"
        raise OpspecError(f"{path}:{error.lineno}: it is damaged, or is not JSON: {why}") from None
    except (ValueError, RecursionError) as error:
        raise OpspecError(f"{path} is damaged, or is not JSON: {error}") from None
    except OSError as error:
        raise OpspecError(f"cannot read {path}: {error.strerror}") from None
