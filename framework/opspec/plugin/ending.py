"""How a run ended: whether it was cut short or tested nothing, which every report has to say."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import pytest

from opspec.plugin import request
from opspec.plugin.collection import found_by


@dataclass(frozen=True)
class Ending:
    status: int = 0  # the exit status
    label: str = ""  # empty if the tests' own outcomes say it all
    why: str = ""

    def __str__(self) -> str:
        return f"{self.label}: {self.why}" if self.label else ""


def cut_short(session: pytest.Session, finished: int, stop: str) -> Ending | None:
    """`stop` is the message of what ended the run, if an exception did."""
    status, left = int(session.exitstatus), session.testscollected - finished
    if status == pytest.ExitCode.USAGE_ERROR:
        return Ending(status, "refused", stop or "the command line has a mistake")
    abrupt = status in (pytest.ExitCode.INTERRUPTED, pytest.ExitCode.INTERNAL_ERROR)
    if left <= 0 and not abrupt and not stop:
        return None
    why = stop or str(session.shouldfail or session.shouldstop or "pytest stopped")
    if left > 0:
        why += f"; {left:,} of {session.testscollected:,} tests did not run"
    elif not abrupt and status == 0:
        return None
    return Ending(status or int(pytest.ExitCode.INTERRUPTED), "cut short", why)


def nothing_tested(session: pytest.Session, skips: Sequence[str]) -> Ending | None:
    """For a run in which no case ran or was compiled. `skips` has each skipped case's reason."""
    config, found = session.config, found_by(session.config)
    asked = request.asks_for_specs(config, bool(found["specs"] or found["exports"]))
    # The last failures may all have been other tests.
    if not found["selected"] and (
        not asked or (config.getoption("lf", None) and session.testscollected)
    ):
        return None
    return Ending(int(session.exitstatus) or 1, "nothing tested", _why_none(config, skips))


def _why_none(config: pytest.Config, skips: Sequence[str]) -> str:
    found = found_by(config)
    if skips:
        reason, _ = Counter(skips).most_common(1)[0]
        return (
            f"every case was skipped{', one as it' if reason.startswith('needs') else ':'} {reason}"
        )
    if found["selected"]:
        return "no case gave a result"
    if found["tests"]:
        shard = request.spelt(config, "shard")
        options = {"keyword": "-k", "markexpr": "-m", "deselect": "--deselect", "lf": "--lf"}
        options["opspec_shard"] = shard
        used = " and ".join(word for name, word in options.items() if config.getoption(name, None))
        return f"every case was deselected{f' by {used}' if used else ''}"
    if not found["specs"]:
        return request.no_spec_text(config)
    if len(found["unchosen"]) < found["specs"] and (dtypes := config.getoption("opspec_dtype")):
        return f"no case has the dtype {', '.join(dtypes)}"
    if found["unchosen"]:
        return f"the level '{config.getoption('opspec_level') or 'default'}' selects no case"
    return "these specs have no `graph`, only definitions"
