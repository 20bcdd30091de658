from hypothesis import given
from hypothesis import strategies as st

from opspec.run.schedule import Finish, Prepare, Schedule, deal_batches


def prepared(schedule, lane, memory=1):
    cases = schedule.next(lane).cases
    schedule.done(lane, dict.fromkeys(cases, memory))
    return cases


def test_batches_come_in_whole_rounds():
    assert list(map(len, deal_batches(130, 64, 2))) == [32, 33, 32, 33]
    assert deal_batches(2, 64, 16) == [[0], [1]]
    assert deal_batches(0, 64, 1) == []


@given(st.integers(0, 600), st.integers(1, 130), st.integers(1, 17))
def test_each_case_is_in_one_batch_and_none_is_too_large(cases, most, lanes):
    dealt = deal_batches(cases, most, lanes)
    assert sorted(n for batch in dealt for n in batch) == list(range(cases))
    assert all(0 < len(batch) <= most and batch == sorted(batch) for batch in dealt)


def test_a_rounds_batches_share_a_costly_spec_and_few_share_a_small_one():
    dealt = deal_batches(2000, 128, 16)
    assert {sum(n < 500 for n in batch) for batch in dealt} <= set(range(25, 40))
    assert sum(any(700 <= n < 710 for n in batch) for batch in dealt) <= 2


def test_a_lane_takes_its_own_cases_then_a_batch_and_only_then_anothers():
    schedule = Schedule(cases=8, most=2, lanes=2, max_memory=9)
    prepared(schedule, 0)
    steps = []
    while step := schedule.next(1):
        steps.append(getattr(step, "case", "batch"))
        schedule.done(1, dict.fromkeys(getattr(step, "cases", ()), 1))
    assert steps == ["batch", 2, 3, "batch", 4, 5, "batch", 6, 7, 0, 1]
    assert not schedule.has_more


def test_a_case_waits_until_there_is_memory_for_it():
    schedule = Schedule(cases=2, most=1, lanes=2, max_memory=10)
    prepared(schedule, 0, memory=6)
    prepared(schedule, 1, memory=5)
    assert (schedule.next(0), schedule.next(1), schedule.has_more) == (Finish(0), None, True)
    schedule.done(0, {})
    assert schedule.next(1) == Finish(1)


@given(st.data(), st.lists(st.integers(0, 10), max_size=20), st.integers(1, 6), st.integers(1, 4))
def test_each_case_ends_once_within_the_memory_and_a_death_costs_one(data, needs, most, lanes):
    schedule, doing, ended, blamed = Schedule(len(needs), most, lanes, 10), {}, [], []
    deadly = {n: kind for n, kind in ((3, Prepare), (7, Finish)) if n < len(needs)}
    while doing or schedule.has_more:
        for lane in set(range(lanes)) - doing.keys():
            if step := schedule.next(lane):
                doing[lane] = step
        assert sum(needs[step.case] for step in doing.values() if isinstance(step, Finish)) <= 10
        step = doing.pop(lane := data.draw(st.sampled_from(sorted(doing))))
        cases = step.cases if isinstance(step, Prepare) else [step.case]
        if any(deadly.get(n) is type(step) for n in cases):
            blamed += {schedule.lost(lane)} - {None}
        else:
            ended += cases if isinstance(step, Finish) else []
            schedule.done(lane, {n: needs[n] for n in cases if isinstance(step, Prepare)})
    assert sorted(blamed) == list(deadly) and sorted(ended + blamed) == list(range(len(needs)))
