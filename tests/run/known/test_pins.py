"""Entries that say how wrong a result is, with which data, or that it is inconclusive."""

import numpy as np
import pytest
import yaml

from faulty import outcome_saying
from opspec.result.findings import WrongValues
from opspec.result.outcome import Outcome, Verdict, combine_attempts
from support import case_of

RIGHT = Outcome.from_verdict(Verdict("passed"))
BLIND = outcome_saying("inconclusive", "compare", "y could hold nearly anything")
CRASH = outcome_saying("crash", "run", "SIGSEGV")


def wrong(count=120, error=0.5, nan=0, outputs="y"):
    """Of 1,000 elements."""
    figures = tuple(WrongValues(name, 1000, count, nan, error) for name in outputs)
    return Outcome.from_verdict(Verdict("wrong_result", 9, findings=figures))


def ended(given=RIGHT, **further):
    parts = {"given": given, **further}
    return combine_attempts([Outcome(**{**vars(o), "data_set": name}) for name, o in parts.items()])


def outcome_of(suite, outcome, **options):
    return suite.run(outcome, **options)["a[f32-N1-cpu]"]


@pytest.mark.parametrize(
    ("pin", "outcome", "is_known"),
    [
        ("y: '12%, off by 0.5'", wrong(), True),
        ("y: '12%, off by 0.5'", wrong(124, 0.9), True),
        ("y: '12%, off by 0.5'", wrong(130), False),
        ("y: '12%, off by 0.5'", wrong(110), False),
        ("y: '12%, off by 0.5'", wrong(error=1.1), False),
        ("y: '12%, off by 0.5'", wrong(error=0.2), False),
        ("y: '12%, off by 0.5'", wrong(nan=1), False),
        ("y: '12%, off by 0.5'", wrong(outputs="z"), False),
        ("y: '12%, off by 0.5'", wrong(outputs="yz"), False),
        ("y: '12 %  Off By 5E-1'", wrong(), True),
        ("y: '9% to 16%, off by up to 2 or not finite'", wrong(160, 2, nan=7), True),
        ("y: '9% to 16%, off by up to 2 or not finite'", wrong(161), False),
        ("y: '12%, not finite'", wrong(nan=120), True),
        ("y: '12%, not finite'", wrong(nan=119), False),
        ("y: up to 20%", wrong(1, 1e9, nan=1), True),
        ("'y, z': 12%", wrong(outputs="yz"), True),
        ("'y, z': 12%", wrong(), False),
        ("'*': 12%", wrong(outputs="yz"), True),
        ("y: 12%", CRASH, False),
        ("y: 12%", BLIND, False),
        ("y: 12%", ended(wrong(), whole=RIGHT), True),
        ("y: 12%", ended(wrong(), whole=wrong()), False),
        ("y: 12%, y with whole: 50%", ended(wrong(), whole=wrong(500)), True),
        ("y: 12%, y with whole: 50%", ended(wrong(500), whole=wrong()), False),
        ("y: 12%, y with whole: 50%", ended(wrong(), whole=RIGHT), False),
        ("y: 12%, y with whole: 50%", wrong(), True),
        ("y: 12%, y with whole: up to 50%", ended(wrong(), whole=RIGHT), True),
        ("y with any: 12%", ended(wrong(), whole=wrong(), ties=wrong()), True),
        # Data sets that an entry need not name: it covers them while they may show its fault.
        ("y: 12%", ended(wrong(), whole_all=wrong(900, 30)), True),
        ("y: '12%, off by 0.5'", ended(wrong(), large=wrong(nan=120), sides=RIGHT), True),
        ("y: 12%", ended(wrong(), large=wrong(900, nan=900)), False),
        ("y: '12%, off by 0.01'", ended(wrong(error=0.01), large=wrong(nan=120)), False),
        ("y: '12%, off by 1e-4'", ended(wrong(error=1e-4), large=wrong(error=0.02)), True),
        ("y: '12%, off by 1e-4'", ended(wrong(error=1e-4), large=wrong(error=2)), False),
        ("y: 12%", ended(wrong(), small=wrong(), large=wrong(900)), False),
        ("y: 12%", ended(wrong(), large=wrong(outputs="yz")), False),
        ("y: 12%, y with large: 20%", ended(wrong(), large=wrong()), False),
        ("y with any: 12%", ended(wrong(), large=RIGHT, sides=wrong(200)), True),
        ("y: up to 12%", ended(RIGHT, extremes=wrong(100)), True),
        ("y: up to 12%", ended(RIGHT, extremes=wrong(200)), False),
    ],
)
def test_a_pin_allows_only_what_it_says(suite, pin, outcome, is_known):
    suite.know(f"spec: a, wrong: {{{pin}}}")
    assert outcome_of(suite, outcome).status == ("known_failure" if is_known else outcome.status)


def test_an_entry_with_data_also_covers_what_a_supplementary_data_set_shows(suite):
    suite.know("spec: a, data: wide")
    assert outcome_of(suite, ended(wide=wrong(), large=wrong(500))).status == "known_failure"
    assert outcome_of(suite, ended(wide=wrong(), ties=wrong())).status == "wrong_result"
    assert outcome_of(suite, ended(wide=wrong(), large=CRASH)).status == "crash"


def test_the_report_sets_the_figures_against_the_pin(suite):
    suite.know("spec: a, wrong: {y: '12%, off by 0.5', y with whole: 3%}")
    outcome = outcome_of(suite, ended(wrong(), whole=wrong(400, 31, nan=2, outputs="yz")))
    assert outcome.data_set == "whole"
    assert outcome.message.splitlines()[2:] == [
        "this is not what the known failure pins:",
        "  y with whole: 40%, off by 31 or not finite; the entry has 3%",
        "  z with whole: 40%, off by 31 or not finite; the entry has it right",
        "known-failures.yaml:2:3: a different failure is known for this case",
    ]


@pytest.mark.parametrize(
    ("entries", "outcome", "status"),
    [
        (["stage: compare"], ended(wrong(), whole=wrong(999)), "known_failure"),
        (["stage: compare"], ended(whole=wrong()), "known_failure"),
        (["stage: compare"], ended(wrong(), whole=CRASH), "crash"),
        (["stage: compare"], BLIND, "inconclusive"),
        (["target: cpu"], BLIND, "inconclusive"),
        (["message: inconclusive"], BLIND, "known_failure"),
        (["message: inconclusive"], wrong(), "wrong_result"),
        (["message: inconclusive"], ended(BLIND, whole=wrong()), "wrong_result"),
        (["message: inconclusive"], RIGHT, "unexpected_pass"),
        (["message: inconclusive", "data: whole"], ended(BLIND, whole=wrong()), "known_failure"),
        (["data: whole"], ended(whole=wrong()), "known_failure"),
        (["data: whole"], ended(wrong(), whole=wrong()), "wrong_result"),
        (["data: whole"], ended(whole=wrong(), ties=wrong()), "wrong_result"),
        (["data: [Whole, ties]"], ended(whole=wrong(), ties=wrong()), "known_failure"),
        (["data: whole", "data: ties"], ended(whole=wrong(), ties=wrong()), "known_failure"),
        (["data: whole"], ended(whole=RIGHT), "unexpected_pass"),
        (["data: whole"], RIGHT, "passed"),
        (["data: whole, wrong: {y: 12%}"], ended(whole=wrong()), "known_failure"),
        (["data: whole, wrong: {y: 12%}"], ended(whole=wrong(500)), "wrong_result"),
        (["wrong: {y with whole: 12%}"], RIGHT, "passed"),
        (["wrong: {y: 12%}"], RIGHT, "unexpected_pass"),
        (["wrong: {y: 12%}"], ended(wrong(), whole=BLIND), "inconclusive"),
    ],
)
def test_each_data_set_needs_an_entry_of_its_kind(suite, entries, outcome, status):
    suite.know(*(f"spec: a, {keys}" for keys in entries))
    assert outcome_of(suite, outcome).status == status


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("wrong: {y: 12}", "expected how wrong it is, such as '12%, off by 0.5'"),
        ("wrong: {y: 120%}", "no more than 100%"),
        ("wrong: {y: 9% to 3%}", "a range goes from low to high"),
        ("wrong: {y z: 1%}", "expected outputs such as"),
        ("wrong: {y with hole: 1%}", "unknown data set 'hole'; did you mean 'whole'?"),
        ("wrong: {}", "wrong needs an output"),
        ("stage: compile, wrong: {y: 1%}", "no result is wrong in the compile stage"),
        ("data: spars", "did you mean 'sparse'?"),
    ],
)
def test_a_bad_pin_is_refused_at_its_line(suite, keys, message):
    suite.know(f"spec: a, {keys}")
    outcome = outcome_of(suite, wrong())
    assert outcome.status == "bad_spec"
    assert outcome.message.startswith("known-failures.yaml:2:") and message in outcome.message


def test_update_writes_a_pin_for_each_data_set(suite):
    outcome = ended(wrong(), whole=wrong(500, nan=500), ties=RIGHT, wide=BLIND)
    pinned, blind = yaml.safe_load(suite.settle(outcome))["failures"]
    assert pinned["wrong"] == {
        "y": "6.8% to 18%, off by 0.05 to 5",
        "y with whole": "42% to 58%, not finite",
    }
    assert (blind["data"], blind["message"]) == ("wide", "inconclusive")
    assert not suite.covered(ended(wrong(240), whole=wrong(500, nan=500)))


def test_cases_that_are_wrong_in_unlike_measure_get_an_entry_each(suite):
    text = suite.settle(lambda test: wrong(900 if "f16" in test else 100))
    assert [each["where"] for each in yaml.safe_load(text)["failures"]] == ["T == f16", "T == f32"]
    assert not suite.covered(wrong(400))


def test_an_entry_with_no_pin_gets_one_when_asked(suite):
    suite.write("known-failures.yaml", "failures:\n- spec: a\n  reason: r  # stays\n")
    suite.run(wrong())
    assert "accepts any wrong result; --pin narrows it" in suite.update().stderr
    assert suite.update("--pin").exit_code == 0
    pin = "  wrong:\n    y: 6.8% to 18%, off by 0.05 to 5\n"
    assert suite.file.read_text() == f"failures:\n- spec: a\n{pin}  reason: r  # stays\n"


def test_the_figures_are_those_of_the_result():
    case = case_of("inputs: {x: 'full(f32[10], 4)'}\ngraph: {y: -x, z: x + x}\noutputs: [y, z]")
    y = np.array([-5, -7, np.nan, *[-4] * 7], np.float32)
    (seen,) = case.check({"y": y, "z": case.expected["z"]}).findings
    assert (seen.output, seen.size, seen.count, seen.not_finite, seen.error) == (
        "y",
        10,
        3,
        1,
        0.75,
    )


def test_a_pin_from_one_seed_holds_for_others_but_not_for_a_second_fault(suite):
    spec = "inputs: {x: 'f32[999]'}\ngraph: {y: x + x}"
    suite.write("a.yaml", spec)

    def outcome(seed, fault):
        case = case_of(spec, seed)
        verdict = case.check({"y": fault(case.expected["y"])})
        return Outcome.from_verdict(verdict)

    def clipped(y):
        return np.minimum(y, 1.8)

    suite.settle(outcome(0, clipped))
    assert all(suite.covered(outcome(seed, clipped), seed=seed) for seed in range(1, 30))
    assert not suite.covered(outcome(0, lambda y: np.maximum(clipped(y), -1.5)))
