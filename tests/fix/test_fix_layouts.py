"""A fix does the same to a file however that is laid out. The examples are the same on every run."""

import ast
import io
import re
import tempfile
import tokenize
from pathlib import Path

from conftest import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st

from leaklint.cli.main import main

SAMPLES = [
    path.read_text()
    for pattern in ("fixtures/*/fixes.py", "benchmarks/programs/*/*.py")
    for path in sorted(ROOT.glob(pattern))
]


def fixed(data):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "main.py")
        path.write_bytes(data)
        assert main(["--isolated", "--fix", "--unsafe-fixes", str(path)]) in (0, 1)
        return path.read_bytes()


def comments(data):
    lines = io.BytesIO(re.sub(rb"\r\n?", b"\n", data)).readline
    return [token.string for token in tokenize.tokenize(lines) if token.type == tokenize.COMMENT]


@st.composite
def layouts(draw):
    text, random = draw(st.sampled_from(SAMPLES)), draw(st.randoms(use_true_random=True))
    unit = draw(st.sampled_from(["  ", "    ", "\t"]))
    lines = []
    for line in ast.unparse(ast.parse(text)).split("\n"):
        code = line.lstrip(" ")
        indent = unit * ((len(line) - len(code)) // 4)
        if random.random() < 0.2 and "'" not in code and '"' not in code:
            code = code.replace("(", f"(\n{indent}{unit * 3}", 1)
        lines += random.choices([[], [""], ["# à part"], ["\f"]], [12, 1, 1, 1])[0]
        lines.append(indent + code + random.choice(["", "", "", "  ", f"  # née {len(lines)}"]))
    encoding = draw(st.sampled_from(["utf-8", "utf-8-sig", "latin-1"]))
    line_end = draw(st.sampled_from(["\n", "\r\n", "\r"]))
    laid_out = "\n".join([f"# coding: {encoding}", *lines]) + draw(st.sampled_from(["", "\n"]))
    return text.encode(), laid_out.replace("\n", line_end).encode(encoding), line_end.encode()


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(layouts())
def test_only_the_code_changes_and_only_once(layout):
    plain, before, line_end = layout
    after = fixed(before)
    tree = ast.dump(ast.parse(re.sub(rb"\r\n?", b"\n", after)))
    assert tree == ast.dump(ast.parse(fixed(plain)))
    assert fixed(after) == after
    assert comments(after) == comments(before)
    assert set(re.findall(rb"\r\n?|\n", after)) == {line_end}
    assert (after[:12], after.endswith(line_end)) == (before[:12], before.endswith(line_end))
    assert after == before or fixed(plain) != plain
