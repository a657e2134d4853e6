"""Made-up code that reaches a flagged line."""

from typing import NamedTuple


class Snippet(NamedTuple):
    source: str
    #: What one turn of it does, for the report.
    turn: str


class NoSnippet(Exception):
    pass
