"""Fix copies of the libraries in libraries.txt, and check what that does to their files.

Every fixed file must compile, a second run must change nothing, and no other file may differ.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from score import unpacked

LEAKLINT = Path(sys.executable).with_name("leaklint")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def fix(folder):
    flags = ["--isolated", "--fix", "--unsafe-fixes", "--output-format", "json"]
    report = json.loads(subprocess.run([LEAKLINT, *flags, folder], capture_output=True).stdout)
    assert not report["errors"], report["errors"]
    return report


def main():
    for pin in (Path(__file__).parent / "libraries.txt").read_text().split():
        with tempfile.TemporaryDirectory() as scratch:
            copy = shutil.copytree(unpacked(*pin.split("==")), Path(scratch, "copy").resolve())
            before, report, after = contents(copy), fix(copy), contents(copy)
            changed = {path for path in after if after[path] != before.get(path)}
            assert changed == {Path(finding["path"]) for finding in report["fixed"]}
            for path in changed:
                compile(after[path], path, "exec")
            assert not fix(copy)["fixed"]
            assert contents(copy) == after
            fixed, left = len(report["fixed"]), len(report["findings"])
            print(f"{pin:28} {fixed} fixed in {len(changed)} files, {left} left", flush=True)


if __name__ == "__main__":
    main()
