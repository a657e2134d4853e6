"""Reads a git revision, with commands that write nothing and run no hook or filter."""

from __future__ import annotations

import difflib
import io
import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from leaklint.errors import UsageError

_LINK_MODE = "120000"
_UNSHALLOW = (
    "this clone is shallow; run `git fetch --unshallow origin '+refs/heads/*:refs/remotes/origin/*'`, "
    "or give actions/checkout `fetch-depth: 0`"
)


@dataclass(frozen=True)
class Revision:
    #: The top folder of the working tree.
    root: Path
    commit: str

    def export(self, target: Path, suffixes: tuple[str, ...]) -> list[Path]:
        """Write the files with these endings, also those of submodules that are checked out.

        Symbolic links are not written. Return their paths in the working tree.
        """
        (target / ".git").mkdir(parents=True, exist_ok=True)  # it marks the top of a project
        listing = _git(self.root, "ls-tree", "-r", "-z", self.commit)
        blobs, links = {}, []
        for row in os.fsdecode(listing).split("\0")[:-1]:
            description, name = row.split("\t", 1)
            mode, kind, identifier = description.split()
            if not Path(os.path.normpath(target / name)).is_relative_to(target):
                raise UsageError(f"--since: commit {self.commit} has the invalid path {name!r}")
            if kind == "commit" and (self.root / name / ".git").exists():
                links += Revision(self.root / name, identifier).export(target / name, suffixes)
            elif mode == _LINK_MODE:
                links.append(self.root / name)
            elif kind == "blob" and name.lower().endswith(suffixes):
                blobs[target / name] = identifier
        request = "\n".join(blobs.values()).encode()
        stream = io.BytesIO(_git(self.root, "cat-file", "--batch", given=request, may_fail=True))
        for path in blobs:
            header = stream.readline().split()
            if header[1:2] != [b"blob"]:
                raise UsageError(
                    f"--since: the clone in {self.root} lacks files of commit {self.commit[:7]}; "
                    "run `git fetch --refetch --no-filter` there"
                )
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(stream.read(int(header[2]) + 1)[:-1])
        return links

    def index(self) -> dict[Path, bool]:
        """Return the files that git tracks now, each with False if a sparse checkout leaves it out."""
        rows = os.fsdecode(_git(self.root, "ls-files", "-t", "-z")).split("\0")[:-1]
        return {self.root / row[2:]: row[0] != "S" for row in rows}


def merge_base(ref: str, paths: Sequence[str]) -> Revision:
    """Return the last commit that `ref` shares with the working tree in which the paths are."""
    top = Path(os.path.commonpath([os.path.abspath(path) for path in paths]))
    root = next((folder for folder in (top, *top.parents) if os.path.exists(folder / ".git")), None)
    if root is None:
        raise UsageError(
            f"--since: {top} is not in a git repository; name paths in one repository, or accept "
            "the present findings with `leaklint --write-baseline`"
        )
    is_shallow = _git(root, "rev-parse", "--is-shallow-repository").strip() == b"true"
    commit = _commit(root, ref)
    if not commit:
        advice = _instead_of(root, ref, is_shallow)
        raise UsageError(f"--since: there is no revision {ref!r}: {advice}")
    # During a merge, the working tree already has the code of the other branch.
    heads = filter(None, (_commit(root, "HEAD"), _commit(root, "MERGE_HEAD")))
    base = _git(root, "merge-base", commit, *heads, may_fail=True).decode().strip()
    if not base:
        advice = "choose a commit from `git log --oneline`"
        raise UsageError(
            f"--since: {ref!r} shares no commit with HEAD: {_UNSHALLOW if is_shallow else advice}"
        )
    return Revision(root, base)


def _instead_of(root: Path, ref: str, is_shallow: bool) -> str:
    """Return what to do about a name that stands for no commit."""
    if not _commit(root, "HEAD"):
        return "this branch has no commit yet, so leave out --since"
    names = os.fsdecode(_git(root, "for-each-ref", "--format=%(refname:short)")).split()
    start = ref.partition("..")[0]  # of a range
    meant = [start] if start and _commit(root, start) else []
    meant += [name for name in names if name.endswith(f"/{start}")]
    if is_shallow and not meant:
        return _UNSHALLOW
    if meant := meant or difflib.get_close_matches(start, names, cutoff=0.7):
        return f"did you mean `--since {meant[0]}`?"
    return "run `git fetch`, or choose one from `git branch --all` or `git log --oneline`"


def _commit(root: Path, ref: str) -> str:
    """Return the hash of the commit that a name stands for, or "" if there is none."""
    command = "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}"
    return _git(root, *command, may_fail=True).decode().strip()


def _git(root: Path, *arguments: str, given: bytes = b"", may_fail: bool = False) -> bytes:
    # In a hook, GIT_DIR would send a submodule's commands to the outer repository.
    environment = {k: v for k, v in os.environ.items() if k not in ("GIT_DIR", "GIT_WORK_TREE")}
    try:
        done = subprocess.run(
            ["git", "-C", root, "-c", "core.fsmonitor=", *arguments],
            input=given,
            capture_output=True,
            env=environment | {"GIT_NO_LAZY_FETCH": "1"},
        )
    except OSError as error:
        raise UsageError(
            f"--since: git cannot be run ({error.strerror}); install it, so that `git --version` works"
        ) from error
    if done.returncode and not may_fail:
        cause = done.stderr.decode(errors="replace").strip()
        raise UsageError(f"--since: `git {' '.join(arguments)}` failed in {root}: {cause}")
    return b"" if done.returncode else done.stdout
