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
    is_a_fork: bool


@dataclass(frozen=True)
class Hit(OfFinding):
    """Its line has run."""


@dataclass(frozen=True)
class Unwatched(OfFinding):
    """Its line has run where the probe cannot follow."""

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
    collections: int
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
    """Its objects were taken out of another container."""


@dataclass(frozen=True)
class Collected(OfFinding):
    """What a collection at the very end did to its cycles."""

    is_freed: bool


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
    """The program has chosen which GPUs it sees, and they are named as it numbers them."""

    #: Such as "CUDA_VISIBLE_DEVICES=1".
    setting: str


@dataclass(frozen=True)
class Clock(Message):
    """The time limit runs only while the user's code does."""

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
class Growth(Message):
    """A holder that keeps growing."""

    kind: str
    #: None for memory that no Python object holds.
    holder: str | None
    #: A loop as "path:line", or words such as "the requests".
    step: str
    bytes_per_step: int
    nodes_per_step: float
    bytes_per_second: int
    held_bytes: int
    #: Over how many it was measured.
    steps: int
    #: The accelerators that hold most of it, each with its share.
    devices: Sequence[tuple[str, float]]
    stored_at: str | None
    made_at: str | None
    links: Sequence[str]
    #: The seconds since the process began, and the bytes held then.
    points: Sequence[tuple[float, int]]


@dataclass(frozen=True)
class Holding(Message):
    holder: str
    bytes: int
    links: Sequence[str]


@dataclass(frozen=True)
class Survey(Message):
    """The whole process so far. Each replaces the one before."""

    growth: Sequence[Growth]
    largest: Sequence[Holding]
    #: The kind of step by which it can be judged, and how many were watched.
    watched: tuple[str, int] | None
    #: Of a holder that may be a leak: its course, its name, and its kind of step.
    doubt: tuple[str, str, str] | None
    rooms: Sequence[tuple[str, int | None]]


@dataclass(frozen=True)
class TrackerFailed(Message):
    failure: str


@dataclass(frozen=True)
class Gradient(Message):
    shape: Sequence[int]
    #: Its norm, and a sum that depends on signs and places.
    norm: float
    projection: float


@dataclass(frozen=True)
class Gradients(Message):
    """All those of one backward pass, or of one step of an optimizer."""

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
        """A path, or a descriptor that has been inherited."""
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
        self.descriptor = file if isinstance(file, int) else os.open(file, flags, 0o600)
        self._file = os.fstat(self.descriptor)

    def send(self, message: Message) -> None:
        # A program that closes all descriptors may since have opened a file of its own as this one.
        if not os.path.samestat(os.fstat(self.descriptor), self._file):
            raise OSError("the program has closed the probe's file")
        os.write(self.descriptor, (json.dumps(_tagged(message)) + "\n").encode())


def decoded(text: str) -> list[Message]:
    """What follows the last newline was cut off by a kill."""
    return [
        json.loads(line, object_hook=lambda fields: _TYPES[fields.pop("type")](**fields))
        for line in text.split("\n")[:-1]
    ]


def _tagged(value: Any) -> Any:
    if isinstance(value, (Message, Amount)):
        fields = value._asdict() if isinstance(value, Amount) else vars(value)
        return {"type": type(value).__name__, **{k: _tagged(v) for k, v in fields.items()}}
    return list(map(_tagged, value)) if isinstance(value, (list, tuple)) else value
