"""Gives a script's required command-line arguments small values, so that it can be run."""

from __future__ import annotations

import argparse
import shlex
from collections.abc import Callable
from typing import Any


def guess_required(on_guess: Callable[[str], None]) -> None:
    plain = argparse.ArgumentParser.parse_known_args

    def parse_known_args(parser: Any, args: Any = None, namespace: Any = None) -> Any:
        if args is None and (
            guessed := [w for a in parser._actions if a.required for w in _words(a)]
        ):
            on_guess(shlex.join(guessed))
            args = guessed
        return plain(parser, args, namespace)

    argparse.ArgumentParser.parse_known_args = parse_known_args  # type: ignore[method-assign,assignment]


def _words(action: argparse.Action) -> list[str]:
    if action.nargs == "*":
        return []
    if action.choices:
        value = str(next(iter(action.choices)))
    else:
        value = "12" if action.type is int else "0.1" if action.type is float else "guessed"
    return [
        *action.option_strings[-1:],
        *[value] * (action.nargs if isinstance(action.nargs, int) else 1),
    ]
