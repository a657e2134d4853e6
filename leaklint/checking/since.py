"""`--since`: checks a git revision too, to learn which findings it already had."""

from __future__ import annotations

import tempfile
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path

from leaklint.checking.edits import Edits
from leaklint.checking.engine import Checker
from leaklint.checking.pairing import paired
from leaklint.checking.settings import SettingsFinder
from leaklint.checking.snapshot import Snapshot, SnapshotSettings
from leaklint.checking.stack import with_deep_stack
from leaklint.errors import FileError, UsageError
from leaklint.findings import Finding, Report
from leaklint.program.program import Program
from leaklint.source.environment import Environment
from leaklint.source.revision import Revision


class Since:
    def __init__(
        self, revision: Revision, program: Program, settings: SettingsFinder, jobs: int
    ) -> None:
        self._revision, self._program = revision, program
        self._settings, self._jobs = settings, jobs
        #: The errors, in the revision, of files that have findings now.
        self.errors: list[FileError] = []
        self._old: list[Finding] | None = None
        self._present: dict[Path, list[Finding]] = {}
        self._edits = Edits()

    def preexisting(self, checked: Mapping[Path, list[Finding]]) -> set[Finding]:
        """Return the findings that the revision had. Later calls may update some of the files."""
        self._present.update(checked)
        if self._old is None and any(checked.values()):
            try:
                with tempfile.TemporaryDirectory(prefix="leaklint-") as folder:
                    self._old = self._findings_in(Snapshot(self._revision, Path(folder).resolve()))
            except OSError as error:
                raise UsageError(f"--since: the revision cannot be copied: {error}") from error
        present, root = chain.from_iterable(self._present.values()), self._revision.root
        return paired(present, self._old or [], root, self._edits)

    def _findings_in(self, snapshot: Snapshot) -> list[Finding]:
        """Check the files that have findings now, and those from which one may have moved."""
        flagged = {path for path, findings in self._present.items() if findings}
        by_environment: dict[Environment, list[Path]] = defaultdict(list)
        for path in flagged | snapshot.changed_files():
            if snapshot.copy_of(path).is_file():
                by_environment[self._program.environment(path)].append(snapshot.copy_of(path))
        old, settings = [], SnapshotSettings(self._settings, snapshot)
        for environment, copies in by_environment.items():
            report = self._check(Program(snapshot.environment(environment)), settings, copies)
            old += [replace(f, path=snapshot.original_of(f.path)) for f in report.findings]
            self.errors += [
                FileError(path, error.cause, error.line)
                for error in report.errors
                if error.path in copies and (path := snapshot.original_of(error.path)) in flagged
            ]
        sources = {finding.path for finding in old}
        # A finding that is still in a file which the user did not name has not moved out of it.
        unnamed = [path for path in sources - self._present.keys() if path.is_file()]
        for finding in self._check(self._program, self._settings, unnamed).findings:
            self._present.setdefault(finding.path, []).append(finding)
        with_deep_stack(lambda: self._compare(sources | flagged, snapshot))
        return old

    def _compare(self, paths: set[Path], snapshot: Snapshot) -> None:
        for path in paths:
            versions = map(Program().load_if_valid, (snapshot.copy_of(path), path))
            self._edits.add(path, *versions)

    def _check(self, program: Program, settings: SettingsFinder, paths: list[Path]) -> Report:
        checker = Checker(program, settings, None)
        checker.jobs, checker.shows_progress = self._jobs, True
        return checker.check_paths(paths)
