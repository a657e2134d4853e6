"""`# noqa` comments, read as flake8 reads them so that the command and the plugin agree."""

from __future__ import annotations

import io
import re
import tokenize

_NOQA = re.compile(r"# noqa(?::\s?(?P<codes>[A-Z]+[0-9]+(?:[,\s]+[A-Z]+[0-9]+)*))?", re.IGNORECASE)


class Noqa:
    def __init__(self, text: str) -> None:
        self._lines = _joined_lines(text) if _NOQA.search(text) else {}

    def silences(self, code: str, line: int) -> bool:
        comment = _NOQA.search(self._lines.get(line, ""))
        if comment is None:
            return False
        codes = comment["codes"]
        return codes is None or code.startswith(tuple(re.split(r"[,\s]+", codes)))


def _joined_lines(text: str) -> dict[int, str]:
    """Each line, joined with those tied to it by a backslash or a string: no comment fits there."""
    lines = text.split("\n")
    joined = dict(enumerate(lines, 1))
    first = 1
    try:
        for token in tokenize.generate_tokens(io.StringIO(text).readline):
            if token.type in (tokenize.NL, tokenize.NEWLINE):
                last = token.end[0]
                joined.update(
                    dict.fromkeys(range(first, last + 1), "\n".join(lines[first - 1 : last]))
                )
                first = last + 1
    except (tokenize.TokenError, SyntaxError):
        pass  # syntax newer than this Python: plain lines will do for the rest
    return joined
