"""Which of a project's files have a word in their code: far cheaper to know than what they say.

A file also has `.name` if it may get at another file's `name` other than through `self`: as an
attribute, in an import, or in a string.
"""

from __future__ import annotations

import json
import os
import re
import time
import zlib
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from leaklint.errors import FileError
from leaklint.source.cache import Cache
from leaklint.source.text import decoded, read_bytes

#: Bytes that may be part of a name stay, and the others become spaces.
_SEPARATORS = bytes(c if c > 127 or chr(c).isalnum() or c == ord("_") else 32 for c in range(256))
#: A file that has one counts as having the word `*`.
_STAR_IMPORT = re.compile(rb"import[\s\\]*\*")
_NAME = rb"[\w\x80-\xff]+"
_LONG_STRING = b"|".join(
    rb"Q{3}[^Q\\]*(?:(?:\\.|Q(?!QQ))[^Q\\]*)*Q{3}".replace(b"Q", quote) for quote in (b"'", b'"')
)
_SHORT_STRING = b"|".join(
    rb"Q(?!QQ)[^Q\\\n]*(?:\\.[^Q\\\n]*)*Q".replace(b"Q", quote) for quote in (b"'", b'"')
)
#: Comments and docstrings. The group is for the strings that may hold code or a name.
_PROSE = re.compile(
    rb"(?=[#'\"])(?:#[^\r\n]*|(%s|(?:(?<=[fF])|(?<=[fF][rR]))(?:%s))|%s)"
    % (_SHORT_STRING, _LONG_STRING, _LONG_STRING),
    re.DOTALL,
)
_REACHED = re.compile(rb"(?:\.(?<!\bself\.)[\s\\]*|['\"])(%s)" % _NAME)
_IMPORTED = re.compile(rb"import\b[ \t]*(\([^)]*|(?:\\\r?\n|.)*)")
#: Up to this many files that the stored index does not cover are read instead.
_MAX_UNINDEXED = 30
_FILES_A_SHARD, _MAX_SHARDS = 10, 256
#: A file that is this new may change again without its times changing.
_SETTLING_NANOSECONDS = 2 * 10**9


class WordIndex:
    """Stored in shards of lines `word 3 17 …`, so that one look-up reads little of it."""

    def __init__(
        self, name: str, files: list[str], store: Cache, substitutes: Mapping[Path, str]
    ) -> None:
        self._key, self._store = f"words {name}", store
        self._substitutes = {str(path): text for path, text in substitutes.items()}
        statuses = {path: status for path in files if (status := _status(path))}
        self._signatures = {path: _signature(status) for path, status in statuses.items()}
        self.sizes = {path: status.st_size for path, status in statuses.items()}
        self._shards: dict[int, bytes] = {}
        self._build_id, self._shard_count = "", 0
        #: The file that each number stands for, unless it has changed since.
        self._numbered: dict[bytes, str] = {}
        self._open()
        unindexed = self._signatures.keys() - set(self._numbered.values())
        if len(unindexed) > _MAX_UNINDEXED:
            self._build()
            unindexed = set()
        unindexed |= self._substitutes.keys() & self._signatures.keys()
        self._unindexed = {path: _words(path, self._substitutes.get(path)) for path in unindexed}
        self.files_with = lru_cache(maxsize=256)(self._files_with)  # for the common words

    def _files_with(self, word: str) -> frozenset[str]:
        wanted = word.encode()
        shard = self._shard(zlib.crc32(wanted) % self._shard_count) if self._numbered else b""
        start = shard.find(b"\n%s " % wanted)
        numbers = shard[start : shard.index(b"\n", start + 1)].split()[1:] if start >= 0 else ()
        found = frozenset(filter(None, map(self._numbered.get, numbers)))
        # What the index says of a file that it does not cover is overruled.
        wrong = [
            path for path, words in self._unindexed.items() if (wanted in words) != (path in found)
        ]
        return found.symmetric_difference(wrong) if wrong else found

    def _open(self) -> None:
        stored = self._store.get(self._key) if len(self._signatures) > _MAX_UNINDEXED else None
        if stored:
            self._build_id, self._shard_count, files = json.loads(stored)
            self._numbered = {
                b"%d" % number: path
                for number, (path, signature) in enumerate(files)
                if signature and self._signatures.get(path) == signature
            }

    def _shard(self, number: int) -> bytes:
        if number not in self._shards:
            stored = self._store.get(f"{self._key} {number}") or b""
            if stored.startswith(self._build_id.encode()):
                self._shards[number] = stored
            else:  # damaged, or another run has replaced it
                self._build(self._shard_count)
        return self._shards[number]

    def _build(self, shard_count: int = 0) -> None:
        paths, postings = list(self._signatures), defaultdict[bytes, list[bytes]](list)
        self._numbered = {b"%d" % number: path for number, path in enumerate(paths)}
        for label, path in self._numbered.items():
            for word in _words(path):
                postings[word].append(label)
        self._build_id = os.urandom(8).hex()
        count = self._shard_count = shard_count or min(
            len(paths) // _FILES_A_SHARD + 1, _MAX_SHARDS
        )
        shards = [[self._build_id.encode()] for _ in range(count)]
        for word, numbers in postings.items():
            shards[zlib.crc32(word) % count].append(b" ".join([word, *numbers]))
        for number, lines in enumerate(shards):
            self._shards[number] = b"\n".join([*lines, b""])
            self._store.put(f"{self._key} {number}", self._shards[number])
        header = [self._build_id, count, list(self._signatures.items())]
        self._store.put(self._key, json.dumps(header).encode())


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError:
        return None


def _signature(status: os.stat_result) -> str | None:
    if abs(time.time_ns() - status.st_ctime_ns) < _SETTLING_NANOSECONDS:
        return None
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


def _words(path: str, substitute: str | None = None) -> set[bytes]:
    try:
        data = read_bytes(Path(path)) if substitute is None else substitute.encode()
        if substitute is None and not data.isascii():
            data = decoded(Path(path), data).encode()
    except (FileError, UnicodeError):
        return set()
    data = b" ".join(filter(None, _PROSE.split(data)))
    imported = b" ".join(_IMPORTED.findall(data)).translate(_SEPARATORS).split()
    words = set(data.translate(_SEPARATORS).split())
    words.update(b"." + name for name in {*_REACHED.findall(data), *imported})
    return words | {b"*"} if _STAR_IMPORT.search(data) else words
