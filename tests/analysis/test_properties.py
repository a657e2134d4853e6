"""What must hold for any source. The examples are drawn the same way on every run."""

import ast
import builtins
import json
import re
import tempfile
from pathlib import Path

from conftest import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st

from leaklint import check
from leaklint.models import conventions

SAMPLES = [
    path.read_text()
    for pattern in ("fixtures/*/*.py", "benchmarks/programs/*/*.py", "benchmarks/lookalikes/*.py")
    for path in sorted(ROOT.glob(pattern))
    if path.parent.name != "LK110"  # which reads installed packages, slowly
]
samples = st.sampled_from(SAMPLES)
quick = settings(max_examples=120, derandomize=True, deadline=None, database=None)


def report_of(content, name="main.py"):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return check([path], isolated=True)


def findings_of(text):
    report = report_of(text)
    assert report.errors == []
    return [(finding.code, finding.line) for finding in report.findings]


def is_conventional(name):
    """Where the code does not tell what a value is, such a name does."""
    tests = (fits for key, fits in vars(conventions).items() if key.startswith("is_"))
    return name == "ctx" or any(fits(name) for fits in tests)


def reformatted(text):
    return ast.unparse(ast.parse(text))


@quick
@given(samples)
def test_reformatting_changes_no_finding_and_no_fingerprint(text):
    before, after = (report_of(source).findings for source in (text, reformatted(text)))
    assert [(f.code, f.scope, f.fingerprint) for f in before] == [
        (f.code, f.scope, f.fingerprint) for f in after
    ]


@quick
@given(samples, st.randoms(use_true_random=False))
def test_renaming_variables_changes_nothing(text, random):
    tree = ast.parse(text)
    nodes = list(ast.walk(tree))
    written = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    written |= {n.arg for n in nodes if isinstance(n, ast.arg)}
    # A name that is also an attribute, keyword, import, definition or string cannot be renamed alone.
    fixed = {
        getattr(n, key, None)
        for n in nodes
        if not isinstance(n, ast.arg)
        for key in ("attr", "arg", "name", "asname")
    }
    fixed |= {name for n in nodes if isinstance(n, ast.Global | ast.Nonlocal) for name in n.names}
    fixed |= {n.value for n in nodes if isinstance(n, ast.Constant)}
    fixed |= set(filter(is_conventional, written))
    names = sorted(n for n in written - fixed - set(vars(builtins)) if not n.startswith("_"))
    words = set(re.findall(r"\w+", text))  # a new name must not hide one that is there
    unused = [name for n in range(999) if (name := f"v{n}") not in words]
    new = dict(zip(names, random.sample(unused, len(names)), strict=True))
    for node in nodes:
        if isinstance(node, ast.Name):
            node.id = new.get(node.id, node.id)
        elif isinstance(node, ast.arg):
            node.arg = new.get(node.arg, node.arg)
    assert findings_of(ast.unparse(tree)) == findings_of(reformatted(text))


@quick
@given(samples)
def test_import_aliases_change_nothing(text):
    tree = ast.parse(text)
    new = {}
    for node in ast.walk(tree):
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            bound = alias.asname or alias.name
            if "." not in bound and not is_conventional(bound):
                stem = "Alias" if bound[0].isupper() else "alias"  # which marks a class
                alias.asname = new.setdefault(bound, f"{stem}{len(new)}")
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = new.get(node.id, node.id)
    assert findings_of(ast.unparse(tree)) == findings_of(reformatted(text))


@st.composite
def damaged(draw, text):
    pieces = re.findall(r"\w+|\s+|.", text, re.DOTALL)
    for _ in range(draw(st.integers(1, 4))):
        index = draw(st.integers(0, len(pieces) - 1))
        pieces[index] = draw(
            st.sampled_from([*pieces[:200], "", "None", "[]", "\\", "\f", "%", "\ud800"])
        )
    return "".join(pieces).encode(errors="surrogatepass")


def assert_no_fault(report, files=1):
    assert all("bug" not in error.cause and "\n" not in error.cause for error in report.errors), (
        report.errors
    )
    assert report.files_checked + len(report.errors) == files


@settings(quick, max_examples=400)
@given(samples.flatmap(damaged))
def test_damaged_source_gives_a_report(data):
    assert_no_fault(report_of(data))


@quick
@given(
    samples.flatmap(
        lambda text: damaged(
            json.dumps({"cells": [{"cell_type": "code", "source": text[:400].splitlines(True)}]})
        )
    )
)
def test_a_damaged_notebook_gives_a_report(data):
    report = report_of(data, "main.ipynb")
    cells = [] if report.errors else json.loads(data)["cells"]
    parsed = sum(cell.get("cell_type") == "code" for cell in cells) - len(report.skipped_cells)
    assert_no_fault(report, files=1 if parsed or report.errors else 0)
