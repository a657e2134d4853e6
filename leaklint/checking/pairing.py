"""Pairing the findings of the working tree with those that a git revision had."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from leaklint.checking.baseline import CODES_OF_ONE_STORE, Entry, entry_of
from leaklint.checking.edits import Edits
from leaklint.findings import Finding

#: The parts of a baseline entry that may differ, in the order in which partners are looked for.
_DIFFERENCES = (
    (),
    ("scope",),
    ("path",),
    ("path", "scope"),
    ("fingerprint",),
    ("fingerprint", "scope"),
    ("fingerprint", "scope", "path"),
    ("fingerprint", "code"),
)


def paired(
    present: Iterable[Finding], old: list[Finding], root: Path, edits: Edits
) -> set[Finding]:
    """Return the present findings that have an old partner. Each old one is used only once."""
    lines = {(finding.path, finding.source) for finding in old}
    # Among copies, likely findings choose first, and then those whose line is unchanged.
    ordered = sorted(present, key=lambda f: (bool(f.missing_link), (f.path, f.source) not in lines))
    entries = {finding: entry_of(finding, root) for finding in (*ordered, *old)}
    found: set[Finding] = set()
    for parts in _DIFFERENCES:
        blanks = dict.fromkeys(parts, "")
        candidates: dict[Entry, list[Finding]] = defaultdict(list)
        for finding in old:
            candidates[entries[finding]._replace(**blanks)].append(finding)
        for finding in (finding for finding in ordered if finding not in found):
            alike = candidates[entries[finding]._replace(**blanks)]
            if partner := next((other for other in alike if _became(other, finding, edits)), None):
                alike.remove(partner)
                found.add(finding)
        old = [finding for alike in candidates.values() for finding in alike]
    return found


def _became(old: Finding, new: Finding, edits: Edits) -> bool:
    """Return whether a new finding is an old one that was moved, renamed or edited in place."""
    if old.missing_link and not new.missing_link:
        return False
    if old.code != new.code:
        return _is_partly_fixed(old, new)
    if old.path != new.path and not edits.has_moved(old.path, new.path, new.scope):
        return False
    gains = edits.gains(old.path, old.scope)
    is_elsewhere = (old.path, old.scope) != (new.path, new.scope)
    if is_elsewhere and old.names and all(gains[name] >= 0 for name in old.names.split()):
        # The old code has not moved. Either it was fixed, or a rule now flags another store first.
        return not any(gains.values()) and _is_same_leak(old, new)
    is_same_code = old.fingerprint == new.fingerprint or _is_renamed(old, new, edits)
    return is_same_code or _is_same_leak(old, new)


def _is_partly_fixed(old: Finding, new: Finding) -> bool:
    """Return whether a container that kept graphs now only grows, as after adding `.detach()`."""
    is_same_holder = old.message.split("`")[1:2] == new.message.split("`")[1:2]
    return old.code in CODES_OF_ONE_STORE and new.code == "LK102" and is_same_holder


def _is_same_leak(old: Finding, new: Finding) -> bool:
    """Return whether two findings say the same of one holder, in one function or class.

    The flagged line may have been edited. Or stores were reordered, and a rule flags the first.
    """
    before, after = (re.sub(r"\[[^`]*\]", "", finding.message) for finding in (old, new))
    return before == after and not set(old.scope.split(".")).isdisjoint(new.scope.split("."))


def _is_renamed(old: Finding, new: Finding, edits: Edits) -> bool:
    """Return whether the flagged names were renamed.

    A fix next to a new leak looks the same, but only a rename makes the old names rarer in the
    file.
    """
    before, after, paths = old.names.split(), new.names.split(), {old.path, new.path}
    if not before or len(before) != len(after):
        return False
    renames = {(was, now) for was, now in zip(before, after, strict=True) if was != now}
    gains = [*map(edits.gains, paths)]
    # With several other names in another file, too little is left to call it the same code.
    return (len(renames) == 1 or len(paths) == 1) and all(
        sum(gain[was] for gain in gains) < 0 < sum(gain[now] for gain in gains)
        for was, now in renames
    )
