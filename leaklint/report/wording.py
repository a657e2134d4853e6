"""Phrases that the formats share."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from leaklint.errors import FileError, SkippedCell
from leaklint.findings import Confirmation, DeviceGrowth, Finding, Related, Report, Verdict
from leaklint.report.growth import all_clear, bound_line, counted_steps, growth_lines, holder_lines
from leaklint.report.peak import peak_lines
from leaklint.runtime.units import NODE_BYTES, size

MADE_UP = "leaklint made up this snippet, so the verdict holds only for code that is used this way:"
_NO_CODE = "no Python code was found, outside what `exclude` and .gitignore leave out"
_GUARDS = {
    "namespaces": "The code ran in Linux namespaces, where its writes landed in a scratch layer.",
    "landlock": "The code ran under Landlock, which refused writes outside a scratch folder.",
    "python": "The code ran under the weaker guard, inside Python, which native code can get past.",
}


def shown_path(path: Path) -> str:
    """Return a path for display: relative to the working folder, if it lies below that."""
    here = Path(os.getcwd())
    return str(path.relative_to(here) if path.is_relative_to(here) else path)


def shown_line(place: str) -> str:
    """Return a "path:line" for display, as `shown_path` does."""
    path, _, line = place.rpartition(":")
    return f"{shown_path(Path(path))}:{line}"


def shown_place(place: Finding | Related) -> str:
    cell = "" if place.cell is None else f"cell {place.cell}:"
    return f"{shown_path(place.path)}:{cell}{place.line}"


def failure(error: FileError) -> str:
    line = f":{error.line}" if error.line else ""
    return f"{shown_path(error.path)}{line}: {error.cause}"


def skipping(skipped: SkippedCell) -> str:
    return f"cell {skipped.cell} was not checked: line {skipped.line}: {skipped.cause}"


def warnings(report: Report) -> list[str]:
    return [f"{shown_path(cell.path)}: {skipping(cell)}" for cell in report.skipped_cells]


def with_verdict(finding: Finding) -> str:
    """Return the message with its cell and verdict, for formats that have only one text."""
    where = "" if finding.cell is None else f"cell {finding.cell}, line {finding.line}: "
    result = finding.confirmation
    verdict = f" ({result.verdict.value}: {growth(result)})" if result else ""
    link = f" (possible: {finding.missing_link})" if finding.missing_link else ""
    return f"{where}{finding.message}{link}{verdict}"


def counted(number: float, noun: str) -> str:
    return f"{number:,.10g} {noun}{'' if number == 1 else 's'}"


def growth(confirmation: Confirmation) -> str:
    """Describe what was measured, or why nothing was."""
    if confirmation.verdict is Verdict.INCONCLUSIVE:
        return confirmation.reason or ""
    if confirmation.verdict is Verdict.NOT_REPRODUCED:
        return "nothing piled up"
    if confirmation.verdict is Verdict.BOUNDED:
        return f"it stopped growing at {size(confirmation.level_bytes or 0)}"
    data, nodes = confirmation.bytes_per_turn or 0, confirmation.nodes_per_turn
    gain = f"+{size(data)}"
    if confirmation.tensors_per_turn:
        gain += f" in {counted(confirmation.tensors_per_turn, 'tensor')}"
    if nodes:
        alone = f"about +{size(data or nodes * NODE_BYTES)} in "
        has_data = data and (confirmation.tensors_per_turn or confirmation.cuda_bytes_per_turn)
        gain = (f"{gain} and +" if has_data else alone) + counted(nodes, "graph node")
    until = ", until the cycle collector runs" if confirmation.verdict is Verdict.GC_DELAYED else ""
    return f"{gain} per step{_on_device(confirmation)}{until}"


def _on_device(confirmation: Confirmation) -> str:
    kind, figure = "cuda", confirmation.cuda_bytes_per_turn
    if devices := confirmation.devices:
        kind, figure = devices[0].device.partition(":")[0], sum(d.bytes_per_turn for d in devices)
    source = "estimated" if confirmation.cuda_estimated else "measured"
    name = "ROCm" if kind == "rocm" else kind.upper()
    return f" ({size(figure)} on {name}, {source})" if figure else ""


def experiment(confirmation: Confirmation) -> str:
    """Describe the run behind a verdict: its steps and its device."""
    turns = confirmation.turns or 0
    where = " and ".join(found.device for found in confirmation.devices) or confirmation.device
    where = "the CPU" if where == "cpu" else where
    if confirmation.snippet:
        return f"when used as {confirmation.turn} {counted(turns, 'time')} on {where}"
    return f"over {counted_steps(turns, confirmation.turn or '')} on {where}"


def details(confirmation: Confirmation) -> list[str]:
    return [
        *_device_lines(confirmation.devices),
        *(f"rank {r.rank}: {r.verdict.value}, {growth(r)}" for r in confirmation.ranks),
        *confirmation.notes,
    ]


def _device_lines(devices: Sequence[DeviceGrowth]) -> Iterator[str]:
    for found in devices:
        left = found.turns_until_full
        facts = [f"gains {size(found.bytes_per_turn)} per step"] if len(devices) > 1 else []
        facts += [] if left is None else [f"would be full in {counted(left, 'step')}"]
        if found.bytes_per_turn and facts:
            yield f"{found.device} {', and '.join(facts)}"


def plotted(confirmation: Confirmation) -> tuple[str, list[int]]:
    """Return the name and values of the series to plot: memory, or nodes if only they grow."""
    is_of_nodes = confirmation.nodes_per_turn and not confirmation.bytes_per_turn
    return "nodes" if is_of_nodes else "memory", [
        s[2 if is_of_nodes else 1] for s in confirmation.samples
    ]


def run_lines(report: Report, with_growth: bool = True) -> list[str]:
    """Return the lines about the watched job as a whole, or about the experiments' guard."""
    run = report.command
    if run is None:
        findings = [*report.findings, *(fixed.finding for fixed in report.fixed)]
        guards = {f.confirmation.guard for f in findings if f.confirmation}
        return [text for guard, text in _GUARDS.items() if guard in guards]
    lines = [f"The command did not finish: {run.ending}."] if run.ending else []
    peak = peak_lines(run.peak) if run.peak and with_growth else []
    has_run_out = bool(run.peak and run.peak.ran_out_by)
    lines += peak if has_run_out else []
    heading = f"The largest holders {'are' if run.status is None else 'were'}:"
    lines += [heading, *holder_lines(run.largest)] if run.largest else []
    lines += [line for entry in run.unexplained if with_growth for line in growth_lines(entry)]
    lines += [*map(bound_line, run.bounded), *([] if has_run_out else peak), *run.notes]
    if run.probe_failure:
        lines.append(f"The command could not be watched as a whole: {run.probe_failure}")
    elif not run.is_final:
        lines.append("The command is still running.")
    elif not run.was_measured:
        lines.append(f"The command could not be judged as a whole: {run.reason}.")
    elif not run.unexplained:
        is_alone = run.turn and not any(finding.is_seen_to_grow for finding in report.findings)
        lines.append(all_clear(run) if is_alone else "No other growth was seen in the command.")
    return lines


def fix_note(finding: Finding) -> tuple[str, str] | None:
    """Return a label for a finding's fix, and what the fix does or why it was not kept."""
    fix = finding.fix
    if fix is None:
        return None
    if finding.fix_refused:
        return "not fixed", f"the fix would {fix.description}, but {finding.fix_refused}"
    return (
        ("fix", fix.description)
        if fix.is_safe
        else ("unsafe fix", f"{fix.description}; {fix.caveat}")
    )


def fixed_lines(report: Report) -> list[str]:
    lines = []
    for fixed in report.fixed:
        finding, fix = fixed.finding, fixed.finding.fix
        assert fix is not None
        verb = "would fix" if report.is_a_trial else "fixed"
        lines.append(f"{shown_place(finding)}: {verb} {finding.code}: {fix.description}")
        lines += [f"  unsafe: {fix.caveat}"] if fix.caveat else []
        if finding.confirmation and fixed.after:
            lines.append(f"  before: {growth(finding.confirmation)}")
            lines.append(f"  after:  {growth(fixed.after)}, {experiment(fixed.after)}")
        if fixed.remaining_at:
            lines.append(f"  what still grows comes from {' and '.join(fixed.remaining_at)}")
    return lines


def summary(report: Report) -> str:
    return " ".join(filter(None, (_fixed(report), _found(report), _fixable(report))))


def _fixed(report: Report) -> str:
    files = counted(len({fixed.finding.path for fixed in report.fixed}), "file")
    verb = "Would fix" if report.is_a_trial else "Fixed"
    return f"{verb} {counted(len(report.fixed), 'finding')} in {files}." if report.fixed else ""


def _fixable(report: Report) -> str:
    fixes = [f.fix for f in report.findings if f.fix and not f.fix_refused and not f.is_cleared]
    safe = sum(fix.is_safe for fix in fixes)
    unsafe = len(fixes) - safe
    if safe and unsafe:
        return f"{safe:,} fixable with --fix, and {unsafe:,} more with --unsafe-fixes."
    flags = "--fix" if safe else "--fix --unsafe-fixes"
    return f"{len(fixes):,} fixable with {flags}." if fixes else ""


def _gaps(report: Report) -> list[str]:
    """Return a clause for the files, and one for the cells, that could not be checked."""
    broken, cells = len({error.path for error in report.errors}), len(report.skipped_cells)
    errors = f"{counted(broken, 'file')} {'has an error' if broken == 1 else 'have errors'}"
    gaps = {errors: broken, f"{counted(cells, 'cell')} could not be checked": cells}
    return [text for text, count in gaps.items() if count]


def _found(report: Report) -> str:
    left = " left" if report.fixed else ""
    files = counted(report.files_checked, "file")
    gaps = _gaps(report)
    remarks = "".join(f" {gap}." for gap in gaps)
    remarks += f" {report.accepted:,} in the baseline." if report.accepted else ""
    if report.since and report.preexisting:
        remarks += f" {report.preexisting:,} already in commit {report.since[:7]}."
    if not report.findings:
        run = report.command
        if run and not report.files_checked:
            leaks = f"The run showed {counted(len(run.unexplained), 'leak')}."
            plain = "No leaks found." if run.was_measured else "Whether it leaks is not known."
            return (leaks if run.unexplained else plain) + remarks
        if not report.files_checked:
            return f"Nothing was checked: {', and '.join(gaps) or _NO_CODE}."
        if report.is_without_rules and not run:
            return f"Nothing was checked: every rule is switched off for {files}.{remarks}"
        if run and not run.was_measured:
            return f"No findings{left} in {files}, but the command may leak.{remarks}"
        if run and run.unexplained:
            leaks = counted(len(run.unexplained), "leak")
            return f"No findings{left} in {files}, but the run showed {leaks}.{remarks}"
        is_compared = report.accepted or report.since
        what = "new findings" if is_compared else "findings" if gaps else "leaks found"
        return f"{'None left' if left else f'No {what}'} in {files}.{remarks}"
    verdicts = Counter(f.confirmation.verdict for f in report.findings if f.confirmation)
    possible = sum(f.missing_link is not None and not f.confirmation for f in report.findings)
    counts = [*((verdicts[v], v.value) for v in Verdict), (possible, "possible")]
    judged = ", ".join(f"{count} {kind}" for count, kind in counts if count)
    return f"{counted(len(report.findings), 'finding')}{left} in {files}{judged and ': '}{judged}.{remarks}"
