"""Says what to type instead of a command line that is nearly right."""

from __future__ import annotations

import argparse
import difflib
import os
import re
import shlex
import shutil


def split_at_the_command(
    arguments: list[str], parser: argparse.ArgumentParser
) -> tuple[list[str], list[str]]:
    """Split at the first word that is neither a flag nor a flag's value."""
    position = 0
    while position < len(arguments) and (word := arguments[position]).startswith("-"):
        if word == "--":
            return arguments[:position], arguments[position + 1 :]
        flag = parser._option_string_actions.get(word)
        position += 2 if flag and flag.nargs != 0 else 1
    return arguments[:position], arguments[position:]


def of_subcommand(arguments: list[str], parser: argparse.ArgumentParser) -> str | None:
    """Return the advice for a command line that starts with neither `run` nor `attach`."""
    split = arguments.index("--") if "--" in arguments else len(arguments)
    if "--confirm" in arguments[:split] and "--" in arguments:
        return None
    flags, words = split_at_the_command(arguments, parser)
    first, *rest = words or ["."]
    word, unknown = "" if os.path.exists(first) else first, f"there is no subcommand `{first}`"
    is_for_a_job = word == "watch" or difflib.get_close_matches(word, ("run", "attach"), cutoff=0.8)
    if word in ("run", "attach"):
        return _advice(f"`{word}` must come first", word, *flags, *rest)
    if word == "check":
        return _advice(unknown, *flags, *rest)
    if is_for_a_job and (_is_a_command(rest) or "".join(rest).isdigit()):
        return _advice(unknown, "run" if _is_a_command(rest) else "attach", *flags, *rest)
    if word not in ("", "python") and f"--{word}" in parser._option_string_actions:
        return _advice(unknown, *flags, f"--{word}", *rest)
    if word.isdigit() and not flags:
        return _advice(f"{word} is not a path", "attach", *words)
    if _is_a_command(words):
        return _advice(f"{first} is a program, not a path", "run", *flags, *words)
    if _is_a_command(arguments[split + 1 :]):
        return _advice("a command after -- needs --confirm", "--confirm", *arguments)
    return None


def of_command(typed: list[str], command: list[str]) -> str | None:
    """Return the advice for a command whose first word is no program. `typed` ends with it."""
    first, before = command[0], typed[: -len(command)]
    if shutil.which(first):
        return None
    problem = f"`{first}` is not a program"
    if first.endswith(".ipynb"):
        return f"{problem}; in the notebook, run `%load_ext leaklint` and then `%leaks`"
    if len(command) == 1 and _is_a_command(first.split()):
        return f"{problem}; leave out the quotes around the command"
    if re.match(r"\w+=", first):
        return _advice(problem, *before, "env", *command)
    if before[-1] == "-m":
        return _advice(problem, *before[:-1], "python", "-m", *command)
    return _advice(problem, *before, "python", *command) if first.endswith(".py") else None


def of_flags(arguments: list[str], parser: argparse.ArgumentParser) -> str | None:
    """Return the advice for the first unknown flag that resembles a known one, or names a setting."""
    known = parser._option_string_actions
    for flag in (word.partition("=")[0] for word in arguments if re.match(r"--\w", word)):
        if flag in known:
            continue
        from leaklint.checking.settings import READERS  # which is slow to import

        if flag[2:] in READERS:
            return f"{flag} is a setting; put `{flag[2:]}` under [tool.leaklint] in pyproject.toml"
        longer = [name for name in known if name.endswith(flag[1:])]
        if meant := longer or difflib.get_close_matches(flag, known, cutoff=0.75):
            return f"there is no flag {flag}; did you mean {meant[0]}?"
    return None


def _advice(problem: str, *right: str) -> str:
    return f"{problem}; type `{shlex.join(['leaklint', *right])}`"


def _is_a_command(words: list[str]) -> bool:
    return len(words) > 1 and not os.path.exists(words[0]) and shutil.which(words[0]) is not None
