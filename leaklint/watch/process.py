"""Collects the probe's messages about one process, from a file that is still being written."""

from __future__ import annotations

from pathlib import Path

from leaklint.runtime import messages
from leaklint.runtime.messages import End, Message, Progress, Summit, Survey
from leaklint.runtime.tracking.timeline import Timeline


class Process:
    def __init__(self, file: Path) -> None:
        self.file, self._offset = file, 0
        self.started = messages.Started(None, 0, 0, 0, True)
        #: How it ended by its own account, if it has.
        self.end: End | None = None
        self.last_survey: Survey | None = None
        #: What stopped its probe, and what went wrong in its surveys.
        self.broken: str | None = None
        self.failures: list[str] = []
        #: The ids of its copies, and how many of them were to take a survey.
        self.copies: list[int] = []
        self.surveys_begun = 0
        self.peaks_of_copies: list[int] = []
        self.summits: list[Summit] = []
        self.longest_pause, self.is_a_test_suite = 0.0, False
        #: The user's lines that were seen to run before each moment, since the one before it.
        self.ran: dict[int, list[str]] = {}
        #: How often each of the user's lines is known to have run, and the moment before which it last did.
        self.runs: dict[str, int] = {}
        self.last_runs: dict[str, int] = {}
        self.files: dict[str, None] = {}
        self.gradients: list[Message] = []
        self._timeline = Timeline()
        self._last_word: Progress | None = None

    @property
    def timeline(self) -> Timeline:
        return self._timeline.ended_with(self._last_word)

    @property
    def progress(self) -> Progress:
        survey = self.last_survey
        return self._last_word or (survey.progress if survey else Progress(0, 0, ()))

    @property
    def rooms(self) -> dict[str, int | None]:
        """The free bytes on each accelerator that it uses, where they are known."""
        return dict(self.last_survey.rooms if self.last_survey else ())

    def count_of(self, kind: str) -> int:
        """Return how many steps of this kind the process is known to have taken."""
        return dict(self.progress.steps).get(kind, 0)

    def read(self) -> None:
        """Take in the messages that have been added to the process's file since the last call."""
        if self.file.stat().st_size == self._offset:
            return
        with self.file.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if line.endswith(b"\n"):  # or else it is still being written
                    self._offset += len(line)
                    self._take(*messages.decoded(line.decode()))

    def _take(self, message: Message) -> None:
        match message:
            case messages.Started():
                self.started = message
            case Survey():
                self._note_lines(message.progress)
                self.files.update(dict.fromkeys(message.files))
                self._timeline.add(message)
                self.last_survey = message
                self.is_a_test_suite |= message.is_a_test_suite
            case Progress():
                self._note_lines(message)
                self._last_word = message
            case Summit():
                self.summits.append(message)
            case messages.Copied():
                self.copies.append(message.process)
                self.surveys_begun += message.is_a_survey
                self.longest_pause = max(self.longest_pause, message.seconds)
            case messages.CopyEnded():
                self.peaks_of_copies.append(message.peak)
            case messages.SurveyFailed():
                self.failures.append(message.failure)
            case messages.Broken():
                self.broken = message.failure
            case End():
                self.end = message
            case messages.Gradients():
                self.gradients.append(message)

    def _note_lines(self, progress: Progress) -> None:
        self.ran.setdefault(len(self._timeline.moments), []).extend(
            line for line, _ in progress.lines
        )
        for line, count in progress.lines:
            if count >= self.runs.get(line, 0):
                self.runs[line], self.last_runs[line] = count, len(self._timeline.moments)
            self.files[line.rpartition(":")[0]] = None
