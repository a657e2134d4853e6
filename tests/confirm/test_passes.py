"""A holder that each pass of a loop fills anew is judged within one pass."""

import pytest

from leaklint.confirm.passes import has_risen_again, in_one_pass
from leaklint.runtime.messages import Counters, Description, Progress, Survey
from leaklint.runtime.meter import Amount
from leaklint.runtime.tracking.rises import Course, rise_of
from leaklint.runtime.tracking.sources import Sources
from leaklint.runtime.tracking.timeline import Timeline
from leaklint.watch.process import Process
from leaklint.watch.rows import Row

JOB = """\
for epoch in range(20):
    total = 0
    for step in range(40):
        total += loss()
"""


@pytest.mark.parametrize(
    ("late", "course"),
    [
        ({795: 35}, Course.ENDED),
        ({}, Course.BRIEF),
        ({800: 40}, Course.BRIEF),
        ({659: 40, 795: 40}, Course.LEVELLED),
    ],
    ids=["refilled", "seen only between passes", "seen at a last step", "level"],
)
def test_samples_between_passes_show_no_level(tmp_path, late, course):
    (job := tmp_path / "job.py").write_text(JOB)
    outer, inner, holder = f"{job}:1", f"{job}:3", Description("total", "total", ())
    samples = [(inner, n, n) for n in (2, 3, 4, 5, 6, 8, 12, 17, 23, 31)]
    samples += [(outer, n, 40) for n in (80, 120, 160, 200, 320)]
    process = Process(tmp_path / "1.messages")
    for kind, n, size in [*samples, *((inner, *sample) for sample in late.items())]:
        lines = [(f"{job}:2", 1 + n // 40)] * (n > 40)
        progress = Progress(n, n, ((inner, n), (outer, n // 40)), lines=lines)
        changes = [("total", Amount(bytes=1000 * size, nodes=4 * size))]
        process._take(Survey(kind, progress, Counters(), changes, [holder]))
    rise = rise_of(process.timeline.points("total"), process.timeline)
    row = Row("tensors", rise, process.timeline, process, holder=holder)
    assert (rise.course, in_one_pass(row, inner, Sources()).rise.course) == (
        Course.LEVELLED,
        course,
    )


@pytest.mark.parametrize(
    ("sizes", "has_risen"),
    [([6, 10, 14, 18, 1, *[18] * 9], True), ([0, 0, *[18] * 12], False)],
    ids=["a saw whose later samples hit its tips", "made once"],
)
def test_a_saw_has_risen_again_wherever_its_samples_fall(sizes, has_risen):
    timeline, holder = Timeline(), Description("total", "total", ())
    for n, size in enumerate(sizes):
        progress, changes = Progress(n, n, (("job.py:1", n),)), [("total", Amount(bytes=size))]
        timeline.add(Survey("job.py:1", progress, Counters(), changes, [holder]))
    rise = rise_of(timeline.points("total"), timeline)
    row = Row("tensors", rise, timeline, None, holder=holder)
    assert (rise.rises, has_risen_again(row)) == (1, has_risen)
