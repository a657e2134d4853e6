"""Writes rules.md from the rules' docstrings: `make docs`."""

from pathlib import Path

from leaklint.catalogue import all_rules

_INTRODUCTION = """\
# Rules

An error grows without bound. A warning delays, pins or wastes memory. `leaklint --explain CODE`
prints a rule's section. This page is made from the rules' docstrings by `make docs`.

| Code | Severity | Reports |
|---|---|---|
"""


def page() -> str:
    rules = all_rules()
    rows = [
        f"| [{r.code}](#{r.code.lower()}-{r.name}) | {r.severity.value} | {r.summary} |\n"
        for r in rules
    ]
    sections = [
        f"\n## {r.code} {r.name}\n\n" + r.documentation.replace("\n## ", "\n### ") + "\n"
        for r in rules
    ]
    return "".join([_INTRODUCTION, *rows, *sections])


if __name__ == "__main__":
    Path(__file__).with_name("rules.md").write_text(page())
