"""The command line."""

from __future__ import annotations

import argparse
import io
import os
import re
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from leaklint import __version__
from leaklint.errors import UsageError
from leaklint.findings import Report
from leaklint.report.html import as_html
from leaklint.report.json_format import as_json
from leaklint.report.terminal import Terminal, printable, wants_colour
from leaklint.report.wording import counted, shown_path

if TYPE_CHECKING:
    from leaklint.confirm.confirmer import Confirmer
    from leaklint.program.program import Program

CLEAN, FINDINGS, FAILED, INTERRUPTED = 0, 1, 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    options = _options(list(sys.argv[1:] if argv is None else argv))
    try:
        if options.explain or options.list_rules:
            _write(_rule_text(options.explain))
            return CLEAN
        report = _run(options)
    except UsageError as error:
        _tell(f"error: {error}")
        return FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
    for failure in report.errors:
        line = f":{failure.line}" if failure.line else ""
        _tell(f"error: {shown_path(failure.path)}{line}: {failure.cause}")
    terminal = Terminal(wants_colour(sys.stdout))
    formats = {"full": terminal.full, "concise": terminal.concise, "json": as_json, "html": as_html}
    _write(formats[options.output_format](report))
    if report.errors:
        return FAILED
    run = report.command
    if not all(finding.is_cleared for finding in report.findings) or (run and run.unexplained):
        return FINDINGS
    return FAILED if run and run.ending and not run.was_measured else CLEAN


def _options(arguments: list[str]) -> argparse.Namespace:
    parser, command = _parser(), None
    if "--" in arguments and "--confirm" in arguments[: arguments.index("--")]:
        split = arguments.index("--")
        arguments, command = arguments[:split], arguments[split + 1 :]
    options = parser.parse_intermixed_args(arguments)
    options.command = command
    if command == []:
        parser.error("a command must follow --")
    if options.emit_repro and (command or not options.confirm):
        parser.error("--emit-repro needs --confirm, without a command")
    return options


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="leaklint",
        usage="%(prog)s [OPTIONS] [PATH ...]\n       %(prog)s --confirm [OPTIONS] [PATH ...] [-- COMMAND]",
        description="Find memory leaks in PyTorch code, and prove them by running it.",
        epilog="Exit status: 0 clean, 1 findings, 2 leaklint could not do its job.",
        allow_abbrev=False,  # an abbreviation would break when a flag is added
    )
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="files and folders to check (default: .)")
    add("--select", type=_codes, action="extend", metavar="CODES", help="run only these rules")
    add("--ignore", type=_codes, action="extend", metavar="CODES", help="do not run these rules")
    add("--output-format", choices=("full", "concise", "json", "html"), default="full")
    add("--isolated", action="store_true", help="ignore settings files")
    add("--force-exclude", action="store_true", help="apply `exclude` to files named here too")
    add("--python", metavar="PATH", help="the interpreter or environment that runs the code")
    add("-v", "--verbose", action="store_true", help="name the environment and unresolved imports")
    add("--version", action="version", version=f"leaklint {__version__}")

    add = parser.add_argument_group("confirmation").add_argument
    add("--confirm", action="store_true", help="run the flagged code and measure its growth")
    add(
        "--device",
        type=_device,
        default="auto",
        metavar="auto|cpu|cuda[:N]",
        help="where to run it",
    )
    add(
        "--time-limit",
        type=_positive,
        metavar="SECONDS",
        help="per run (default: 60; none for a COMMAND)",
    )
    add(
        "--memory-limit",
        type=_positive,
        metavar="MIB",
        help="per run (default: half of what is free; none for a COMMAND)",
    )
    add("--emit-repro", type=Path, metavar="DIR", help="write each experiment there as a script")

    add = parser.add_argument_group("rules").add_argument
    add("--explain", metavar="RULE", help="print a rule's documentation")
    add("--list-rules", action="store_true", help="list the rules")
    return parser


def _codes(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _device(text: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not auto, cpu, cuda or cuda:N")
    return text


def _positive(text: str) -> float:
    if not re.fullmatch(r"\d*\.?\d+", text) or float(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")
    return float(text)


def _rule_text(selector: str | None) -> str:
    from leaklint.catalogue import all_rules, matching

    if selector is None:
        width = max(len(rule.name) for rule in all_rules())
        rows = (
            f"{r.code}  {r.name:{width}}  {r.severity.value:7}  {r.summary}" for r in all_rules()
        )
        return "\n".join(rows)
    chosen = sorted(matching([selector], "--explain"), key=lambda rule: rule.code)
    return "\n\n".join(
        f"# {r.code} {r.name} ({r.severity.value})\n\n{r.documentation}" for r in chosen
    )


def _run(options: argparse.Namespace) -> Report:
    from leaklint.engine import Checker
    from leaklint.program.program import Program
    from leaklint.settings import SettingsFinder
    from leaklint.source.environment import named_environment

    program = Program(named_environment(options.python) if options.python else None)
    settings = SettingsFinder(options.select, options.ignore or [], options.isolated)
    confirmer = None
    if options.confirm:
        from leaklint.confirm.child import Limits
        from leaklint.confirm.confirmer import Confirmer

        limits = Limits.of(options.time_limit, options.memory_limit)
        confirmer = Confirmer(options.device, limits, _tell)
    checker = Checker(program, settings, confirmer.plan if confirmer else None)
    report = checker.check_paths(options.paths or ["."], options.force_exclude)
    if options.verbose:
        _describe_environment(program)
    if confirmer:
        _confirm(confirmer, report, options)
    return report


def _confirm(confirmer: Confirmer, report: Report, options: argparse.Namespace) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that children are stopped too
    if options.command:
        from leaklint.confirm.command import Command

        is_for_a_program = options.output_format not in ("full", "concise")
        command = Command(
            options.command, options.time_limit, options.memory_limit, is_for_a_program
        )
        scripts = [word for word in options.command if word.endswith(".py")]
        named = [Path(path).absolute() for path in (".", *options.paths, *scripts)]
        folders = [path if path.is_dir() else path.parent for path in named]
        report.findings, report.command = confirmer.confirm_in_command(
            report.findings, command, folders
        )
        return
    report.findings = confirmer.confirm(report.findings)
    if options.emit_repro:
        written = confirmer.write_repros(options.emit_repro)
        _tell(f"wrote {counted(len(written), 'script')} to {options.emit_repro}")


def _describe_environment(program: Program) -> None:
    for environment in program.environments:
        _tell(f"environment: {environment.python} ({environment.origin})")
        for folder in environment.import_roots:
            _tell(f"  packages: {folder}")
    _tell(
        f"imports that were needed and not found: {', '.join(sorted(program.unresolved)) or 'none'}"
    )


def _tell(message: str) -> None:
    print(printable(message), file=sys.stderr)


def _write(text: str) -> None:
    try:
        print(text, flush=True)
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
