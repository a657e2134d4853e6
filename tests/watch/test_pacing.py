"""Which steps get a snapshot."""

import itertools

import pytest

from leaklint.runtime.probe.pacing import Pacing
from leaklint.runtime.tracking.rises import LEAK_RISES


def test_a_snapshot_that_is_refused_is_not_tried_at_each_return():
    pacing = Pacing(closeness=1)
    kind, tries = pacing.kind("job.py:1"), 0
    for _ in range(10_000):
        kind.count += 4
        tries += pacing.is_unseen(kind)
    assert 0 < tries < 100


def test_a_short_rise_after_a_warm_up_gets_enough_snapshots_to_be_judged():
    pacing, late = Pacing(closeness=1), 0
    kind = pacing.kind("job.py:1")
    for kind.count in range(1, 100):
        used = 60_000 * (kind.count > 6) + 3000 * max(kind.count - 50, 0)
        if pacing.is_due(kind, used, 0):
            pacing.note_snapshot(kind, 0, 0)
            late += kind.count > 50 and pacing.is_urgent(kind)
    assert late > LEAK_RISES


def test_loops_that_take_turns_share_their_snapshots():
    def snapshots(loops):
        pacing, used = Pacing(closeness=1), 0
        kinds = [pacing.kind(f"job.py:{n}") for n in range(loops)]
        for kind in itertools.islice(itertools.cycle(kinds), 500 * loops):
            for _ in range(40):
                kind.count, used = kind.count + 1, used + 1000
                if kind.count % 8 == 1 and pacing.is_due(kind, used, 0):
                    pacing.note_snapshot(kind, 0, 0)
        return pacing.snapshots

    assert snapshots(3) < 1.5 * snapshots(1)


@pytest.mark.parametrize("rate", [0, 2000])
def test_steps_never_go_far_unseen_while_the_walks_are_behind(rate):
    pacing, taken = Pacing(closeness=1), []
    kind = pacing.kind("job.py:1")
    for kind.count in range(1, 30_000):
        if pacing.is_due(kind, rate * min(kind.count, 300), 0) and pacing.is_urgent(kind):
            pacing.note_snapshot(kind, 0, 0)
            taken.append(kind.count)
    assert taken[0] <= 4 and len(taken) <= 24
    assert all(after <= 4 * before for before, after in itertools.pairwise([*taken, kind.count]))


@pytest.mark.parametrize("bound", [120, 200, 300, 500])
def test_two_snapshots_soon_follow_the_end_of_a_long_rise(bound):
    pacing, level = Pacing(closeness=1), 0
    kind = pacing.kind("job.py:1")
    for kind.count in range(1, round(1.15 * bound) + 20):
        if pacing.is_due(kind, 2000 * min(kind.count, bound), 0) and pacing.is_urgent(kind):
            pacing.note_snapshot(kind, 0, 0)
            level += kind.count >= bound
    assert level >= 2


def test_a_rise_of_some_mebibytes_is_followed_although_the_budgets_are_spent():
    pacing, taken = Pacing(closeness=1), [0]
    kind = pacing.kind("job.py:1")
    pacing.note_snapshot(kind, 1000, 0)
    for kind.count in range(1, 40):
        # Tracing counts few of the later steps.
        used = 10_000 * kind.count + 2**20 * max(kind.count - 20, 0)
        if pacing.is_due(kind, used, 0) and pacing.is_urgent(kind):
            pacing.note_snapshot(kind, 0, 0)
            taken += [used] * (used > taken[-1] + 2**20)
    assert len(taken) > LEAK_RISES
