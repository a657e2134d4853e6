"""The child's only channel: lines of JSON, written at once, so that they outlive a kill."""

from __future__ import annotations

import json
import os


class Events:
    def __init__(self, path: str) -> None:
        self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)

    def send(self, event: str, **fields: object) -> None:
        os.write(self._descriptor, (json.dumps({"event": event, **fields}) + "\n").encode())
