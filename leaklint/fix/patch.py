"""A unified diff that `git apply` and `patch -p1` take, whatever the file's encoding and line ends."""

from __future__ import annotations

import difflib
import io
import os
import re
from pathlib import Path

from leaklint.report.wording import shown_path

_NEEDS_QUOTING = re.compile(rb'["\\\x00-\x1f]')


def patch(path: Path, before: bytes, after: bytes) -> bytes:
    shown = Path(shown_path(Path(os.path.realpath(path))))
    name = os.fsencode(shown.as_posix().removeprefix(shown.anchor))
    lines = difflib.diff_bytes(
        difflib.unified_diff,
        io.BytesIO(before).readlines(),
        io.BytesIO(after).readlines(),
        _quoted(b"a/" + name),
        _quoted(b"b/" + name),
    )
    return b"".join(
        line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
        for line in lines
    )


def _quoted(name: bytes) -> bytes:
    if _NEEDS_QUOTING.search(name):
        return b'"%s"' % _NEEDS_QUOTING.sub(lambda found: b"\\%03o" % found[0][0], name)
    return name + b"\t" if b" " in name else name
