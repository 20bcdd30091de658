"""From what pytest reported to a run's results."""

from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import pytest

from opspec.plugin.ending import Ending
from opspec.plugin.records import Record
from opspec.plugin.request import option_words, shard_of
from opspec.spec.loading import shown_path
from opspec.tools.results import heat_maps
from opspec.tools.results.format import (
    HeatMapRecord,
    Result,
    Results,
    RunRecord,
    TargetFacts,
    WrongOutput,
)

# These change how or where a run goes, and none of its outcomes.
_INCIDENTAL = ("shard", "html", "json", "jobs", "batch", "no-cache", "max-memory")
_MOST_WITH_MAPS = 500
_COPIED = ("name", "case", "target", "stage", "dtype", "variables", "ops", "used", "checked")


def results_of(
    config: pytest.Config,
    started: float,
    ending: Ending,
    reported: Sequence[tuple[Record, Record]] = (),
    others: Sequence[tuple[str, str]] = (),
    notes: Sequence[str] = (),
) -> Results:
    """`reported` has each record as it was made, and as pytest showed it.

    `others` are the id and report of each failure that is not a case's.
    """
    ordered = sorted(reported, key=lambda pair: (pair[0]["file"], pair[0]["name"]))
    mapped = [shown for _, shown in ordered if shown["heat_maps"]]
    mapped.sort(key=lambda shown: shown["status"] == "known_failure")
    with_maps = set(map(id, mapped[:_MOST_WITH_MAPS]))
    results = [_result(made, shown, id(shown) in with_maps) for made, shown in ordered]
    results += (_other(config, *each) for each in dict(others).items())
    targets = {record["target"]: record for record, _ in ordered}
    run = RunRecord(
        opspec=version("opspec"),
        started=datetime.fromtimestamp(int(started), UTC),
        seconds=round(datetime.now(UTC).timestamp() - started, 3),
        options=[_text(word) for name, word in option_words(config) if name not in _INCIDENTAL],
        shard=_shard(config),
        targets={name: _target(targets[name]) for name in sorted(targets)},
        exit_status=ending.status,
        ending=_text(str(ending)),
        notes=list(notes),
        count=len(results),
    )
    return Results.of([run], results)


def _shard(config: pytest.Config) -> tuple[int, int] | None:
    try:
        return shard_of(config)
    except pytest.UsageError:  # the run's ending says so
        return None


def _target(record: Record) -> TargetFacts:
    return TargetFacts(
        compiler=record["compiler"],
        device=record["device"],
        flags=list(map(_text, record["flags"])),
        via=record["via"],
        liberties=record["liberties"],
        family=record["family"],
        sweep=record["sweep"],
    )


def _result(made: Record, shown: Record, with_maps: bool) -> Result:
    status, message, attempts = shown["status"], shown["message"], made["attempts"]
    found = status if status == "too_weak" else made["status"]
    if found in ("known_failure", "unexpected_pass"):
        first = min(attempts, key=lambda each: each["status"] == "passed")
        found, message = first["status"], first["message"] if status == "known_failure" else message
    elif status == "known_failure":  # by pytest's mark
        message = made["message"]
    wrong = [
        WrongOutput(data_set=each["data_set"], **{k: w[k] for k in ("output", "size", "count")})
        for each in attempts
        for w in each["wrong"]
    ]
    return Result.model_validate(
        {key: made[key] for key in _COPIED}  # type: ignore[literal-required]
        | {
            "spec": made["file"],
            "status": status,
            "found": found,
            "message": _text(message),
            "warnings": made["warnings"],
            "wrong": wrong,
            "heat_maps": _heat_maps(made) if with_maps else [],
            "entries": [f"{shown_path(Path(file))}:{line}" for file, line in made["entries"]],
            "reason": shown["message"] if status == "known_failure" else "",
            "intermittent": made["is_intermittent"],
            "rerun": _text(made["rerun"]),
            "seconds": round(made["seconds"], 4),
        }
    )


def _heat_maps(record: Record) -> list[HeatMapRecord]:
    return [
        HeatMapRecord(
            output=each["title"],
            axes=each["axes"],
            image=heat_maps.data_uri(each["cells"]),
            rows=len(each["cells"]),
            columns=len(each["cells"][0]),
        )
        for each in record["heat_maps"]
    ]


def _other(config: pytest.Config, test: str, report: str) -> Result:
    path, _, name = test.partition("::")
    head, _, rest = report.partition("\n")
    is_bad_file = head in ("bad spec", "bad export")
    status = "bad_spec" if is_bad_file else "failed"
    return Result.model_validate(
        {"spec": _text(shown_path(config.rootpath / path)), "name": _text(name)}
        | {"status": status, "found": status, "message": _text(rest if is_bad_file else report)}
    )


def _text(text: str) -> str:
    """A file's name need not be UTF-8."""
    return text.encode(errors="backslashreplace").decode()
