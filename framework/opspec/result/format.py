"""The file that `--json` writes. `opspec schema results` prints these models."""

import dataclasses
import importlib.metadata
import json
import re
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field

from opspec.base.formats import read_json
from opspec.base.text import clean_text
from opspec.result.account import Account, Gap
from opspec.result.findings import Overwrote
from opspec.result.migration import add_later_keys
from opspec.result.outcome import Attempt, LayerShare, Outcome, combine_attempts
from opspec.result.status import Stage, Status, is_failure


class _Record(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, use_attribute_docstrings=True)


class TargetFacts(_Record):
    """A target as it was in one run."""

    compiler: str
    """With its version."""
    system: str = ""
    """The compiler's name alone."""
    version: str = ""
    """Its version alone, or `unknown`."""
    untested: str = ""
    """A sentence if opspec has not been tested with that release."""
    device: str
    """Its name, or else why there is none."""
    flags: list[str]
    via: str = "linalg"
    """How a graph reaches IREE. A model's result has a `via` of its own."""
    liberties: str = ""
    """Those that the target itself allows."""
    family: str = ""
    """The target whose `sweep` gave this one."""
    sweep: dict[str, str] = {}
    """This combination's value of each swept flag."""

    @property
    def circumstances(self) -> str:
        """Its device, and what else its results depend on."""
        via = "" if self.via == "linalg" else f"via {self.via}"
        return "; ".join(
            filter(None, [self.device, via, self.liberties and f"allows {self.liberties}"])
        )


class RunRecord(_Record):
    """One `opspec run`."""

    opspec: str
    started: pydantic.AwareDatetime
    seconds: float
    options: list[str]
    """Those that choose targets and cases, or bear on a verdict."""
    shard: tuple[pydantic.PositiveInt, pydantic.PositiveInt] | None = None
    dealt: str = ""
    """Of a shard: a digest of all the tests and specs that its own were dealt from."""
    targets: dict[str, TargetFacts] = {}
    account: Account
    exit_status: int
    ending: str
    """Empty if all was judged. Otherwise the account's first gap, as text."""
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


def _dump_attempts(attempts: list[Attempt]) -> list[dict[str, Any]]:
    """With every key, since a finding is told by its `kind`."""

    def make_record(items: list[tuple[str, Any]]) -> dict[str, Any]:
        return {key: clean_text(each) if isinstance(each, str) else each for key, each in items}

    plain = (Attempt(each.status, each.stage, each.findings, each.data_set) for each in attempts)
    return [dataclasses.asdict(each, dict_factory=make_record) for each in plain]


class Result(_Record):
    """A case on a target. With no target: a spec that cannot be read, or another failing test."""

    spec: str
    name: str
    """As pytest prints it after `::`."""
    case: str = ""
    target: str = ""
    via: str = ""
    """How it reached IREE, if not by its target's `via`: `onnx` for a model as it stands."""
    run: pydantic.NonNegativeInt = 0
    """Its place in `runs`."""
    status: Status
    found: Status
    """The status that it would have with no known failures."""
    stage: Stage = "spec"
    message: str = ""
    """The report. The same facts are fields in `attempts`."""
    headline: str = ""
    """The report's start, less where it happened. Failures are grouped by it."""
    attempts: Annotated[list[Attempt], pydantic.PlainSerializer(_dump_attempts)] = []
    """How it ended with each data set, before any known failure. A plain pass has none."""
    dtype: str = ""
    dtypes: list[str] = []
    """Those for which `--dtype` selects it. Where this is left out, `dtype` stands for it."""
    variables: dict[str, str] = {}
    ops: list[str] = []
    replaced: list[str] = []
    """The ops that reached ONNX or PyTorch as other ops or with a guard, and so are not tested."""
    used: float | None = None
    """The worst element's share of its tolerance."""
    checked: float | None = None
    """The share of elements in which a grossly wrong value would fail."""
    warnings: list[str] = []
    """Why a pass proves little."""
    wrong: list[WrongOutput] = []
    heat_maps: list[HeatMapRecord] = []
    layers: list[LayerShare] = []
    """If it was judged by layers: each one's status and share of its tolerance, in order."""
    entries: list[str] = []
    """The file and line of each known failure that covers it."""
    reason: str = ""
    """Of the known failure that it is."""
    intermittent: bool = False
    """Whether that known failure comes and goes."""
    rerun: str = ""
    seconds: float = 0.0

    @classmethod
    def from_outcome(cls, outcome: Outcome, **test: Any) -> Self:
        """The record of an outcome. `test` has the keys that say which test it is."""
        verdict, attempts = outcome.verdict, outcome.attempts
        is_known = outcome.status == "known_failure"
        is_listed = is_known or outcome.status == "unexpected_pass"
        found = combine_attempts(attempts) if is_listed else outcome
        shown = found if is_known else outcome
        return cls(
            status=outcome.status,
            found=found.status,
            stage=outcome.stage,
            message=clean_text(shown.message),
            headline=clean_text(shown.headline),
            attempts=list(attempts) if outcome.status != "passed" or outcome.findings else [],
            used=None if verdict is None else min(verdict.used, 1e9),
            checked=None if verdict is None else verdict.checked,
            warnings=[] if verdict is None else list(map(clean_text, verdict.warnings)),
            wrong=[
                WrongOutput(output=w.output, data_set=each.data_set, size=w.size, count=w.count)
                for each in attempts
                for w in each.wrong
            ],
            reason=outcome.message if is_known else "",
            replaced=list(outcome.replaced),
            layers=[dataclasses.replace(e, name=clean_text(e.name)) for e in outcome.layers],
            intermittent=outcome.is_intermittent,
            seconds=round(outcome.seconds, 4),
            **test,
        )

    @property
    def id(self) -> str:
        return f"{self.spec}::{self.name}" if self.name else self.spec

    @property
    def is_red(self) -> bool:
        """Whether it fails a run."""
        return is_failure(self.status)

    @property
    def overwrote(self) -> bool:
        """Whether its kernel changed an input, under the liberty that allows that."""
        return any(isinstance(note, Overwrote) for e in self.attempts for note in e.findings)

    @property
    def fails(self) -> bool:
        """Whether it went wrong, as a known failure or not."""
        return is_failure(self.found)


class Results(_Record):
    """Every result of a run, or of several that were merged. A key at its default is left out."""

    format: Literal["opspec-results"]
    version: Literal[1]
    account: Account | None = None
    """Only in a file that `merge` wrote: that of all its runs together."""
    runs: Annotated[list[RunRecord], Field(min_length=1)]
    results: list[Result]

    @classmethod
    def of(cls, runs: list[RunRecord], results: list[Result]) -> Self:
        ordered = sorted(
            results, key=lambda each: (each.spec, _make_natural_key(each.name), each.name)
        )
        return cls(format="opspec-results", version=1, runs=runs, results=ordered)

    @classmethod
    def from_gap(cls, gap: Gap) -> Self:
        """Stands for results that there are not."""
        run = RunRecord(
            opspec=importlib.metadata.version("opspec"),
            started=datetime.now(UTC).replace(microsecond=0),
            seconds=0,
            options=[],
            account=Account(gaps=[gap]),
            exit_status=gap.status,
            ending=str(gap),
            count=0,
        )
        return cls.of([run], [])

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
        whole = {"account": dataclasses.asdict(self.account)} if self.account else {}
        start = {"format": self.format, "version": self.version, **whole, "runs": runs}
        head = json.dumps(start, indent=1)
        lines = ",\n".join(each.model_dump_json(exclude_defaults=True) for each in self.results)
        return f'{head[:-2]},\n "results": [\n{lines}\n ]\n}}\n'


def _make_natural_key(name: str) -> str:
    """Puts N2 before N10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)


def read_results(path: Path) -> Results:
    return read_json(path, Results, add_later_keys)
