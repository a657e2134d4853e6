"""`leaklint run` and `--output-file`."""

import json

import pytest
from watched import PYTHON

FLAT = "for step in range(30):\n    str(step)\nprint(__import__('sys').argv[1:])\n"


def test_the_report_goes_to_standard_error_and_later_flags_are_the_jobs(workspace):
    workspace.write("job.py", FLAT)
    workspace.write("broken.py", "def (")
    done = workspace.leaklint("run", "--time-limit", "60", PYTHON, "job.py", "--help", "--", "-v")
    assert (done.returncode, done.stdout) == (0, "['--help', '--', '-v']\n")
    assert "No growth was seen in 30 iterations of the loop at job.py:1. A leak of" in done.stderr


def test_a_static_report_in_a_file(workspace):
    workspace.write("run/a.py", "x = 1\n")
    done = workspace.leaklint("./run", "--output-format", "json", "--output-file", "out.json")
    assert done.stdout == ""
    assert json.loads((workspace.folder / "out.json").read_text())["files_checked"] == 1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run"], "write ./run"),
        (["attach"], "write ./attach"),
        (["run", "job.py"], "type `leaklint run python job.py`"),
        (["run", "--fix", "touch", "ran"], "`run` changes no file"),
        (["run", "--output-file", "absent/out", "touch", "ran"], "its folder is missing"),
        (["--confirm", "absent", "--", "touch", "ran"], "absent: no such file"),
    ],
)
def test_a_wrong_command_line_starts_nothing(workspace, arguments, words):
    done = workspace.leaklint(*arguments)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr
    assert not (workspace.folder / "ran").exists()


def test_wrong_settings_do_not_lose_the_report_on_the_job(workspace):
    workspace.write("job.py", FLAT)
    workspace.write("leaklint.toml", "zzz = 1\n")
    done = workspace.leaklint("--confirm", "--", PYTHON, "job.py")
    assert (done.returncode, "zzz" in done.stderr, "No growth" in done.stdout) == (2, True, True)


def test_a_command_without_run_says_what_to_type(workspace):
    for words in (["--", "sh", "job.sh"], ["sh", "job.sh"]):
        done = workspace.leaklint(*words)
        assert done.returncode == 2 and "type `leaklint run sh job.sh`" in done.stderr


def test_a_check_of_nothing_is_no_all_clear(workspace):
    assert workspace.leaklint().stdout.startswith("Nothing was checked: no Python code")
    workspace.write("broken.py", "def")
    assert "Nothing was checked: 1 file has an error." in workspace.leaklint().stdout
