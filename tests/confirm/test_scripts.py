"""Which scripts `--confirm` runs, and how."""

import json

METER = """
import torch

def collect(model: torch.nn.Module, steps):
    kept = []
    for step in range(steps):
        loss = model(torch.ones(2)).sum()
        loss.backward()
        kept.append(loss)

class Meter:
    def __init__(self):
        self.kept = []

    def update(self, model: torch.nn.Module):
        for step in range(12):
            loss = model(torch.ones(2)).sum()
            loss.backward()
            self.kept.append(loss)
"""
CALLER = "import torch\nfrom meter import collect\ncollect(torch.nn.Linear(2, 2), 12)\n"


def confirm(workspace, *paths):
    done = workspace.leaklint("--confirm", "--output-format", "json", *paths)
    said = (line.removeprefix("running ") for line in done.stderr.splitlines())
    results = [finding["confirmation"] for finding in json.loads(done.stdout)["findings"]]
    return sorted(line for line in said if line.endswith(".py")), results


def test_only_a_wanted_script_that_leads_to_the_line_is_run(workspace):
    workspace.write("pyproject.toml", '[tool.leaklint]\nexclude = ["scripts"]\n')
    workspace.write(".gitignore", "old/\n")
    workspace.write("meter.py", METER + "if __name__ == '__main__':\n    print(1)\n")
    for name in ("scripts/release.py", "old/deep/wipe.py", "train.py"):
        workspace.write(name, CALLER)
    workspace.write("only_builds.py", "from meter import Meter\nprint(Meter())\n")
    workspace.write("namesake.py", "import other\nfor _ in range(9):\n    other.get().update(1)\n")
    scripts, results = confirm(workspace, "meter.py")
    assert scripts == ["train.py"]
    assert "release" not in json.dumps(results) and "wipe" not in json.dumps(results)


def test_one_flat_script_does_not_clear_what_another_grows(workspace):
    workspace.write(
        "meter.py", METER.partition("class")[0].replace("        loss.backward()\n", "")
    )
    workspace.write(
        "a.py",
        CALLER.replace("2, 2)", "2, 2).apply(eval('freeze'))").replace(
            "import torch\n", "import torch\nfreeze = lambda m: exec('m.requires_grad_(False)')\n"
        ),
    )
    workspace.write("b.py", CALLER)
    scripts, (result,) = confirm(workspace, "meter.py")
    assert (scripts, result["verdict"], result["script"]) == (["a.py", "b.py"], "confirmed", "b.py")


def test_a_loop_that_starts_threads_is_not_repeated(workspace):
    workspace.write(
        "main.py",
        """
        import threading, torch
        model, kept = torch.nn.Linear(2, 2), []
        def work():
            for step in range(20):
                kept.append(model(torch.ones(2)))
        for thread in (threads := [threading.Thread(target=work) for _ in range(2)]):
            thread.start()
            thread.join()
        assert len(kept) == 40
        """,
    )
    scripts, (result,) = confirm(workspace)
    assert (scripts, result["verdict"], result["failure"]) == (["main.py"], "confirmed", None)
    assert not any("repeated" in note for note in result["notes"])


def test_a_script_that_reads_files_beside_itself(workspace):
    workspace.write("study/meter.py", METER.partition("class")[0])
    workspace.write("study/steps.txt", "12")
    workspace.write("study/run.py", CALLER.replace("12", "int(open('steps.txt').read())"))
    _, (result,) = confirm(workspace)
    assert (result["verdict"], result["script"]) == ("confirmed", "study/run.py")
