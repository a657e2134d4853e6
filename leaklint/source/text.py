"""Reading a file into text."""

from __future__ import annotations

import codecs
import io
import re
import tokenize
from pathlib import Path

from leaklint.errors import FileError

_OTHER_LINE_ENDS = re.compile(r"\r\n?")


def read_source(path: Path) -> str:
    """The file's text, decoded as Python would, with every line ending in a newline."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise FileError(path, f"cannot be read: {error.strerror}") from error
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise FileError(path, "is UTF-16, which Python cannot run; save it as UTF-8")
    if b"\0" in data:
        raise FileError(path, "is binary or UTF-16: it contains null bytes")
    return normalised(_decoded(path, data))


def normalised(text: str) -> str:
    text = _OTHER_LINE_ENDS.sub("\n", text.removeprefix("\ufeff"))
    return text if text.endswith("\n") else text + "\n"


def _decoded(path: Path, data: bytes) -> str:
    head = io.BytesIO(b"\n".join(data[:4096].splitlines()[:2]))
    try:
        encoding, _ = tokenize.detect_encoding(head.readline)
        return data.decode(encoding)
    except (SyntaxError, LookupError) as error:
        raise FileError(path, f"cannot be decoded: {error}") from error
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise FileError(path, f"is not valid {error.encoding}: {error.reason}", line) from error
