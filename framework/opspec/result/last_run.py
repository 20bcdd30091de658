"""The record of the last run that pytest's cache keeps, for `opspec known-failures update`."""

from collections.abc import Mapping
from pathlib import Path

from opspec.result.format import Results

LAST_RUN = "opspec/last-run"


def encode_last_run(results: Results) -> dict[str, str]:
    """A run's results as they are cached, without the passes and the pictures."""
    (run,) = results.runs
    telling = [each for each in results.results if each.status != "passed"]
    telling = [each.model_copy(update={"heat_maps": []}) for each in telling]
    kept = Results.of([run.model_copy(update={"count": len(telling)})], telling)
    return {"folder": str(Path.cwd()), "results": kept.text()}


def decode_last_run(recorded: Mapping[str, str]) -> tuple[Results, Path]:
    """A cached run's results, and the folder that their paths start from."""
    return Results.model_validate_json(recorded["results"]), Path(recorded["folder"])
