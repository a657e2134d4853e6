"""What the probe tells leaklint: lines of JSON, written at once, so that they outlive a kill."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from .meter import Amount

Cause = Literal[
    "finished",
    "exited",  # by `sys.exit(0)`
    "settled",  # stopped, once every finding was seen to grow
    "failed",
    "out-of-memory",
    "time-limit",
    "interrupted",
    "not-started",  # through a fault of the probe's, or for want of a snippet
]


class Message:
    pass


@dataclass(frozen=True)
class OfFinding(Message):
    #: Its position in the job.
    finding: int


@dataclass(frozen=True)
class Started(Message):
    rank: int | None
    process: int
    parent: int
    #: By the wall clock.
    time: float
    #: Whether its heap is walked in a forked copy, and not in the job.
    walks_in_a_copy: bool
    #: Whether it is told of the errors in its loops also while they are not being traced.
    sees_every_error: bool = False
    #: The test that pytest was running, as it tells the processes that a test starts.
    test: str | None = None


@dataclass(frozen=True)
class Hit(OfFinding):
    """Says that a finding's line has run."""


@dataclass(frozen=True)
class Unwatched(OfFinding):
    """Says that a finding's line has run where the probe cannot follow."""

    where: str


@dataclass(frozen=True)
class Sample(OfFinding):
    #: One pass through a loop, and the passes that it ran in.
    series: int
    enclosing: Sequence[int]
    #: As "path:line"; None for the line's own repetition, where no loop that is seen repeats it.
    loop: str | None
    turn: int
    #: The iterations of this pass that went by before it was sampled.
    skipped: int
    kept: Amount
    freed: Amount
    held_elsewhere: int
    #: Each accelerator that the process uses, and the room on it where that is known.
    rooms: Sequence[tuple[str, int | None]]
    #: The graph nodes of the whole process, in a run that is compared.
    all_nodes: int


@dataclass(frozen=True)
class Chain(OfFinding):
    links: Sequence[str]


@dataclass(frozen=True)
class Control(OfFinding):
    """What the whole heap lost when the reference was cut in a copy of the process."""

    freed: Amount


@dataclass(frozen=True)
class Released(OfFinding):
    """Says that a finding's objects were taken out of another container."""


@dataclass(frozen=True)
class LoopFailed(Message):
    """An error has ended a loop in which a finding was being measured."""

    loop: str
    error: str


@dataclass(frozen=True)
class Repeated(Message):
    loop: str


@dataclass(frozen=True)
class Guessed(Message):
    arguments: str


@dataclass(frozen=True)
class MovedToCpu(Message):
    #: "CUDA" or "MPS".
    asked_for: str


@dataclass(frozen=True)
class Renumbered(Message):
    """Says that the program has chosen which GPUs it sees, so they are named as it numbers them."""

    #: Such as "CUDA_VISIBLE_DEVICES=1".
    setting: str


@dataclass(frozen=True)
class Clock(Message):
    """Starts or stops the clock of the time limit, which runs only while the user's code does."""

    is_running: bool
    #: By the wall clock.
    time: float


@dataclass(frozen=True)
class Snippet(Message):
    """Made-up code that reaches a flagged line."""

    source: str
    #: What one iteration of it does, for the report.
    turn: str


@dataclass(frozen=True)
class Broken(Message):
    """The probe has failed, and measures no finding from here on."""

    failure: str


@dataclass(frozen=True)
class Copied(Message):
    """A copy has been forked, to walk the heap."""

    process: int
    #: How long the job was held up for it.
    seconds: float
    is_a_survey: bool = True


@dataclass(frozen=True)
class CopyEnded(Message):
    """A copy has done its work."""

    #: Its highest resident size, which the system adds to the account of the process that reaps it.
    peak: int


@dataclass(frozen=True)
class Description(Message):
    """What is known of a holder, in words that outlast it."""

    key: str
    #: As an expression, such as `trainer.callbacks[0].seen`.
    name: str
    #: The references from a variable to the memory.
    links: Sequence[str]
    #: The keys of the holders that it is part of, nearest first.
    parents: Sequence[str] = ()
    #: What the line that fills it would look like, as the tests of `sources` and their names.
    tests: Sequence[Sequence[str]] = ()
    #: The function whose variable it is, or the classes whose attribute it is.
    scopes: Sequence[str] = ()
    #: "hooks", "wrappers", "threads", "figures", "garbage", or "cycle" for one through torch's C++; or
    #: for the variable of a test runner, of Python or of a package, "tests", "standard" or "installed".
    kind: str | None = None
    #: The line that fills it, where the holder itself tells.
    stored_at: str | None = None
    made_at: str | None = None
    #: The most entries that it can have, if it says so.
    most_entries: int | None = None
    #: The whole numbers that stand beside it, of which one may be its bound.
    numbers: Sequence[tuple[str, int]] = ()
    #: The addresses of the containers whose lengths show a store into it.
    containers: Sequence[int] = ()
    #: The files of installed packages whose code may fill it, likeliest first.
    libraries: Sequence[str] = ()
    #: The latest function that it holds, as "name path:line", and the line of one that it caches.
    function: str | None = None
    cached_at: str | None = None
    #: Whether it is a thread's own: its object, a part of that, or one of its variables.
    is_in_a_thread: bool = False
    #: Whether its heaviest part is one of a model's parameters.
    has_weights: bool = False
    #: The part of Python's own library that has it as a private table, such as "asyncio".
    standard_owner: str | None = None
    #: Whether none of its graph nodes has lasted from one snapshot to the next, most times of late.
    is_renewed: bool = False
    #: Whether it is in a library's table, which counted as native memory until a search found it.
    is_in_a_table: bool = False
    #: If it has a graph: the variables that have one too, which may well be the same.
    with_graphs: Sequence[str] = ()

    @property
    def is_a_container(self) -> bool:
        """Whether the holder grows by getting entries, so that a line which assigns it only makes it."""
        return any(test == "reassigns" for test, _ in self.tests)


@dataclass(frozen=True)
class Holding(Message):
    holder: str
    bytes: int
    links: Sequence[str]
    key: str | None = None


@dataclass(frozen=True)
class Garbage(Message):
    """The size of what a collection of garbage would free, and its heaviest cycle."""

    bytes: int
    cycle: Description


@dataclass(frozen=True)
class Clues(Message):
    """The readings that tell apart the causes of growth that no holder has."""

    #: The user's variables that are tensors, each with its shape.
    shapes: Sequence[tuple[str, str]] = ()
    #: The machine code that has been compiled in the process.
    code_bytes: int = 0
    #: How many graphs `torch.compile` has made, and why it last compiled a function again.
    compilations: int = 0
    recompiled: str | None = None
    #: Set only where a search has found that most of a rise is garbage.
    garbage: Garbage | None = None
    #: The holder with the most Python objects, if they are many.
    most_objects: Description | None = None


@dataclass(frozen=True)
class Counters(Message):
    """A process's memory by the allocators and the system, whatever holds it."""

    #: What malloc and Python have given out, and what they keep for later. Zero without glibc.
    used: int = 0
    free: int = 0
    #: Anonymous, shared and swapped pages.
    resident: int = 0
    #: What torch's allocator has given out on each GPU, and has reserved there.
    allocated: Sequence[tuple[str, int]] = ()
    reserved: Sequence[tuple[str, int]] = ()
    #: How many collections of garbage have gone beyond the youngest generation.
    collections: int = 0
    #: How many descriptors are open.
    descriptors: int = 0
    #: The pinned memory that torch has on the host, in use or cached.
    pinned: int = 0

    @property
    def on_devices(self) -> int:
        return sum(size for _, size in self.allocated)

    @property
    def mapped(self) -> int:
        """The pages that are not malloc's, such as those of a library's own allocator."""
        return self.resident - self.used - self.free

    @property
    def level(self) -> int:
        """What is allocated on the host and on all devices."""
        return (self.used or self.resident) + self.on_devices


@dataclass(frozen=True)
class Progress(Message):
    """How far a process has come."""

    #: By the wall clock, and the seconds for which the process has run without the probe's pauses.
    time: float
    seconds: float
    #: The steps of each kind: a loop as "path:line", or words such as "the requests".
    steps: Sequence[tuple[str, int]]
    #: How often tracing has lapsed. A loop's count is exact only while this stays the same.
    lapses: int = 0
    #: How many graph nodes the stepping thread has ever made.
    nodes_made: int = 0
    #: The user's lines that have run since the last message, and how often each ever has.
    lines: Sequence[tuple[str, int]] = ()
    #: The lines that an exception came through when they last ran, the names of its class and bases
    #: with spaces between, and how many did.
    errors: Sequence[tuple[str, str, int]] = ()
    #: A container's address, a line that was running as it grew, how often that was so, how often
    #: that line's thread saw it first, and how often no other thread could have done it.
    stores: Sequence[tuple[int, str, int, int, int]] = ()
    #: The same for the lines of libraries, and how often each of those was seen to run.
    library_stores: Sequence[tuple[int, str, int, int, int]] = ()
    library_lines: Sequence[tuple[str, int]] = ()
    #: The name of a counter, a line, what the counter gained while that ran, and over how many runs.
    gains: Sequence[tuple[str, str, int, int]] = ()
    #: The name of a counter, a user's line, a library's line under it, and the mean gain of that in
    #: one run of the user's. The library's is empty for what the user's line gained by itself.
    library_gains: Sequence[tuple[str, str, str, int]] = ()
    #: Its highest resident size so far, and the most that torch has had allocated on each GPU.
    peak: int = 0
    device_peaks: Sequence[tuple[str, int]] = ()
    backward_passes: int = 0


@dataclass(frozen=True)
class Survey(Message):
    """One snapshot of a process, as far as it differs from the one before."""

    #: The kind of step at which it was taken, or "" at the end.
    kind: str
    progress: Progress
    counters: Counters
    #: The holders that have changed, by their keys. One that has gone holds nothing.
    changes: Sequence[tuple[str, Amount]]
    descriptions: Sequence[Description]
    #: The holders whose graphs were too long to walk, and those whose sizes are estimates.
    cut_short: Sequence[str] = ()
    estimated: Sequence[str] = ()
    #: The bytes of large arrays that have never been written to, and so are not yet resident.
    untouched: int = 0
    largest: Sequence[Holding] = ()
    rooms: Sequence[tuple[str, int | None]] = ()
    #: The user's lines that are running, and the user's files that have been imported.
    stack: Sequence[str] = ()
    files: Sequence[str] = ()
    is_a_test_suite: bool = False
    clues: Clues = Clues()


@dataclass(frozen=True)
class Summit(Message):
    """A snapshot of what was live at a new peak of a process, or as the next backward pass began."""

    time: float
    counters: Counters
    #: How many backward passes had begun, or None if they cannot be counted.
    backward_passes: int | None
    is_before_backward: bool
    #: The user's innermost line, the part of a step, and the inputs of the running module.
    at: str | None = None
    phase: str | None = None
    shapes: Sequence[str] = ()
    #: The bytes of the parameters, gradients and so on, and of the activations by module.
    parts: Sequence[tuple[str, int]] = ()
    activations: Sequence[tuple[str, int]] = ()
    holders: Sequence[Holding] = ()
    #: The number of each graph node, with the bytes that it has saved.
    nodes: Sequence[tuple[int, int]] = ()
    is_cut_short: bool = False
    #: The variables that are not read again, each after the line that assigns it.
    unread: Sequence[tuple[str, Holding]] = ()


@dataclass(frozen=True)
class SurveyFailed(Message):
    failure: str


@dataclass(frozen=True)
class Gradient(Message):
    shape: Sequence[int]
    #: Its norm, and a sum that depends on signs and places.
    norm: float
    projection: float


@dataclass(frozen=True)
class Gradients(Message):
    """The gradients of one backward pass, or of one step of an optimizer."""

    number: int
    gradients: Sequence[Gradient]


@dataclass(frozen=True)
class Exit(Message):
    #: Negative for a signal.
    status: int


@dataclass(frozen=True)
class End(Message):
    cause: Cause
    #: A clause, such as "it raised KeyError at train.py:9".
    text: str = ""
    #: Whether it was an accelerator that had no room, rather than the host.
    is_device_full: bool = False

    @property
    def is_complete(self) -> bool:
        """Whether the program ran as far as it meant to."""
        return self.cause in ("finished", "exited")

    @property
    def failure(self) -> str | None:
        return None if self.is_complete or self.cause == "settled" else self.text


_KINDS: list[Any] = [Amount, *Message.__subclasses__(), *OfFinding.__subclasses__()]
_TYPES = {kind.__name__: kind for kind in _KINDS}


class Channel:
    def __init__(self, file: str | int) -> None:
        """Open a channel to a file, given by its path or by an inherited descriptor."""
        self.descriptor = file if isinstance(file, int) else _opened(file)
        self._file = os.fstat(self.descriptor)

    def send(self, message: Message) -> None:
        # A program that closes all descriptors may since have opened a file of its own as this one.
        if not os.path.samestat(os.fstat(self.descriptor), self._file):
            raise OSError("the program has closed the probe's file")
        os.write(self.descriptor, _encoded(message))


def append(path: str, message: Message) -> None:
    """Send a message without keeping a descriptor, which the user's job would be able to see."""
    data, descriptor = _encoded(message), _opened(path)
    try:
        os.write(descriptor, data)
    finally:
        os.close(descriptor)


def _opened(path: str) -> int:
    return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)


def _encoded(message: Message) -> bytes:
    return (json.dumps(_tagged(message)) + "\n").encode()


def decoded(text: str) -> list[Message]:
    """Return the messages in a text. What follows the last newline was cut off by a kill, and is ignored."""
    return [
        json.loads(line, object_hook=lambda fields: _TYPES[fields.pop("type")](**fields))
        for line in text.split("\n")[:-1]
    ]


def _tagged(value: Any) -> Any:
    if isinstance(value, (Message, Amount)):
        fields = value._asdict() if isinstance(value, Amount) else vars(value)
        return {"type": type(value).__name__, **{k: _tagged(v) for k, v in fields.items()}}
    return list(map(_tagged, value)) if isinstance(value, (list, tuple)) else value
