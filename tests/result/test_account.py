"""The account alone: which counts and gaps give which exit status."""

from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opspec.result.account import Account, Command, Gap
from opspec.result.status import Status, is_judged


def account_of(*statuses, asked=None, **facts):
    account = Account({"cpu": len(statuses) if asked is None else asked})
    for status in statuses:
        account.record("cpu", status)
    account.close(**facts)
    return account


@pytest.mark.parametrize(
    ("account", "run", "merge"),
    [
        (account_of("passed", "unsupported", "skipped"), 0, 0),
        (account_of("known_failure", "unsupported"), 0, 0),
        (account_of("compiled"), 0, 0),
        (account_of("passed", "wrong_result"), 1, 0),
        (account_of("unsupported", "skipped"), 1, 2),
        (account_of("unsupported", is_shard=True), 0, 0),
        (account_of("passed", "too_large"), 1, 2),
        (account_of("passed", "no_device"), 1, 2),
        (account_of("passed", asked=2), 1, 2),
        (account_of(asked=0), 1, 2),
        (account_of("known_failure", lacking_devices={"cpu": "no device"}), 1, 2),
        (Account(gaps=[Gap("refused", "why", status=4)]), 4, 2),
    ],
)
def test_status_0_means_that_all_was_judged(account, run, merge):
    assert (account.exit_status("run"), account.exit_status("merge")) == (run, merge)


@given(st.lists(st.sampled_from(get_args(Status)), max_size=4), st.sampled_from(get_args(Command)))
def test_no_command_is_green_on_a_target_that_neither_judged_nor_compiled(statuses, command):
    if account_of(*statuses).exit_status(command) == 0:
        assert any(is_judged(status) or status == "compiled" for status in statuses)
        assert not {"no_device", "too_large"} & set(statuses)


def test_it_says_what_was_not_judged():
    lines = account_of("passed", "compiled", "compiled", "unsupported").format_lines()
    totals = "judged 1 of 4 tests; 2 only compiled, 1 unsupported"
    assert lines == [totals, "only compiled, and not run: cpu"]
