"""The command line's flags."""

from __future__ import annotations

import argparse
import os
import re
import sys
from pathlib import Path

from leaklint import __version__
from leaklint.cli import corrections

FORMATS_FOR_PEOPLE = ("full", "concise")
_FORMATS = (*FORMATS_FOR_PEOPLE, "json", "sarif", "github", "html")
_USAGE = """%(prog)s [OPTIONS] [PATH ...]
       %(prog)s run [OPTIONS] COMMAND ...
       %(prog)s attach [OPTIONS] PID
       %(prog)s --confirm [OPTIONS] [PATH ...] [-- COMMAND]
       %(prog)s --server [OPTIONS]"""


def parse_options(arguments: list[str]) -> argparse.Namespace:
    parser, rest, is_run = _parser(), None, arguments[:1] == ["run"]
    typed, is_attach = arguments, arguments[:1] == ["attach"]
    if is_attach:
        arguments = arguments[1:]
    elif is_run:
        arguments, rest = corrections.split_at_the_command(arguments[1:], parser)
    elif advice := corrections.of_subcommand(arguments, parser):
        parser.error(advice)
    elif "--" in arguments:
        split = arguments.index("--")
        arguments, rest = arguments[:split], arguments[split + 1 :]
    is_watched = is_run or "--confirm" in arguments
    advice = corrections.of_command(typed, rest) if is_watched and rest else None
    if advice := corrections.of_flags(arguments, parser) or advice:
        parser.error(advice)
    options = parser.parse_intermixed_args(arguments)
    options.pid = _take_the_pid(options, parser) if is_attach else None
    options.is_run = is_run or is_attach
    options.confirm |= options.is_run
    options.command = rest if options.confirm else None
    options.paths += [] if options.confirm else rest or []
    options.reads_stdin = "-" in options.paths or options.stdin_filename is not None
    has_since = options.since is not None
    conflicts = {
        "--select needs a rule, as in `--select LK3`; see --list-rules": options.select == [],
        "rule codes are separated by commas, as in `--select LK302,LK303`; to read about one, use "
        "--explain": any(
            re.fullmatch(r"LK\d+", p) and not os.path.exists(p) for p in options.paths
        ),
        "a command must follow `run`, as in `leaklint run python train.py`; to check a folder of "
        "that name, write ./run": is_run and not rest,
        "`run` changes no file; use `leaklint --confirm --fix PATH -- COMMAND`": is_run
        and (options.fix or options.diff),
        "`attach` only watches, and does not go with --fix, --diff, --emit-repro, --since or "
        "--memory-limit": is_attach
        and any((options.fix, options.diff, options.emit_repro, has_since, options.memory_limit)),
        "`attach` needs Linux; start the job with `leaklint run` instead": is_attach
        and sys.platform != "linux",
        "a command must follow --, as in `leaklint --confirm src -- python train.py`": (
            options.command == []
        ),
        "--emit-repro needs --confirm, without a command": options.emit_repro
        and (rest or not options.confirm),
        "standard input cannot be checked together with paths": options.reads_stdin
        and set(options.paths) - {"-"},
        "--confirm needs files, not standard input": options.reads_stdin and options.confirm,
        "--write-baseline does not go with --confirm or --no-baseline": options.write_baseline
        and (options.confirm or options.no_baseline),
        "--fix and --diff do not go together; choose one": options.fix and options.diff,
        "--write-baseline does not go with --fix or --diff": options.write_baseline
        and (options.fix or options.diff),
        "--emit-repro does not go with --fix or --diff": options.emit_repro
        and (options.fix or options.diff),
        "--statistics goes with the formats full, concise and json": options.statistics
        and options.output_format not in (*FORMATS_FOR_PEOPLE, "json"),
        "--since compares source, and a command's growth has no revision; use "
        "`leaklint --since REF --confirm` without a command": has_since and options.command,
        "--since needs files, not standard input": has_since and options.reads_stdin,
        "--since does not go with --write-baseline or --server": has_since
        and (options.write_baseline or options.server),
        "--stdio needs --server": options.stdio and not options.server,
        "--server checks what the editor opens, and takes no paths": options.server
        and (options.paths or options.reads_stdin),
        "--server does not go with --confirm, --fix, --diff or --write-baseline": options.server
        and (options.confirm or options.fix or options.diff or options.write_baseline),
    }
    for complaint in (text for text, applies in conflicts.items() if applies):
        parser.error(complaint)
    return options


def _take_the_pid(options: argparse.Namespace, parser: argparse.ArgumentParser) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,8}", " ".join(options.paths)):
        parser.error(
            "the id of one process must follow `attach`, as in `leaklint attach 4242`; to check a "
            "folder of that name, write ./attach"
        )
    return int(options.paths.pop())


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="leaklint",
        usage=_USAGE,
        description="Find memory leaks in PyTorch code, and prove them by running it. "
        "`leaklint run python train.py` watches a job, and names what grows in it. "
        "`leaklint attach PID` does so for one that is already running.",
        epilog="Exit status: 0 clean, 1 findings, 2 leaklint could not do its job. "
        "Under `run`, it is the command's own if that is not 0.",
        allow_abbrev=False,  # an abbreviation would break when a flag is added
    )
    add = parser.add_argument
    add(
        "paths",
        nargs="*",
        metavar="PATH",
        help="files and folders (default: .), or - for standard input",
    )
    add("--stdin-filename", metavar="PATH", help="check standard input as if it were this file")
    add("--force-exclude", action="store_true", help="apply `exclude` to files named here too")
    add(
        "--isolated",
        action="store_true",
        help="ignore settings files, and baselines not named here",
    )
    add(
        "--python",
        metavar="PATH",
        help="the interpreter or environment to read imports from, and to run the code in",
    )
    add(
        "-v",
        "--verbose",
        action="store_true",
        help="name the environment and the unresolved imports",
    )
    add("--version", action="version", version=f"leaklint {__version__}")

    add = parser.add_argument_group("speed").add_argument
    add(
        "-j",
        "--jobs",
        type=_count,
        metavar="N",
        help="the most processes to use (default: all cores)",
    )
    add("--no-cache", action="store_true", help="neither read nor write the cache")
    add(
        "--cache-dir",
        type=Path,
        metavar="DIR",
        help="the cache's folder (default: ~/.cache/leaklint)",
    )
    add("--no-screen", action="store_true", help="parse every file with libcst, which is slower")

    add = parser.add_argument_group("rules").add_argument
    add("--select", type=_codes, action="extend", metavar="CODES", help="run only these rules")
    add(
        "--extend-select", type=_codes, action="extend", metavar="CODES", help="run these rules too"
    )
    add("--ignore", type=_codes, action="extend", metavar="CODES", help="do not run these rules")
    add(
        "--possible",
        action="store_const",
        const=True,
        help="also show possible findings, for which the source leaves one thing in doubt",
    )
    add(
        "--report-unused-noqa",
        action="store_const",
        const=True,
        help="report a noqa that silences nothing",
    )
    add("--explain", metavar="RULE", help="print a rule's documentation")
    add("--list-rules", action="store_true", help="list the rules")

    add = parser.add_argument_group("report").add_argument
    add("--output-format", choices=_FORMATS, default="full", help="(default: full)")
    add(
        "--output-file",
        type=Path,
        metavar="FILE",
        help="write the report to FILE; while a job runs, FILE has the report so far",
    )
    add("--statistics", action="store_true", help="print only a count of findings for each rule")
    add("--fail-on", choices=("warning", "error"), help="the lowest severity that gives status 1")
    add("--exit-zero", action="store_true", help="give status 0 even with findings")

    add = parser.add_argument_group("fixes").add_argument
    add("--fix", action="store_true", help="apply the safe fixes")
    add("--unsafe-fixes", action="store_true", help="also apply fixes that may change behaviour")
    add("--diff", action="store_true", help="print the fixes as a patch, and write nothing")

    add = parser.add_argument_group("baseline").add_argument
    add("--write-baseline", action="store_true", help="accept all present findings")
    add(
        "--baseline",
        type=Path,
        metavar="FILE",
        help="use this baseline, not the nearest leaklint-baseline.txt",
    )
    add("--no-baseline", action="store_true", help="show accepted findings too")
    add(
        "--since",
        metavar="REF",
        help="report only the findings that are new since this branch left that git revision",
    )

    add = parser.add_argument_group("confirmation").add_argument
    add(
        "--confirm",
        action="store_true",
        help="run the flagged code, or COMMAND, and measure growth",
    )
    add(
        "--device",
        type=_device,
        default="auto",
        metavar="auto|cpu|cuda[:N]",
        help="where to run torch code (a COMMAND chooses for itself)",
    )
    add(
        "--time-limit",
        type=_positive,
        metavar="SECONDS",
        help="stop each run after this time (default: 30; none for a COMMAND or a PID)",
    )
    add(
        "--memory-limit",
        type=_positive,
        metavar="MIB",
        help="stop each run at this much memory (default: a share of what is free; none for a COMMAND)",
    )
    add("--emit-repro", type=Path, metavar="DIR", help="write each experiment to DIR as a script")

    add = parser.add_argument_group("editors").add_argument
    add(
        "--server", action="store_true", help="run the language server on standard input and output"
    )
    add("--stdio", action="store_true", help="has no effect; some editors add it to --server")
    return parser


def _codes(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _device(text: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not auto, cpu, cuda or cuda:N")
    return text


def _count(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def _positive(text: str) -> float:
    if not re.fullmatch(r"\d*\.?\d+", text) or float(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")
    return float(text)
