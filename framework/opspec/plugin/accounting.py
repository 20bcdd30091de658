"""A pytest run's account: what it collected and selected, against the results that came in."""

from collections.abc import Iterator, Sequence

import pytest

from opspec.plugin import request
from opspec.plugin.collection import get_collection_facts
from opspec.result.account import Account, Gap, count_tests
from opspec.result.format import Result
from opspec.result.status import is_judged
from opspec.run.discovery import describe_voids

_SELECTING = {"keyword": "-k", "markexpr": "-m", "deselect": "--deselect", "lf": "--lf"}


def make_account(
    session: pytest.Session, results: Sequence[Result], finished: int, stop: str
) -> Account:
    """Sets a run's results against what it collected.

    `finished` counts all tests. `stop` is the message of what ended the run, if anything did.
    """
    config, found = session.config, get_collection_facts(session.config)
    account = Account(dict(found["asked"]), waivers=list(_find_waivers(config, results)))
    for each in results:
        account.record(each.target, each.status)
        if each.target and each.target not in found["asked"]:  # no xdist worker lived to say
            account.ask(each.target)
    account.gaps += filter(None, [_find_early_end(session, finished, stop)])
    account.gaps += (Gap("not judged", why) for why in found["idle_kernels"])
    account.gaps += (Gap("not judged", why) for why in _find_voids(config) if account.asked)
    is_shard = bool(found["dealt"])
    reasons = {each.target: each.headline for each in results if not is_judged(each.status)}
    account.close(reasons, found["lacking_devices"], is_shard)
    if not (account.asked or account.gaps or account.has_failure or found["other_shards"]):
        account.gaps += filter(None, [_find_empty_selection(session)])
    is_empty_shard = (
        found["other_shards"] and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED
    )
    if session.exitstatus and not account.exit_status("run") and not is_empty_shard:
        account.gaps.append(blame_pytest(session))
    return account


def blame_pytest(session: pytest.Session) -> Gap:
    """The gap that explains a status which another plugin set, as --max-warnings does."""
    return Gap("failed", "pytest's own output says why", status=int(session.exitstatus))


def _find_voids(config: pytest.Config) -> Iterator[str]:
    named, folders = request.list_named_paths(config), request.list_spec_folders(config)
    if request.takes_every_yaml(config):
        return describe_voids(named)
    inside = [path for path in named if any(map(path.is_relative_to, folders))]
    return describe_voids(
        inside, [each for each in folders if any(map(each.is_relative_to, named))]
    )


def _find_waivers(config: pytest.Config, results: Sequence[Result]) -> Iterator[str]:
    found = get_collection_facts(config)
    if count := found["other_dtypes"]:
        yield f"{request.spell_option(config, 'dtype')} left out {count_tests(count)}"
    count = found["tests"] - found["other_shards"] - sum(found["asked"].values())
    if count > 0:
        yield f"{_name_selection(config) or 'a plugin'} left out {count_tests(count)}"
        if found["asked"] and found["emptied_targets"]:
            yield f"no test was left on {', '.join(found['emptied_targets'])}"
    elif config.getoption("lf", None) and found["asked"]:  # it leaves tests uncollected
        yield "--lf asked only for the tests that failed last time, if any did"
    if config.getoption("opspec_layers") is False:
        yield f"{request.spell_option(config, 'no-layers')} judged each graph only as a whole"
    if count := sum(each.overwrote for each in results):
        yield f"{count_tests(count)} changed an input, as the liberty overwrite allows"


def _name_selection(config: pytest.Config) -> str:
    return " and ".join(word for name, word in _SELECTING.items() if config.getoption(name, None))


def _find_early_end(session: pytest.Session, finished: int, stop: str) -> Gap | None:
    status, left = int(session.exitstatus), session.testscollected - finished
    if status == pytest.ExitCode.USAGE_ERROR:
        return Gap("refused", stop or "the command line has a mistake", status=status)
    abrupt = status in (pytest.ExitCode.INTERRUPTED, pytest.ExitCode.INTERNAL_ERROR)
    if left <= 0 and not abrupt and (not stop or status == 0):
        return None
    why = stop or str(session.shouldfail or session.shouldstop or "pytest stopped")
    if left > 0:
        why += f"; {left:,} of {session.testscollected:,} tests did not run"
    return Gap("cut short", why, status=status or int(pytest.ExitCode.INTERRUPTED))


def _find_empty_selection(session: pytest.Session) -> Gap | None:
    """The gap of a run that selected no case. None if the run was for other tests."""
    config, found = session.config, get_collection_facts(session.config)
    asked = request.asks_for_specs(config, bool(found["specs"] or found["exports"]))
    # The last failures may all have been other tests.
    if not asked or (config.getoption("lf", None) and session.testscollected):
        return None
    return Gap("nothing tested", _explain_empty_selection(config), status=int(session.exitstatus))


def _explain_empty_selection(config: pytest.Config) -> str:
    found = get_collection_facts(config)
    if found["tests"]:
        used = _name_selection(config)
        return f"every case was deselected{f' by {used}' if used else ''}"
    if not found["specs"]:
        return request.explain_no_spec(config)
    if found["other_dtypes"]:
        return f"no case has the dtype {', '.join(config.getoption('opspec_dtype'))}"
    if found["unchosen"]:
        return f"the level '{config.getoption('opspec_level') or 'default'}' selects no case"
    return "these specs have no `graph`, only definitions"
