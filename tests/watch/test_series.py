"""How series of sizes are judged, wherever their samples happen to fall."""

import itertools
import random

import pytest

from leaklint.runtime.messages import (
    Clues,
    Counters,
    Description,
    Garbage,
    Progress,
    Started,
    Survey,
)
from leaklint.runtime.meter import Amount
from leaklint.runtime.tracking.holdings import rising, variation
from leaklint.runtime.tracking.rises import Course, Rise, rise_of
from leaklint.runtime.tracking.sources import Sources
from leaklint.runtime.tracking.steps import OPTIMIZER_STEPS, TIME
from leaklint.runtime.tracking.surveyor import EVERYTHING
from leaklint.runtime.tracking.timeline import Moment, Timeline
from leaklint.watch import unheld, verdict
from leaklint.watch.ledger import Ledger
from leaklint.watch.process import Process
from leaklint.watch.rows import Row
from leaklint.watch.storing import seen_to_store
from leaklint.watch.supervisor import Observation
from leaklint.watch.tree import Tree


def test_a_graph_that_grows_rarely_is_no_history_of_numbers():
    timeline = Timeline()
    timeline.moments = [Moment(n, n, {"job.py:3": 1000 * n}, 0, 0) for n in range(9)]
    for kind, is_noticeable in (("nodes", True), ("bytes", False)):
        rise = rise_of([(n, Amount(**{kind: 5 * n})) for n in range(9)], timeline)
        assert (rise.course, rise.is_noticeable) == (Course.LEAK, is_noticeable)


@pytest.mark.parametrize(
    ("jumps", "is_spread"),
    [
        ([1, 1, 1, 1, 2, 4, 12, 40, 150], True),  # steady growth, sampled ever more seldom
        ([5, 2, 70_000, 1, 2, 2_400, 13, 4, 7, 4], False),  # an import, and then odds and ends
        ([16, 16, 16, 16, 16, 400], False),  # a model is built, and later a second one
    ],
)
def test_a_rise_is_spread_only_if_no_few_jumps_make_it(jumps, is_spread):
    sizes = [Amount(size) for size in itertools.accumulate([0, 1, *jumps])]
    assert Rise(Course.LEAK, [*enumerate(sizes)], len(jumps)).is_spread is is_spread


@pytest.mark.parametrize(
    ("sizes", "is_a_leak"),
    [
        ([0, 245, 295, 264, 241, 264, 245, 234, 264, 314, 314, 508, 546], False),
        ([0, 245, 295, 264, 341, 464, 445, 634, 764, 914, 1314, 1808, 2546], True),
    ],
)
def test_a_batch_of_varying_size_leaks_only_if_it_outgrows_that(sizes, is_a_leak):
    timeline = Timeline()
    timeline.moments = [Moment(n, n, {OPTIMIZER_STEPS: n}, 0, 0) for n in range(len(sizes))]
    points = [(n, Amount(bytes=100 * size)) for n, size in enumerate(sizes)]
    assert (rise_of(points, timeline, noise=variation(points)).course is Course.LEAK) == is_a_leak


@pytest.mark.parametrize(
    ("nodes", "is_in_doubt"), [([5, 50, 400, 1500, 6000, 12_000], True), ([0, 12_000], False)]
)
def test_a_graph_that_grows_until_the_walk_ends_is_in_doubt(nodes, is_in_doubt):
    timeline = Timeline()
    for count in nodes:
        changes, cut = [(EVERYTHING, Amount(nodes=count))], ["state"] * (count == 12_000)
        timeline.add(Survey(OPTIMIZER_STEPS, Progress(0, 0, ()), Counters(), changes, [], cut))
    assert verdict.has_outgrown_the_walk(timeline) == is_in_doubt


def course_of(sizes, steps, seconds, lapses):
    """Judge a list that has so many entries of 50 KB after each count of a loop's steps."""
    timeline = Timeline()
    moments = zip(steps, seconds, lapses, strict=True)
    timeline.moments = [Moment(at, at, {"job.py:1": n}, gaps, 0) for n, at, gaps in moments]
    points = [(n, Amount(bytes=50_000 * size, objects=size)) for n, size in enumerate(sizes)]
    return rise_of(points, timeline).course


def test_a_loops_own_last_steps_are_no_later_work():
    steps = [2, 4, 8, 16, 24, 32, 41, 50, 60]
    seconds = [0.001 * n for n in steps[:-1]] + [0.15]
    assert course_of([*steps[:-1], 0], steps, seconds, [0] * 9) is Course.LEAK


@pytest.mark.parametrize(("exact", "course"), [(7, Course.BRIEF), (8, Course.LEVELLED)])
def test_a_level_that_only_the_counted_steps_show_needs_a_rise_without_gaps(exact, course):
    steps = [2, 4, 8, 16, 64, 160, 210, 550, 1000, 1500]
    seconds = [0, 0.01, 0.02, 0.03, 0.1, 0.2, 0.3, 0.6, 0.7, 0.8]
    lapses = [int(n >= exact) for n in range(10)]
    assert course_of([min(n, 300) for n in steps], steps, seconds, lapses) is course


@pytest.mark.parametrize(("last", "course"), [(300, Course.BRIEF), (363, Course.LEAK)])
def test_a_rise_that_stands_still_after_a_long_gap_is_not_accused(last, course):
    steps = [2, 4, 8, 12, 16, 21, 581, 644]
    seconds = [0.01 * n for n in steps[:6]] + [1.2, 1.6]
    assert course_of([*steps[:6], 300, last], steps, seconds, [0] * 6 + [1, 2]) is course


def test_one_sighting_does_not_outweigh_the_line_that_names_a_holder():
    holder = Description("batch", "batch", (), containers=[1000])
    sightings = [[(1000, "job.py:2", n, n, n)] for n in (1, 3)]
    assert [seen_to_store(holder, stores)[1] for stores in sightings] == [False, True]


@pytest.mark.parametrize("rises", [2, 3, 8])
@pytest.mark.parametrize(("later", "course"), [(0, Course.ENDED), (2, Course.LOADED)])
def test_a_rise_whose_last_sample_was_taken_in_training_is_not_accused(rises, later, course):
    timeline = Timeline()
    timeline.moments = [Moment(n, n, {"job.py:1": 100 * n}, n, 0) for n in range(rises)]
    for n in range(rises, rises + later + 1):
        trained = 50 * (n - rises + 1)
        steps = {"job.py:1": 100 * rises, "job.py:5": trained}
        timeline.moments.append(Moment(n, n, steps, rises, 4 * trained))
    sizes = [100 * min(n, rises) for n in range(len(timeline.moments))]
    points = [(n, Amount(bytes=50_000 * size, objects=size)) for n, size in enumerate(sizes)]
    assert rise_of(points, timeline).course is course


@pytest.mark.parametrize(("late_rate", "is_spread"), [(1, True), (0.3, False)])
@pytest.mark.parametrize("unit", [10**4, 10**5])
def test_a_rise_at_one_rate_is_spread_however_few_its_late_samples(unit, late_rate, is_spread):
    steps = [*range(1, 12), 500, 800]
    timeline = Timeline()
    timeline.moments = [Moment(n, n, {"job.py:1": n}, 0, 0) for n in steps]
    sizes = [min(n, 11) + late_rate * max(n - 11, 0) for n in steps]
    points = [(n, Amount(object_bytes=round(size * unit))) for n, size in enumerate(sizes)]
    assert rise_of(points, timeline).is_spread is is_spread


def test_a_trickle_after_one_jump_is_not_spread():
    timeline = Timeline()
    timeline.moments = [Moment(n, n, {"job.py:1": n}, 0, 0) for n in range(12)]
    sizes = [5_000_000 * (n > 3) + 5000 * n for n in range(12)]
    points = [(n, Amount(object_bytes=size)) for n, size in enumerate(sizes)]
    assert not rise_of(points, timeline).is_spread


@pytest.mark.parametrize(
    ("mebibytes", "course"),
    [
        ([0, 2, 4, 6, 8, 10, 2, 40, 80, 1, 2, 3], Course.BRIEF),
        ([0, 2, 4, 6, 9, 12, 16, 22, 30, 1, 6, 22, 39], Course.COLLECTED),
        ([0, 3, 6, 9, 12, 0, 1, 2, 3, 4, 6, 7, 8, 9, 10, 11], Course.BRIEF),
        ([0, 1, 2, 3, 4, 0, 1, 2, 3, 4, 6, 7, 8, 9, 10, 11], Course.LEAK),
    ],
    ids=["with few samples", "and rises again", "a little, as before", "more than before"],
)
def test_garbage_is_judged_with_what_a_collection_has_freed(mebibytes, course):
    timeline = Timeline()
    clues = Clues(garbage=Garbage(9 * 2**20, Description("orphans", "garbage", ())))
    for n, size in enumerate(mebibytes):
        collections = sum(a > b for a, b in itertools.pairwise(mebibytes[: n + 1]))
        counters = Counters(used=(100 + size) * 2**20, collections=collections)
        moment = Moment(n, n, {"job.py:1": 10 * n}, 0, 0, counters, kind="job.py:1", clues=clues)
        timeline.moments.append(moment)
        timeline.surveyed.append(n)
    assert unheld.native(timeline, False, []).course is course


@pytest.mark.parametrize(("rate", "course"), [(10, Course.BRIEF), (1000, Course.LEAK)])
def test_one_jump_does_not_make_a_leak_of_a_trickle(rate, course):
    timeline, holder = Timeline(), Description("trainer", "trainer", ())
    for n in (*range(1, 12), 20, 40, 80):
        amount = Amount(bytes=500_000 * (n > 8) + rate * n)
        progress, counters = Progress(n, n, ((OPTIMIZER_STEPS, n),)), Counters()
        timeline.add(Survey(OPTIMIZER_STEPS, progress, counters, [("trainer", amount)], [holder]))
    assert [growth.rise.course for growth in rising(timeline)] == [course]


def native_course(*samples, traced=150):
    """Judge samples of seconds, steps, native KiB, the kind of step, and whether the script was running."""
    timeline = Timeline()
    for n, (seconds, steps, size, kind, is_running) in enumerate(samples):
        counters, lapses = Counters(used=2**27 + round(size * 1024)), n * (steps > traced)
        moment = Moment(seconds, seconds, {"job.py:1": steps}, lapses, 0, counters, kind=kind)
        timeline.moments.append(moment._replace(stack=["job.py:2"] * is_running))
        timeline.surveyed.append(n)
    rise = unheld.native(timeline, False, [])
    return rise and rise.course


STEPS = (2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 18, 23, 65, 89, 116, 150, 200)


def test_what_exit_handlers_free_does_not_hide_a_native_leak():
    loop = [(n / 150, n, 52 * n, "job.py:1", True) for n in STEPS]
    exits = [(1.7, 8700, TIME), (2.2, 9600, TIME), (2.3, 8700, "")]
    end = [(seconds, 200, size, kind, False) for seconds, size, kind in exits]
    assert native_course(*loop, *end) is Course.LEAK


@pytest.mark.parametrize(("half_life", "course"), [(50, Course.SLOWING), (5, None)])
def test_native_memory_that_still_rises_ever_more_slowly_is_doubted(half_life, course):
    loop = [(n / 150, n, 9000 * (1 - 0.5 ** (n / half_life)), "job.py:1", True) for n in STEPS]
    assert native_course(*loop) is course


@pytest.mark.parametrize("last", [330, 440, 625])
@pytest.mark.parametrize("last_kind", ["job.py:1", OPTIMIZER_STEPS])
@pytest.mark.parametrize(("kibibytes", "course"), [(1100, Course.BRIEF), (900, None)])
def test_the_least_native_leak_does_not_depend_on_the_last_snapshots(
    last, last_kind, kibibytes, course
):
    samples = [(n, "job.py:1") for n in (*STEPS[:12], 40, 70, 120, 230)] + [(last, last_kind)]
    timeline = Timeline()
    for n, kind in [*samples, (625, "")]:
        counters = Counters(used=2**27 + kibibytes * 1024 * n // 625 * bool(kind))
        timeline.add(Survey(kind, Progress(n, n, (("job.py:1", n),)), counters, [], []))
    rise = unheld.native(timeline, False, [])
    assert (rise and rise.course) is course


def test_a_snapshot_while_an_error_ends_the_job_does_not_hide_a_leak():
    timeline, holder = Timeline(), Description("kept", "kept", ())
    samples = [("job.py:1", n, n) for n in (*STEPS[:12], 34)] + [(TIME, 37, 0), ("", 37, 37)]
    for kind, n, entries in samples:
        changes = [("kept", Amount(bytes=2000 * entries, objects=entries))]
        progress, stack = Progress(n, n, (("job.py:1", n),)), ["job.py:2"] * (kind == "job.py:1")
        timeline.add(Survey(kind, progress, Counters(), changes, [holder], stack=stack))
    assert [growth.rise.course for growth in rising(timeline)] == [Course.LEAK]


@pytest.mark.parametrize(("kept", "is_a_leak"), [(0, False), (20_000, True)])
def test_a_buffer_is_no_part_of_the_growth_that_no_one_holder_shows(kept, is_a_leak):
    """The optimizer's steps catch the buffer in its first filling, and then after a result was added."""
    early, late = STEPS[:12], (122, 123, 222)
    timeline, holder = Timeline(), Description("buffer", "buffer", ())
    for n in (*early, 29, 32, 45, 59, 75, 89, 105, 119, *late):
        kind = OPTIMIZER_STEPS if n in (*early, *late) else "job.py:1"
        buffer = Amount(bytes=10**5 * (n % 30), objects=n % 30)
        whole = buffer.plus(Amount(bytes=3 * 10**6 * (n > 30) + kept * n))
        progress = Progress(n, n, ((OPTIMIZER_STEPS, n), ("job.py:1", n)))
        changes = [("buffer", buffer), (EVERYTHING, whole)]
        timeline.add(Survey(kind, progress, Counters(), changes, [holder]))
    assert any(growth.rise.course is Course.LEAK for growth in rising(timeline)) is is_a_leak


def drawn_steps(draw, end):
    """Return the steps of snapshots that lie ever further apart."""
    steps = [*range(1, 8)]
    while (following := round(steps[-1] * draw.uniform(1.1, 3.2))) < end:
        steps.append(following)
    return steps


def test_the_least_native_leak_is_never_cleared_wherever_the_snapshots_fall():
    draw, cleared = random.Random(0), []
    for _ in range(500):
        steps = drawn_steps(draw, end := draw.choice([60, 200, 625]))
        timeline, rate = Timeline(), 1.1 * unheld.LEAST_NATIVE_BYTES / (end - 4)
        for n in (*steps, end):
            kind = draw.choice(["job.py:1", OPTIMIZER_STEPS]) * (n < end)
            progress = Progress(n, n, (("job.py:1", n), (OPTIMIZER_STEPS, n)))
            used = 2**27 + round(rate * n + 100_000 * (n > 1) + draw.uniform(0, 2000)) * (n < end)
            timeline.add(Survey(kind, progress, Counters(used=used), [], []))
        cleared += [] if unheld.native(timeline, False, []) else [(*steps[7:], end)]
    assert cleared == []


@pytest.mark.parametrize(
    ("falls", "course"), [((210,), Course.LEAK), ((300,), Course.BRIEF), ((300, 400), None)]
)
def test_native_memory_that_may_have_been_freed_only_by_the_end_of_its_loop_is_not_dismissed(
    falls, course
):
    loop = [(n / 150, n, 80 * n, "job.py:1", True) for n in STEPS]
    assert native_course(*loop, *((n / 150, n, 0, "job.py:1", True) for n in falls)) is course


def test_a_holder_that_the_walk_finds_only_now_and_then_hides_no_growth(tmp_path):
    process, holder = Process(tmp_path / "1.messages"), Description("kept", "kept", ())
    process._take(Started(None, 1, 0, 0, True))
    for n in (*STEPS, 300, 380, 400):
        size = 80_000 * n * (n < 400)
        held = Amount(bytes=size * (n in (65, 89, 150)), objects=n * (n in (65, 89, 150)))
        progress, counters = Progress(n, n, (("job.py:1", n),)), Counters(used=2**27 + size)
        changes = [("kept", held), (EVERYTHING, held)]
        process._take(Survey("job.py:1", progress, counters, changes, [holder]))
    seen = Observation([], 1, 0, Tree(), tmp_path, {process.file: process})
    assert [row.kind for row in Ledger(seen, Sources()).rows if row.is_a_leak] == ["resident"]


def test_small_entries_are_not_judged_by_one_step_that_they_happen_to_span():
    timeline = Timeline()
    timeline.moments = [Moment(n, n, {"the calls of test()": int(n > 4)}, 0, 0) for n in range(8)]
    rise = rise_of([(n, Amount(object_bytes=2400 * n, objects=3 * n)) for n in range(8)], timeline)
    assert (rise.step, rise.is_noticeable) == (TIME, False)


@pytest.mark.parametrize(("nodes", "is_in_doubt"), [(3, True), (0, False)])
def test_a_small_graph_that_few_snapshots_saw_grow_is_doubted(nodes, is_in_doubt):
    timeline = Timeline()
    timeline.moments = [Moment(n, n, {"job.py:1": n}, 0, 0) for n in (50, 55, 60, 65, 92)]
    sizes = [Amount(bytes=3000 * n, nodes=nodes * n) for n in (0, 5, 10, 15, 42)]
    rise = rise_of([*enumerate(sizes)], timeline)
    row = Row("tensors", rise, timeline, None, holder=Description("total", "total", ()))
    assert (row.is_a_leak, row.is_in_doubt) == (False, is_in_doubt)


@pytest.mark.parametrize(("last", "is_cleared"), [(19_000, False), (10_200, True)])
def test_a_last_sample_far_above_the_noise_shows_no_level(last, is_cleared):
    loop = [(n / 100, n, 50 * n, "job.py:1", True) for n in (*STEPS[:12], 45, 65, 89, 116, 138)]
    sizes = (8500, 8200, 8600, 9100, 9000, 9500, 9900)
    timed = [(1.5 + n / 20, 138, size, TIME, True) for n, size in enumerate(sizes)]
    end = [(6, 193, last, "job.py:1", True), (9, 208, last, "", False)]
    assert (native_course(*loop, *timed, *end) is None) is is_cleared


@pytest.mark.parametrize(("left", "course"), [(12, Course.LEAK), (3, Course.ENDED)])
def test_a_graph_from_before_the_training_is_a_leak_only_if_it_is_kept(left, course):
    counts = [*((n, 0) for n in range(1, 13)), (12, 4), (12, 20), (12, 50)]
    timeline, points = Timeline(), []
    for n, (passes, trained) in enumerate(counts):
        timeline.moments.append(Moment(n, n, {"job.py:1": passes, OPTIMIZER_STEPS: trained}, 0, 0))
        size = left if trained else passes
        points.append((n, Amount(bytes=300_000 * size, nodes=10 * size)))
    assert rise_of(points, timeline).course is course


@pytest.mark.parametrize(("mebibytes", "noise"), [(20, 0), (20, 0.5), (200, 0), (200, 5)])
@pytest.mark.parametrize("warm_up", [0, 1])
def test_a_native_leak_is_never_cleared_for_gaps_in_its_traced_steps(mebibytes, noise, warm_up):
    draw, cleared = random.Random(0), []
    for _ in range(200):
        end, traced, samples = draw.choice([60, 200, 625, 5000]), draw.choice([20, 150]), []
        for n in (*drawn_steps(draw, end), end):
            size = mebibytes * (n / end + warm_up * min(n, 6) / 6) + draw.uniform(0, noise)
            counted, is_running = min(n, traced + (n - traced) // 20), n < end
            kind = draw.choice(["job.py:1", TIME if n > traced else "job.py:1"]) * is_running
            samples.append((n / 50, counted, 1024 * size * is_running, kind, is_running))
        cleared += [] if native_course(*samples, traced=traced) else [samples[7:]]
    assert cleared == []


@pytest.mark.parametrize(("nodes", "course"), [(1400, Course.ENDED), (0, Course.LEAK)])
def test_data_that_graphs_followed_is_not_accused_although_their_loop_went_unseen(nodes, course):
    timeline = Timeline()
    timeline.moments = [Moment(n / 100, n / 100, {"job.py:1": n}, 0, 0) for n in STEPS]
    timeline.moments.append(Moment(3, 3, {"job.py:1": 200}, 1, nodes))
    sizes = [Amount(bytes=50_000 * n, objects=n) for n in (*STEPS, 0)]
    assert rise_of([*enumerate(sizes)], timeline).course is course


@pytest.mark.parametrize(("last", "course"), [(300, Course.BRIEF), (484, Course.LEAK)])
def test_a_last_jump_far_short_of_the_steady_rate_is_not_accused(last, course):
    steps = [2, 4, 8, 12, 16, 22, 66, 198, 484]
    seconds = [0.001 * n for n in steps[:-1]] + [0.4]
    assert course_of([*steps[:-1], last], steps, seconds, [0] * 8 + [2]) is course


@pytest.mark.parametrize("period", [10, 100, 300])
def test_a_leak_that_comes_in_stairs_is_found_wherever_the_last_snapshots_fall(period):
    draw = random.Random(0)
    for _ in range(200):
        stairs = sorted([*range(1, 6), *draw.sample(range(6, 12), 3)])
        steps = [2, *(n * period + draw.randrange(period // 5) for n in stairs)]
        steps.append(steps[-1] + draw.randrange(2 * period))
        sizes = [1 + n // period for n in steps]
        assert course_of(sizes, steps, steps, [0] * len(steps)) is Course.LEAK, steps


def test_a_table_that_is_resized_in_lumps_has_not_stopped():
    sizes = {2: 464, 3: 496, 4: 528, 5: 560, 6: 784, 7: 816, 8: 848, 15: 1480, 27: 2656, 40: 3072}
    timeline = Timeline()
    timeline.moments = [Moment(n, n, {"job.py:1": n}, 0, 0) for n in sizes]
    points = [*enumerate(Amount(object_bytes=size, objects=n) for n, size in sizes.items())]
    assert rise_of(points, timeline).course is Course.LEAK


@pytest.mark.parametrize(("later", "course"), [((), Course.BRIEF), ((900, 1800), Course.LEVELLED)])
def test_a_holder_that_has_a_verdict_is_not_accused_as_a_part_of_the_whole(later, course):
    timeline, holder = Timeline(), Description("kept", "kept", ())
    for n in (2, 4, 8, 12, 16, 22, 66, 198, 484, *later):
        kept = Amount(bytes=2000 * min(n, 300), objects=min(n, 300))
        changes = [("kept", kept), (EVERYTHING, Amount(bytes=kept.bytes + n, objects=n))]
        seconds = min(n, 484) / 1000 + n / 10**5
        progress = Progress(seconds, seconds, (("job.py:1", n),), lapses=int(n > 484))
        timeline.add(Survey("job.py:1", progress, Counters(), changes, [holder]))
    assert [growth.rise.course for growth in rising(timeline)] == [course]


@pytest.mark.parametrize("kept", [0, 2000])
@pytest.mark.parametrize(
    ("large", "trained_from"),
    [
        (lambda n: Amount(bytes=10**6 * min(n, 60), objects=min(n, 60)), 0),
        (lambda n: Amount(bytes=10**6 * min(n, 12), objects=min(n, 12)), 12),
        (lambda n: Amount(bytes=10**8 * (n > 8) + n), 0),
        (lambda n: Amount(bytes=10**8 * (n > 500) + n), 0),
    ],
    ids=["a cache", "loaded data", "an early jump", "a late jump"],
)
def test_a_large_holder_hides_no_leak_that_no_one_holder_shows(large, trained_from, kept):
    timeline, holder = Timeline(), Description("large", "large", ())
    for n in (*STEPS, 300, 450, 700):
        changes = [("large", large(n)), (EVERYTHING, large(n).plus(Amount(bytes=kept * n + n)))]
        steps = ("job.py:1", n), (OPTIMIZER_STEPS, max(n - trained_from, 0))
        timeline.add(Survey("job.py:1", Progress(n, n, steps), Counters(), changes, [holder]))
    leaks = [growth for growth in rising(timeline) if growth.rise.course is Course.LEAK]
    assert [growth.holder.key for growth in leaks] == [EVERYTHING] * bool(kept)


def test_noisy_native_memory_that_ends_in_two_large_rises_is_not_cleared():
    mebibytes = {1: 9, 2: 19, 3: 9, 4: 13, 5: 20, 6: 24, 7: 8, 15: 26, 41: 56, 79: 92}
    loop = [(n / 50, n, 1024 * size, "job.py:1", True) for n, size in mebibytes.items()]
    assert native_course(*loop, (1.6, 80, 0, "", False)) is Course.BRIEF
