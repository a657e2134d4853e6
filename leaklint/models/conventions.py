"""What PyTorch programs call things. A name counts only where the code itself does not tell."""

from __future__ import annotations

import re
from collections.abc import Callable


def _named(pattern: str) -> Callable[[str], bool]:
    expression = re.compile(pattern, re.IGNORECASE)
    return lambda name: expression.search(name) is not None


is_counter = _named(r"step|epoch|iter|idx|index|count|calls|^[ijknt]$")
